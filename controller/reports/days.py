"""The calendar's days, which have 23 or 25 hours when the clocks change. Without a zone they are the host's."""

import datetime

from controller.ledger.sums import Stretch


def days_of(period: Stretch, zone: datetime.tzinfo | None) -> dict[str, Stretch]:
    """By date and in order. The first and the last are cut to the period."""
    days, start_s = {}, period.start_s
    date = datetime.datetime.fromtimestamp(start_s // 1, zone).date()
    while start_s < period.end_s:
        following = date + datetime.timedelta(days=1)
        end_s = min(datetime.datetime.combine(following, datetime.time(), zone).timestamp(), period.end_s)
        if end_s > start_s:
            days[date.isoformat()], start_s = Stretch(start_s, end_s), end_s
        date = following
    return days


def local_time(epoch_s: float, zone: datetime.tzinfo | None) -> str:
    return datetime.datetime.fromtimestamp(epoch_s, datetime.UTC).astimezone(zone).isoformat(timespec="seconds")
