"""Whether a BMC and a node name the same machine."""

from controller.power.bmc import Bmc


def mismatch(bmc: Bmc, node_uuid: bytes | None) -> str:
    """Empty unless both sides name a machine, and not the same one."""
    if not (node_uuid and _is_real(node_uuid)):
        return ""
    guid = bmc.system_guid()
    # Makers disagree about the order of the bytes, but not about the bytes.
    if not (guid and _is_real(guid)) or sorted(guid) == sorted(node_uuid):
        return ""
    return f"the identity of its BMC differs from its own: GUID {guid.hex()}, {node_uuid.hex()}"


def _is_real(guid: bytes) -> bool:
    """Boards that have no id report all zeros or all ones."""
    return len(set(guid)) > 1
