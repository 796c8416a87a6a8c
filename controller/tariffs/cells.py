"""Figures and times as cells spell them, before the decimal mark, the order of a date or the time zone is known."""

import datetime
import functools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from controller.text import LineError, quoted

_BLANKS = {"", "-", "--", ".", "\N{EM DASH}", "?", "n/a", "#n/a", "n/e", "na", "nan", "none", "null", "\\n"}
_GROUPING_OR_CURRENCY = re.compile(r"[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3})|^[A-Z]{3} | [A-Z]{3}$| ?[€£$] ?")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?")
_NUMBER_BY_DECIMAL_MARK = {
    ".": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?"),
}

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_YEAR = r"(?:\d{4}|\d\d)"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?{_YEAR}|(?:19|20)\d{{6}}|\d{{4}}-\d\d$"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/, ]*{_YEAR}|{_MONTH} ?\d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.h]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-5]\d)(?:[.,]\d+)?)?)?"
    r" ?(?P<half>[ap])?(?(half)\.?m\.?)"
    rf" ?\(?(?P<zone>{'|'.join(_ZONE_HOURS)})?(?: ?(?P<sign>[-+])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?)?\)?"
)
_STAMP = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})(?:(?:t|,? (?:at )?|[:_])(?P<clock>\d.*))?"
)
_EPOCH = re.compile(r"(\d{9,10})(?:\d{3}|[.,]\d+)?")
_BETWEEN = re.compile(r" (?:-|to) |(?<=[\dz])/(?=\d{4}-)")
_HOUR_RANGE = re.compile(r"(\d\d?(?::\d\d){0,2}) ?- ?(\d\d?(?::\d\d){0,2})")


def _bare(cell: str) -> str:
    """Accountants write a minus as (5) or as 5-."""
    return re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", _GROUPING_OR_CURRENCY.sub("", cell))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(_bare(cell)))


def read_numbers(cells: Sequence[tuple[int, str]], decimal: str | None, likely: str | None) -> list[float | None]:
    """Any cell that can be read in only one way settles all. `likely` holds if none does."""
    marks, texts = [decimal] if decimal else [".", ","], []
    for line, cell in cells:
        text = "" if cell.lower() in _BLANKS else cell if _NUMBER.fullmatch(cell) else _bare(cell)
        if text and not _NUMBER.fullmatch(text):
            raise LineError(line, f"{quoted(cell)} is not a number; mend it, or leave it blank")
        fitting = [mark for mark in marks if _NUMBER_BY_DECIMAL_MARK[mark].fullmatch(text)]
        if not fitting:
            why = "as the setting decimal says" if decimal else "as on the lines above"
            raise LineError(line, f"{quoted(cell)} is not a number with {marks[0]!r} for its decimals, {why}")
        marks = fitting
        texts.append(text)
    if len(marks) > 1 and not likely:
        for (line, cell), text in zip(cells, texts, strict=True):
            if found := re.search("[.,]", text):
                problem = f"the {found[0]!r} in {quoted(cell)} may mark decimals or thousands"
                raise LineError(line, problem, 'decimal = "," or "."')
    group = "," if marks[0] == "." else "."
    numbers = [float(text.replace(group, "").replace(",", ".")) if text else None for text in texts]
    for (line, cell), number in zip(cells, numbers, strict=True):
        if number and not (math.isfinite(number) and abs(number) < 1e9):
            raise LineError(line, f"{quoted(cell)} is too large; figures must be below a billion")
    return numbers


class Stamp(NamedTuple):
    date: str
    second_of_day: int
    offset_s: int | None  # from UTC


class Span(NamedTuple):
    start: Stamp
    end: Stamp | None


@functools.lru_cache(maxsize=4096)
def _clock(text: str) -> tuple[int, int | None] | None:
    found = re.fullmatch(_CLOCK, text)
    if not found or int(found["hour"]) > (12 if found["half"] else 24):
        return None
    hour = int(found["hour"]) % 12 + 12 * (found["half"] == "p") if found["half"] else int(found["hour"])
    offset_s = _ZONE_HOURS[found["zone"]] * 3600 if found["zone"] else None
    if found["sign"]:
        offset_s = int(found["sign"] + "1") * (int(found["hours"]) * 3600 + int(found["minutes"] or 0) * 60)
    return hour * 3600 + int(found["minute"] or 0) * 60 + int(found["second"] or 0), offset_s


