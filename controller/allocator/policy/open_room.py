"""Which nodes packing keeps open. On plain figures, so that the daemon and a replay both call it.

For each queue, the nodes that will be busy longest stay open, until they have room for a usual job. Every other node
that has room is closed. That includes idle ones, which an engine that spreads jobs would choose first.
"""

import itertools
import math
from collections.abc import Iterable
from operator import itemgetter
from typing import Final, NamedTuple, TypeVar

from controller.allocator.policy.busy_times import Guess
from controller.allocator.policy.job_sizes import JobSizes
from controller.settings.schema import ClusterSettings

QUIET_S = 3600.0  # with no new job for so long, there is nothing to steer
OPEN_NODE_BONUS = 1.5  # so that two like nodes do not keep trading places

T = TypeVar("T")
# Of like nodes that are up and have room, and higher where they are more worth keeping open: whether they stay open in
# any case, whether they have jobs, a time, the used slots of each, whether they are open, and minus their position in
# the settings. Then the free slots of each, their count, and what stands for them. It is plain, as there are millions.
Offer = tuple[bool, bool, float, int, bool, int, int, int, T]
HAS_JOBS: Final = 1
USED_SLOTS: Final = 3
FREE_SLOTS: Final = 6
NODES: Final = 8


class Room(NamedTuple):
    job_slots: int
    poll_slots: int  # for all the jobs that come between two readings
    with_idle: bool  # idle nodes may add to that of the busy ones


def room_to_keep(
    queues: dict[str, JobSizes], settings: ClusterSettings, largest_node: int, now: float
) -> tuple[dict[str, Room], float]:
    """For each queue in use, and until when they all are. Empty where all jobs take whole nodes."""
    # A job that finds no room waits for half a poll. With little budget, room is kept for the largest job.
    is_tight = settings.delay_budget_s < settings.poll_s
    rooms, until, shares_nodes = {}, math.inf, False
    for queue, sizes in queues.items():
        if now < (quiet_at := sizes.last_began_at + QUIET_S):
            slots = sizes.in_order
            usual = slots[-1 if is_tight else (len(slots) - 1) // 2]
            rooms[queue] = Room(usual, sizes.slots_per_poll(now), is_tight)
            until = min(until, quiet_at)
            shares_nodes |= slots[0] < largest_node
    return rooms if shares_nodes else {}, until


def worth_of_busy(guess: Guess, is_open: bool) -> float:
    """The time in an offer. That of an idle node is since when it has been idle."""
    made_at, busy_for_s = guess
    return made_at + busy_for_s * (OPEN_NODE_BONUS if is_open else 1)


def first_with_room(best_first: Iterable[Offer[T]], room: Room) -> dict[T, int]:
    """How many of each offer: as few as have so many slots free, and one of them as many as a job could have of it."""
    slots, poll_slots, with_idle = room
    lacking_slots, has_whole, offers = max(slots, poll_slots), False, iter(best_first)
    kept: dict[T, int] = {}
    for _, has_jobs, _, used_slots, _, _, free_slots, offered, nodes in offers:
        count = 1 if offered == 1 else min(offered, math.ceil(lacking_slots / free_slots))
        if not (has_jobs or with_idle):
            # An idle node would draw every new job away from those that have some room, unless it is soon full.
            soon_full = lacking_slots // free_slots if poll_slots > slots else 0
            if not (count := min(count, soon_full or int(not kept))):
                return kept
        kept[nodes] = count
        lacking_slots -= count * free_slots
        if free_slots >= slots or not used_slots:
            has_whole = True
        if lacking_slots <= 0:
            break
    for offer in () if has_whole else offers:
        if offer[FREE_SLOTS] < slots and offer[HAS_JOBS]:  # as most are
            continue
        if not (offer[HAS_JOBS] or with_idle):
            break
        if offer[FREE_SLOTS] >= slots or not offer[USED_SLOTS]:
            kept[offer[NODES]] = 1
            break
    return kept


def first_idle(best_first: Iterable[Offer[T]], spares: int) -> dict[T, int]:
    """The admin's spares are also for jobs that cannot wait, and that we never see."""
    kept = {}
    for *_, offered, nodes in itertools.filterfalse(itemgetter(HAS_JOBS), best_first) if spares else ():
        kept[nodes] = min(offered, spares)
        if (spares := spares - offered) <= 0:
            break
    return kept
