"""Durations, as the engines write them."""

import functools
import re

_DURATION = re.compile(r"(?:(\d{1,18})-)?(?:(?:(\d{1,18}):)?(\d{1,18}):)?(\d{1,18}(?:\.\d*)?)")


@functools.lru_cache(maxsize=1 << 14)
def duration_s(text: str) -> float | None:
    """Of `[days-][[hours:]minutes:]seconds`. None for a word, such as UNLIMITED."""
    found = _DURATION.fullmatch(text)
    if not found:
        return None
    return sum(float(part or 0) * unit_s for part, unit_s in zip(found.groups(), (86400, 3600, 60, 1), strict=True))
