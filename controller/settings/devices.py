"""How BMCs, PDUs and other SNMP devices are reached."""

import re
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from controller.names import HostIndex
from controller.settings import values
from controller.settings.values import AnyCase, Name, OneOrMore, Table

IPMI_PORT = 623
SNMP_PORT = 161
_WEB_PORTS = {"http": 80, "https": 443}


class RedfishAddress(NamedTuple):
    host: str
    port: int
    scheme: str
    system_path: str  # empty where the BMC has one node


class Outlet(NamedTuple):
    pdu: str
    number: str  # with dots where it also names a unit of a chain

    def __str__(self) -> str:
        return f"{self.pdu}:{self.number}"


def _parse_url(text: str) -> RedfishAddress:
    found = re.fullmatch(r"(https?)://([^/@]+)(/[\w./:~%-]*)?", text.strip(), re.IGNORECASE)
    if not found:  # not shown, as it may hold a password
        raise ValueError('not a Redfish address; write "https://host" or "https://host/redfish/v1/Systems/1"')
    scheme, path = found[1].lower(), (found[3] or "").rstrip("/")
    is_root = path.lower() in ("", "/redfish", "/redfish/v1", "/redfish/v1/systems")
    return RedfishAddress(*values.parse_address(found[2], _WEB_PORTS[scheme]), scheme, "" if is_root else path)


def _parse_outlet(value: object) -> Outlet:
    found = re.fullmatch(r"([\w.-]+)\s*:\s*(\d{1,5}(?:\.\d{1,5})*)", str(value).strip())
    if not found:
        raise ValueError(f'{value!r} is not an outlet; write the name of its [[pdu]] and its number, such as "rack1:7"')
    return Outlet(found[1], ".".join(str(int(part)) for part in found[2].split(".")))


def _parse_oid(value: object) -> str:
    text = str(value).strip().removeprefix(".")
    if not re.fullmatch(r"(1\.\d|[02]\.\d{1,2})(\.\d{1,10})+", text):
        raise ValueError(f'{value!r} is not an OID; write it in numbers, such as "1.3.6.1.4.1.318.1.1.10.2.3.2.1.4.1"')
    return text


def _parse_outlet_oid(value: object) -> str:
    text = str(value).strip().removeprefix(".")
    _parse_oid(text.replace("{outlet}", "1"))
    return text if "{outlet}" in text else text + ".{outlet}"


def _as_algorithm(value: object) -> str:
    text = re.sub(r"[- _]", "", _as_text(value))
    return {"sha1": "sha", "aes128": "aes"}.get(text, text)


def _as_version(value: object) -> str:
    text = _as_text(value).removeprefix("v")
    return "2c" if text == "2" else text


def _as_protocol(value: object) -> str:
    return {"lanplus": "2.0", "2": "2.0", "lan": "1.5"}.get(_as_text(value), _as_text(value))


def _parse_snmp_address(value: object) -> values.Address:
    if "@" in str(value):  # not shown, as it may hold a community
        raise ValueError('write "host" or "host:161", and the community in a file that snmp.community_file names')
    return values.parse_address(value, SNMP_PORT)


def _as_text(value: object) -> str:
    return str(value).strip().lower()


_Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Oid = Annotated[str, PlainValidator(_parse_oid)]
OutletOid = Annotated[str, PlainValidator(_parse_outlet_oid)]
Outlets = Annotated[tuple[Annotated[Outlet, PlainValidator(_parse_outlet)], ...], Field(min_length=1), _Listed]
Integers = Annotated[tuple[int, ...], _Listed]


