"""What IPMI and Redfish have in common, and the choice between them."""

from typing import Protocol

from controller.model.actions import Power
from controller.model.measurement import Telemetry
from controller.settings.devices import IPMI_PORT, BmcSettings, RedfishAddress
from controller.settings.values import Address


class Bmc(Protocol):
    def power(self) -> Power: ...

    def is_suspended(self) -> bool: ...

    def power_on(self) -> None: ...

    def soft_off(self) -> None: ...

    def hard_off(self) -> None: ...

    def system_guid(self) -> bytes | None: ...

    def telemetry(self) -> Telemetry: ...


def protocol_of(address: Address | RedfishAddress) -> str:
    return "redfish" if isinstance(address, RedfishAddress) else "ipmi"


def open_bmc(address: Address | RedfishAddress, settings: BmcSettings, protocol: str) -> Bmc:
    """By the protocol that the address is not for, the same host is reached at the usual port. Sends nothing."""
    if protocol == "redfish":
        from controller.power.redfish import RedfishBmc

        url = address if isinstance(address, RedfishAddress) else RedfishAddress(address.host, 443, "https", "")
        return RedfishBmc(url, settings)
    from controller.power.ipmi import IpmiBmc

    return IpmiBmc(address if isinstance(address, Address) else Address(address.host, IPMI_PORT), settings)
