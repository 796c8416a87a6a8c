"""A sweep's parameters: lists, ranges and sub-sweeps, and the combinations that they give."""

import itertools
import math
import re
from collections.abc import Iterator
from decimal import Decimal

from controller.dispatch.formats import limits, values
from controller.dispatch.formats.values import shown, within

Space = dict[str, dict[str, "Space | None"]]  # for each name its values, each with its sub-sweep
_FIGURE = r"\s*(-?[0-9]{1,12}(?:\.[0-9]{1,12})?)\s*"
_RANGE = re.compile(rf"{_FIGURE}\.\.{_FIGURE}(?:\.\.{_FIGURE})?")


class FlagValues(list[str]):
    """Values from the command line, where any one may be a range."""


class Parameters:
    def __init__(self, table: dict[str, object]) -> None:
        self.values: dict[str, set[str]] = {}  # of every name, sub-sweeps' and dropped ones too
        self._read_values = 0
        self._space, _ = self._read(table, frozenset())

    @property
    def count(self) -> int:
        return _count(self._space) if self._space else 0

    @property
    def characters(self) -> int:
        """Of all the combinations' names and values."""
        return _characters(self._space)

    def combinations(self) -> Iterator[dict[str, str]]:
        return map(dict, _expand(self._space))

    def _read(self, table: object, above: frozenset[str]) -> tuple[Space, set[str]]:
        if not isinstance(table, dict):
            raise ValueError('should be a sub-sweep, or {} for none; a range is "1..10"')
        space: Space = {}
        used: set[str] = set()
        for name, given in table.items():
            try:
                self._admit(name, above)
                choices, below = self._choices(given, above | {name})
                if twice := used & (below | {name}):
                    raise ValueError(f"{min(twice)} would have two values in one combination")
            except ValueError as error:
                error.add_note(f".{name[:60]}")
                raise
            used |= below | {name}
            self.values[name].update(choices)
            if choices:
                space[name] = choices
        return space, used

    def _admit(self, name: str, above: frozenset[str]) -> None:
        if not values.VARIABLE.fullmatch(name):
            raise ValueError("a parameter's name has letters, digits and _, with no digit first")
        if name in above:
            raise ValueError(f"{name} would have two values in one combination")
        if name not in self.values:
            if any(other.upper() == name.upper() for other in self.values):
                raise ValueError(f"another parameter is also SWEEP_{name.upper()}")
            if len(self.values) >= limits.PARAMETERS:
                raise limits.TooLargeError(limits.PARAMETERS, "parameters")
            self.values[name] = set()

    def _choices(self, given: object, above: frozenset[str]) -> tuple[dict[str, Space | None], set[str]]:
        choices: dict[str, Space | None] = {}
        below: set[str] = set()
        for value in map(line_value, given) if isinstance(given, dict) else value_texts(given):
            self._read_values += 1
            if self._read_values > limits.PARAMETER_VALUES:
                raise limits.TooLargeError(limits.PARAMETER_VALUES, "values of parameters")
            choices[value] = None
            if isinstance(given, dict):
                choices[value], used = within(f".{value[:60]}", self._read, given[value], above)
                below |= used
        return choices, below


def value_texts(given: object) -> Iterator[str]:
    for item in values.listed(given):
        may_be_range = isinstance(given, str | FlagValues)
        if may_be_range and (found := _RANGE.fullmatch(item)):
            yield from _range(found[1], found[2], found[3] or "1")
        else:
            yield line_value(item)


def line_value(item: object) -> str:
    if values.CONTROL.search(text := values.scalar_text(item)) or "%%MI_" in text:
        raise ValueError(f"{shown(text)} holds a control character or a frame's %%MI_ mark")
    return text


def _range(first: str, last: str, stride: str) -> Iterator[str]:
    start, end, step = Decimal(first), Decimal(last), Decimal(stride)
    if not step or (end - start) * step < 0:
        raise ValueError(f"steps of {stride} never lead from {first} to {last}; write FIRST..LAST..STEP")
    count = int((end - start) / step) + 1
    if count > limits.COMMANDS:
        raise ValueError(f"{count:,} values; the limit is {limits.COMMANDS:,} commands")
    width = len(first) if re.fullmatch(r"0\d+", first) else 1
    # Without trailing zeros, so that a finer step names the same values in the same way.
    return (f"{(start + step * at).normalize():0{width}f}" for at in range(count))


def _count(space: Space) -> int:
    return math.prod(sum(_count(sub) if sub else 1 for sub in choices.values()) for choices in space.values())


def _characters(space: Space) -> int:
    total, count = 0, _count(space)
    for name, choices in space.items():
        own = sum(
            (len(name) + len(value) + 2) * (_count(sub) if sub else 1) + (_characters(sub) if sub else 0)
            for value, sub in choices.items()
        )
        total += own * (count // _count({name: choices}))
    return total


def _expand(space: Space) -> Iterator[tuple[tuple[str, str], ...]]:
    axes = [
        [((name, value), *rest) for value, sub in choices.items() for rest in (_expand(sub) if sub else [()])]
        for name, choices in space.items()
    ]
    return (tuple(itertools.chain.from_iterable(parts)) for parts in itertools.product(*axes))
