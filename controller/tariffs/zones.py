"""Time zones, as headings and titles name them."""

import datetime
import functools
import itertools
import re
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from controller.settings.values import find_zone

Zone = datetime.tzinfo | None  # None is this host's

# Standard time, summer time and the words for both; then the zone. Some names serve several zones.
_NAMES = (
    ("CET MEZ", "CEST MESZ", "", "Europe/Brussels"),
    ("EET OEZ", "EEST OESZ", "", "Europe/Athens"),
    ("WET", "WEST", "PT", "Europe/Lisbon"),
    ("", "BST", "UK", "Europe/London"),
    ("", "", "DK", "Europe/Copenhagen"),
    ("", "IST", "", "Europe/Dublin"),
    ("EST", "EDT", "ET EPT", "America/New_York"),
    ("CST", "CDT", "CT CPT", "America/Chicago"),
    ("MST", "MDT", "MT MPT", "America/Denver"),
    ("PST", "PDT", "PT PPT", "America/Los_Angeles"),
    ("AST", "ADT", "", "America/Halifax"),
    ("AEST", "AEDT", "AET", "Australia/Sydney"),
    ("ACST", "ACDT", "", "Australia/Adelaide"),
    ("NZST", "NZDT", "NZT", "Pacific/Auckland"),
    ("", "", "AWST", "Australia/Perth"),
    ("", "", "CST HKT SGT", "Asia/Shanghai"),
    ("", "", "JST KST", "Asia/Tokyo"),
    ("", "", "IST", "Asia/Kolkata"),
    ("IST", "IDT", "", "Asia/Jerusalem"),
    ("", "", "MSK", "Europe/Moscow"),
    ("", "", "SAST", "Africa/Johannesburg"),
    ("", "", "BRT", "America/Sao_Paulo"),
)
# Europe's markets write CET all year for the time on their clocks. Elsewhere, some mean standard time all year.
_MEAN_THE_CLOCKS = {"CET", "MEZ", "EET", "OEZ", "WET", "CEST", "MESZ", "EEST", "OESZ", "BST"}
_UTC_NAMES = {"UTC", "GMT", "ZULU"}
_SPELLED_OUT = re.compile(
    r"\b(?:(?:australian|british|central|china|daylight|eastern|european|greenwich|indian?|japan|korea|mean|mountain"
    r"|pacific|prevailing|standard|summer|western)[ _]){1,4}time\b",
    re.IGNORECASE,
)
_SYNONYMS = {
    r"CE\(S\)T|CET?/?CEST|ME\(S\)Z": "CET/CEST",
    r"mitteleurop\w+": "CET",
    r"universal time|[(\[]Z[)\]]": "UTC",
    r"(?:(?<=time)|(?<=hour)|(?<=date)|(?<=stamp)|(?<=start))(?:utc|gmt|cest|cet)": r" \g<0>",
    r"\b(?:utc|gmt)(?=time|hour|date|start)": r"\g<0> ",
}
_WORD = re.compile(r"[A-Z]+(?![^\W\d_A-Z])|[^\W\d_][^\W\d_A-Z]*")  # of HourUTC, UTCTime or time_utc
_OFFSET = re.compile(
    r"(?:(?:UTC|GMT)[ _]?|(?:^|[ (\[/])(?=[-+]\d\d:?\d\d\b|\+\d\d?\b))([-+]) ?([01]?\d)(?::?([0-5]\d)|[.,](5))?(?!\d)"
)
_AREA = "(?:Europe|America|Asia|Australia|Africa|Pacific)"
_NO_CITY = "North$|South$|West$|ACT$|Nome$"  # these are zones too
_ON_TIMES = re.compile(r"time ?zone|zeitzone|times (?:are|in)\b|all times|local time", re.IGNORECASE)
_SEASONS = datetime.datetime(2024, 1, 1), datetime.datetime(2024, 7, 1)


class Naming(NamedTuple):
    zones: list[datetime.tzinfo]  # that it may mean; none if it is a name that we do not know
    is_first_usual: bool = False

    def allows(self, zone: Zone) -> bool:
        return not self.zones or any(_offsets(zone) == _offsets(own) for own in self.zones)

    def near(self, zone: Zone) -> list[datetime.tzinfo]:
        """A site in Chicago does not mean China by CST."""
        if self.is_first_usual or not self.allows(zone):
            return self.zones
        return [own for own in self.zones if _offsets(own)[0] == _offsets(zone)[0]]


