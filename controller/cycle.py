"""`step`: everything that gridnap decides, with no I/O and no clock of its own."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from controller.allocator import appearance, census, draws, machine, orders, own_switch, rebasing
from controller.allocator.cluster import Cluster
from controller.allocator.dry_run_recorder import DryRunRecorder
from controller.allocator.gauging import Gauging
from controller.allocator.limits.room import SiteLimits
from controller.allocator.node import Node
from controller.allocator.placement import wide_jobs
from controller.allocator.placement.allocation import Allocation
from controller.allocator.placement.job_watch import JobWatch
from controller.allocator.placement.lending import Lender
from controller.allocator.policy import targets
from controller.allocator.policy.learning import Learning
from controller.allocator.records import ClusterRecord, JobRecord, NodeRecord, PolicyRecord
from controller.allocator.repair import faults
from controller.allocator.sleep_starts import start_sleeps
from controller.allocator.wake_starts import start_wakes
from controller.dispatch.core.tree import DispatchTree
from controller.ledger.meter import Meter
from controller.model.actions import Action, Outcome, RetryReservations
from controller.model.demand import Matcher
from controller.model.expectation import Expectation
from controller.model.history import JOULES_PER_KWH, Draw, GaugeSample, NodeState, Row, Sample
from controller.model.jobs import Work
from controller.model.measurement import Measurement
from controller.model.orders import Order, Reply
from controller.model.snapshot import Reading, Snapshot
from controller.names import same_host
from controller.settings.schema import ClusterSettings, Settings
from controller.settings.wiring import shared_devices

SAMPLE_INTERVAL_S = 60.0

MakeMatcher = Callable[[Snapshot, Mapping[str, Mapping[str, str]]], Matcher]


@dataclass
class Records:
    """One cluster's part of the journal."""

    cluster: ClusterRecord = field(default_factory=ClusterRecord)
    nodes: dict[str, NodeRecord] = field(default_factory=dict)
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    policy: PolicyRecord = field(default_factory=PolicyRecord)


@dataclass(eq=False)
class ClusterRun:
    """All that is kept of one cluster from step to step."""

    cluster: Cluster
    allocation: Allocation
    learning: Learning | None  # of the adaptive policy
    meter: Meter
    make_matcher: MakeMatcher
    room: SiteLimits  # the same for every cluster
    lender: Lender
    gauging: Gauging
    dry_run_recorder: DryRunRecorder | None = None  # of a dry run
    tree: DispatchTree = field(default_factory=DispatchTree)
    work: Sequence[Work] = ()
    matcher: Matcher | None = None
    sampled_at: float = 0.0
    checkpointed_at: float = 0.0


State = dict[str, ClusterRun]


@dataclass(frozen=True)
class Inputs:
    readings: Mapping[str, Reading] = field(default_factory=dict)  # the latest of each cluster
    outcomes: Sequence[Outcome] = ()
    orders: Sequence[Order] = ()
    measurements: Sequence[Measurement] = ()  # new since the last step
    expected: Mapping[str, Sequence[Expectation]] = field(default_factory=dict)  # by cluster
    favoured: Collection[tuple[str, str]] = ()  # users that come first, each with a job's name or for all jobs
    calendar_offset_s: float = 0.0
    sleep_brake: str = ""  # why nothing may sleep, such as a journal that cannot be written
    # For a replay, which decides on sleeps at set times and counts the energy itself
    may_begin_sleeps: bool = True
    keeps_account: bool = True


@dataclass
class Decisions:
    """The caller journals the changed records first, and only then carries out the actions."""

    actions: list[Action] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    gauge_samples: list[GaugeSample] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)  # one for each order
    read_soon: list[str] = field(default_factory=list)  # clusters
    quiet_until: float = math.inf  # with no new input, no node sleeps or wakes before


