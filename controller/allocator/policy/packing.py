"""Closes running nodes to new jobs, so that an engine that spreads jobs packs them onto those of `open_room.py`."""

import math
from collections.abc import Iterator

from controller.allocator.cluster import Cluster, Want
from controller.allocator.node import emptying
from controller.allocator.node.node import Node
from controller.allocator.node.sleep_blockers import free_slot_purpose
from controller.allocator.node.states import Emptying, Up
from controller.allocator.policy import open_room
from controller.allocator.policy.running_jobs import RunningJobs
from controller.model.jobs import JobNews

LONGEST_UNREAD_S = 30.0


class Packing:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._jobs = RunningJobs()
        self._is_spread = False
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
        largest = max((own.slots for own in cluster.index.classes.values()), default=0)
        room_by_queue, self._due_at = open_room.room_to_keep(self._jobs.sizes, cluster.settings, largest, cluster.now)
        if not room_by_queue:
            closed = list(cluster.index.in_state[Emptying].values())
            yield from (Want(node, "open", "no small job has begun lately") for node in closed)
            return
        nodes = [node for own in cluster.index.classes.values() for node in (own.part_full | own.idle).values()]
        kept = {own.name for own in nodes if emptying.why_kept_open(cluster, own) or _declined_job_for(cluster, own)}
        self._jobs.busy_times.drop_old_guesses(cluster.now)
        offers = sorted((self._offer(node, stays_open=node.name in kept) for node in nodes), reverse=True)
        nodes = [offer[open_room.NODES] for offer in offers]
        for queue, room in room_by_queue.items():
            suitable = (own for own, node in zip(offers, nodes, strict=True) if _has_room_in(node, queue))
            kept.update(node.name for node in open_room.first_with_room(suitable, room))
        kept.update(node.name for node in open_room.first_idle(offers, cluster.target.spare))
        for node in nodes:
            if node.name in kept and isinstance(node.state, Emptying):
                yield Want(node, "open", "to keep room open for new jobs")
        for node in reversed(nodes):
            if node.name not in kept and self._may_close(node):
                yield Want(node, "emptying", "new jobs fit on other nodes")

    def _offer(self, node: Node, *, stays_open: bool) -> open_room.Offer[Node]:
        now, seen, is_open = self._cluster.now, node.observed.engine, not isinstance(node.state, Emptying)
        worth, node.busy_for_s = node.observed.idle_since or 0.0, 0.0
        if has_jobs := node.has_jobs:
            guess = self._jobs.busy_times.guess(node.name, now)
            worth, node.busy_for_s = open_room.worth_of_busy(guess, is_open), max(sum(guess) - now, 0.0)
        used_slots, free_slots = (seen.slots_used, seen.packing_room or 0) if seen else (0, 0)
        return stays_open, has_jobs, worth, used_slots, is_open, -node.position, free_slots, 1, node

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


def _has_room_in(node: Node, queue: str) -> bool:
    return bool(node.observed.engine and node.observed.engine.packing_room and queue in node.observed.usable_queues)
