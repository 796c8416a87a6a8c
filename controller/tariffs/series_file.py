"""Reads a series from its file, and finds the unit of its figures."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from zoneinfo import ZoneInfo

from controller.settings.energy import RateSettings
from controller.tariffs.cells import read_numbers
from controller.tariffs.file_zone import in_its_zone
from controller.tariffs.rates import Step
from controller.tariffs.selection import several_series, with_chosen_rows
from controller.tariffs.sheet import Sheet, choose_columns, read_sheet
from controller.tariffs.timeline import RepeatedTimeError, steps_of
from controller.tariffs.units import EXAMPLES, Kind, find_unit, parse_unit, usual_unit
from controller.tariffs.zones import Zone
from controller.text import LineError, quoted

_NEAR_THE_EURO = ("EUR", "USD", "GBP", "CHF", "CAD", "AUD", "NZD", "€", "$", "£")


def read_series(
    path: Path, settings: RateSettings, kind: Kind, currency: str, general_zone: ZoneInfo | None
) -> tuple[list[Step], str]:
    """The steps that have a figure, and words on their unit. Raises LineError or OSError."""
    sheet = with_chosen_rows(read_sheet(path), settings.rows)
    columns = choose_columns(sheet, kind, settings.column)
    cells = [(row.line, row.cell(columns.figure)) for row in sheet.rows]
    has_points = sheet.separator == "," and not any("," in cell for _, cell in cells)
    numbers = read_numbers(cells, settings.decimal, likely="." if has_points else None)
    if all(number is None for number in numbers):
        raise LineError(cells[0][0], "every figure is blank")
    for (line, cell), number in zip(cells, numbers, strict=True):
        if kind == "carbon" and number and number < 0:
            raise LineError(line, f"{quoted(cell)} is below zero; leave a figure that is not known blank")

    def steps_in(zone: Zone) -> list[Step]:
        try:
            return steps_of(sheet, columns, numbers, zone, settings.date_order)
        except RepeatedTimeError as error:
            raise several_series(sheet, columns, error.starts_s, settings.rows) or error from None

    steps = in_its_zone(sheet, columns, steps_in, settings.timezone, general_zone)
    factor, words = _unit_factor(sheet, columns.figure, numbers, kind, currency, settings.unit)
    return [Step(start_s, end_s, (figure or 0.0) * factor) for start_s, end_s, figure in steps], words


def _unit_factor(
    sheet: Sheet, column: int, numbers: Sequence[float | None], kind: Kind, currency: str, setting: str | None
) -> tuple[float, str]:
    """What makes its figures per kWh, and how that is known."""
    given = parse_unit(setting, kind, currency) if setting else None
    mend = f"unit = {EXAMPLES[kind].format(currency)}"
    first, heading = sheet.rows[0], sheet.header.cell(column)
    other = find_unit(heading, "carbon" if kind == "price" else "price", currency)
    if other and other.amount:
        raise LineError(sheet.header.line, f"{quoted(heading)} is not in a unit of {kind}; check file and column")
    places = [(sheet.header.line, heading), (first.line, " ".join(first.cells[column + 1 :][:1]))]
    for line, text in (*places, *((row.line, " ".join(row.cells)) for row in sheet.titles)):
        if not (unit := find_unit(text, kind, currency)):
            continue
        if kind == "price" and not unit.fits(currency):
            raise LineError(line, f"{quoted(text)} is not in {currency}; set energy.currency to match")
        # "Price per kWh" leaves open whether it is in cents.
        factors = [unit.factor] if unit.amount else [unit.factor, unit.factor / 100]
        if given and not any(abs(given.factor / factor - 1) < 1e-9 for factor in factors):
            raise LineError(line, f'{quoted(text)} contradicts unit = "{setting}"; drop or mend that setting')
        if not given and (unit.amount or unit.factor < 1):
            return unit.factor, "in the unit that the file names"
    if given:
        return given.factor, f"in {setting}"
    size = statistics.median([abs(number) for number in numbers if number] or [0])
    says_kwh = "kwh" in heading.lower()
    if guess := _unit_by_size(size, kind, currency, may_be_mwh=not says_kwh):
        return parse_unit(guess, kind, currency).factor, f"taken by its size to be in {guess}"
    problem = f"no unit is given, and figures of about {size:g} fit more than one"
    raise LineError(sheet.header.line, problem, mend)


def _unit_by_size(size: float, kind: Kind, currency: str, *, may_be_mwh: bool) -> str | None:
    """Only where any other unit would give a figure that no grid has."""
    if kind == "carbon":
        return "g/kWh" if 5 <= size <= 1500 else "kg/kWh" if 0.005 <= size <= 1.5 else None
    if currency.upper() not in _NEAR_THE_EURO:
        return None
    if 0.005 <= size < 1:
        return usual_unit(kind, currency)
    return f"{currency}/MWh" if may_be_mwh and 80 <= size <= 1000 else None
