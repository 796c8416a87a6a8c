"""A replay's daemon that walks each node through `cycle.step`: for the demo's history, and to test `fast/` by."""

import functools
from collections.abc import Mapping

from controller import cycle
from controller.allocator.records import PolicyRecord
from controller.model.actions import Action, Drain, Outcome, Power, Probe, ProbeResult, SwitchOff, SwitchOn, Undrain
from controller.model.demand import Demand
from controller.model.jobs import Booking, Job, JobState, Tasks
from controller.model.snapshot import Changes, EngineNode, Reading, Snapshot
from controller.replay.nodes import OFF, QUEUE, UP, Block
from controller.replay.replay_loop import ReplayLoop
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.scheduler import Run
from controller.replay.site import Site
from controller.settings.schema import Settings

_NO_OPTIONS = Demand((), refusal=str)  # the simulated engine chooses a job's nodes itself, as Slurm and OAR do
_PROBE_RESULTS = {UP: ProbeResult(answers=True, power=Power.ON), OFF: ProbeResult(answers=False, power=Power.OFF)}
_WAITING = (Tasks(JobState.WAITING, 1),)
_QUEUES, _NO_QUEUES = frozenset({QUEUE}), frozenset[str]()


class FullLoop(ReplayLoop):
    switches_blocks = False

    def __init__(self, site: Site, settings: Settings, replayed: ReplayedCluster) -> None:
        super().__init__(site, settings, replayed)
        self._site, self._name = site, site.cluster.name
        matchers = {self._name: lambda *_: lambda job: _NO_OPTIONS}
        self._state = cycle.start(settings, {}, matchers, own_host="", now=replayed.now)
        self._run = self._state[self._name]
        for name, node in self._run.cluster.nodes.items():
            node.history.boot_s = site.boots_s[name]
            node.history.wake_tested_with = node.wake_config_hash if site.is_ideal else ""
        self._nodes = dict(zip(replayed.nodes.names, replayed.nodes.blocks, strict=True))
        self._names = {block: name for name, block in self._nodes.items()}
        self._queue_errors: set[Block] = set()
        self._outcomes: list[Outcome] = []
        self._probes: dict[Block, Probe] = {}
        self._listed_jobs: dict[str, Job] = {}
        self._listed_nodes = {name: self._listed_node(block) for name, block in self._nodes.items()}
        self._snapshot: Snapshot | None = None

    def learned(self) -> PolicyRecord | None:
        learning = self._run.learning
        if learning is None or not learning.is_trained:
            return None
        learning.budget.disown_delays()
        learning.save()
        return learning.record

    def _decide(self, *, may_begin_sleeps: bool) -> float:
        replayed, cluster = self._replayed, self._run.cluster
        now, replayed.has_switched, cluster.lacks_free_slot = replayed.now, False, self._lacks_free_slot
        for block in [block for block in self._probes if block.power in _PROBE_RESULTS]:
            self._probe(block, self._probes.pop(block))
        while True:
            outcomes, self._outcomes = self._outcomes, []
            readings = {self._name: Reading(now, now, self._read())}
            inputs = cycle.Inputs(readings, outcomes, may_begin_sleeps=may_begin_sleeps, keeps_account=False)
            decisions = self._cycle(inputs)
            opens = {self._nodes[own.node]: own for own in decisions.actions if isinstance(own, Undrain)}
            others = [own for own in decisions.actions if not isinstance(own, Undrain)]
            for action in (*others, *map(opens.__getitem__, replayed.nodes.in_order_of_filing(opens))):
                self._perform(action)
            if not self._outcomes:
                break
        for name, block in self._nodes.items() if self._site.is_packed_by_us else ():
            block.opening_rank = cluster.nodes[name].busy_for_s
        return now if cluster.settings.max_asleep_s else decisions.quiet_until  # that limit sets no timer

    def _cycle(self, inputs: cycle.Inputs) -> cycle.Decisions:
        return cycle.step(self._state, inputs, self._replayed.now)

    # What the daemon does

    def _perform(self, action: Action) -> None:
        replayed, block = self._replayed, self._nodes[action.node]
        if isinstance(action, Probe):
            self._probe(block, action)
            return
        if isinstance(action, Drain):
            replayed.close(block)
        elif isinstance(action, Undrain):
            replayed.open(block)
        elif isinstance(action, SwitchOff) and block.power is UP:
            replayed.halt(block)
        elif isinstance(action, SwitchOn) and block.power is OFF:
            replayed.boot(block)
        replayed.nodes.changed[block] = None
        self._outcomes.append(Outcome(action, replayed.now))

    def _probe(self, block: Block, probe: Probe) -> None:
        """It is answered once there is something to tell, which spares the steps of a boot's many probes."""
        if block.power not in _PROBE_RESULTS:
            self._probes[block] = probe
        elif not probe.is_routine:
            self._outcomes.append(Outcome(probe, self._replayed.now, probe_result=_PROBE_RESULTS[block.power]))

    # What the daemon sees

    @property
    def _has_news(self) -> bool:
        return bool(self._replayed.changed_runs or self._replayed.nodes.changed)

    def _read(self) -> Snapshot:
        replayed = self._replayed
        if self._snapshot and not self._has_news:
            return self._snapshot
        nodes = {self._names[block]: self._listed_node(block) for block in replayed.nodes.changed}
        runs = [run for run in replayed.changed_runs if not run.has_ended or run.job.id in self._listed_jobs]
        jobs = {run.job.id: None if run.has_ended else _listed_job(run, self._names) for run in runs}
        replayed.nodes.changed, replayed.changed_runs, replayed.has_node_news = {}, {}, False
        self._listed_nodes |= nodes
        for job_id, job in jobs.items():
            if job:
                self._listed_jobs[job_id] = job
            else:
                del self._listed_jobs[job_id]
        changes = Changes(nodes, jobs) if self._snapshot else None
        self._snapshot = Snapshot(self._listed_nodes, self._listed_jobs.values(), changes=changes)
        return self._snapshot

    def _listed_node(self, block: Block) -> EngineNode:
        slots = block.hardware.slots
        state = block.power is UP, block.running_slots > 0, slots, block.granted_slots
        room = slots - block.granted_slots if self._site.spreads_jobs else None
        return _engine_node(self._names[block], block.is_drained, block in self._queue_errors, state, room)


