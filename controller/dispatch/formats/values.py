"""The kinds of value in a submission. Each reader takes anything, and raises ValueError."""

import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from controller.dispatch.core.spec import Requirement, Status, Strategy
from controller.dispatch.formats import limits
from controller.dispatch.formats.faults import BadValueError, shown, unknown
from controller.settings.values import parse_duration

NUMBER = re.compile(r"\s*[-+]?[0-9]{1,18}(\.[0-9]{1,18})?\s*")
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")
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


def memory_mb(value: object) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) *([kmgt])(?:i?b)?", scalar_text(value).strip().lower())
    if not found:
        raise ValueError(f'{shown(value)} is not an amount of memory; write one such as "500M" or "2G"')
    return count(math.ceil(float(found[1]) * _MB_PER_UNIT[found[2]]))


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
            raise BadValueError(str(error), f".{key[:60]}") from None
    return read
