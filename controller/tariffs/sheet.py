"""Finds the table in a file: its separator, its headings and its rows."""

import csv
import errno
import gzip
import io
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from controller.tariffs.faults import SeriesError
from controller.tariffs.numbers import is_number
from controller.tariffs.stamps import parse_span
from controller.text import decode, open_saved, read_bounded

MOST_BYTES = 32 * 2**20  # unpacked
MOST_ROWS = 400_000
MOST_LINES = 2_000_000  # with the blank ones
MOST_COLUMNS = 1000
MOST_CELL_CHARACTERS = 2000
_SAMPLE_ROWS = 100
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


def read_sheet(path: Path) -> Sheet:
    text = _read_text(path)
    separator = max(";\t,|", key=lambda each: sum(bool(_time_columns(row)) for row in _sample(text, each)))
    rows = list(itertools.islice(_rows(text, separator, strict=True), MOST_ROWS + 1))
    if len(rows) > MOST_ROWS:
        raise SeriesError(None, f"it has over {MOST_ROWS:,} rows; drop the oldest")
    # A title may have a date in it too, so the table is where most dates are.
    shapes = [_time_columns(row) for row in rows[:_SAMPLE_ROWS]]
    if not any(shapes):
        mend = 'write rows such as "2024-01-31 13:00,0.25"'
        for row in rows[:_SAMPLE_ROWS]:
            if serial := re.match(r"[3-6]\d{4}(\.\d+)?(?!\d)", row.cells[0]):
                raise SeriesError(row.line, f"{serial[0]} looks like a spreadsheet's number for a date; {mend}")
        raise SeriesError(None, f"no row has a time and a figure; {mend}" if rows else "it is empty")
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
    while body and not (re.match(r"\d", last := body[-1].cell(columns[0])) or parse_span(last)):
        body.pop()  # totals and notes
    return Sheet(separator, above, header, body, columns)


def _is_data(rows: list[Row], index: int, shape: list[int]) -> bool:
    """Not a date that stands above the headings."""
    below = rows[index + 1 : index + 2]
    is_above_words = below and not any(re.match(r"\d", cell) or parse_span(cell) for cell in below[0].cells)
    has_figure = any(is_number(cell) for column, cell in enumerate(rows[index].cells) if column not in shape)
    return has_figure or not is_above_words or not any(map(_time_columns, rows[index + 1 : _SAMPLE_ROWS]))


def _is_units(row: Row, time_column: int) -> bool:
    return not re.match(r"[^\W\d]{4}", row.cell(time_column)) and any("wh" in cell.lower() for cell in row.cells)


def _time_columns(row: Row) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if parse_span(cell)] if len(row.cells) > 1 else []


def _read_text(path: Path) -> str:
    try:
        with open_saved(path, may_be_pipe=False) as file:
            content = read_bounded(gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file, MOST_BYTES)  # noqa: SIM115
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SeriesError(None, "the compressed file is cut off or damaged") from None
    except OSError as error:
        if error.errno != errno.EFBIG:
            raise  # not remembered, since it may pass while the file stays the same
        raise SeriesError(None, f"{error.strerror}; drop the oldest rows") from None
    # Times and figures are ASCII, so a legacy encoding can spoil only headings.
    text = decode(content, errors="replace")
    if max(text.count("\n"), text.count("\r")) > MOST_LINES:
        raise SeriesError(None, f"it has over {MOST_LINES:,} lines; drop the oldest")
    if "\0" in text:
        raise SeriesError(None, "it is not text; if it is a workbook, save it as CSV")
    return unicodedata.normalize("NFKC", text).translate(_DASHES)


def _sample(text: str, separator: str) -> Iterator[Row]:
    return itertools.islice(_rows(text[:100_000], separator, strict=False), _SAMPLE_ROWS)


def _rows(text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text, newline=None))
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for raw in reader:
            if strict and any(raw[MOST_COLUMNS:]):
                raise SeriesError(line, f"it has over {MOST_COLUMNS:,} columns; keep the time and the figure")
            if strict and max(map(len, raw), default=0) > MOST_CELL_CHARACTERS:
                raise SeriesError(line, f"a cell has over {MOST_CELL_CHARACTERS:,} characters; mend the quotes there")
            cells = [" ".join(cell.split()).removeprefix("=").strip("'\"") for cell in raw[:MOST_COLUMNS]]
            if any(cells):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise SeriesError(line, f"not valid CSV: {error}; mend the quotes there") from None