class BmcSettings(Table):
    address: str | dict[str, str]
    """A host, `host:port` or URL, with `{name}`; or a table by node. Behind a BMC with several nodes, give the path:
    `https://box1/redfish/v1/Systems/{name}`."""
    user: str
    """The login. IPMI needs operator rights."""
    password_file: values.FilePath
    """Holds its password."""
    protocol: Annotated[Literal["2.0", "1.5", "redfish"], BeforeValidator(_as_protocol)] = "2.0"
    """Or `"1.5"` or `"redfish"`. It is Redfish by itself for a URL, and where the methods have `"redfish"` and no
    `"ipmi"`. A bare host then means HTTPS."""
    cipher_suite: Literal[1, 2, 3, 15, 16, 17] | None = None
    """For IPMI 2.0: 1, 2, 3, 15, 16 or 17. Default: 17, and 3 if that is refused."""
    check_identity: bool = True
    """Whether to test that the BMC [belongs to its node](hardware.md#bmcs)."""
    watts_sensor: Annotated[tuple[str, ...], OneOrMore] = ()
    """The name of a sensor, or a list to add up. Default: found."""
    login: Annotated[Literal["auto", "basic", "token"], AnyCase] = "auto"
    """For Redfish: `"basic"`, `"token"`, or basic and then a token if that is refused."""
    verify_tls: bool = True
    """Whether the certificate is verified."""
    ca_file: values.KeysFile | None = None
    """The BMCs' authority, or their own certificates. Default: the system's."""
    timeout_s: values.TimeoutSeconds = Field(20.0, alias="timeout")
    """By IPMI, for each answer, and for a reading of all sensors. By Redfish, for a whole reading, and for a reset.
    Name look-ups have the resolver's own limit."""

    @field_validator("address")
    @classmethod
    def _is_address(cls, address: str | dict[str, str]) -> str | dict[str, str]:
        for text in [address] if isinstance(address, str) else address.values():
            if "://" in text or "@" in text:
                _parse_url(text.replace("{name}", "node"))
            else:
                values.parse_address(text.replace("{name}", "node"), IPMI_PORT)
        return address

    @model_validator(mode="after")
    def _tls_is_clear(self) -> Self:
        if self.ca_file and not self.verify_tls:
            raise ValueError("ca_file has no use with verify_tls = false; drop one of them")
        return self

    @cached_property
    def _listed(self) -> HostIndex:
        return HostIndex(() if isinstance(self.address, str) else self.address)

    def address_of(self, node: str) -> values.Address | RedfishAddress | None:
        """Its type tells the protocol by which the BMC is read."""
        text = self.address if isinstance(self.address, str) else self.address.get(self._listed.find(node) or "")
        if not text:
            return None
        text = text.replace("{name}", node).strip()
        if "://" in text:
            return _parse_url(text)
        return _parse_url(f"https://{text}") if self.protocol == "redfish" else values.parse_address(text, IPMI_PORT)


class SnmpSettings(Table):
    user: str | None = None
    """The login, for v3. The password files that are given set the security level."""
    version: Annotated[Literal["1", "2c", "3"], BeforeValidator(_as_version)] = Field(
        default_factory=lambda given: "3" if given.get("user") else "2c"
    )
    """`"1"`, `"2c"` or `"3"`. Default: `"3"` with a `user`, else `"2c"`."""
    community_file: values.FilePath | None = None
    """For v1 and v2c. A PDU that is switched needs a file. Default: the community `public`."""
    write_community_file: values.FilePath | None = None
    """For switching. Default: `community_file`."""
    auth: Annotated[Literal["md5", "sha", "sha224", "sha256", "sha384", "sha512"], BeforeValidator(_as_algorithm)] = (
        "sha"
    )
    """Or `"md5"`, `"sha224"`, `"sha256"`, `"sha384"`, `"sha512"`."""
    auth_password_file: values.FilePath | None = None
    """Holds v3's password for authentication."""
    privacy: Annotated[Literal["des", "aes", "aes192", "aes256"], BeforeValidator(_as_algorithm)] = "aes"
    """Or `"des"`, `"aes192"`, `"aes256"`."""
    privacy_password_file: values.FilePath | None = None
    """Holds v3's password for encryption."""
    timeout_s: values.TimeoutSeconds = Field(3.0, alias="timeout")
    """For a request, with its three tries."""

    @model_validator(mode="after")
    def _fits_its_version(self) -> Self:
        if self.version != "3":
            if self.user or self.auth_password_file or self.privacy_password_file:
                raise ValueError('user and its password files belong to SNMPv3; write version = "3" and a user')
        elif not self.user:
            raise ValueError('SNMPv3 needs user = "..."')
        elif self.community_file or self.write_community_file:
            raise ValueError("SNMPv3 has no community; use auth_password_file and privacy_password_file")
        elif self.privacy_password_file and not self.auth_password_file:
            raise ValueError("SNMPv3 has no privacy without authentication; add auth_password_file")
        return self