def _stamp(text: str) -> Stamp | None:
    if found := _EPOCH.fullmatch(text):
        days, second = divmod(int(found[1]), 86400)
        return Stamp(str(datetime.date(1970, 1, 1) + datetime.timedelta(days)), second, 0)
    if (found := _STAMP.fullmatch(text)) and (clock := _clock(found["clock"] or "0")):
        return Stamp(found["date"], *clock)
    return None


def parse_span(cell: str) -> Span | None:
    """One time, or "from - to"."""
    first, *rest = _BETWEEN.split(cell.lower(), maxsplit=1)
    start = _stamp(first)
    if not (start and rest):
        return Span(start, None) if start else None
    if end := _stamp(rest[0]):
        return Span(start, end)
    if clock := _clock(rest[0]):
        return Span(start, Stamp(start.date, clock[0] + 86400 * (clock[0] <= start.second_of_day), clock[1]))
    return None


def as_clock(cell: str) -> str | None:
    """A cell of a column of hours, spelled so that it can follow a date."""
    if found := _HOUR_RANGE.fullmatch(cell):
        return f"{found[1]} - {found[2]}"
    return cell if re.match(r"\d\d?(:\d\d| ?[ap]m$)", cell.lower()) and _clock(cell.lower()) else None


def _readings(text: str) -> dict[str, datetime.date]:
    """By the order of its parts; under "" if that is beyond doubt."""
    numbers = re.findall(r"\d+", text)
    if name := re.search(_MONTH, text):
        parts = {"": (numbers[1], str(_MONTHS.index(name[0][:3]) + 1), numbers[0])}
    elif len(numbers) == 1:
        parts = {"": (text[:4], text[4:6], text[6:])}
    elif len(numbers[0]) == 4:
        parts = {"": (numbers[0], numbers[1], numbers[2] if numbers[2:] else "1")}
    else:
        a, b, c = numbers
        parts = {"dmy": (c, b, a), "mdy": (c, a, b)} | ({"ymd": (a, b, c)} if len(a) == len(c) == 2 else {})
    readings = {}
    for order, (year, month, day) in parts.items():
        try:
            date = datetime.date(int(year) + 2000 * (len(year) == 2), int(month), int(day))
        except ValueError:
            continue
        if 1971 <= date.year <= 2200:
            readings[order] = date
    return readings


def settle_dates(lines: dict[str, int], order: str | None) -> dict[str, datetime.date]:
    """Takes each date with its first line. Any that can be read in only one way settles all."""
    readings = {text: _readings(text) for text in lines}
    orders: Sequence[str] = [order] if order else ["dmy", "mdy", "ymd"]
    for text, own in readings.items():
        if not own:
            raise LineError(lines[text], f"{quoted(text)} is not a date between 1971 and 2200")
        if "" not in own:
            if not (fitting := [each for each in orders if each in own]):
                why = "as date_order says" if order else "as on the lines above"
                raise LineError(lines[text], f"{quoted(text)} is not a date in the order {orders[0]}, {why}")
            orders = fitting
    for text, own in readings.items():
        # By custom the month is never first among dots, and a short year is first only among dashes.
        unusual = {"mdy" if "." in text else "", "" if "-" in text else "ymd"}
        orders = [each for each in orders if "" in own or each not in unusual] or orders
    for text, own in readings.items():
        if len(dates := sorted({own[each] for each in orders if each in own})) > 1:
            problem = f"{quoted(text)} may be {' or '.join(f'{date.day} {date:%B %Y}' for date in dates)}"
            raise LineError(lines[text], problem, "date_order = " + " or ".join(f'"{each}"' for each in orders))
    return {text: own.get("") or own[orders[0]] for text, own in readings.items()}
