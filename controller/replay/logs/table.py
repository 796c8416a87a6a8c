"""Turns a table's lines into rows. sacct and psql quote nothing, so a value may hold the separator or a line break."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from controller.replay.logs.records import UNREADABLE, Collector
from controller.replay.logs.source import Lines

Row = dict[str, str]

AMBIGUOUS = "text that holds the separator, and fits the columns in two ways (export with another separator)"
_MOST_STRAY_SEPARATORS = 200
_MOST_LINES = 200  # of one record
_MOST_HEADER_CHARACTERS = 1 << 16
_TEXT_COST = 10**9  # of a separator in a text; in a list, the cost is its column's number
_SEPARATOR = re.compile(r"[|\t,;!#$%&*+/<=>?@\\^~\x01-\x08\x1c-\x1f¦§]+")
_RANGES = re.compile(r"\[[\d%:-]++,[\d,%:-]++\]")  # as in node[1,3-5]; no used value has any
_FRAME = re.compile(r"[-+]+|\(\d+ rows?\)")
_WORD = re.compile(r"(?![\d\s.:-]*$)[^=]+")


class Header(NamedTuple):
    names: list[str]  # in lower case
    separator: str

    def splits(self, line: str) -> list[list[str]]:
        """A quote may be a spreadsheet's, or only a character of a name. The likelier way is first."""
        plain = line.split(self.separator)
        if '"' not in line or len(self.separator) > 1:
            return [plain]
        try:
            return [next(csv.reader([line], delimiter=self.separator, skipinitialspace=True)), plain]
        except csv.Error:
            return [plain]


def header_with(line: str, *one_of: str) -> Header | None:
    """The line as a header, if it has one of these columns."""
    lower = line[:_MOST_HEADER_CHARACTERS].lower()
    if not any(map(lower.__contains__, one_of)) or not (marks := Counter(_SEPARATOR.findall(lower))):
        return None
    commonest = max(marks, key=marks.__getitem__)
    separator = commonest[0] if commonest[0] in marks and len(set(commonest)) == 1 else commonest  # or blank columns
    names = [name.strip() for name in Header([], separator).splits(lower)[0]]
    is_header = not set(names).isdisjoint(one_of) and not any(name[:1].isdigit() for name in names)
    return Header(names, separator) if is_header else None


class Layout(NamedTuple):
    """What is known of a format's columns."""

    forms: Mapping[str, re.Pattern[str]]  # of the values of those that are used
    lists: Mapping[str, re.Pattern[str]]  # of the values of those that have commas of their own
    texts: Collection[str]  # people type these, so they may hold anything
    labels: Collection[str]  # used, but not worth the loss of a job if their bounds are in doubt