@functools.lru_cache(maxsize=1 << 16)
def _engine_node(
    name: str, is_drained: bool, has_error: bool, state: tuple[bool, bool, int, int], packing_room: int | None
) -> EngineNode:
    """Cached, since each node goes through the same few states again and again."""
    return EngineNode(
        name,
        _NO_QUEUES if is_drained else _QUEUES,
        _QUEUES if is_drained else _NO_QUEUES,
        *state,
        mark=_QUEUES if is_drained else None,
        load_per_core=0.0,
        errors=dict.fromkeys(_QUEUES if has_error else (), ""),
        trouble="a queue is in the error state" if has_error else "",
        packing_room=packing_room,
    )


def _listed_job(run: Run, names: Mapping[Block, str]) -> Job:
    """All that an engine would tell, and so not its run time."""
    job, nodes = run.job, tuple(names[block] for block in run.shares)
    return Job(
        job.id,
        name="",
        user=job.user,
        pool=QUEUE,
        tasks=(Tasks(JobState.RUNNING, 1, nodes),) if nodes and not run.unready_blocks else _WAITING,
        request=None,
        submitted_epoch_s=job.submitted_epoch_s,
        booking=Booking(dict.fromkeys(nodes, run.granted_at), is_granted=True) if run.unready_blocks else None,
        slots=run.slots,
        limit_s=job.limit_s,
        awaits_booking=not nodes,
    )