def start(
    settings: Settings, records: Mapping[str, Records], matchers: Mapping[str, MakeMatcher], own_host: str, now: float
) -> State:
    unfit = {node: finding.problem for finding in shared_devices(settings) for node in finding.nodes}
    every = {own.name: records.get(own.name) or Records() for own in settings.clusters}
    for own, kept in zip(settings.clusters, every.values(), strict=True):
        named = [record for name, record in kept.nodes.items() if name in own.groups]  # others are never rewritten
        rebasing.rebase(kept.cluster, named, kept.jobs.values(), now)
    clusters = {
        own.name: Cluster(own, kept.cluster, _nodes(own, kept, unfit, own_host), settings.dry_run, now)
        for own, kept in zip(settings.clusters, every.values(), strict=True)
    }
    state, room = {}, SiteLimits(settings, clusters, now)
    meters = settings.meters.for_site(sum(len(own.groups) for own in settings.clusters))
    for own in settings.clusters:
        kept, cluster = every[own.name], clusters[own.name]
        cluster.room = room
        for node in cluster.nodes.values():
            if not own.repair.is_on:
                faults.forget(cluster, node)
            if not node.is_held:
                machine.resume(cluster, node)
        meter = Meter(own.name, longest_gap_s=max(30.0, 3 * own.poll_s))
        allocation = Allocation(JobWatch(kept.jobs))
        learning = Learning(cluster, kept.policy) if own.policy == "adaptive" else None
        parts = learning, meter, matchers[own.name], room, Lender(cluster), Gauging(cluster, meters)
        dry_run_recorder = DryRunRecorder(cluster) if settings.dry_run else None
        state[own.name] = ClusterRun(cluster, allocation, *parts, dry_run_recorder, sampled_at=now)
    return state


def limits_of_site(state: State) -> SiteLimits:
    return next(iter(state.values())).room


def _nodes(settings: ClusterSettings, kept: Records, unfit: Mapping[str, str], own_host: str) -> dict[str, Node]:
    nodes = {
        name: Node(name, group, kept.nodes.get(name) or NodeRecord(), position)
        for position, (name, group) in enumerate(settings.groups.items())
    }
    for name, node in nodes.items():
        node.unfit = unfit.get(name, "") if node.wake_methods else "it has no MAC or BMC address to be woken by"
        if same_host(name, own_host) or name == "localhost":
            node.off_limits = "it is the daemon's own host"
        elif settings.master and same_host(name, settings.master):
            node.off_limits = "it is a master of the engine"
    return nodes


def step(state: State, inputs: Inputs, now: float) -> Decisions:
    """Updates `state` in place. The same state, inputs and time always give the same decisions."""
    decisions = Decisions(replies=[Reply() for _ in inputs.orders])
    for outcome in inputs.outcomes:
        run = state[outcome.action.cluster]
        absorb = run.allocation.reserving.absorb if isinstance(outcome.action, RetryReservations) else machine.absorb
        absorb(run.cluster, outcome)
    for name, run in state.items():
        cluster = run.cluster
        cluster.now, cluster.calendar_offset_s = now, inputs.calendar_offset_s
        cluster.outside_brake, cluster.quiet_until = inputs.sleep_brake, math.inf
        cluster.expected = inputs.expected.get(name, ())
        decisions.rows += _observe(run, inputs.readings.get(name), inputs.favoured)
        if inputs.keeps_account:
            decisions.gauge_samples += run.gauging.take(inputs.measurements)
        for order, reply in zip(inputs.orders, decisions.replies, strict=True):
            if order.cluster in ("", name):
                orders.apply_order(cluster, order, reply)
    limits_of_site(state).apply(inputs.measurements, now)
    for run in state.values():
        _decide(run, may_begin_sleeps=inputs.may_begin_sleeps)
        if inputs.keeps_account:
            decisions.rows += _account(run)
    # Handed over last: if anything above raises, the next step still has them.
    for name, run in state.items():
        cluster = run.cluster
        decisions.rows += cluster.events
        decisions.actions += cluster.actions
        decisions.quiet_until = min(decisions.quiet_until, cluster.quiet_until)
        if cluster.wants_reading:
            decisions.read_soon.append(name)
        cluster.actions, cluster.events, cluster.wants_reading = [], [], False
    return decisions


def _observe(run: ClusterRun, reading: Reading | None, favoured: Collection[tuple[str, str]]) -> Sequence[Row]:
    cluster, before = run.cluster, run.cluster.snapshot
    machine.observe(cluster, reading)
    census.take(cluster)
    if reading is None or (snapshot := reading.snapshot) is None or snapshot is before:
        return ()
    if snapshot.changes is not None and not snapshot.changes.jobs and run.matcher:
        return ()
    news = run.tree.update(snapshot)
    run.work = list(run.tree.runnable(cluster.epoch_s, cluster.horizon_s))
    if favoured:
        run.work.sort(key=lambda w: (w.job.user, "") not in favoured and (w.job.user, w.job.name) not in favoured)
    run.matcher = _matcher(run, snapshot)
    delays = run.allocation.watch.see_jobs(cluster, run.tree.jobs, news, reading.started_at)
    if run.learning:
        run.learning.see_jobs(run.tree.jobs, news, delays)
    return [*delays, *run.dry_run_recorder.see(news)] if run.dry_run_recorder else delays


