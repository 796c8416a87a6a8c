"""Finds the table in a file: its separator, its headings and its rows."""

import errno
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from controller.tariffs.faults import SeriesError
from controller.tariffs.numbers import is_number
from controller.tariffs.stamps import parse_span
from controller.text import (
    UNPACKING_ERRORS,
    NotUtf8Error,
    csv_rows,
    decode,
    guess_separator,
    open_saved,
    read_bounded,
    unpacked,
)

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
    separator = guess_separator(text, ";\t,|", lambda cells: _time_columns(Row(0, _cleaned(cells))))
    rows = list(itertools.islice(_rows(text, separator), MOST_ROWS + 1))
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
    # An OSError here is not remembered, since it may pass while the file stays the same.
    with open_saved(path, may_be_pipe=False) as file:
        try:
            text = decode(read_bounded(unpacked(file, file.peek()), MOST_BYTES))
        except NotUtf8Error as error:
            raise SeriesError(None, f"{error}; if it is a workbook, save it as CSV") from None
        except UNPACKING_ERRORS as error:
            if not (isinstance(error, OSError) and error.errno):
                raise SeriesError(None, "the compressed file is cut off or damaged") from None
            if error.errno == errno.EFBIG:
                raise SeriesError(None, f"{error.strerror}; drop the oldest rows") from None
            raise
    if max(text.count("\n"), text.count("\r")) > MOST_LINES:
        raise SeriesError(None, f"it has over {MOST_LINES:,} lines; drop the oldest")
    return unicodedata.normalize("NFKC", text).translate(_DASHES)


def _rows(text: str, separator: str) -> Iterator[Row]:
    for line, raw in csv_rows(text, separator):
        if any(raw[MOST_COLUMNS:]):
            raise SeriesError(line, f"it has over {MOST_COLUMNS:,} columns; keep the time and the figure")
        if max(map(len, raw), default=0) > MOST_CELL_CHARACTERS:
            raise SeriesError(line, f"a cell has over {MOST_CELL_CHARACTERS:,} characters; mend the quotes there")
        if any(cells := _cleaned(raw)):
            yield Row(line, cells)


def _cleaned(cells: list[str]) -> list[str]:
    return [" ".join(cell.split()).removeprefix("=").strip("'\"") for cell in cells[:MOST_COLUMNS]]
