"""What the settings ask for at this hour: how long a node idles before it sleeps, and how many stay ready."""

import datetime
import math
from typing import NamedTuple

from controller.settings.schema import ClusterSettings, Hours


class Target(NamedTuple):
    idle_s: float
    spare: int
    may_sleep: bool = True
    keeps_free_slots: bool = False  # for interactive jobs


def target(settings: ClusterSettings, epoch_s: float, lead_s: float = 0.0) -> Target:
    """Spares that a window will want within `lead_s` are wanted now, so that they are up when it begins."""
    if not settings.hours:
        return _target(_usual_idle_s(settings), settings.spare)
    present, coming = _target_at(settings, epoch_s), _target_at(settings, epoch_s + lead_s)
    keeps_free_slots = present.keeps_free_slots or coming.keeps_free_slots
    return present._replace(spare=max(present.spare, coming.spare), keeps_free_slots=keeps_free_slots)


def changes_at(settings: ClusterSettings, epoch_s: float, lead_s: float) -> float:
    """Until then, `target` stays as it is."""
    if not settings.hours:
        return math.inf
    # Clocks change on the hour.
    minutes = {0, *(minute % 60 for hours in settings.hours for minute in (hours.from_minute, hours.to_minute))}
    waits_s = []
    for moment in epoch_s, epoch_s + lead_s:
        past_s = datetime.datetime.fromtimestamp(moment // 60 * 60, settings.timezone).minute * 60 + moment % 60
        waits_s += [3600 - (past_s - minute * 60) % 3600 for minute in minutes]
    return epoch_s + min(waits_s)


def wake_lead_s(settings: ClusterSettings, boot_s: float) -> float:
    """How long before it is needed a node is woken."""
    return 1.25 * boot_s + 2 * settings.poll_s + 10


def power_cap_watts(settings: ClusterSettings, epoch_s: float) -> float | None:
    """Of any window that covers the time: a cap must not be lost to an earlier window that only sets spares."""
    local = datetime.datetime.fromtimestamp(epoch_s, settings.timezone)
    windows = [hours.power_cap_watts for hours in settings.hours if hours.power_cap_watts and _covers(hours, local)]
    return min(windows, default=settings.power_cap_watts)


def _target_at(settings: ClusterSettings, epoch_s: float) -> Target:
    local = datetime.datetime.fromtimestamp(epoch_s, settings.timezone)
    for hours in settings.hours:
        is_only_a_cap = hours.power_cap_watts and not hours.model_fields_set & {"idle_s", "spare", "sleep"}
        if _covers(hours, local) and not is_only_a_cap:
            idle_s = _usual_idle_s(settings) if hours.idle_s is None else hours.idle_s
            return _target(idle_s, settings.spare if hours.spare is None else hours.spare, may_sleep=hours.sleep)
    return _target(_usual_idle_s(settings), settings.spare)


def _target(idle_s: float, spare: int | None, *, may_sleep: bool = True) -> Target:
    return Target(idle_s, spare or 0, may_sleep, keeps_free_slots=spare != 0)


def _usual_idle_s(settings: ClusterSettings) -> float:
    return settings.idle_s if settings.policy == "timeout" else 0.0


def _covers(hours: Hours, local: datetime.datetime) -> bool:
    minute, day = local.hour * 60 + local.minute, local.weekday()
    if hours.from_minute < hours.to_minute:
        return day in hours.days and hours.from_minute <= minute < hours.to_minute
    # A window over midnight belongs to the day on which it begins.
    if minute >= hours.from_minute:
        return day in hours.days
    return minute < hours.to_minute and (day - 1) % 7 in hours.days
