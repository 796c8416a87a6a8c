"""Walks through JSON documents member by member, so that a large or a cut-off one can be read."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from controller.errors import UsageError
from controller.replay.logs.source import MAX_LINE_CHARACTERS, Lines

_CHUNK_CHARACTERS = 1 << 16
_SEPARATORS = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder(strict=False)


class BrokenJsonError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


class JsonStream:
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._text, self._at = "", 0
        self._line = self._last_line = 1  # at the position, and at the end of the text

    def members(self, enter: Collection[str]) -> Iterator[tuple[int, str, str, Any]]:
        """Line, parent's key, key and value of each document's members. Those named in `enter` give theirs instead."""
        while self._peek():
            yield from self._members("", enter)

    def _members(self, parent: str, enter: Collection[str]) -> Iterator[tuple[int, str, str, Any]]:
        opening = self._peek()
        if opening not in ("{", "["):
            raise BrokenJsonError(self._line)
        self._at += 1
        while self._peek() not in ("}", "]"):
            line, key = self._line, str(self._value()) if opening == "{" else ""
            if key in enter and self._peek() in ("{", "["):
                yield from self._members(key, ())
            else:
                yield line, parent, key, self._value()
        self._at += 1

    def _peek(self) -> str:
        while True:
            separators = _SEPARATORS.match(self._text, self._at)
            self._move_to(separators.end() if separators else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                # The text ends with a whole line, so a fault before its end is not for want of more.
                is_short = isinstance(error, json.JSONDecodeError) and error.pos >= len(self._text)
                if not (is_short and self._read_more()):
                    raise BrokenJsonError(self._line) from None
            else:
                self._move_to(end)
                return value

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        parts = [self._text[self._at :]]
        if len(parts[0]) > MAX_LINE_CHARACTERS:
            raise UsageError(f"the value from line {self._line} on is over {MAX_LINE_CHARACTERS:,} characters")
        wanted = max(_CHUNK_CHARACTERS, len(parts[0]))
        for number, line in self._lines:
            parts += ["\n" * (number - self._last_line), line]
            self._last_line, wanted = number, wanted - len(line) - len(parts[-2])
            if wanted <= 0:
                break
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1
