"""What a report is asked to cover. Imports nothing heavy."""

import datetime
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from controller.errors import UsageError

if TYPE_CHECKING:
    from controller.settings.schema import Settings

GROUPINGS = ("day", "month", "cluster", "group", "node")
LATEST_S = 4_102_444_800  # the year 2100


@dataclass(frozen=True)
class Request:
    since_s: float | None = None  # included; else the first record
    until_s: float | None = None  # not included; else now
    by: str | None = None
    cluster: str | None = None


def parse_request(
    settings: "Settings",
    since: str | None = None,
    until: str | None = None,
    by: str | None = None,
    cluster: str | None = None,
) -> Request:
    """A date or a month means its first moment, so the one that `until` names is not included."""
    zone = settings.energy.timezone
    since_s, until_s = parse_time("since", since, zone), parse_time("until", until, zone)
    if since_s is not None and until_s is not None and since_s > until_s:
        raise UsageError(f"since ({since}) is after until ({until})")
    by = (by or "").strip().lower() or None
    if by and by not in GROUPINGS:
        raise UsageError(f"by: {by[:40]!r} is not one of {', '.join(GROUPINGS)}")
    return Request(since_s, until_s, by, settings.known_cluster((cluster or "").strip()) or None)


def parse_time(name: str, given: str | None, zone: datetime.tzinfo | None) -> float | None:
    """Without a zone it is the host's."""
    if not (text := (given or "").strip().upper()):
        return None
    try:
        # Eight digits are a date, and a year alone must not pass for a second of 1970.
        if re.fullmatch(r"0|[0-9]{9,}(\.[0-9]*)?", text):
            epoch_s = float(text)
        else:
            moment = datetime.datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
            epoch_s = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError, OSError):
        forms = "2026-03-01, 2026-03-01T08:00, 2026-03 or epoch seconds"
        raise UsageError(f"{name}: {text[:40]!r} is not a time; write it as {forms}") from None
    if not -86400 <= epoch_s <= LATEST_S + 86400:
        raise UsageError(f"{name}: {text[:40]!r} is not between the years 1970 and 2100")
    return epoch_s