def _matcher(run: ClusterRun, snapshot: Snapshot) -> Matcher:
    cached_load_values = (
        {name: node.record.memo for name, node in run.cluster.nodes.items()} if snapshot.changes is None else {}
    )
    return run.make_matcher(snapshot, cached_load_values)


def _decide(run: ClusterRun, *, may_begin_sleeps: bool) -> None:
    cluster = run.cluster

    def allocate() -> None:
        census.take(cluster)
        if cluster.snapshot and run.matcher and not cluster.engine_error:
            run.allocation.update(cluster, cluster.snapshot, run.work, run.matcher)

    own_switch.restore_if_due(cluster)
    allocate()
    faults.survey(cluster)
    if cluster.roster.restless:
        machine.advance(cluster)
        allocate()  # a node that has just failed or opened changes what is needed
    cluster.target = targets.target(cluster.settings, cluster.epoch_s, lead_s=cluster.horizon_s / 2)
    if run.learning:
        run.learning.advise(run.tree.waiting, run.allocation.allotments)
    run.lender.decide(run.allocation.starved, run.allocation.candidates, lambda snapshot: _matcher(run, snapshot))
    start_wakes(cluster)
    wide_jobs.close_awake_nodes(cluster)
    census.take(cluster)
    start_sleeps(cluster, may_begin=may_begin_sleeps)
    census.take(cluster)
    machine.advance(cluster)
    census.take(cluster)


def _account(run: ClusterRun) -> list[Row]:
    cluster, meter = run.cluster, run.meter
    is_blind = bool(cluster.engine_error)
    run.gauging.follow(cluster.roster.unmetered.values())
    drawn = (
        (
            name,
            Draw(NodeState.UNKNOWN)
            if is_blind
            else draws.draw_of(node, appearance.state_of(node, is_blind=False), cluster.now),
        )
        for name, node in cluster.roster.unmetered.items()
    )
    rows: list[Row] = list(meter.record(cluster.epoch_s, drawn))
    cluster.roster.unmetered = {}
    if run.learning:
        run.learning.save_if_due()
    # A crash loses the time since the last checkpoint. Each costs a row for every node, so large clusters take fewer.
    if cluster.now - run.checkpointed_at >= min(max(len(cluster.nodes) / 10, 5.0), SAMPLE_INTERVAL_S):
        run.checkpointed_at = cluster.now
        rows += meter.open_spans()
    if cluster.now - run.sampled_at >= SAMPLE_INTERVAL_S:
        run.sampled_at = cluster.now - (cluster.now - run.sampled_at) % SAMPLE_INTERVAL_S
        cluster.record.alive_at = cluster.now
        rows += [] if is_blind else [sample(run)]
    return rows


def sample(run: ClusterRun) -> Sample:
    cluster = run.cluster
    is_blind = bool(cluster.engine_error)
    on = asleep = slots_used = slots_wasted = slots_asleep = 0
    for node in cluster.nodes.values():
        state = appearance.state_of(node, is_blind=is_blind)
        slots, used = (node.seen.slots, node.seen.slots_used) if node.seen else (0, 0)
        if state is NodeState.ASLEEP:
            asleep, slots_asleep = asleep + 1, slots_asleep + slots
        elif draws.is_on(node, state):
            on, slots_used, slots_wasted = on + 1, slots_used + used, slots_wasted + max(slots - used, 0)
    return Sample(
        time_s=cluster.epoch_s,
        cluster=cluster.name,
        machines_on=on,
        machines_asleep=asleep,
        slots_used=slots_used,
        slots_wasted=slots_wasted,
        slots_asleep=slots_asleep,
        watts=run.meter.watts,
        used_kwh=run.meter.used_joules / JOULES_PER_KWH,
        saved_kwh=run.meter.saved_joules / JOULES_PER_KWH,
        saved_watts=run.meter.saved_watts,
        measured_watts=run.meter.measured_watts,
        measured_kwh=run.meter.measured_joules / JOULES_PER_KWH,
    )
