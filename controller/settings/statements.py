"""A TOML text as its statements, so that one can be changed while every other byte stays.

tomlkit is given only the statement to change: it would take over a minute for a file with 10,000 dotted keys.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tomlkit

from controller.text import with_plain_line_ends

Place = tuple[str | int, ...]  # such as ("cluster", 0, "nodes", 1, "names"); a number only where there is a list
_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\]|\\.)*+"|'[^']*+')[ \t]*+"""
_KEY = re.compile(rf"[ \t]*(\[{{0,2}})({_PART}(?:\.{_PART})*+)")


@dataclass(slots=True)
class Statement:
    text: str  # with its comment and its line's end
    table: Place = ()  # that it stands in, or begins
    key: tuple[str, ...] = ()  # none for a table's heading, a comment or an empty line
    is_heading: bool = False

    @property
    def place(self) -> Place:
        return *self.table, *self.key

    @property
    def indent(self) -> str:
        return self.text.removesuffix(self.text.lstrip(" \t"))

    def is_within(self, place: Place) -> bool:
        return bool(self.key or self.is_heading) and self.place[: len(place)] == place


def split(text: str) -> Iterator[Statement]:
    """Of valid TOML."""
    table: Place = ()
    lengths, pending = Counter[Place](), ""
    for line in re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text):
        # Only one of these can end a value that has several lines.
        is_open, pending = bool(pending) and not re.search(r"""[\]}]|\"\"\"|'''""", line), pending + line
        if is_open or not _is_whole(pending):
            continue
        found = _KEY.match(pending)
        if found and found[1]:
            *outer, last = _parts(found[2])
            table = ()
            for part in outer:
                table += (part, lengths[*table, part] - 1) if lengths[*table, part] else (part,)
            table += (last,)
            if found[1] == "[[":
                lengths[table] += 1
                table += (lengths[table] - 1,)
        key = _parts(found[2]) if found and not found[1] else ()
        yield Statement(pending, table, key, is_heading=bool(found and found[1]))
        pending = ""


def _is_whole(text: str) -> bool:
    try:
        tomllib.loads(with_plain_line_ends(text))
    except tomllib.TOMLDecodeError:
        return False
    return True


def _parts(dotted_key: str) -> tuple[str, ...]:
    parts, rest = [], tomllib.loads(f"{dotted_key} = 0")
    while rest:
        [(part, rest)] = rest.items()
        parts.append(part)
    return tuple(parts)


def dotted(parts: Place) -> str:
    return ".".join(tomlkit.key(part).as_string() for part in parts if isinstance(part, str))


def inline(value: Any) -> Any:
    """As tomlkit's item, with no table that needs a heading."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: inline(inner) for key, inner in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(inline, value))
        return array
    return tomlkit.item(value)


def lines_of(table: dict[str, Any], outer: Place = ()) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from lines_of(value, (*outer, key))
        else:
            yield f"{dotted((*outer, key))} = {inline(value).as_string()}"
