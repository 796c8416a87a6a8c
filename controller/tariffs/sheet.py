"""Finds the table in a file: its separator, its headings, its rows, and the columns of the time and the figure."""

import errno
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from controller.tariffs.cells import as_clock, is_number, parse_span
from controller.tariffs.units import Kind
from controller.tariffs.zones import zone_named
from controller.text import (
    UNPACKING_ERRORS,
    LineError,
    NotUtf8Error,
    csv_rows,
    decode,
    open_saved,
    quoted,
    read_bounded,
    unpacked,
)

MAX_BYTES = 32 * 2**20  # unpacked
MAX_ROWS = 400_000
MAX_LINES = 2_000_000  # with the blank ones
MAX_COLUMNS = 1000
MAX_CELL_CHARACTERS = 2000
_SAMPLE_ROWS = 100
_MOST_TIME_COLUMNS = 20
_END = re.compile(r"(?<![a-z])(end|ending|to|until|bis|fin)(?![a-z])|end$")
_HOUR = re.compile(r"(?<![a-z])(hours?|hr|he|stunde|heure|hora|ora|uur)(?![a-z])|^(time|period)$")
_WORDS = {"price": "price|preis|prix|prijs|pre[cz]|pris|cost|tariff", "carbon": "carbon|co2|intensity|emission"}
_DASHES = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\ufeff": "", "\u200b": "", "\x1a": ""})


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet(NamedTuple):
    separator: str
    titles: list[Row]
    header: Row  # with no cells if the file has none
    rows: list[Row]
    time_columns: list[int]
    notes: list[Row]  # below the rows
    label_columns: tuple[int, ...] = ()  # by which the rows were chosen


class Columns(NamedTuple):
    start: int
    end: int | None
    hour: int | None
    figure: int


