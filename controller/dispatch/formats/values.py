"""The kinds of value in a submission. Each reader takes anything, and raises ValueError with words fit to show."""

import datetime
import difflib
import itertools
import math
import re
import reprlib
from collections.abc import Callable, Collection
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from controller.dispatch.core.spec import Requirement, Status, Strategy
from controller.dispatch.formats import limits
from controller.settings.values import parse_duration

Span = tuple[int, int]  # of frames
NUMBER = re.compile(r"\s*[-+]?[0-9]{1,18}(\.[0-9]{1,18})?\s*")
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")
_SPAN = re.compile(r"(-?\d{1,1000})(?:\s*(?:-|\.\.)\s*(-?\d{1,1000}))?")
# These reach an engine's options and OAR's SQL, so none has a comma, a quote, a backslash, an = or a dash in front.
_PROJECT = re.compile(r"\w[\w.@+-]{0,99}", re.ASCII)
_RESOURCE_NAME = re.compile(r"[A-Za-z_][\w.:-]{0,99}", re.ASCII)
_RESOURCE_VALUE = re.compile(r"[\w*!][\w .:+*?!|&/@-]{0,199}", re.ASCII)
_LATEST_EPOCH_S = 2**33
_LARGEST = 2**31 - 1
_LONGEST_S = 3650 * 86400
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
_MB_PER_UNIT = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_STATUSES = {status.value: status for status in Status} | {"cancelled": Status.CANCELED, "failed": Status.ERROR}
_PULI_STRATEGIES: dict[str, Strategy] = {
    "FifoStrategy": "fifo",
    "AsIsStrategy": "as-is",
    "PriorityStrategy": "priority",
    "FairStrategy": "fair",
    "WeighedFairStrategy": "weighted-fair",
}
_STRATEGIES = {short: short for short in _PULI_STRATEGIES.values()} | _PULI_STRATEGIES
_T = TypeVar("_T")
_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 60, 2


def within(step: str, reader: Callable[..., _T], *arguments: object) -> _T:
    """Reads a part of a value. An error's notes give the steps that lead to its place, the innermost first."""
    try:
        return reader(*arguments)
    except ValueError as error:
        error.add_note(step)
        raise


def shown(value: object) -> str:
    try:
        return _brief.repr(value)
    except ValueError:  # Python will not print thousands of digits
        return "a huge number"


def unknown(what: str, word: object, known: Collection[str], synonym: str = "") -> str:
    close = difflib.get_close_matches(str(word)[:200], list(known)[:2000], n=1) if isinstance(word, str) else []
    if meant := synonym if synonym and synonym in known else "".join(close):
        return f"unknown {what} {shown(word)}; did you mean {meant}?"
    choice = f"; the choices are {', '.join(known)}" if 0 < len(known) <= 40 else ""
    return f"unknown {what} {shown(word)}{choice if known else '; there are none'}"


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"should be text, not {shown(value)}")
    if ("\0" in value) if value.isascii() else _NOT_TEXT.search(value):
        raise ValueError("holds a NUL or a lone surrogate, which is not text")
    if len(value) * 4 > limits.LINE_BYTES and len(value.encode()) > limits.LINE_BYTES:
        raise ValueError(f"longer than the limit of {limits.LINE_BYTES:,} bytes")
    return value


def line(value: object) -> str:
    if not (checked := text(value)) or checked.isspace():
        raise ValueError("empty; give a line for the shell")
    return checked


def name(value: object) -> str:
    if isinstance(value, str) and 0 < len(value) <= limits.NAME_CHARACTERS and value.isprintable():
        return value
    if not 0 < len(checked := text(value)) <= limits.NAME_CHARACTERS:
        raise ValueError(f"a name has 1 to {limits.NAME_CHARACTERS} characters, not {len(checked):,}")
    if CONTROL.search(checked):
        raise ValueError(f"{shown(value)} holds a control character")
    return checked


def names(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(name, listed(value))))


def listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def array(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"should be a list, not {shown(value)}")
    return value


def table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"should be a table of names and values, not {shown(value)}")
    return value


def scalar_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        if not abs(value) < 1e300:
            raise ValueError(f"{shown(value)} is not a usable number")
        return str(value)
    return text(value)


def whole(value: object, least: int = -_LARGEST) -> int:
    number = float(value) if isinstance(value, str) and NUMBER.fullmatch(value) else value
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if type(number) is not int:
        raise ValueError(f"should be a whole number, not {shown(value)}")
    if not least <= number <= _LARGEST:
        raise ValueError(f"should be from {least:,} to {_LARGEST:,}, not {shown(value)}")
    return number


def count(value: object) -> int:
    return whole(value, 0)


def positive(value: object) -> int:
    return whole(value, 1)


def cap(value: object) -> int:
    return max(whole(value), 0)


def flag(value: object) -> bool:
    if (found := _FLAGS.get(scalar_text(value).strip().lower())) is None:
        raise ValueError(f"should be true or false, not {shown(value)}")
    return found


def duration_s(value: object) -> float:
    """With a unit: a bare 30 is minutes to Slurm, hours to OAR and seconds to Grid Engine."""
    if len(words := scalar_text(value)) > 60:
        raise ValueError(f"{shown(value)} is not a duration")
    clock = re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", words)
    return _in_range_s(int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]) if clock else parse_duration(words))


def seconds(value: object) -> float:
    """A duration, or a bare number as programs send it."""
    return _in_range_s(float(words)) if NUMBER.fullmatch(words := scalar_text(value)) else duration_s(value)


def _in_range_s(span_s: float) -> float:
    if not 0 <= span_s <= _LONGEST_S:
        raise ValueError("should be from 0 to ten years")
    return float(span_s)


