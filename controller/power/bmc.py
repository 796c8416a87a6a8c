"""A BMC of either protocol: what it can be asked, and whether it belongs to its node."""

import uuid
from typing import NamedTuple, Protocol

from controller.model.actions import Power
from controller.model.measurement import Telemetry
from controller.settings.devices import IPMI_PORT, BmcSettings, RedfishAddress
from controller.settings.values import Address

_FIELDS = ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16))
_PLACEHOLDER = uuid.UUID("03000200-0400-0500-0006-000700080009").bytes  # AMI's firmware, where the maker set none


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


class NodeIds(NamedTuple):
    system_uuid: bytes | None = None  # from its firmware's tables
    bmc_guid: bytes | None = None  # what the BMC on its own board tells it


def mismatch(guid: bytes | None, node: NodeIds) -> str:
    """Empty unless both sides name a machine, and not the same one."""
    own = node.bmc_guid if guid and _is_supermicros(guid) else node.system_uuid
    if not (guid and own and _is_real(guid) and _is_real(own)) or _byte_orders(guid).intersection(node):
        return ""
    return f"the identity of its BMC differs from its own: GUID {guid.hex()}, {own.hex()}"


def needs_ipmitool(guid: bytes | None, node: NodeIds) -> bool:
    """Whether the two could be compared if the node could ask its own BMC."""
    return bool(guid and _is_supermicros(guid) and not node.bmc_guid)


def _byte_orders(guid: bytes) -> set[bytes]:
    """Makers turn round no field, the first three or all five; and some the whole as well."""
    fields = [guid[start:end] for start, end in _FIELDS]
    orders = {b"".join([field[::-1] for field in fields[:count]] + fields[count:]) for count in (0, 3, 5)}
    whole = guid[::-1]
    return orders | {order[::-1] for order in orders} | {uuid.UUID(bytes_le=whole).bytes}


def _is_supermicros(guid: bytes) -> bool:
    """Four characters, "MS", the BMC's own MAC and zeros. The node's UUID has no part of that."""
    return any(order[4:6] == b"MS" and not any(order[12:]) for order in _byte_orders(guid))


def _is_real(guid: bytes) -> bool:
    """Boards that have no id report all zeros, all ones or the placeholder."""
    return len(set(guid)) > 1 and _PLACEHOLDER not in _byte_orders(guid)
