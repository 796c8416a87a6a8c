"""IPMI's raw replies, each of which begins with its completion code."""

from controller.errors import GridnapError

# Busy, timed out, out of space, no response, duplicate, being updated (two), starting, unreachable, and not just now.
_PASSING_CODES = (0xC0, 0xC3, 0xC4, 0xCE, 0xCF, 0xD0, 0xD1, 0xD2, 0xD3, 0xD5)
_ACPI_SUSPENDED = (0x01, 0x02, 0x03, 0x08, 0x09)  # S1, S2, S3, one of those, and one of S1 to S4
_DCMI_GROUP = 0xDC


def system_guid(reply: bytes) -> bytes | None:
    return _optional_data(reply, 16, "its GUID")


def is_suspended(reply: bytes) -> bool:
    data = _optional_data(reply, 2, "its ACPI state")
    return data is not None and data[0] & 0x7F in _ACPI_SUSPENDED


def dcmi_watts(reply: bytes) -> float | None:
    is_measuring = len(reply) >= 19 and reply[:2] == bytes([0, _DCMI_GROUP]) and reply[18] & 0x40
    return float(int.from_bytes(reply[2:4], "little")) if is_measuring else None


def raw_sensor_value(reply: bytes) -> int | None:
    """None for a sensor that is absent, not scanned, or marked as unavailable."""
    return reply[1] if len(reply) >= 3 and reply[0] == 0 and reply[2] & 0x60 == 0x40 else None


def _optional_data(reply: bytes, size: int, what: str) -> bytes | None:
    """None if the BMC lacks the command. One that is only busy must not pass for that: these answers guard a switch."""
    if reply and reply[0] in _PASSING_CODES:
        raise GridnapError(f"it cannot tell {what} just now (completion code {reply[0]:#x})")
    if reply and reply[0] != 0:
        return None
    if len(reply) <= size:
        raise GridnapError(f"its reply about {what} is cut short")
    return reply[1 : size + 1]
