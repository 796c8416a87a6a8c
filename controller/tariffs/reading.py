"""Reads a series from its file."""

from pathlib import Path
from zoneinfo import ZoneInfo

from controller.settings.energy import RateSettings
from controller.tariffs.columns import choose_columns, unit_factor
from controller.tariffs.faults import SeriesError
from controller.tariffs.numbers import read_numbers
from controller.tariffs.rates import Step
from controller.tariffs.sheet import Sheet, read_sheet
from controller.tariffs.timeline import steps_of, zone_of
from controller.tariffs.units import Kind
from controller.text import quoted


def read_series(
    path: Path, settings: RateSettings, kind: Kind, currency: str, general_zone: ZoneInfo | None
) -> tuple[list[Step], str]:
    """The steps that have a figure, and words on their unit. Raises SeriesError or OSError."""
    sheet = read_sheet(path)
    _refuse_extra_cells(sheet)
    columns = choose_columns(sheet, kind, settings.column)
    cells = [(row.line, row.cell(columns.figure)) for row in sheet.rows]
    has_points = sheet.separator == "," and not any("," in cell for _, cell in cells)
    numbers = read_numbers(cells, settings.decimal, likely="." if has_points else None)
    if all(number is None for number in numbers):
        raise SeriesError(cells[0][0], "every figure is blank")
    for (line, cell), number in zip(cells, numbers, strict=True):
        if kind == "carbon" and number and number < 0:
            raise SeriesError(line, f"{quoted(cell)} is below zero; leave a figure that is not known blank")
    zone = zone_of(sheet, columns.start, settings.timezone, general_zone)
    steps = steps_of(sheet, columns, numbers, zone, settings.date_order)
    factor, words = unit_factor(sheet, columns.figure, numbers, kind, currency, settings.unit)
    return [Step(start_s, end_s, (figure or 0.0) * factor) for start_s, end_s, figure in steps], words


def _refuse_extra_cells(sheet: Sheet) -> None:
    """A decimal comma among commas would lose the decimals."""
    width = len(sheet.header.cells or sheet.rows[0].cells)
    for row in sheet.rows:
        if any(row.cells[width:]):
            mend = f"quote any that has {sheet.separator!r} in it"
            raise SeriesError(row.line, f"it has {len(row.cells)} cells, but the table has {width} columns; {mend}")
