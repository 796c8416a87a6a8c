"""What the parsers of all the engines share: JSON, bounded numbers, times, and one way to fail."""

import contextlib
import datetime
import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from controller.errors import GridnapError
from controller.gridengine.unreadable import SHAPE_ERRORS, problem_of

MAX_COUNT = 10**18
LAST_EPOCH_S = 253_402_300_800  # the end of the year 9999
_DURATION = re.compile(r"(?:(\d{1,18})-)?(?:(?:(\d{1,18}):)?(\d{1,18}):)?(\d{1,18}(?:\.\d*)?)")

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


def is_json(content: bytes) -> bool:
    return bool(re.match(rb'\s*(\[|\{\s*["}])', content))


def load_json(content: bytes) -> Any:
    """Users' commands and job names come through as they are, in any encoding."""
    try:
        return json.loads(content.decode(errors="replace"), strict=False)
    except RecursionError:
        raise GridnapError("the JSON is nested too deeply to be an engine's") from None
    except ValueError as error:
        raise GridnapError(f"the JSON is cut or ill-formed: {error}") from None


@contextlib.contextmanager
def while_parsing(what: str) -> Iterator[None]:
    """Output of another shape fails the whole reading; a guess could make a busy node look idle."""
    try:
        yield
    except (*SHAPE_ERRORS, RecursionError) as error:
        raise GridnapError(f"cannot understand {what}: {problem_of(error)[:200]}") from None


def as_list(value: Any) -> list[Any]:
    """A string or a table can be iterated too, and would give nonsense."""
    if not isinstance(value, list):
        raise TypeError(f"{value!r:.40} is not a list")
    return value


def whole_number(value: Any, what: str) -> int:
    try:
        if abs(number := int(value)) <= MAX_COUNT:
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise GridnapError(f"{what} should be a whole number, but is {value!r:.40}")


def epoch_s(value: str) -> float | None:
    """Local ISO time, or an epoch count: seconds, Univa's milliseconds, or microseconds. None if unset or absurd."""
    if not value:
        return None
    try:
        count = float(value) if value.isdigit() else datetime.datetime.fromisoformat(value).timestamp()
    except (ValueError, OverflowError):
        return None
    if value.isdigit():
        count /= 1e6 if count > 1e14 else 1e3 if count > LAST_EPOCH_S else 1
    return count if 0 < count <= LAST_EPOCH_S else None


@functools.lru_cache(maxsize=1 << 14)
def duration_s(text: str) -> float | None:
    """Of `[days-][[hours:]minutes:]seconds`. None for a word, such as UNLIMITED."""
    found = _DURATION.fullmatch(text)
    if not found:
        return None
    return sum(float(part or 0) * unit_s for part, unit_s in zip(found.groups(), (86400, 3600, 60, 1), strict=True))


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
