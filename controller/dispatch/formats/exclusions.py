"""The combinations that a sweep leaves out."""

from collections.abc import Mapping

from controller.dispatch.formats import limits, values
from controller.dispatch.formats.faults import Faults, shown, unknown
from controller.dispatch.formats.parameters import value_texts


class Exclusions:
    """Each rule is one bit, so that a combination meets all the rules in one pass over its names."""

    def __init__(self, rules: list[tuple[str, object]], known: Mapping[str, set[str]], faults: Faults) -> None:
        if len(rules) > limits.EXCLUSIONS:
            raise limits.TooLargeError(limits.EXCLUSIONS, "exclusions")
        self._known = known
        self._places = [place for place, _ in rules]
        self._naming: dict[str, int] = {}
        self._accepting: dict[tuple[str, str | None], int] = {}
        self._matched = self._read_values = 0
        for at, (place, rule) in enumerate(rules):
            try:
                self._add(1 << at, values.table(rule))
            except ValueError as error:
                faults.add(place, error)

    def _add(self, bit: int, rule: dict[str, object]) -> None:
        if not rule:
            raise ValueError("it names no parameter")
        for name, given in rule.items():
            if name not in self._known:
                raise ValueError(unknown("parameter", name, self._known))
            self._naming[name] = self._naming.get(name, 0) | bit
            is_one_value = isinstance(given, str) and given in self._known[name]
            for value in value_texts([given] if is_one_value else given):
                self._read_values += 1
                if self._read_values > limits.PARAMETER_VALUES:
                    raise limits.TooLargeError(limits.PARAMETER_VALUES, "values in exclusions")
                if value not in self._known[name] and type(given) is list:
                    raise ValueError(f"{shown(value)} matches nothing, since {name} never has that value")
                self._accepting[name, value] = self._accepting.get((name, value), 0) | bit

    def covers(self, combination: Mapping[str, str]) -> bool:
        matching = (1 << len(self._places)) - 1
        for name, naming in self._naming.items():
            matching &= ~naming | self._accepting.get((name, combination.get(name)), 0)
        self._matched |= matching
        return bool(matching)

    def unmatched(self) -> list[str]:
        return [place for at, place in enumerate(self._places) if not self._matched >> at & 1]