def zone_named(text: str, *, is_about_time: bool) -> Naming | None:
    """In other text, such as a title, a place or a short word more likely names the market."""
    for found in re.finditer(r"(?=(?<![a-z])([a-z]+/[a-z_]*[a-z](?:/[a-z_]+|[-+]\d+|-[a-z]+)*))", text, re.IGNORECASE):
        if zone := find_zone(found[1]):
            return Naming([zone])
    may_name_city = is_about_time or "local" not in text.lower()
    is_about_time = is_about_time or bool(_ON_TIMES.search(text) or _SPELLED_OUT.search(text))
    text = _SPELLED_OUT.sub(lambda found: "".join(word[0] for word in re.split("[ _]", found[0].upper())), text)
    for pattern, plain in _SYNONYMS.items():
        text = re.sub(pattern, plain, text, flags=re.IGNORECASE)
    words = _WORD.findall(text)
    if is_about_time and may_name_city and (zone := _city(words)):
        return Naming([zone])
    names = _abbreviations(words, is_about_time)
    for standard, summer, _, name in _NAMES:
        if names & set(standard.split() or ["GMT"]) and names & set(summer.split()):
            return Naming([ZoneInfo(name)])
    if offsets := {_fixed(*found) for found in _OFFSET.findall(text.upper()) if is_about_time or names & _UTC_NAMES}:
        return Naming([*offsets] if len(offsets) == 1 else [])
    if names & _UTC_NAMES:
        return Naming([datetime.UTC])
    if zones := [zone for row in _NAMES for zone in _meanings(names, *row)]:
        return Naming(zones, is_first_usual=bool(names & _MEAN_THE_CLOCKS))
    return Naming([]) if is_about_time and re.search(rf"[(\[](?!DST)[A-Z]{{2,3}}T[)\]]|{_AREA}/", text) else None


def setting_for(zone: datetime.tzinfo) -> str:
    if isinstance(zone, ZoneInfo):
        return zone.key
    hours = _offsets(zone)[0] / datetime.timedelta(hours=1)
    # The sign is POSIX's, and only ACST is not in whole hours.
    return f"Etc/GMT{-hours:+g}" if hours.is_integer() else "Australia/Darwin"


def _abbreviations(words: list[str], is_about_time: bool) -> set[str]:
    if not is_about_time:
        names = {word for word in words if word.isupper() and len(word) > 2} | _UTC_NAMES & {*map(str.upper, words)}
        return names if "WET" in names else names - {"WEST"}
    # "Date et heure" is not in Eastern Time.
    return {word.upper() for word in words if len(word) > 2 or word in (words[-1], "UK", "DK")}


def _meanings(names: set[str], standard: str, summer: str, both: str, name: str) -> list[datetime.tzinfo]:
    for season, own in enumerate((standard, summer, both)):
        if names & set(own.split()):
            zone = ZoneInfo(name)
            fixed = sorted(_offsets(zone))[season : season + 1]
            return [zone, *(datetime.timezone(own) for own in fixed if season == 0 or names & _MEAN_THE_CLOCKS)]
    return []


def _city(words: list[str]) -> ZoneInfo | None:
    names = _zones_by_city()
    cities = (city.lower() for city in (*words, *map("_".join, itertools.pairwise(words))))
    return next((ZoneInfo(names[city]) for city in cities if city in names), None)


@functools.cache
def _zones_by_city() -> dict[str, str]:
    return {
        name.split("/")[1].lower(): name
        for name in available_timezones()
        if re.fullmatch(rf"{_AREA}/(?!{_NO_CITY})\w+", name)
    }


def _fixed(sign: str, hours: str, minutes: str, half: str) -> datetime.timezone:
    return datetime.timezone(
        int(sign + "1") * datetime.timedelta(hours=int(hours), minutes=int(minutes or 30 * len(half)))
    )


def _offsets(zone: Zone) -> list[datetime.timedelta]:
    return [
        (day.replace(tzinfo=zone) if zone else day.astimezone()).utcoffset() or datetime.timedelta() for day in _SEASONS
    ]
