"""Which columns of a sheet hold the time and the figure, and in which unit."""

import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from controller.tariffs.faults import SeriesError
from controller.tariffs.numbers import is_number
from controller.tariffs.sheet import Sheet
from controller.tariffs.stamps import as_clock
from controller.tariffs.units import EXAMPLES, Kind, find_unit, parse_unit, usual_unit
from controller.text import quoted

_END = re.compile(r"(?<![a-z])(end|ending|to|until|bis|fin)(?![a-z])|end$")
_HOUR = re.compile(r"(?<![a-z])(hours?|hr|he|stunde|heure|hora|ora|uur)(?![a-z])|^(time|period)$")
_WORDS = {"price": "price|preis|prix|prijs|pre[cz]|pris|cost|tariff", "carbon": "carbon|co2|intensity|emission"}
_NEAR_THE_EURO = ("EUR", "USD", "GBP", "CHF", "CAD", "AUD", "NZD", "€", "$", "£")


class Columns(NamedTuple):
    start: int
    end: int | None
    hour: int | None
    figure: int


def choose_columns(sheet: Sheet, kind: Kind, wanted: str | int | None) -> Columns:
    def heading(column: int) -> str:
        return sheet.header.cell(column).lower()

    sample = sheet.rows[:: len(sheet.rows) // 500 + 1]
    others = [n for n in range(max(len(row.cells) for row in sample)) if n not in sheet.time_columns]
    start = next((n for n in sheet.time_columns if not _END.search(heading(n))), None)
    if start is None:
        name = quoted(sheet.header.cell(sheet.time_columns[0]))
        raise SeriesError(sheet.header.line, f"{name} tells when each figure ends; add a column for when it begins")
    end = next((n for n in sheet.time_columns if _END.search(heading(n))), None)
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
    if len(figures) == 1:
        return Columns(start, end, hour, figures[0])
    if wanted is None and not figures:
        raise SeriesError(sheet.rows[0].line, "no column has numbers")
    names = " or ".join(
        f'"{sheet.header.cell(n)[:60]}"' if heading(n) else str(n + 1) for n in (figures or others)[:12]
    )
    problem = f"several columns may be the {kind}" if figures else f"no column of figures is {quoted(str(wanted))}"
    raise SeriesError(sheet.header.line, problem, f"column = {names}")


def unit_factor(
    sheet: Sheet, column: int, numbers: Sequence[float | None], kind: Kind, currency: str, setting: str | None
) -> tuple[float, str]:
    """What makes its figures per kWh, and how that is known."""
    given = parse_unit(setting, kind, currency) if setting else None
    mend = f"unit = {EXAMPLES[kind].format(currency)}"
    first, heading = sheet.rows[0], sheet.header.cell(column)
    other = find_unit(heading, "carbon" if kind == "price" else "price", currency)
    if other and other.amount:
        raise SeriesError(sheet.header.line, f"{quoted(heading)} is not in a unit of {kind}; check file and column")
    places = [(sheet.header.line, heading), (first.line, " ".join(first.cells[column + 1 :][:1]))]
    for line, text in (*places, *((row.line, " ".join(row.cells)) for row in sheet.titles)):
        if not (unit := find_unit(text, kind, currency)):
            continue
        if kind == "price" and not unit.fits(currency):
            raise SeriesError(line, f"{quoted(text)} is not in {currency}; set energy.currency to match")
        # "Price per kWh" leaves open whether it is in cents.
        factors = [unit.factor] if unit.amount else [unit.factor, unit.factor / 100]
        if given and not any(abs(given.factor / factor - 1) < 1e-9 for factor in factors):
            raise SeriesError(line, f'{quoted(text)} contradicts unit = "{setting}"; drop or mend that setting')
        if not given and (unit.amount or unit.factor < 1):
            return unit.factor, "in the unit that the file names"
    if given:
        return given.factor, f"in {setting}"
    size = statistics.median([abs(number) for number in numbers if number] or [0])
    says_kwh = "kwh" in heading.lower()
    if guess := _unit_by_size(size, kind, currency, may_be_mwh=not says_kwh):
        return parse_unit(guess, kind, currency).factor, f"taken by its size to be in {guess}"
    problem = f"no unit is given, and figures of about {size:g} fit more than one"
    raise SeriesError(sheet.header.line, problem, mend)


def _unit_by_size(size: float, kind: Kind, currency: str, *, may_be_mwh: bool) -> str | None:
    """Only where any other unit would give a figure that no grid has."""
    if kind == "carbon":
        return "g/kWh" if 5 <= size <= 1500 else "kg/kWh" if 0.005 <= size <= 1.5 else None
    if currency.upper() not in _NEAR_THE_EURO:
        return None
    return (
        usual_unit(kind, currency)
        if 0.005 <= size < 1
        else f"{currency}/MWh"
        if may_be_mwh and 80 <= size <= 1000
        else None
    )
