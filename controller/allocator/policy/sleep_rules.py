"""How many idle nodes sleep or wake, which and when. On plain counts, so that the daemon and a replay both call it."""

import bisect
import math
from collections.abc import Sequence

from controller.allocator.policy.adaptive.facts import Advice
from controller.allocator.policy.targets import Target
from controller.settings.groups import WattSettings
from controller.settings.schema import ClusterSettings

DAY_S = 86400.0


def floor(target: Target, lacks_free_slot: bool) -> int:
    """The fewest nodes that are ready in the whole cluster."""
    return target.spare or int(lacks_free_slot and target.keeps_free_slots)


def surplus(advice: Advice, up: int) -> int:
    """Of a class's free nodes. One that is up does not make way for one that still boots."""
    return up - advice.keep


def missing(advice: Advice, ready: int) -> int:
    """The spares to wake in a class that has so many free nodes up or booting."""
    return advice.wake_to and advice.wake_to - ready


def least_idle_s(target: Target, advice: Advice) -> float:
    return max(target.idle_s, advice.idle_s)


def sleep_rank(watts: WattSettings, idle_since: float) -> tuple[float, float]:
    """The most wasteful sleeps first, and then the longest idle."""
    return watts.off - watts.idle, idle_since


def halts_today(halts_at: Sequence[float], now: float) -> int:
    """Of like sleepers, the one with the fewest is woken as a spare."""
    return len(halts_at) - bisect.bisect(halts_at, now - DAY_S)


def next_cycle_at(settings: ClusterSettings, halts_at: Sequence[float]) -> float:
    """When `max_cycles_per_day` lets a node sleep again."""
    most = settings.max_cycles_per_day
    return halts_at[-most] + DAY_S if most and len(halts_at) >= most else -math.inf
