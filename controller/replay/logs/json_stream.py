"""Walks through JSON documents member by member, so that a large or a cut-off one can be read."""

import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

import ijson

from controller.errors import UsageError
from controller.replay.logs.source import MAX_LINE_CHARACTERS, Lines

_CHUNK_CHARACTERS = 1 << 22  # a chunk's events are all in memory at once
_MOST_LINES_AT_ONCE, _LONG_LINE_CHARACTERS = 1000, 1000
_CONTROL_CHARACTERS = re.compile(r"[\0-\x1f]")  # a job's command may have them, unescaped
# Half of a pair of escapes stands for a stray byte in a name, and the parser would stop at it.
_HALF_PAIRS = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_STARTS, _ENDS = ("start_map", "start_array"), ("end_map", "end_array")


class JsonStream:
    def __init__(self, lines: Lines) -> None:
        self._events = ijson.basic_parse(ijson.from_iter(self._chunks(lines)), multiple_values=True, use_float=True)
        self._line = self._member_line = self._member_characters = 0  # the second is 0 between members
        self.broken_line: int | None = None  # where the members ended early

    def members(self, enter: Collection[str]) -> Iterator[tuple[int, str, str, Any]]:
        """Line, parent's key, key and value of each document's members. Those named in `enter` give theirs instead."""
        try:
            for event, _ in self._events:
                if event not in _STARTS:
                    raise ValueError
                yield from self._members("", enter)
        except (ijson.JSONError, ValueError, RecursionError):
            self.broken_line = self._member_line or self._line

    def _members(self, parent: str, enter: Collection[str]) -> Iterator[tuple[int, str, str, Any]]:
        while (first := next(self._events))[0] not in _ENDS:
            line = self._line
            key, (event, value) = (first[1], next(self._events)) if first[0] == "map_key" else ("", first)
            if key in enter and event in _STARTS:
                yield from self._members(key, ())
            else:
                self._member_line, self._member_characters = line, 0
                yield line, parent, key, self._value(event, value)
                self._member_line = 0

    def _value(self, event: str, value: Any) -> Any:
        if event == "start_map":
            keys = iter(self._events.__next__, ("end_map", None))
            return {
                key: self._value(*item) if item[0] in _STARTS else item[1]
                for (_, key), item in zip(keys, self._events, strict=False)
            }
        if event == "start_array":
            items = iter(self._events.__next__, ("end_array", None))
            return [self._value(*item) if item[0] in _STARTS else item[1] for item in items]
        return value

    def _chunks(self, lines: Lines) -> Iterator[bytes]:
        """None goes past a line on which a job may end, so that the first line of each is known."""
        for self._line, first_line in lines:
            line = self._with_next_lines(first_line, lines) if self._member_line else first_line
            self._member_characters += len(line)
            if self._member_line and self._member_characters > MAX_LINE_CHARACTERS:
                limit = f"{MAX_LINE_CHARACTERS:,} characters"
                raise UsageError(f"the value from line {self._member_line} on is over {limit}")
            text = _HALF_PAIRS.sub(lambda found: found[1] or "?", line) if "\\u" in line else line
            text = (text if text.isprintable() else _CONTROL_CHARACTERS.sub(" ", text)) + "\n"
            for start in range(0, len(text), _CHUNK_CHARACTERS):
                yield text[start : start + _CHUNK_CHARACTERS].encode()

    def _with_next_lines(self, line: str, lines: Lines) -> str:
        """A chunk for each line would take most of the time."""
        if "}" in line or len(line) > _LONG_LINE_CHARACTERS:
            return line
        joined = [line]
        for self._line, later in itertools.islice(lines, _MOST_LINES_AT_ONCE):
            joined.append(later)
            if "}" in later or len(later) > _LONG_LINE_CHARACTERS:
                break
        return " ".join(joined)
