"""Grid Engine's numbers, ranges and wildcard expressions (sge_types(5)). Bad ones raise ValueError."""

import fnmatch
import functools
import glob
import math
import re
from collections.abc import Callable, Sequence

from controller import names

MAX_NESTING = 100
MAX_EXPRESSION_CHARACTERS = 2048  # Grid Engine evaluates none beyond that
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


class _Patterns:
    """Alternatives, as one regular expression: a job may list thousands of hosts, and each host is tried."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = patterns

    def __call__(self, fits: "_Fits") -> bool:
        return fits(self)

    @functools.cached_property
    def whole(self) -> re.Pattern[str]:
        return _regex(self.patterns)

    @functools.cached_property
    def _shortened(self) -> re.Pattern[str]:
        return _regex([names.short(pattern) for pattern in self.patterns])

    @functools.cached_property
    def _without_domain(self) -> re.Pattern[str]:
        return _regex([pattern for pattern in self.patterns if "." not in pattern])

    def fit_host(self, host: str) -> bool:
        """Two full names must agree in full."""
        for_short_name = self._without_domain if "." in host else self._shortened
        return bool(self.whole.match(host.lower()) or for_short_name.match(names.short(host)))


_Fits = Callable[[_Patterns], bool]
_Test = Callable[[_Fits], bool]


class _Not:
    def __init__(self, negated: _Test) -> None:
        self.negated = negated

    def __call__(self, fits: _Fits) -> bool:
        return not self.negated(fits)


def _regex(patterns: Sequence[str]) -> re.Pattern[str]:
    """fnmatch's translation never backtracks far."""
    return re.compile("|".join(fnmatch.translate(_unescaped(pattern)) for pattern in patterns) or "(?!)")


def _unescaped(pattern: str) -> str:
    """A backslash escapes only in a pattern with wildcards; any other is compared as it stands."""
    return re.sub(r"\\(.)", lambda found: glob.escape(found[1]), pattern) if re.search(r"[*?\[]", pattern) else pattern


def matches(expression: str, value: str) -> bool:
    return _compiled(expression)(lambda patterns: bool(patterns.whole.match(value)))


def matches_host(expression: str, host: str) -> bool:
    return _compiled(expression.lower())(lambda patterns: patterns.fit_host(host))


def host_test(expressions: Sequence[str]) -> Callable[[str], bool]:
    """Whether a host matches any of them."""
    test = _any_of([_compiled(expression.lower()) for expression in expressions])
    return lambda host: test(lambda patterns: patterns.fit_host(host))


def _any_of(parts: Sequence[_Test]) -> _Test:
    plain = [pattern for part in parts if isinstance(part, _Patterns) for pattern in part.patterns]
    merged: list[_Test] = [_Patterns(plain)] if plain else []
    merged += [part for part in parts if not isinstance(part, _Patterns)]
    return merged[0] if len(merged) == 1 else lambda fits: any(part(fits) for part in merged)


def _all_of(parts: Sequence[_Test]) -> _Test:
    barred = [part.negated for part in parts if isinstance(part, _Not)]
    merged: list[_Test] = [_Not(_any_of(barred))] if barred else []
    merged += [part for part in parts if not isinstance(part, _Not)]
    return merged[0] if len(merged) == 1 else lambda fits: all(part(fits) for part in merged)


@functools.lru_cache(maxsize=4096)
def _compiled(expression: str) -> _Test:
    """Wildcard patterns joined by `!`, `&`, `|` and brackets."""
    if len(expression) > MAX_EXPRESSION_CHARACTERS:
        raise ValueError(f"{expression[:40]!r} goes on for more than {MAX_EXPRESSION_CHARACTERS} characters")
    tokens = re.findall(r"[()!&|]|(?:\[[^\]]*\]|[^()!&|\s])+", expression)[::-1]
    malformed = ValueError(f"{expression[:40]!r} is not a valid expression")

    def joined(sign: str, depth: int) -> _Test:
        parts = []
        while True:
            parts.append(joined("&", depth) if sign == "|" else single(depth))
            if tokens[-1:] != [sign]:
                return _any_of(parts) if sign == "|" else _all_of(parts)
            tokens.pop()

    def single(depth: int) -> _Test:
        if depth > MAX_NESTING:
            raise ValueError(f"{expression[:40]!r} is nested more than {MAX_NESTING} deep")
        if not tokens or tokens[-1] in (")", "&", "|"):
            raise malformed
        token = tokens.pop()
        if token == "!":
            return _Not(single(depth + 1))
        if token != "(":
            return _Patterns([token])
        inner = joined("|", depth + 1)
        if not tokens or tokens.pop() != ")":
            raise malformed
        return inner

    test = joined("|", 0)
    if tokens:
        raise malformed
    return test
