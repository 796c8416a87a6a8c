"""Deadlines and timers, in the spellings that people use."""

import datetime
import re
from zoneinfo import ZoneInfo

from controller.dispatch.formats import values
from controller.dispatch.formats.faults import shown

_LATEST_EPOCH_S = 2**33


def epoch_s(value: object, zone: ZoneInfo | None, now_epoch_s: float) -> float:
    words = value.isoformat() if isinstance(value, datetime.date | datetime.time) else values.scalar_text(value)
    try:
        moment_s = _read(words.strip(), zone, now_epoch_s)
    except (ValueError, OverflowError, OSError):
        raise ValueError(f'{shown(value)} is not a time; write "07:00", "2030-01-31 07:00" or "8h"') from None
    if not 0 <= moment_s <= _LATEST_EPOCH_S:
        raise ValueError(f"{shown(value)} is not between 1970 and 2242; a number is seconds since 1970")
    return moment_s


def _read(words: str, zone: ZoneInfo | None, now_epoch_s: float) -> float:
    if values.NUMBER.fullmatch(words):
        return float(words)
    if found := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", words):
        is_midnight = found[0] == "24:00"
        clock = datetime.time() if is_midnight else datetime.time(int(found[1]), int(found[2]), int(found[3] or 0))
        today = datetime.datetime.fromtimestamp(now_epoch_s, zone).date()
        days = (today + datetime.timedelta(days=ahead) for ahead in range(3))
        times_s = (datetime.datetime.combine(day, clock, zone).timestamp() for day in days)
        return next(time_s for time_s in times_s if time_s > now_epoch_s)
    if re.match(r"\d{4}-|\d{8}T", words):
        moment = datetime.datetime.fromisoformat(words)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    return now_epoch_s + values.duration_s(words.removeprefix("+").removeprefix("in "))
