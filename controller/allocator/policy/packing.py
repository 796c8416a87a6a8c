"""Chooses the running nodes to close to new jobs, so that an engine that spreads jobs packs them onto the others.

For each queue, the nodes that will be busy longest stay open, until they have room for a usual job. Every other node
that has room is closed. That includes idle ones, which such an engine would choose first.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from controller.allocator.cluster import Cluster, Want
from controller.allocator.node import emptying
from controller.allocator.node.node import Node
from controller.allocator.node.sleep_blockers import free_slot_purpose
from controller.allocator.node.states import Emptying, Up
from controller.allocator.policy.running_jobs import RunningJobs
from controller.model.jobs import JobNews

QUIET_S = 3600.0  # with no new job for so long, there is nothing to steer
LONGEST_UNREAD_S = 30.0
OPEN_NODE_BONUS = 1.5  # so that two like nodes do not keep trading places


class _Room(NamedTuple):
    job_slots: int
    poll_slots: int  # for all the jobs that come between two readings


class Packing:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._jobs = RunningJobs()
        self._is_spread = False
        # A job that finds no room waits for half a poll. With little budget, room is kept for the largest job.
        self._is_budget_tight = cluster.settings.delay_budget_s < cluster.settings.poll_s
        self._chosen_in: object = None
        self._due_at = math.inf

    def see_jobs(self, news: JobNews) -> None:
        cluster = self._cluster
        if news.is_first or (cluster.snapshot and cluster.snapshot.changes is None):
            seen = (node.observed.engine for node in cluster.nodes.values())
            self._is_spread = cluster.settings.packing and any(own and own.packing_room is not None for own in seen)
            self._jobs = self._jobs if self._is_spread else RunningJobs()
        if self._is_spread:
            self._jobs.see(news, cluster.now)

    def openings(self) -> Iterator[Want]:
        """These cannot wait. The plan gives a job a closed node before any sleeper."""
        cluster = self._cluster
        if not (closed := cluster.index.in_state[Emptying]):
            return
        if reason := _stops_packing(cluster):
            yield from [Want(node, "open", reason) for node in closed.values()]
            return
        for name in [name for name in cluster.demands if name in closed]:
            yield Want(closed[name], "open", f"for {cluster.demands[name].by}")
        for name in [name for name in cluster.free_slots if name in closed]:
            yield Want(closed[name], "open", free_slot_purpose(cluster, closed[name]))
        for node in list(closed.values()) if cluster.declined_jobs else ():
            if job_id := _declined_job_for(cluster, node):
                yield Want(node, "open", f"for job {job_id}")

    def choices(self) -> Iterator[Want]:
        """Made anew for each reading."""
        cluster = self._cluster
        if not self._is_spread or cluster.engine_error or _stops_packing(cluster):
            return
        if cluster.snapshot is not self._chosen_in or cluster.now >= self._due_at:
            self._chosen_in, self._due_at = cluster.snapshot, math.inf
            yield from self._choose()
        cluster.look_again_by(self._due_at)

    def _choose(self) -> Iterator[Want]:
        cluster = self._cluster
        room_by_queue = self._room_to_keep()
        if not room_by_queue:
            closed = list(cluster.index.in_state[Emptying].values())
            yield from (Want(node, "open", "no small job has begun lately") for node in closed)
            return
        nodes = [node for own in cluster.index.classes.values() for node in (own.part_full | own.idle).values()]
        kept = {own.name for own in nodes if emptying.why_kept_open(cluster, own) or _declined_job_for(cluster, own)}
        for node in nodes:
            node.busy_for_s = self._jobs.busy_for_s(node.name, cluster.now)
        nodes.sort(key=lambda node: (node.name in kept, *_worth_keeping(node)), reverse=True)
        for queue, room in room_by_queue.items():
            kept.update(_first_with_room(nodes, queue, room, with_idle=self._is_budget_tight))
        # The admin's spares are also for jobs that cannot wait, and that we never see.
        kept.update(itertools.islice((node.name for node in nodes if not node.has_jobs), cluster.target.spare))
        for node in nodes:
            if node.name in kept and isinstance(node.state, Emptying):
                yield Want(node, "open", "to keep room open for new jobs")
        for node in reversed(nodes):
            if node.name not in kept and self._may_close(node):
                yield Want(node, "emptying", "new jobs fit on other nodes")

    def _room_to_keep(self) -> dict[str, _Room]:
        """For each queue in use. Empty where all jobs take whole nodes."""
        cluster, jobs = self._cluster, self._jobs
        in_use = {queue: at + QUIET_S for queue, at in jobs.last_began_at.items() if cluster.now < at + QUIET_S}
        self._due_at = min(in_use.values(), default=math.inf)
        sizes = {queue: sorted(jobs.recent_slots[queue]) for queue in in_use}
        largest_node = max((own.slots for own in cluster.index.classes.values()), default=0)
        if all(own[0] >= largest_node for own in sizes.values()):
            return {}
        usual = {queue: own[-1 if self._is_budget_tight else (len(own) - 1) // 2] for queue, own in sizes.items()}
        return {queue: _Room(slots, jobs.slots_per_poll(queue, cluster.now)) for queue, slots in usual.items()}

    def _may_close(self, node: Node) -> bool:
        cluster = self._cluster
        if not isinstance(node.state, Up) or node.name in cluster.demands or node.name in cluster.free_slots:
            return False
        # Its job found other room during the boot. So the next one gets this node, and need not wait for an opening.
        if node.observed.awaits_first_job:
            return False
        # The engine has yet to run its scheduler for the job that it was opened for.
        interval_s = cluster.snapshot.schedule_interval_s if cluster.snapshot else 0.0
        if cluster.now < (until := node.observed.opened_at + interval_s + cluster.settings.poll_s):
            self._due_at = min(self._due_at, until)
            return False
        view = cluster.current_view(node)
        return bool(view and view.packing_room and view.mark is None and not node.ours.owes_hook)


def _stops_packing(cluster: Cluster) -> str:
    """Nothing may sleep, or we cannot see the jobs that would need a closed node."""
    if not cluster.settings.packing:
        return "packing is turned off"
    if cluster.stops.sleeps:
        return f"sleeps are {cluster.stops.sleeps}"
    if not cluster.target.may_sleep:
        return "nothing sleeps during these hours"
    is_brief = cluster.sleep_brake == cluster.engine_error and cluster.now < cluster.readable_at + LONGEST_UNREAD_S
    return "" if is_brief else cluster.sleep_brake


def _declined_job_for(cluster: Cluster, node: Node) -> str:
    """We cannot tell which node such a job lacks, so each that may suit it is open while it waits."""
    jobs = cluster.declined_jobs.items()
    return next((job_id for demand, job_id in jobs if any(own.seats_on(node.name) for own in demand.options)), "")


def _worth_keeping(node: Node) -> tuple[bool, float, float, int, bool]:
    is_open, seen = not isinstance(node.state, Emptying), node.observed.engine
    busy_for_s = node.busy_for_s * (OPEN_NODE_BONUS if is_open else 1)
    return node.has_jobs, busy_for_s, node.observed.idle_since or 0.0, seen.slots_used if seen else 0, is_open


def _first_with_room(nodes: Sequence[Node], queue: str, room: _Room, *, with_idle: bool) -> Iterator[str]:
    """As few as have so many slots free, and one of them as many as a job could have of it."""
    slots, wanted_slots = room.job_slots, max(room)
    found_slots, has_whole = 0, False
    for node in nodes:
        seen = node.observed.engine
        if seen is None or not seen.packing_room or queue not in node.observed.usable_queues:
            continue
        is_soon_full = room.poll_slots - found_slots >= seen.packing_room and room.poll_slots > slots
        if found_slots and not (seen.has_jobs or with_idle or is_soon_full):
            return  # an idle node would draw every new job away from those that have some room
        is_whole = seen.packing_room >= min(slots, seen.packing_room + seen.slots_used)
        if found_slots < wanted_slots or is_whole:
            yield node.name
            found_slots, has_whole = found_slots + seen.packing_room, has_whole or is_whole
        if found_slots >= wanted_slots and has_whole:
            return
