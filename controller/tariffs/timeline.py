"""From a sheet's rows to steps in real time, across clock changes, holes and changes of step."""

import datetime
import itertools
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from controller.tariffs.cells import Span, Stamp, as_clock, parse_span, settle_dates
from controller.tariffs.rates import Step
from controller.tariffs.sheet import Columns, Row, Sheet
from controller.tariffs.zones import Zone
from controller.text import LineError, quoted

_RUN_OF_A_STEP = 4  # so many like distances in a row are a step, not holes
_LIKE = 1.12  # months, and days with a clock change, differ by less
_LONGEST_DAY_S = 25 * 3600


class _Entry(NamedTuple):
    start_s: float
    end_s: float | None
    figure: float | None
    line: int


class RepeatedTimeError(LineError):
    def __init__(self, line: int, problem: str, starts_s: dict[int, float]) -> None:
        super().__init__(line, f"{problem}; keep one of the rows", 'timezone = "Area/City" for the file')
        self.starts_s = starts_s  # of every row, by its line


def steps_of(
    sheet: Sheet, columns: Columns, figures: Sequence[float | None], zone: Zone, date_order: str | None
) -> list[Step]:
    """Those that have a figure, in order."""
    spans = _spans(sheet.rows, columns)
    lines: dict[str, int] = {}
    for row, span in zip(sheet.rows, spans, strict=True):
        for stamp in filter(None, span):
            lines.setdefault(stamp.date, row.line)
    midnights = {
        text: datetime.datetime.combine(day, datetime.time()) for text, day in settle_dates(lines, date_order).items()
    }
    if columns.hour is not None and sheet.rows[0].cell(columns.hour).isdecimal():
        spans = _with_counted_hours(sheet.rows, columns.hour, spans, midnights, zone)
    rows = list(zip(sheet.rows, spans, figures, strict=True))
    first, last = ((midnights[span.start.date], span.start.second_of_day) for span in (spans[0], spans[-1]))
    entries = _distinct(
        sorted(_entries(rows[::-1] if first > last else rows, midnights, zone), key=lambda own: own[0]), zone
    )
    ends_s = _ends_s(entries, zone)
    return [
        Step(own.start_s, end_s, own.figure)
        for own, end_s in zip(entries, ends_s, strict=True)
        if own.figure is not None
    ]


def _spans(rows: Sequence[Row], columns: Columns) -> list[Span]:
    spans = []
    for row in rows:
        text = row.cell(columns.start)
        if columns.hour is not None and not rows[0].cell(columns.hour).isdecimal():
            text += " " + (as_clock(row.cell(columns.hour)) or row.cell(columns.hour) or "?")
        elif columns.end is not None and row.cell(columns.end):
            text += " - " + row.cell(columns.end)
        if not (span := parse_span(text)):
            raise LineError(row.line, f'{quoted(text)} is not a time; write one such as "2024-01-31 13:00"')
        if span.start.second_of_day >= 86400:
            raise LineError(row.line, f"{quoted(text)} tells when a figure ends; give the time at which each begins")
        spans.append(span)
    return spans


def _with_counted_hours(
    rows: Sequence[Row], column: int, spans: Sequence[Span], midnights: dict[str, datetime.datetime], zone: Zone
) -> list[Span]:
    """Markets count a day's hours from 0 or from 1, and on the day of a clock change up to 23 or 25."""
    by_day: dict[str, set[int]] = {}
    for row, span in zip(rows, spans, strict=True):
        if not (re.fullmatch(r"\d\d?", row.cell(column)) and int(row.cell(column)) <= 25):
            raise LineError(row.line, f'{quoted(row.cell(column))} is not an hour; write times such as "13:30"')
        by_day.setdefault(span.start.date, set()).add(int(row.cell(column)))
    seen = set().union(*by_day.values())
    if not seen & {0, 24}:
        raise LineError(rows[0].line, 'the hours may count from 0 or from 1; write them as times, such as "13:00"')
    first, timed = int(0 not in seen), []
    for row, span in zip(rows, spans, strict=True):
        date = span.start.date
        begins_s, ends_s = ((midnights[date] + datetime.timedelta(n)).replace(tzinfo=zone).timestamp() for n in (0, 1))
        hours, hour = round((ends_s - begins_s) / 3600), int(row.cell(column)) - first
        if hour >= max(hours, 24):
            raise LineError(row.line, f"{date} has only {hours} hours in {_name(zone)}", 'timezone = "Area/City"')
        is_elapsed = hours != 24 and max(by_day[date]) - first + 1 == hours
        offset_s = round(midnights[date].replace(tzinfo=datetime.UTC).timestamp() - begins_s) if is_elapsed else None
        timed.append(Span(Stamp(date, hour * 3600, offset_s), None))
    return timed


