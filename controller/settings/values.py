"""What the settings are made of: tables, and values in the spellings that people use."""

import datetime
import functools
import os
import re
import stat
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from controller import names
from controller.errors import UsageError
from controller.settings.file import beside
from controller.text import quoted

LONGEST_DURATION_S = 36525 * 86400
LONGEST_TIMEOUT_S = 7 * 86400  # poll(2) cannot wait for 25 days
MAX_KEYS_BYTES = 64 << 20
SECRET_VARIABLE = re.compile(r"JWT|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(^|_)(KEY|PASS|PWD)$", re.IGNORECASE)
_UNITS = {
    0.001: ("ms",),
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
}
_SECONDS_PER_UNIT = {spelling: seconds for seconds, spellings in _UNITS.items() for spelling in spellings}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*")
_zone_names = functools.cache(available_timezones)
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Address(NamedTuple):
    host: str
    port: int


class JumpHost(NamedTuple):
    host: str
    user: str | None = None
    port: int | None = None


def parse_duration(value: object) -> float:
    text = str(value).strip().lower()
    if len(text) > 100:
        raise ValueError(f"{quoted(text)} is too long for a duration")
    if text == "0":
        return 0.0
    if re.fullmatch(r"\d+(\.\d+)?", text):
        raise ValueError(f'{text} has no unit; write "{text}s" or "{text}m"')
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text) or any(unit not in _SECONDS_PER_UNIT for _, unit in parts):
        raise ValueError(f'{value!r} is not a duration; write one such as "2s", "10m" or "1h30m"')
    seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
    if seconds > LONGEST_DURATION_S:
        raise ValueError(f"{value!r} is more than 100 years")
    return seconds


def _timeout(value: object) -> float:
    if (seconds := parse_duration(value)) > LONGEST_TIMEOUT_S:
        raise ValueError(f"{value!r} is more than a week")
    return seconds


def parse_address(value: object, default_port: int) -> Address:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", str(value).strip())
    if not isinstance(value, str) or not found or int(found[3] or 0) > 65535:
        raise ValueError(f'{value!r} is not an address; write "host" or "host:{default_port}"')
    return Address(found[1] or found[2], int(found[3] or default_port))


def _host_name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w:][\w.:-]*", value.strip()):
        raise ValueError(f'{value!r} is not a host; write one such as "head.example.org", and its user under [ssh]')
    return value.strip()


def _jump_hosts(value: object) -> tuple[JumpHost, ...]:
    """As for `ssh -J`, or as a list."""
    hops = []
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    for hop in filter(None, map(str.strip, text.split(","))):
        user, _, place = hop.rpartition("@")
        if not re.fullmatch(r"(\w[\w.@-]*)?", user) or place.startswith("-"):
            raise ValueError(f'{hop!r} is not a jump host; write "host" or "user@host:22"')
        address = parse_address(place, 22)
        hops.append(JumpHost(address.host, user or None, address.port if re.search(r":\d+$", place) else None))
    return tuple(hops)


def parse_mac(value: object) -> str:
    text = str(value).strip().lower()
    if re.fullmatch(r"[0-9a-f]{1,2}(:[0-9a-f]{1,2}){5}", text):  # ethers files drop leading zeros
        return ":".join(part.zfill(2) for part in text.split(":"))
    if isinstance(value, float):  # its point would be dropped, like those of 0200.0000.0001
        raise ValueError(f"{value!r} is a number; write a MAC address in quotes, with colons")
    digits = re.sub(r"[-. ]", "", text)
    if not re.fullmatch(r"[0-9a-f]{12}", digits):
        raise ValueError(f"{value!r} is not a MAC address; write six pairs of hex digits, as `ip link` shows it")
    return ":".join(re.findall("..", digits))


def _node_names(value: object) -> tuple[str, ...]:
    listed = as_list(value)
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
        raise ValueError('write a range in quotes, such as "node[01-40]"')
    try:
        return tuple(names.expand(",".join(listed)))
    except UsageError as error:
        raise ValueError(str(error)) from None


