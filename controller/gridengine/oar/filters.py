"""Evaluates the plain SQL conditions of job requests. They are users' text, so no database ever gets them from us."""

import fnmatch
import operator
import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

Properties = Mapping[str, Any]
Filter = Callable[[Properties], bool]
_Value = Callable[[Properties], Any]

MAX_TOKENS = 20_000
MAX_TESTS = 200  # each may be tried on every node; a list after IN is one
MAX_LIKE_CHARACTERS = 255
MAX_DEPTH = 40  # far below what would overflow the stack
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d+)?(?!\w)|\w+|<=|>=|<>|!=|\S""")
_LIKE_TO_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})
_COMPARISONS = {"=": operator.eq, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
_COMPARISONS |= {"!=": operator.ne, "<>": operator.ne}


def parse_filter(text: str) -> Filter | None:
    """None for anything beyond comparisons, IN, LIKE, AND, OR and NOT."""
    tokens = deque(_TOKEN.findall(text))
    parser = _Parser(tokens)
    try:
        parsed = parser.either() if len(tokens) <= MAX_TOKENS else None
    except (ValueError, IndexError):
        return None
    return None if tokens or parsed is None else _remembering(parsed, sorted(parser.names))


def _remembering(test: Filter, names: list[str]) -> Filter:
    """A node's cores, and most nodes, agree in all that a filter asks of them."""
    verdicts: dict[str, bool] = {}

    def remembered(properties: Properties) -> bool:
        key = repr([properties.get(name) for name in names])
        if key not in verdicts:
            verdicts[key] = test(properties)
        return verdicts[key]

    return remembered


class _Parser:
    def __init__(self, tokens: deque[str]) -> None:
        self._tokens = tokens
        self._depth = 0
        self._tests = 0
        self.names: set[str] = set()  # of the properties that it reads

    def _take(self, word: str) -> bool:
        return bool(self._tokens and self._tokens[0].upper() == word and self._tokens.popleft())

    def _require(self, word: str) -> None:
        if not self._take(word):
            raise ValueError(word)

    def either(self) -> Filter:
        parts = [self._both()]
        while self._take("OR"):
            parts.append(self._both())
        return lambda properties: any(part(properties) for part in parts)

    def _both(self) -> Filter:
        parts = [self._term()]
        while self._take("AND"):
            parts.append(self._term())
        return lambda properties: all(part(properties) for part in parts)

    def _term(self) -> Filter:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ValueError("too deep")
        term = self._plain_term()
        self._depth -= 1
        return term

    def _plain_term(self) -> Filter:
        if self._take("NOT"):
            inner = self._term()
            return lambda properties: not inner(properties)
        if self._take("("):
            inner = self.either()
            self._require(")")
            return inner
        left, is_negated = self._value(), self._take("NOT")
        test = self._test()
        return lambda properties: left(properties) is not None and test(left(properties), properties) != is_negated

    def _test(self) -> Callable[[Any, Properties], bool]:
        self._tests += 1
        if self._tests > MAX_TESTS:
            raise ValueError("too long")
        if self._take("LIKE"):
            if len(written := str(self._literal())) > MAX_LIKE_CHARACTERS:
                raise ValueError("too long")
            pattern = written.lower().translate(_LIKE_TO_GLOB)
            return lambda value, _: fnmatch.fnmatchcase(str(value).lower(), pattern)
        if self._take("IN"):
            self._require("(")
            choices = {_comparable(self._literal())}
            while self._take(","):
                choices.add(_comparable(self._literal()))
            self._require(")")
            return lambda value, _: _comparable(value) in choices
        sign, right = self._tokens.popleft(), self._value()
        if sign not in _COMPARISONS:
            raise ValueError(sign)
        return lambda value, properties: _compare(sign, value, right(properties))

    def _value(self) -> _Value:
        if self._tokens[0][0].isalpha() or self._tokens[0][0] == "_":
            name = self._tokens.popleft()
            self.names |= {name, name.lower()}
            return lambda properties: properties.get(name, properties.get(name.lower()))
        literal = self._literal()
        return lambda _: literal

    def _literal(self) -> str | float:
        token = self._tokens.popleft()
        return token[1:-1] if token[0] in "'\"" else float(token)


def _comparable(value: object) -> float | str:
    try:
        return float(str(value))
    except ValueError:
        return str(value).lower()


def _compare(sign: str, left: object, right: object) -> bool:
    if right is None:
        return False
    pair = _comparable(left), _comparable(right)
    if any(isinstance(side, str) for side in pair):
        pair = str(left).lower(), str(right).lower()
    return bool(_COMPARISONS[sign](*pair))