class _Table:
    def __init__(self, header: Header, layout: Layout) -> None:
        self._header, self._layout = header, layout
        names = header.names
        self._used = [(name, at) for at, name in enumerate(names) if name in layout.forms]
        self._has_text = any(name in layout.texts for name in names)
        self._has_text_at_an_end = names[0] in layout.texts or next(filter(None, reversed(names))) in layout.texts
        # `sacct -p` ends a record with a separator, which a line break in the last text leaves for a later line.
        self._may_lack_its_end = not names[-1] and names[-2] in layout.texts

    def readings(self, line: str) -> list[Row]:
        """One if the line is a whole record, and two if it can be read in several ways."""
        count = len(self._header.names)
        for values in self._header.splits(_RANGES.sub("[]", line)):
            if len(values) == count or (self._may_lack_its_end and len(values) == count - 1):
                row = self._row(values)
                if not self._has_text or all(self._layout.forms[name].fullmatch(row[name]) for name in row):
                    return [row]
            elif len(values) > count and (rows := self._fitted(values)):
                return rows
        return []

    def by_position(self, line: str) -> Row | None:
        """Whatever its values are like, so that the reader can tell what is wrong with them."""
        return next((self._row(own) for own in self._header.splits(line) if len(own) == len(self._header.names)), None)

    def begins_a_record(self, line: str) -> bool:
        name, at = self._used[0]
        values = self._header.splits(line)[-1]
        return len(values) > at + 1 and bool(self._layout.forms[name].fullmatch(values[at].strip(' "')))

    def is_more_text(self, line: str) -> bool:
        """Of the first or last column of a record that is whole without it."""
        is_short = line.count(self._header.separator) < len(self._header.names) // 2
        return self._has_text_at_an_end and is_short and not self.begins_a_record(line)

    def _row(self, values: list[str]) -> Row:
        return {name: values[at].strip() for name, at in self._used}

    def _fitted(self, values: list[str]) -> list[Row]:
        """Gives the spare separators to the columns that make the rest fit: lists from the left, texts, others."""
        spare = len(values) - len(self._header.names)
        if spare > _MOST_STRAY_SEPARATORS:
            return []
        best: dict[int, tuple[int, list[Row]]] = {0: (0, [{}])}  # the least cost and its rows, by separators given
        for at, name in enumerate(self._header.names):
            before, best = best, {}
            for given, (cost, rows) in before.items():
                for more, own_cost, value in self._values_of(at, values[at + given : at + spare + 1]):
                    least, others = best.get(given + more, (cost + own_cost, []))
                    if cost + own_cost <= least:
                        longer = [row | {name: value} for row in rows] if name in self._layout.forms else rows
                        tied = self._distinct(others + longer) if others and cost + own_cost == least else longer
                        best[given + more] = cost + own_cost, tied
        return best[spare][1] if spare in best else []

    def _values_of(self, at: int, parts: list[str]) -> Iterator[tuple[int, int, str]]:
        """Each that the column could have: how many separators it holds, how unlikely that is, and its text."""
        layout, name, separator = self._layout, self._header.names[at], self._header.separator
        is_list = name in layout.lists and separator == ","
        form = layout.lists[name] if is_list else layout.forms.get(name)
        cost = at if is_list else _TEXT_COST if name in layout.texts else 2 * _TEXT_COST
        for more, part in enumerate(parts):
            value = separator.join(parts[: more + 1]).strip() if form else ""
            if more and cost > _TEXT_COST and (form or not name or not _WORD.fullmatch(part)):
                return
            if form and not form.fullmatch(value):
                return
            yield more, more * cost, value

    def _distinct(self, rows: list[Row]) -> list[Row]:
        differ = (row for row in rows if any(row[n] != rows[0][n] for n in row if n not in self._layout.labels))
        return [rows[0], *list(differ)[:1]]


def read_rows(
    lines: Lines, header_of: Callable[[str], Header | None], layout: Layout, collector: Collector
) -> Iterator[tuple[int, Row]]:
    """The used values of each record, with its first line. Joined exports have several headers."""
    table: _Table | None = None
    held: list[tuple[int, str]] = []  # the beginning of a record, unless it is a damaged one

    def give_up() -> Iterator[tuple[int, Row]]:
        for number, line in held:
            if table and (row := table.by_position(line)):
                yield number, row
            elif not (table and table.is_more_text(line)):
                collector.skip(UNREADABLE, number)
        held.clear()

    for number, line in lines:
        if header := header_of(line):
            yield from give_up()
            table = _Table(header, layout)
        elif _FRAME.fullmatch(line):
            continue
        elif table is None:
            collector.skip(UNREADABLE, number)
        else:
            first, rows = number, table.readings(line)
            for start in sorted({0, len(held) - 1}) if held and not rows else ():
                if rows := table.readings(" ".join([*(text for _, text in held[start:]), line])):
                    first = held[start][0]
                    del held[start:]
                    break
            if held and (rows or table.begins_a_record(line) or len(held) == _MOST_LINES):
                yield from give_up()
            if len(rows) == 1:
                yield first, rows[0]
            elif rows:
                collector.skip(AMBIGUOUS, first)
            else:
                held.append((number, line))
    yield from give_up()
