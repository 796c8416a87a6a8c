"""A log's jobs on simulated nodes. Its time jumps from event to event, and it notes what has changed for a daemon."""

import heapq
import math
from collections.abc import Iterable

from controller.replay.logs.records import LoggedJob
from controller.replay.nodes import BOOTING, HALTING, OFF, UP, Block, Nodes
from controller.replay.scheduler import NO_SHARES, Run, Scheduler
from controller.replay.site import HALT_S, Site


class ReplayedCluster:
    def __init__(
        self,
        site: Site,
        jobs: Iterable[LoggedJob],
        *,
        in_blocks: bool = True,
        keeps_switchings: bool = False,
        begins_at: float | None = None,
    ) -> None:
        """The jobs stand in order of submission, and each fits the site. Time begins with the first, unless told."""
        self._jobs = iter(jobs)
        self._next_job = next(self._jobs, None)
        if begins_at is None:
            begins_at = self._next_job.submitted_epoch_s if self._next_job else 0.0
        self.now = self.began_at = self.job_event_at = begins_at
        self.nodes = Nodes(site, self.now, in_blocks=in_blocks)
        self.scheduler = Scheduler(self.nodes)
        self.switchings: list[tuple[float, str, str]] = []
        self.submitted = self.ended = self.boots = self.halts = 0
        self.delay_s = self.reopening_delay_s = self.wait_s = 0.0  # of all jobs together
        self.reopening_jobs = 0  # that waited only for a running node to reopen
        self.awaited: dict[Block, list[Run]] = {}  # by jobs that have been granted them
        # News, which the daemon clears
        self.changed_runs: dict[Run, None] = {}
        self.has_node_news = False  # a node has filled or emptied, or a job newly waits for one
        self.has_switched = False  # a boot or a halt has ended
        self._keeps_switchings = keeps_switchings
        self._ends: list[tuple[float, int, Run]] = []  # a heap

    @property
    def next_event_at(self) -> float:
        at = self._next_job.submitted_epoch_s if self._next_job else math.inf
        if (ends := self._ends) and ends[0][0] < at:
            at = ends[0][0]
        if (switches := self.nodes.switches) and switches[0][0] < at:
            at = switches[0][0]
        return at

    def advance(self, now: float) -> None:
        """To no later than the next event."""
        self.now, ends, switches, scheduler = now, self._ends, self.nodes.switches, self.scheduler
        while switches and switches[0][0] <= now:
            block = heapq.heappop(switches)[2]
            self.nodes.switch(block, UP if block.power is BOOTING else OFF, now)
            self.has_switched = True
        while ends and ends[0][0] <= now:
            self._end(heapq.heappop(ends)[2])
        while (job := self._next_job) and job.submitted_epoch_s <= now:
            limit_s = job.limit_s or 0.0
            run = Run(job, self.submitted, job.slots, limit_s if limit_s > job.run_s else job.run_s, NO_SHARES)
            self.changed_runs[run], self.job_event_at, self._next_job = None, now, next(self._jobs, None)
            self.submitted += 1
            scheduler.submit(run, now, self._await_nodes)
        if scheduler.waiting and self.job_event_at == now:
            scheduler.grant(now, self._await_nodes)

    def _await_nodes(self, run: Run) -> None:
        for block in run.shares:
            if block.is_drained:
                self.awaited.setdefault(block, []).append(run)
                run.unready_blocks += 1
                run.awaits_boot |= block.power is not UP
        if run.unready_blocks:
            self.changed_runs[run], self.has_node_news = None, True
        else:
            self._start(run)

    def _start(self, run: Run) -> None:
        now = run.started_at = self.now
        for block, share in run.shares.items():
            if not block.running_slots:
                self.nodes.count_energy(block, now)
                self.has_node_news = True
            block.running_slots += share
            self.nodes.changed[block] = None
        self.changed_runs[run] = None
        if delay_s := now - run.granted_at:
            self.scheduler.plans.remove(run)
            self.scheduler.plans.add(run, now)
            self.delay_s += delay_s
            if not run.awaits_boot:
                self.reopening_jobs += 1
                self.reopening_delay_s += delay_s
        self.wait_s += now - run.job.submitted_epoch_s
        heapq.heappush(self._ends, (now + run.job.run_s, run.number, run))

    def _end(self, run: Run) -> None:
        now, nodes = self.now, self.nodes
        shares = run.shares
        for block in nodes.in_order_of_filing(shares) if len(shares) > 1 else shares:
            share = shares[block]
            if block.running_slots == share:
                nodes.count_energy(block, now)
                self.has_node_news = True
            block.hardware.slot_s += run.job.run_s * share * len(block.positions)
            block.running_slots -= share
            block.granted_slots -= share
            nodes.note_change(block)
        if len(shares) > 1 and nodes.in_blocks:
            nodes.join([block for block, share in shares.items() if share == block.hardware.slots], now)
        nodes.free_slots += run.slots
        self.scheduler.plans.remove(run)
        self.changed_runs[run], run.has_ended, self.job_event_at = None, True, now
        self.ended += 1

    # What a daemon does

    def split(self, block: Block, count: int) -> Block:
        """The caller goes on to change the part, which files it."""
        part = self.nodes.split(block, count)
        if part is not block and part.granted_slots:
            self._share_with(part, block)
        return part

    def _share_with(self, part: Block, block: Block) -> None:
        (run,) = self.awaited[part] = list(self.awaited[block])
        run.shares[part] = run.shares[block]
        run.unready_blocks += 1

    def close(self, block: Block) -> None:
        block.is_drained = True
        self.nodes.note_change(block)

    def open(self, block: Block) -> None:
        block.is_drained = False
        self.nodes.note_change(block)
        for run in self.awaited.pop(block, ()):
            run.unready_blocks -= 1
            if not run.unready_blocks:
                self._start(run)

    def halt(self, block: Block) -> None:
        if block.running_slots:
            raise RuntimeError(f"{self.nodes.names[block.positions[0]]} lost its power under a job")
        block.is_drained = True
        self.halts += len(block.positions)
        self._switch(block, HALTING, HALT_S, "sleep")

    def boot(self, block: Block) -> None:
        self.boots += len(block.positions)
        self._switch(block, BOOTING, block.hardware.boot_s, "wake")

    def _switch(self, block: Block, power: str, takes_s: float, verb: str) -> None:
        self.nodes.switch(block, power, self.now, takes_s)
        if self._keeps_switchings:
            time_s = self.now - self.began_at
            self.switchings += [(time_s, verb, self.nodes.names[at]) for at in block.positions]
