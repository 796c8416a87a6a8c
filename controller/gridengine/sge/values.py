"""Grid Engine's numbers, ranges and match expressions (sge_types(5)). Bad ones raise ValueError."""

import fnmatch
import functools
import math
import re
from collections.abc import Callable

from controller import names

_MULTIPLIERS = {"": 1} | {
    letter: base**power
    for letters, base in (("kmgt", 1000), ("KMGT", 1024))
    for power, letter in enumerate(letters, start=1)
}
_MAX_NESTING = 100

_Test = Callable[[Callable[[str], bool]], bool]


@functools.lru_cache(maxsize=65536)
def number(text: str) -> float:
    """A count, memory size, time or boolean."""
    word = text.strip().lower()
    if word in ("true", "false", "infinity"):
        return {"true": 1.0, "false": 0.0, "infinity": math.inf}[word]
    if ":" in word:
        parts = reversed(word.split(":"))
        return sum(float(part or 0) * unit_s for part, unit_s in zip(parts, (1, 60, 3600, 86400), strict=False))
    found = re.fullmatch(r"(0[xX][0-9a-fA-F]{1,16}|[-+]?[\d.]+(?:[eE][-+]?\d+)?)([kKmMgGtT]?)", text.strip())
    if not found:
        raise ValueError(f"{text[:40]!r} is not a number")
    return (int(found[1], 16) if "x" in word else float(found[1])) * float(_MULTIPLIERS[found[2]])


def ranges(text: str) -> tuple[range, ...]:
    """Task ids or slot counts, such as `1-3:1,6,7`."""
    parsed = []
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?", part.strip())
        if not found:
            raise ValueError(f"{text[:40]!r} is not a range")
        parsed.append(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)))
    return tuple(parsed)


def matches(expression: str, value: str) -> bool:
    return _compiled(expression)(lambda pattern: fnmatch.fnmatchcase(value, pattern))


def matches_host(expression: str, host: str) -> bool:
    def fits(pattern: str) -> bool:
        if "." in pattern and "." in host:
            return fnmatch.fnmatchcase(host.lower(), pattern)
        return fnmatch.fnmatchcase(host.lower(), pattern) or fnmatch.fnmatchcase(
            names.short(host), names.short(pattern)
        )

    return _compiled(expression.lower())(fits)


@functools.lru_cache(maxsize=4096)
def _compiled(expression: str) -> _Test:
    """Wildcard patterns joined by `!`, `&`, `|` and brackets."""
    tokens = re.findall(r"[()!&|]|(?:\[[^\]]*\]|[^()!&|\s])+", expression)[::-1]
    malformed = ValueError(f"{expression[:40]!r} is not a valid expression")

    def joined(sign: str, depth: int) -> _Test:
        parts = []
        while True:
            parts.append(joined("&", depth) if sign == "|" else single(depth))
            if tokens[-1:] != [sign]:
                combine = any if sign == "|" else all
                return lambda fits: combine(part(fits) for part in parts)
            tokens.pop()

    def single(depth: int) -> _Test:
        if not tokens or tokens[-1] in (")", "&", "|") or depth > _MAX_NESTING:
            raise malformed
        token = tokens.pop()
        if token == "!":
            negated = single(depth + 1)
            return lambda fits: not negated(fits)
        if token != "(":
            return lambda fits: fits(token)
        inner = joined("|", depth + 1)
        if not tokens or tokens.pop() != ")":
            raise malformed
        return inner

    test = joined("|", 0)
    if tokens:
        raise malformed
    return test