def _weekdays(value: object) -> frozenset[int]:
    def number(word: str) -> int:
        for index, day in enumerate(_DAYS):
            if len(word) >= 2 and day.startswith(word):
                return index
        raise ValueError(f'{word!r} is not a day; write days such as "mon-fri" or "sat,sun"')

    days: set[int] = set()
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    for part in text.lower().replace(" ", "").split(","):
        first, _, last = part.partition("-")
        start = number(first)
        days.update((start + offset) % 7 for offset in range((number(last or first) - start) % 7 + 1))
    return frozenset(days)


def _minute_of_day(value: object) -> int:
    if isinstance(value, datetime.time):
        return value.hour * 60 + value.minute
    found = re.fullmatch(r"(\d{1,2}):([0-5]\d)(:00)?", str(value).strip())
    if not found or int(found[1]) * 60 + int(found[2]) > 24 * 60:
        raise ValueError(f'{value!r} is not a time of day; write one such as "08:00" or "19:30"')
    return int(found[1]) * 60 + int(found[2])


def _time_zone(value: object) -> ZoneInfo:
    if zone := find_zone(str(value).strip()):
        return zone
    raise ValueError(f'{value!r} is not a time zone; write one such as "Europe/Paris"')


def find_zone(name: str) -> ZoneInfo | None:
    """In any letter case."""
    if not re.fullmatch(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,3}", name, re.ASCII):
        return None
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return next((ZoneInfo(known) for known in _zone_names() if known.lower() == name.lower()), None)


def _path(value: Path, info: ValidationInfo) -> Path:
    return beside(info.context["path"], value) if info.context else value


def _plain_file(path: Path) -> Path:
    """For a file that a library opens, which would wait on a pipe or read a device without end."""
    try:
        status = path.stat()
    except OSError:
        return path  # told by whatever needs it
    if not (stat.S_ISREG(status.st_mode) or path == Path(os.devnull)) or status.st_size > MAX_KEYS_BYTES:
        raise ValueError(f"it is not a plain file of at most {MAX_KEYS_BYTES >> 20} MiB")
    return path


def _argv(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('no shell reads this; write a list of words, such as ["site-power", "on", "{name}"]')
    return value


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(as_list)
Name = Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]
Seconds = Annotated[float, BeforeValidator(parse_duration)]
PositiveSeconds = Annotated[float, Field(gt=0), BeforeValidator(parse_duration)]
TimeoutSeconds = Annotated[float, Field(gt=0), BeforeValidator(_timeout)]
Mac = Annotated[str, PlainValidator(parse_mac)]
HostName = Annotated[str, PlainValidator(_host_name)]
JumpHosts = Annotated[tuple[JumpHost, ...], PlainValidator(_jump_hosts)]
NodeNames = Annotated[tuple[str, ...], PlainValidator(_node_names)]
Weekdays = Annotated[frozenset[int], PlainValidator(_weekdays)]
MinuteOfDay = Annotated[int, PlainValidator(_minute_of_day)]
TimeZone = Annotated[ZoneInfo, PlainValidator(_time_zone)]
FilePath = Annotated[Path, AfterValidator(_path)]
KeysFile = Annotated[FilePath, AfterValidator(_plain_file)]
Argv = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_argv)]
Watts = Annotated[float, Field(ge=0, le=100_000)]


class Table(BaseModel):
    """A table of the settings. The string below each key describes it in docs/settings.md."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _is_no_flag_for_a_number(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        value = validate(given)
        if isinstance(given, bool) and type(value) in (int, float):  # pydantic would take true for 1
            raise ValueError(f"should be a number, not {str(given).lower()}")
        return value


class WeeklyWindow(Table):
    days: Weekdays = frozenset(range(7))
    """Such as `"mon-fri"` or `"sat,sun"`. A window over midnight belongs to the day on which it begins."""
    from_minute: MinuteOfDay = Field(0, alias="from")
    """When the window begins."""
    to_minute: MinuteOfDay = Field(24 * 60, alias="to")
    """When it ends."""
