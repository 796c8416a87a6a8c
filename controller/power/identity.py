"""Whether a BMC and a node name the same machine."""

import uuid
from typing import NamedTuple

_FIELDS = ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16))
_PLACEHOLDER = uuid.UUID("03000200-0400-0500-0006-000700080009").bytes  # AMI's firmware, where the maker set none


class NodeIds(NamedTuple):
    system_uuid: bytes | None = None  # from its firmware's tables
    bmc_guid: bytes | None = None  # what the BMC on its own board tells it


def mismatch(guid: bytes | None, node: NodeIds) -> str:
    """Empty unless both sides name a machine, and not the same one."""
    if not guid or not (dry_run_recorder := _comparable(guid, node)) or _orders(guid).intersection(node):
        return ""
    return f"the identity of its BMC differs from its own: GUID {guid.hex()}, {dry_run_recorder.hex()}"


def needs_ipmitool(guid: bytes | None, node: NodeIds) -> bool:
    """Whether the two could be compared if the node could ask its own BMC."""
    return bool(guid and _is_supermicros(guid) and not node.bmc_guid)


def _comparable(guid: bytes, node: NodeIds) -> bytes | None:
    own = node.bmc_guid if _is_supermicros(guid) else node.system_uuid
    return own if own and _is_real(own) and _is_real(guid) else None


def _orders(guid: bytes) -> set[bytes]:
    """Makers turn round no field, the first three or all five; and some the whole as well."""
    fields = [guid[start:end] for start, end in _FIELDS]
    orders = {b"".join([field[::-1] for field in fields[:count]] + fields[count:]) for count in (0, 3, 5)}
    whole = guid[::-1]
    return orders | {order[::-1] for order in orders} | {uuid.UUID(bytes_le=whole).bytes}


def _is_supermicros(guid: bytes) -> bool:
    """Four characters, "MS", the BMC's own MAC and zeros. The node's UUID has no part of that."""
    return any(order[4:6] == b"MS" and not any(order[12:]) for order in _orders(guid))


def _is_real(guid: bytes) -> bool:
    """Boards that have no id report all zeros, all ones or the placeholder."""
    return len(set(guid)) > 1 and _PLACEHOLDER not in _orders(guid)
