"""Settles the time zone of a file's rows, by what the file and the settings say."""

import datetime
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from zoneinfo import ZoneInfo

from controller.tariffs.rates import Step
from controller.tariffs.sheet import Columns, Sheet
from controller.tariffs.zones import Naming, Zone, setting_for, zone_named
from controller.text import LineError, quoted

_ZONE_HEADING = re.compile(r"time.?zone|zeitzone|fuseau|^tz$|offset", re.IGNORECASE)
_TIME_WITH_ZONE = re.compile(r"(?<![-+\d])\d\d?:\d\d[\d:.]* ?(?:[AP]M )?\(?[\w/]*(?:[-+][\d:]+)?")
_ABOUT_ANOTHER_TIME = re.compile(r"creat|updat|publish|generat|download|clos(?:e|ing)", re.IGNORECASE)
_ABOUT_ALL_TIMES = re.compile(r"time ?zone|zeitzone|all times|times (?:are|in)\b", re.IGNORECASE)
_MOST_NOTES = 20
_ANY_TWO_ZONES = [datetime.UTC, datetime.timezone(datetime.timedelta(hours=1))]


class _NamedZone(NamedTuple):
    line: int
    text: str
    naming: Naming
    is_heading: bool  # of the times, so that it is surely about them


def _namings(sheet: Sheet, columns: Columns) -> Iterator[_NamedZone]:
    """The surest first."""
    header = sheet.header
    for column in (columns.start, columns.hour, columns.end):
        if column is not None and (naming := zone_named(header.cell(column), is_about_time=True)):
            yield _NamedZone(header.line, header.cell(column), naming, True)
    for column in (n for n, heading in enumerate(header.cells) if _ZONE_HEADING.search(heading)):
        text = " ".join(sorted({row.cell(column) for row in sheet.rows})[:4])
        if naming := zone_named(text, is_about_time=True):
            yield _NamedZone(sheet.rows[0].line, text, naming, False)
    remarks = [(row.line, " ".join(row.cells)) for row in (*sheet.titles, *sheet.notes[:_MOST_NOTES])]
    for line, text in [(header.line, header.cell(columns.figure)), *remarks]:
        if _ABOUT_ANOTHER_TIME.search(text) and not _ABOUT_ALL_TIMES.search(text):
            continue
        # "Exported at 10:00 UTC" tells nothing of the rows.
        rest, count = _TIME_WITH_ZONE.subn("", text[:200])
        if naming := zone_named(rest if count == 1 else text[:200], is_about_time=False):
            yield _NamedZone(line, text, naming, False)


def in_its_zone(
    sheet: Sheet,
    columns: Columns,
    steps_in: Callable[[Zone], list[Step]],
    own: ZoneInfo | None,
    general: ZoneInfo | None,
) -> list[Step]:
    """A name may mean several zones. That is no matter if the rows fit only one, or come to the same in all."""
    named = next(_namings(sheet, columns), None)
    if own and named and named.is_heading and not named.naming.allows(own):
        raise LineError(named.line, f'{quoted(named.text)} contradicts timezone = "{own}"; drop that setting')
    if own or not named:
        return steps_in(own or general)
    zones, readings, errors = named.naming.near(general), [], []
    for zone in zones or _ANY_TWO_ZONES:
        try:
            readings.append(steps_in(zone))
        except LineError as error:
            errors.append(error)
        if readings and named.naming.is_first_usual:
            break
    if not readings:
        raise errors[0]
    if any(steps != readings[0] for steps in readings):
        names = " or ".join(f'"{setting_for(zone)}"' for zone in zones) or '"Area/City"'
        problem = f"{quoted(named.text)} does not settle the time zone, or whether it has summer time"
        raise LineError(named.line, problem, f"timezone = {names}")
    return readings[0]
