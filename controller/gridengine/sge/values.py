"""Grid Engine's numbers and ranges (sge_types(5)). Bad ones raise ValueError."""

import functools
import math
import re

_MULTIPLIERS = {"": 1} | {
    letter: base**power
    for letters, base in (("kmgt", 1000), ("KMGT", 1024))
    for power, letter in enumerate(letters, start=1)
}
# Univa's resource maps name their items, as in 2(gpu0 gpu1).
_NUMBER = re.compile(
    r"(?:0[xX]([0-9a-fA-F]{1,16})|0([0-7]{1,21})|([-+]?[\d.]+(?:[eE][-+]?\d+)?))([kKmMgGtT]?)(?:\(.*\))?"
)


@functools.lru_cache(maxsize=65536)
def number(text: str) -> float:
    """A count, memory size, time or boolean."""
    word = text.strip().lower()
    if word in ("true", "false", "infinity"):
        return {"true": 1.0, "false": 0.0, "infinity": math.inf}[word]
    if ":" in word and re.fullmatch(r"[\d.:]+", word):
        parts = reversed(word.split(":"))
        return sum(float(part or 0) * unit_s for part, unit_s in zip(parts, (1, 60, 3600, 86400), strict=False))
    found = _NUMBER.fullmatch(text.strip())
    if not found:
        raise ValueError(f"{text[:40]!r} is not a number")
    hexadecimal, octal, decimal, letter = found.groups()
    plain = int(hexadecimal, 16) if hexadecimal else int(octal, 8) if octal else float(decimal)
    return plain * float(_MULTIPLIERS[letter])


def number_or_zero(text: str) -> float:
    try:
        return number(text)
    except ValueError:
        return 0.0


def count(text: str) -> int:
    """0 for anything else, so that one job's odd value costs no other job anything."""
    return int(text) if text.isdecimal() and len(text) <= 18 else 0


def ranges(text: str) -> tuple[range, ...]:
    """Task ids or slot counts, such as `1-3:1,6,7`."""
    parsed = []
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?", part.strip())
        if not found:
            raise ValueError(f"{text[:40]!r} is not a range")
        parsed.append(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)))
    return tuple(parsed)
