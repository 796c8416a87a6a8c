"""Which nodes packing keeps open. On plain figures, so that the daemon and a replay both call it.

For each queue, the nodes that will be busy longest stay open, until they have room for a usual job. Every other node
that has room is closed. That includes idle ones, which an engine that spreads jobs would choose first.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from controller.allocator.policy.job_sizes import JobSizes
from controller.settings.schema import ClusterSettings

QUIET_S = 3600.0  # with no new job for so long, there is nothing to steer
OPEN_NODE_BONUS = 1.5  # so that two like nodes do not keep trading places

T = TypeVar("T")
Worth = tuple[bool, bool, float, int, bool]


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


def worth_keeping(
    stays_open: bool, is_open: bool, busy_until: float | None, idle_since: float, used_slots: int, now: float
) -> Worth:
    """The highest first. That of a closed node does not change as time passes."""
    if busy_until is None:
        return stays_open, False, idle_since, used_slots, is_open
    if is_open and busy_until > now:
        busy_until = now + OPEN_NODE_BONUS * (busy_until - now)
    return stays_open, True, busy_until, used_slots, is_open


def first_with_room(offers: Iterable[tuple[T, int, bool, int, int]], room: Room) -> Iterator[tuple[T, int]]:
    """As few nodes as have so many slots free, and one of them as many as a job could have of it.

    An offer is of like nodes: what stands for them, their count, whether they have jobs, and the free and the used
    slots of each. The worthiest come first. Yields how many of an offer stay open.
    """
    slots, poll_slots, with_idle = room
    wanted_slots, found_slots, has_whole = max(slots, poll_slots), 0, False
    for nodes, offered, has_jobs, free_slots, used_slots in offers:
        count = offered
        if not (has_jobs or with_idle):
            # An idle node would draw every new job away from those that have some room, unless it is soon full.
            soon_full = (poll_slots - found_slots) // free_slots if poll_slots > slots else 0
            count = min(count, max(soon_full, int(not found_slots)))
            if not count:
                return
        is_whole = free_slots >= slots or not used_slots
        if found_slots < wanted_slots or is_whole:
            if count > 1:
                count = min(count, max(math.ceil((wanted_slots - found_slots) / free_slots), 1))
            yield nodes, count
            found_slots += count * free_slots
            has_whole |= is_whole
            if found_slots >= wanted_slots and has_whole:
                return
