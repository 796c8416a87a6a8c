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
MAX_DEPTH = 40  # far below what would overflow the stack
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d+)?(?!\w)|\w+|<=|>=|<>|!=|\S""")
_COMPARISONS = {"=": operator.eq, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
_COMPARISONS |= {"!=": operator.ne, "<>": operator.ne}


def parse_filter(text: str) -> Filter | None:
    """None for anything beyond comparisons, IN, LIKE, AND, OR and NOT."""
    tokens = deque(_TOKEN.findall(text))
    try:
        parsed = _Parser(tokens).either() if len(tokens) <= MAX_TOKENS else None
    except (ValueError, IndexError):
        return None
    return None if tokens else parsed


class _Parser:
    def __init__(self, tokens: deque[str]) -> None:
        self._tokens = tokens
        self._depth = 0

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
        if self._take("LIKE"):
            pattern = str(self._value()({})).lower().translate(str.maketrans("%_", "*?"))
            return lambda value, _: fnmatch.fnmatchcase(str(value).lower(), pattern)
        if self._take("IN"):
            self._require("(")
            choices = [self._value()]
            while self._take(","):
                choices.append(self._value())
            self._require(")")
            return lambda value, properties: any(_compare("=", value, choice(properties)) for choice in choices)
        sign, right = self._tokens.popleft(), self._value()
        if sign not in _COMPARISONS:
            raise ValueError(sign)
        return lambda value, properties: _compare(sign, value, right(properties))

    def _value(self) -> _Value:
        token = self._tokens.popleft()
        if token[0] in "'\"":
            return lambda _: token[1:-1]
        if token[0].isalpha() or token[0] == "_":
            return lambda properties: properties.get(token, properties.get(token.lower()))
        number = float(token)
        return lambda _: number


def _compare(sign: str, left: Any, right: Any) -> bool:
    if right is None:
        return False
    try:
        return bool(_COMPARISONS[sign](float(left), float(right)))
    except ValueError:
        return bool(_COMPARISONS[sign](str(left).lower(), str(right).lower()))