class SnmpDevice(Table):
    address: Annotated[values.Address, PlainValidator(_parse_snmp_address)]
    """A host or `host:port`."""
    snmp: SnmpSettings = SnmpSettings.model_validate({})
    """The [SNMP](hardware.md#snmp) login."""


class OutletOids(Table):
    """How one kind of PDU is read and switched."""

    state_oid: OutletOid
    """What to read."""
    state_on: Integers = Field(min_length=1)
    """Its values for on."""
    state_off: Integers = Field(min_length=1)
    """Its values for off."""
    switch_oid: OutletOid
    """Where to write."""
    switch_off_oid: OutletOid | None = None
    """Where off is written. Default: `switch_oid`."""
    switch_on: int
    """The integer for on."""
    switch_off: int
    """The integer for off."""
    watts_oid: OutletOid | None = None
    """The outlet's draw."""
    watts_scale: float = Field(1.0, gt=0)
    """A factor from that to watts."""
    watts_digits_oid: OutletOid | None = None
    """The number of its decimal digits."""
    label_oid: OutletOid | None = None
    """The outlet's name."""

    @model_validator(mode="after")
    def _on_is_not_off(self) -> Self:
        is_same_write = self.switch_on == self.switch_off and self.switch_off_oid in (None, self.switch_oid)
        if is_same_write or set(self.state_on) & set(self.state_off):
            raise ValueError("on and off have the same value; take each from the PDU's MIB")
        return self


# What an outlet's index begins with, on a PDU that is alone or first in its chain.
_FIRST_UNIT = {"raritan": ("1",), "eaton": ("0",), "sentry4": ("1", "1")}


class PduSettings(SnmpDevice):
    name: Name
    """What `outlets` calls it."""
    model: Annotated[Literal["apc-rpdu", "apc-rpdu2", "raritan", "eaton", "sentry4", "custom"], AnyCase]
    """`"apc-rpdu"` (no watts), `"apc-rpdu2"`, `"raritan"`, `"eaton"`, `"sentry4"` or `"custom"`."""
    custom: OutletOids | None = None
    """For `model = "custom"`. In each OID the outlet's number replaces `{outlet}`, or is appended."""
    metered: bool = True
    """`false` if its outlets have no meters, or wrong ones."""
    switch_timeout_s: values.TimeoutSeconds = Field(10.0, alias="switch_timeout")
    """How long an outlet may take to read as switched."""

    @model_validator(mode="after")
    def _custom_has_its_oids(self) -> Self:
        if (self.model == "custom") != bool(self.custom):
            raise ValueError('model = "custom" and a [pdu.custom] table of OIDs go together; give both or neither')
        return self

    def index_of(self, outlet: Outlet) -> str:
        """The end of the outlet's OIDs."""
        return outlet.number if "." in outlet.number else ".".join([*_FIRST_UNIT.get(self.model, ()), outlet.number])

    def index_problem(self, outlet: Outlet) -> str:
        unit = _FIRST_UNIT.get(self.model, ())
        if self.model == "custom" or outlet.number.count(".") in (0, len(unit)):
            return ""
        whole = f', or "{self.name}:{".".join(unit)}.7" with the unit' if unit else ""
        return f'{outlet} is not an outlet of a PDU of the model {self.model}; write "{self.name}:7"{whole}'
