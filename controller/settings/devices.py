"""How BMCs, PDUs and other SNMP devices are reached."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import BeforeValidator, field_validator

from controller.names import HostIndex
from controller.settings import values
from controller.settings.table import Table

IPMI_PORT = 623


class BmcSettings(Table):
    address: str | dict[str, str]
    user: str
    password_file: values.FilePath
    protocol: Annotated[Literal["2.0", "1.5"], BeforeValidator(str)] = "2.0"
    cipher_suite: Literal[1, 2, 3, 15, 16, 17] | None = None
    check_identity: bool = True

    @field_validator("address")
    @classmethod
    def _is_address(cls, address: str | dict[str, str]) -> str | dict[str, str]:
        for text in [address] if isinstance(address, str) else address.values():
            values.parse_address(text.replace("{name}", "node"), IPMI_PORT)
        return address

    @cached_property
    def _listed(self) -> HostIndex:
        return HostIndex(() if isinstance(self.address, str) else self.address)

    def address_of(self, node: str) -> values.Address | None:
        text = self.address if isinstance(self.address, str) else self.address.get(self._listed.find(node) or "")
        return values.parse_address(text.replace("{name}", node), IPMI_PORT) if text else None


class SnmpThermometer(Table):
    address: str


class SnmpUps(Table):
    address: str