def read_sheet(path: Path) -> Sheet:
    text = _read_text(path)
    separator = _guess_separator(text, ";\t,|", lambda cells: _time_columns(Row(0, _cleaned(cells))))
    rows = list(itertools.islice(_rows(text, separator), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise LineError(None, f"it has over {MAX_ROWS:,} rows; drop the oldest")
    # A title may have a date in it too, so the table is where most dates are.
    shapes = [_time_columns(row) for row in rows[:_SAMPLE_ROWS]]
    if not any(shapes):
        mend = 'write rows such as "2024-01-31 13:00,0.25"'
        for row in rows[:_SAMPLE_ROWS]:
            if serial := re.match(r"[3-6]\d{4}(\.\d+)?(?!\d)", row.cells[0]):
                raise LineError(row.line, f"{serial[0]} looks like a spreadsheet's number for a date; {mend}")
        raise LineError(None, f"no row has a time and a figure; {mend}" if rows else "it is empty")
    columns = max(filter(None, reversed(shapes)), key=shapes.count)
    first = next(index for index, shape in enumerate(shapes) if columns[0] in shape and _is_data(rows, index, shape))
    while (
        first and re.match(r"\d", rows[first - 1].cell(columns[0])) and any(map(is_number, rows[first - 1].cells[1:]))
    ):
        first -= 1  # a row with a bad date is not the header
    above = rows[:first]
    header = above.pop() if above and len(above[-1].cells) > 1 else Row(rows[first].line, [])
    if above and len(above[-1].cells) == len(header.cells) and all(above[-1].cells) and _is_units(header, columns[0]):
        header = Row(
            header.line, [" ".join(pair).strip() for pair in zip(above.pop().cells, header.cells, strict=True)]
        )
    body = [row for row in rows[first:] if row.cells != header.cells and not row.cells[0].startswith("#")]
    notes = []
    while body and not (re.match(r"\d", last := body[-1].cell(columns[0])) or parse_span(last)):
        notes.append(body.pop())  # or totals
    width = len(header.cells or body[0].cells)
    # A decimal comma among commas would lose the decimals.
    if wide := next((row for row in body if any(row.cells[width:])), None):
        mend = f"quote any that has {separator!r} in it"
        raise LineError(wide.line, f"it has {len(wide.cells)} cells, but the table has {width} columns; {mend}")
    return Sheet(separator, above, header, body, columns, notes)


def choose_columns(sheet: Sheet, kind: Kind, wanted: str | int | None) -> Columns:
    def heading(column: int) -> str:
        return sheet.header.cell(column).lower()

    sample = sheet.rows[:: len(sheet.rows) // 500 + 1]
    taken = {*sheet.time_columns, *sheet.label_columns}
    others = [n for n in range(max(len(row.cells) for row in sample)) if n not in taken]
    start = next((n for n in sheet.time_columns if not _END.search(heading(n))), None)
    if start is None:
        name = quoted(sheet.header.cell(sheet.time_columns[0]))
        raise LineError(sheet.header.line, f"{name} tells when each figure ends; add a column for when it begins")
    # A file may give its times in two zones, and an end is read in the zone of the start.
    zones = {n: zone_named(sheet.header.cell(n), is_about_time=True) for n in sheet.time_columns[:_MOST_TIME_COLUMNS]}
    ends = [n for n in zones if _END.search(heading(n))]
    end = next((n for n in ends if zones[n] == zones.get(start)), None)
    if end is None and len(sheet.time_columns) == 2:
        end = next((n for n in ends if not (zones[n] and zones[start])), None)
    numeric = [n for n in others if any(is_number(row.cell(n)) for row in sample)]
    counted = [n for n in numeric if _HOUR.search(heading(n)) and not re.search(_WORDS[kind] + "|wh", heading(n))]
    hours = [n for n in others if as_clock(sample[0].cell(n))] + counted
    is_bare_date = not re.search(r":|\dT\d|^\d{9}", "".join(row.cell(start) for row in sample[:3]))
    hour = hours[0] if hours and is_bare_date else None
    figures = [n for n in numeric if n not in hours]
    if wanted is not None:
        figures = [n for n in others if str(wanted).strip().lower() in (heading(n), str(n + 1))]
    elif len(figures) > 1:
        figures = [n for n in figures if re.search(_WORDS[kind], heading(n))] or figures
        if any("wh" in heading(n) for n in figures):
            figures = [n for n in figures if "wh" in heading(n) or not _numbers_series(sample, n)]
    if len(figures) == 1:
        return Columns(start, end, hour, figures[0])
    if wanted is None and not figures:
        raise LineError(sheet.rows[0].line, "no column has numbers")
    names = " or ".join(
        f'"{sheet.header.cell(n)[:60]}"' if heading(n) else str(n + 1) for n in (figures or others)[:12]
    )
    problem = f"several columns may be the {kind}" if figures else f"no column of figures is {quoted(str(wanted))}"
    raise LineError(sheet.header.line, problem, f"column = {names}")


def _numbers_series(sample: list[Row], column: int) -> bool:
    """As a column does that says 1 or 2 for the auction."""
    cells = {row.cell(column) for row in sample}
    return 1 < len(cells) <= len(sample) / 2 and all(re.fullmatch(r"\d", cell) for cell in cells)


def _is_data(rows: list[Row], index: int, shape: list[int]) -> bool:
    """Not a date that stands above the headings."""
    below = rows[index + 1 : index + 2]
    is_above_words = below and not any(re.match(r"\d", cell) or parse_span(cell) for cell in below[0].cells)
    has_figure = any(is_number(cell) for column, cell in enumerate(rows[index].cells) if column not in shape)
    return has_figure or not is_above_words or not any(map(_time_columns, rows[index + 1 : _SAMPLE_ROWS]))


def _is_units(row: Row, time_column: int) -> bool:
    has_unit = any(re.search(r"wh|^\W?[€$£]\W?$", cell.lower()) for cell in row.cells)
    return has_unit and not re.match(r"[^\W\d]{4}", row.cell(time_column))


def _time_columns(row: Row) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if parse_span(cell)] if len(row.cells) > 1 else []


def _read_text(path: Path) -> str:
    # An OSError here is not remembered, since it may pass while the file stays the same.
    with open_saved(path, may_be_pipe=False) as file:
        try:
            text = decode(read_bounded(unpacked(file, file.peek()), MAX_BYTES))
        except NotUtf8Error as error:
            raise LineError(None, f"{error}; if it is a workbook, save it as CSV") from None
        except UNPACKING_ERRORS as error:
            if not (isinstance(error, OSError) and error.errno):
                raise LineError(None, "the compressed file is cut off or damaged") from None
            if error.errno == errno.EFBIG:
                raise LineError(None, f"{error.strerror}; drop the oldest rows") from None
            raise
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise LineError(None, f"it has over {MAX_LINES:,} lines; drop the oldest")
    return unicodedata.normalize("NFKC", text).translate(_DASHES)


def _rows(text: str, separator: str) -> Iterator[Row]:
    for line, raw in csv_rows(text, separator):
        if any(raw[MAX_COLUMNS:]):
            raise LineError(line, f"it has over {MAX_COLUMNS:,} columns; keep the time and the figure")
        if max(map(len, raw), default=0) > MAX_CELL_CHARACTERS:
            raise LineError(line, f"a cell has over {MAX_CELL_CHARACTERS:,} characters; mend the quotes there")
        if any(cells := _cleaned(raw)):
            yield Row(line, cells)


def _cleaned(cells: list[str]) -> list[str]:
    return [" ".join(cell.split()).removeprefix("=").strip("'\"") for cell in cells[:MAX_COLUMNS]]


def _guess_separator(text: str, separators: str, is_wanted: Callable[[list[str]], object]) -> str:
    """The one that gives the most wanted rows among the first hundred that are filled. Of equals, the first."""

    def wanted_rows(separator: str) -> int:
        rows = (cells for _, cells in csv_rows(text[:100_000], separator, strict=False) if any(cells))
        return sum(bool(is_wanted(cells)) for cells in itertools.islice(rows, 100))

    return max(separators, key=wanted_rows)