def epoch_s(value: object, zone: ZoneInfo | None, now_epoch_s: float) -> float:
    words = value.isoformat() if isinstance(value, datetime.date | datetime.time) else scalar_text(value)
    try:
        moment_s = _moment_s(words.strip(), zone, now_epoch_s)
    except (ValueError, OverflowError, OSError):
        raise ValueError(f'{shown(value)} is not a time; write "07:00", "2030-01-31 07:00" or "8h"') from None
    if not 0 <= moment_s <= _LATEST_EPOCH_S:
        raise ValueError(f"{shown(value)} is not between 1970 and 2242; a number is seconds since 1970")
    return moment_s


def _moment_s(words: str, zone: ZoneInfo | None, now_epoch_s: float) -> float:
    if NUMBER.fullmatch(words):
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
    return now_epoch_s + duration_s(words.removeprefix("+").removeprefix("in "))


def frame(value: object) -> int:
    digits = value.strip() if isinstance(value, str) else ""
    number = int(digits) if re.fullmatch(r"-?[0-9]{1,1000}", digits) else value
    if isinstance(number, int | float) and abs(number) > _LARGEST:
        raise ValueError(f"frame {shown(number)} is over the limit of {_LARGEST:,} for a frame's number")
    return whole(value)


def frame_span(start: int, end: int) -> Span:
    if end < start:
        raise ValueError(f"the frames end at {end}, before their start at {start}")
    return start, end


def check_packet(frames: int) -> None:
    if frames > limits.FRAMES_PER_COMMAND:
        raise ValueError(f"{frames:,} frames in one command; the limit is {limits.FRAMES_PER_COMMAND:,}")


def frame_spans(value: object) -> list[Span]:
    read = []
    for part in text(",".join(map(scalar_text, listed(value)))).split(","):
        if not (found := _SPAN.fullmatch(part.strip())):
            raise ValueError(f'{shown(part)} is not a frame or a range; write frames such as "1-100" or "1,5-8"')
        read.append(frame_span(frame(int(found[1])), frame(int(found[2] or found[1]))))
    for (_, end), (start, _) in itertools.pairwise(sorted(read)):
        if start <= end:
            raise ValueError(f"frame {start} is listed twice")
    return read


def memory_mb(value: object) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) *([kmgt])(?:i?b)?", scalar_text(value).strip().lower())
    if not found:
        raise ValueError(f'{shown(value)} is not an amount of memory; write one such as "500M" or "2G"')
    return count(math.ceil(float(found[1]) * _MB_PER_UNIT[found[2]]))


def project(value: object) -> str:
    if (words := scalar_text(value)) and not _PROJECT.fullmatch(words):
        raise ValueError(f"{shown(value)} cannot name a project; use letters, digits and _, and after them . @ + -")
    return words


def resources(value: object) -> dict[str, str]:
    """A table, or texts such as "arch=lx-amd64"."""
    if not isinstance(value, dict):
        pairs = [text(item).partition("=") for item in listed(value)]
        if lone := [key for key, sign, _ in pairs if not sign]:
            raise ValueError(f"{shown(lone[0])} should read NAME=VALUE")
        value = {key.strip(): inner for key, _, inner in pairs}
    if len(value) > limits.RESOURCES:
        raise limits.TooLargeError(limits.RESOURCES, "resources")
    if odd := [key for key in value if not _RESOURCE_NAME.fullmatch(key)]:
        raise ValueError(f"{shown(odd[0])} cannot name a resource; use a letter, then letters, digits and _ . : -")
    return _each(value, _resource_value)


def _resource_value(value: object) -> str:
    if not _RESOURCE_VALUE.fullmatch(words := scalar_text(value).strip()):
        rule = "give each resource apart, in letters, digits and _ . : + * ? ! | & / @ -, with no dash first"
        raise ValueError(f"{shown(value)} cannot be a resource's value; {rule}")
    return words


def status(value: object) -> Status:
    if not (found := _STATUSES.get(text(value).lower())):
        raise ValueError(unknown("status", value, list(Status)))
    return found


def strategy(value: object) -> Strategy:
    if not (found := _STRATEGIES.get(text(value).removeprefix("octopus.dispatcher.strategies."))):
        raise ValueError(unknown("strategy", value, _STRATEGIES))
    return found


def environment(value: object) -> dict[str, str]:
    for key in table(value):
        if not VARIABLE.fullmatch(key):
            raise ValueError(f"sh cannot export {shown(key)}; use letters, digits and _, with no digit first")
    return _each(value, scalar_text)


def shell_environment(value: object) -> dict[str, str]:
    """Without what sh cannot export, such as the functions of bash."""
    return _each({key: inner for key, inner in table(value).items() if VARIABLE.fullmatch(key)}, text)


def tags(value: object) -> dict[str, str]:
    return _each({key: inner for key, inner in table(value).items() if inner is not None}, _label)


def _label(value: object) -> str:
    return text(",".join(map(scalar_text, listed(value))))


def requirements(value: object) -> dict[str, Requirement]:
    return _each(value, _requirement)


def _requirement(value: object) -> Requirement:
    if isinstance(value, bool | int | float | str):
        scalar_text(value)
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return tuple(map(text, value))
    if isinstance(value, list) and len(value) == 2 and all(type(item) in (int, float) for item in value):
        low, high = (float(scalar_text(item)) for item in value)
        if low < high:
            return low, high
    raise ValueError(f"should be a value, a list of words, or a range [low, high], not {shown(value)}")


def _each(value: object, reader: Callable[[object], _T]) -> dict[str, _T]:
    read = {}
    for key, inner in table(value).items():
        try:
            read[name(key)] = reader(inner)
        except ValueError as error:
            error.add_note(f".{key[:60]}")
            raise
    return read
