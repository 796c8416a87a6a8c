"""Gathers what is wrong with a submission, so that one reply tells of several faults."""

import difflib
import reprlib
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

from controller.dispatch.formats.limits import TooLargeError
from controller.errors import UsageError

_MOST_FAULTS = 10
_T = TypeVar("_T")
_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 60, 2


class BadValueError(ValueError):
    """`within` leads from the value to the part of it that is at fault."""

    def __init__(self, message: str, within: str = "") -> None:
        super().__init__(message)
        self.within = within


class Faults:
    def __init__(self) -> None:
        self._lines: list[str] = []

    def add(self, place: str, fault: str | Exception) -> None:
        place += fault.within if isinstance(fault, BadValueError) else ""
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in f"{place[-400:]}: {fault}")
        if line not in self._lines:
            self._lines.append(line)
        if len(self._lines) >= _MOST_FAULTS or isinstance(fault, TooLargeError):
            self.raise_any()

    def read(self, place: str, reader: Callable[[Any], _T], value: object, otherwise: Any) -> _T:
        try:
            return reader(value)
        except (ValueError, TooLargeError) as error:
            self.add(place, error)
            return cast("_T", otherwise)

    def raise_any(self) -> None:
        if self._lines:
            raise UsageError("\n".join(self._lines))


def shown(value: object) -> str:
    try:
        return _brief.repr(value)
    except ValueError:  # Python will not print thousands of digits
        return "a huge number"


def unknown(what: str, word: object, known: Collection[str], synonym: str = "") -> str:
    close = difflib.get_close_matches(str(word)[:200], list(known)[:2000], n=1) if isinstance(word, str) else []
    if meant := synonym if synonym and synonym in known else "".join(close):
        return f"unknown {what} {shown(word)}; did you mean {meant}?"
    choice = f"; the choices are {', '.join(known)}" if 0 < len(known) <= 40 else ""
    return f"unknown {what} {shown(word)}{choice if known else '; there are none'}"
