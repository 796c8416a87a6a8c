"""What a spare pool is told, and what is made of its answer. On plain figures, for the daemon and a replay alike."""

import datetime
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Generic, TypeVar

from controller.allocator.policy.adaptive.facts import Advice, JobFacts, Situation, Traits
from controller.allocator.policy.adaptive.pool import SparePool
from controller.allocator.policy.adaptive.running import NO_LIMIT_S
from controller.settings.groups import WattSettings
from controller.settings.schema import ClusterSettings

MOST_SUBMITS_PER_READING = 500  # a larger flood tells nothing more
MOST_BLOCKED = 16
MOST_REMEMBERED_USERS = 10_000
USUAL_HALT_S = 10.0

C = TypeVar("C", bound=Hashable)


class LastClasses(Generic[C]):
    """A job is expected in the class of nodes in which its user's last job ran. None is for nodes of no class."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], C | None] = {}  # by queue and user; the user "" is anyone

    def note(self, queue: str, user: str, own: C | None) -> None:
        if len(self._last) > MOST_REMEMBERED_USERS:
            self._last.clear()
        self._last[queue, user] = self._last[queue, ""] = own

    def likely(self, queue: str, user: str, classes: Collection[C], slots_of: Callable[[C], int]) -> C | None:
        for key in (queue, user), (queue, ""):
            if key in self._last and ((own := self._last[key]) is None or own in classes):
                return own
        return max(classes, key=slots_of, default=None)


def credible_limit_s(limit_s: float | None) -> float | None:
    return limit_s if limit_s and 0 < limit_s < NO_LIMIT_S else None


def first_blocked(waiting: Iterable[JobFacts], nodes: int, room: float) -> list[JobFacts]:
    """A job at the head that would fit into the `room` waits for something other than nodes."""
    possible = [job for job in waiting if job.size <= nodes]
    return list(itertools.islice(itertools.dropwhile(lambda job: job.size <= room, possible), MOST_BLOCKED))


def traits(nodes: int, boot_s: float, watts: WattSettings) -> Traits:
    cycle_joules = (watts.boot - watts.off) * boot_s + (watts.halt - watts.off) * USUAL_HALT_S
    return Traits(nodes, boot_s, watts.idle - watts.off, cycle_joules)


def week_s(epoch_s: float, zone: datetime.tzinfo | None) -> float:
    local = datetime.datetime.fromtimestamp(epoch_s, zone)
    return ((local.weekday() * 24 + local.hour) * 60 + local.minute) * 60 + epoch_s % 60


def is_under_timeout(pool: SparePool, settings: ClusterSettings) -> bool:
    return not pool.is_trained and "idle_s" in settings.model_fields_set


def ask(pool: SparePool, situation: Situation, settings: ClusterSettings) -> Advice:
    advice = pool.advise(situation)
    return Advice(0, 0, settings.idle_s, advice.holds_until) if is_under_timeout(pool, settings) else advice