def _entries(
    rows: Sequence[tuple[Row, Span, float | None]], midnights: dict[str, datetime.datetime], zone: Zone
) -> Iterator[_Entry]:
    def both_s(stamp: Stamp) -> tuple[float, float]:
        """The second is later in an hour that is repeated, and earlier in one that is skipped."""
        wall = midnights[stamp.date] + datetime.timedelta(seconds=stamp.second_of_day)
        if stamp.offset_s is not None:
            return (wall.replace(tzinfo=datetime.UTC).timestamp() - stamp.offset_s,) * 2
        return wall.replace(tzinfo=zone).timestamp(), wall.replace(tzinfo=zone, fold=1).timestamp()

    passed: set[float] = set()
    for row, span, figure in rows:
        start_s, again_s = both_s(span.start)
        if again_s < start_s:
            if figure is None:
                continue
            hour, minute = divmod(span.start.second_of_day // 60, 60)
            problem = f"{span.start.date} {hour:02}:{minute:02} has a figure, but the clocks of {_name(zone)} skip it"
            raise LineError(row.line, problem, 'timezone = "UTC", or the zone that the file is in,')
        if again_s > start_s:
            start_s = again_s if start_s in passed else start_s
            passed.add(start_s)
        end_s = next((each for each in both_s(span.end) if each > start_s), None) if span.end else None
        if span.end and end_s is None:
            raise LineError(row.line, "it ends no later than it begins")
        yield _Entry(start_s, end_s, figure, row.line)


def _distinct(entries: Sequence[_Entry], zone: Zone) -> list[_Entry]:
    kept: list[_Entry] = []
    for entry in entries:
        if not kept or kept[-1].start_s < entry.start_s:
            kept.append(entry)
        elif kept[-1].figure is None:
            kept[-1] = entry
        elif entry.figure not in (None, kept[-1].figure):
            when = f"{datetime.datetime.fromtimestamp(entry.start_s, zone):%Y-%m-%d %H:%M}"
            problem = (
                f"{when} has another figure on line {kept[-1].line}, and no clock change in {_name(zone)} repeats it"
            )
            raise RepeatedTimeError(entry.line, problem, {own.line: own.start_s for own in entries})
    return kept


def _ends_s(entries: Sequence[_Entry], zone: Zone) -> Iterator[float]:
    """A figure lasts until the next row if that is one of the file's steps away, and else for one step."""
    gaps_s = [later.start_s - earlier.start_s for earlier, later in itertools.pairwise(entries)]
    if not gaps_s and entries[0].end_s is None:
        raise LineError(entries[0].line, "one row does not tell how long its figure lasts; add the next")
    if gaps_s and statistics.median_low(gaps_s) > _LONGEST_DAY_S:
        # A list of changes, in which a missing row means no change.
        nexts_s = [*(entry.start_s for entry in entries[1:]), math.inf]
        for entry, next_s in zip(entries, nexts_s, strict=True):
            if entry.end_s is not None:
                yield min(entry.end_s, next_s)
            else:
                yield next_s if next_s < math.inf else _last_end_s([own.start_s for own in entries], zone)
        return
    counts = Counter(gaps_s)
    steps_s = {min(counts, key=lambda gap_s: (-counts[gap_s], gap_s), default=0.0)}
    runs = zip(*(gaps_s[n:] for n in range(_RUN_OF_A_STEP)), strict=False)
    steps_s |= {run[0] for run in runs if max(run) <= _LIKE * min(run)}
    usual_s = {gap_s for gap_s in counts if any(1 / _LIKE <= gap_s / step_s <= _LIKE for step_s in steps_s)}
    step_s = next((gap_s for gap_s in gaps_s if gap_s in usual_s), 0.0)
    for entry, gap_s in zip(entries, [*gaps_s, math.inf], strict=True):
        step_s = gap_s if gap_s in usual_s else step_s
        end_s = entry.start_s + step_s if entry.end_s is None else entry.end_s
        yield min(end_s, entry.start_s + gap_s)


def _last_end_s(starts_s: Sequence[float], zone: Zone) -> float:
    """One more step by the calendar, if the rows have one; otherwise the last figure holds on."""
    for own_zone in (zone, datetime.UTC):
        walls = [datetime.datetime.fromtimestamp(start_s, own_zone) for start_s in starts_s]
        if all(wall.day == 1 and wall.time() == datetime.time() for wall in walls):
            months = [wall.year * 12 + wall.month - 1 for wall in walls]
            if not (step := _regular_step(months, plain=(1, 12))):
                return math.inf
            year, month = divmod(months[-1] + step, 12)
            return walls[-1].replace(year=year, month=month + 1).timestamp()
    walls = [datetime.datetime.fromtimestamp(start_s, zone) for start_s in starts_s]
    days = _regular_step([wall.toordinal() for wall in walls], plain=(7,))
    return (walls[-1] + datetime.timedelta(days)).timestamp() if days else math.inf


def _regular_step(places: Sequence[int], plain: Sequence[int]) -> int | None:
    """The distance between most of them. One that occurs once may be chance, unless it is a plain one."""
    step, times = Counter(later - earlier for earlier, later in itertools.pairwise(places)).most_common(1)[0]
    return step if 2 * times > len(places) - 1 and (times > 1 or step in plain) else None


def _name(zone: Zone) -> str:
    return str(zone) if zone else "this host's time zone"
