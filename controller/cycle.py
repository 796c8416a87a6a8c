"""`step`: everything that gridnap decides, with no I/O and no clock of its own."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from controller.allocator import admission, wants
from controller.allocator.cluster import Cluster
from controller.allocator.dry_run_recorder import DryRunRecorder
from controller.allocator.energy import estimate
from controller.allocator.energy.meter_readings import MeterReadings
from controller.allocator.limits.site_limits import SiteLimits
from controller.allocator.node import advance, faults, observe, orders, public_state
from controller.allocator.node.node import Node, NodeRecord
from controller.allocator.node.sleep_protocols import own_switch
from controller.allocator.node.states import OutOfService
from controller.allocator.placement.allocation import Allocation
from controller.allocator.placement.job_watch import JobWatch
from controller.allocator.placement.lending import Lender
from controller.allocator.policy import targets
from controller.allocator.policy.learning import SAVE_INTERVAL_S, Learning
from controller.allocator.policy.packing import Packing
from controller.allocator.records import Records
from controller.dispatch.core.tree import DispatchTree
from controller.ledger.meter import Meter
from controller.model.actions import Action, Outcome, RestoreSwitch, RetryReservations
from controller.model.demand import Matcher
from controller.model.expectation import Expectation
from controller.model.history import JOULES_PER_KWH, GaugeSample, Row, Sample
from controller.model.jobs import Work
from controller.model.launching import is_favoured
from controller.model.measurement import Measurement
from controller.model.orders import Order, Reply
from controller.model.snapshot import Reading, Snapshot
from controller.names import same_host
from controller.settings.schema import ClusterSettings, Settings
from controller.settings.wiring import shared_devices

SAMPLE_INTERVAL_S = 60.0
CHECKPOINT_INTERVAL_S = 57.0  # so that a crash loses under a minute, even if a cycle is late
QUICKEST_CHECKPOINT_S, NODES_PER_CHECKPOINT_S = 5.0, 10
QUIET_SAVE_INTERVAL_S = 6 * 3600.0  # the policy's record is large, and with no jobs it learns only that time passes

MakeMatcher = Callable[[Snapshot, Mapping[str, Mapping[str, str]]], Matcher]


@dataclass(eq=False)
class ClusterRun:
    """All that is kept of one cluster from step to step."""

    cluster: Cluster
    allocation: Allocation
    learning: Learning | None  # of the adaptive policy
    packing: Packing
    meter: Meter
    make_matcher: MakeMatcher
    limits: SiteLimits  # the same for every cluster
    lender: Lender
    meter_readings: MeterReadings
    dry_run_recorder: DryRunRecorder | None
    tree: DispatchTree = field(default_factory=DispatchTree)
    work: Sequence[Work] = ()
    matcher: Matcher | None = None
    sampled_at: float = 0.0
    checkpointed_at: float = 0.0
    save_policy_at: float = 0.0


State = dict[str, ClusterRun]


@dataclass
class Inputs:
    readings: Mapping[str, Reading] = field(default_factory=dict)  # the latest of each cluster
    outcomes: Sequence[Outcome] = ()
    orders: Sequence[Order] = ()
    measurements: Sequence[Measurement] = ()  # new since the last step
    expected: Mapping[str, Sequence[Expectation]] = field(default_factory=dict)  # by cluster
    favoured: Collection[tuple[str, str]] = ()  # users that come first, each with a job's tag or for all jobs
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


def step(state: State, inputs: Inputs, now: float) -> Decisions:
    """Updates `state` in place. The same state, inputs and time always give the same decisions."""
    decisions = Decisions(replies=[Reply() for _ in inputs.orders])
    _take_outcomes(state, inputs, now)
    for run in state.values():
        _observe(run, inputs, decisions)
    limits_of_site(state).apply(inputs.measurements, now)
    for run in state.values():
        cluster = run.cluster
        _plan(run)
        if cluster.index.needs_step:  # a wake that has just failed or ended changes what is needed
            advance.advance(cluster)
            _place_jobs(run)
        _advise(run)
        proposed = wants.propose(cluster, run.packing, may_begin_sleeps=inputs.may_begin_sleeps)
        advance.advance(cluster, admission.admit(cluster, proposed))
        if inputs.keeps_account:
            decisions.rows += _account(run)
    for run in state.values():
        _hand_over(run.cluster, decisions)
    return decisions


def _take_outcomes(state: State, inputs: Inputs, now: float) -> None:
    """First of all, and of every cluster: each is given only once, and a later stage may raise."""
    for name, run in state.items():
        cluster = run.cluster
        cluster.now, cluster.calendar_offset_s = now, inputs.calendar_offset_s
        cluster.outside_brake, cluster.quiet_until = inputs.sleep_brake, math.inf
        cluster.expected = inputs.expected.get(name, ())
    for outcome in inputs.outcomes:
        run = state[outcome.action.cluster]
        if outcome.action.node:
            observe.take_outcome(run.cluster, outcome)
        elif isinstance(outcome.action, RestoreSwitch):
            own_switch.note_restored(run.cluster, outcome)
        elif isinstance(outcome.action, RetryReservations):
            run.allocation.reservations.take_outcome(run.cluster, outcome)


def _observe(run: ClusterRun, inputs: Inputs, decisions: Decisions) -> None:
    cluster, before, reading = run.cluster, run.cluster.snapshot, inputs.readings.get(run.cluster.name)
    observe.take_reading(cluster, reading)
    advance.refresh_index(cluster)
    if reading and reading.snapshot and reading.snapshot is not before:
        decisions.rows += _see_jobs(run, reading.snapshot, reading.started_at, inputs.favoured)
    if inputs.keeps_account:
        decisions.gauge_samples += run.meter_readings.take(inputs.measurements)
    for order, reply in zip(inputs.orders, decisions.replies, strict=True):
        if order.cluster in ("", cluster.name):
            orders.apply_order(cluster, order, reply)


def _see_jobs(
    run: ClusterRun, snapshot: Snapshot, read_at: float, favoured: Collection[tuple[str, str]]
) -> Sequence[Row]:
    cluster = run.cluster
    if snapshot.changes is not None and not snapshot.changes.jobs and run.matcher:
        return ()
    news = run.tree.update(snapshot)
    run.work = list(run.tree.runnable(cluster.epoch_s, cluster.horizon_s))
    if favoured:
        run.work.sort(key=lambda work: not is_favoured(work.job, favoured))
    run.matcher = _matcher(run, snapshot)
    delays = run.allocation.watch.see_jobs(cluster, run.tree.jobs, news, read_at)
    run.packing.see_jobs(news)
    if news.new or news.gone or news.stopped:
        run.save_policy_at = min(run.save_policy_at, cluster.now + SAVE_INTERVAL_S)
    if run.learning:
        run.learning.see_jobs(run.tree.jobs, news, delays)
    return [*delays, *run.dry_run_recorder.see(news)] if run.dry_run_recorder else delays


def _matcher(run: ClusterRun, snapshot: Snapshot) -> Matcher:
    nodes = run.cluster.nodes.values() if snapshot.changes is None else ()
    closed = (node for node in nodes if isinstance(node.state, OutOfService))
    return run.make_matcher(snapshot, {node.name: node.sleep.cached_load_values for node in closed})


def _plan(run: ClusterRun) -> None:
    if not run.cluster.stops.changes:
        own_switch.restore_if_due(run.cluster)
    advance.refresh_index(run.cluster)
    _place_jobs(run)
    faults.survey(run.cluster)


def _place_jobs(run: ClusterRun) -> None:
    cluster = run.cluster
    if cluster.snapshot and run.matcher and not cluster.engine_error:
        run.allocation.update(cluster, cluster.snapshot, run.work, run.matcher)


def _advise(run: ClusterRun) -> None:
    """On what the plan has left: how many idle nodes stay on, and which are lent to a starved queue."""
    cluster = run.cluster
    cluster.target = targets.target(cluster.settings, cluster.epoch_s, lead_s=cluster.horizon_s / 2)
    if run.learning:
        run.learning.advise(run.tree.waiting, run.allocation.allotments)
    run.lender.decide(run.allocation.starved, run.allocation.candidates, lambda snapshot: _matcher(run, snapshot))


def _account(run: ClusterRun) -> list[Row]:
    cluster, meter = run.cluster, run.meter
    changed, cluster.index.unmetered = cluster.index.unmetered, {}
    run.meter_readings.follow(changed.values())
    draws = ((n.name, estimate.booked_draw(cluster, n, public_state.state_of(cluster, n))) for n in changed.values())
    rows: list[Row] = list(meter.record(cluster.epoch_s, draws))
    if run.learning and cluster.now >= run.save_policy_at:
        run.save_policy_at = cluster.now + QUIET_SAVE_INTERVAL_S
        run.learning.save()
    if _is_checkpoint_due(run):
        run.checkpointed_at = cluster.record.alive_at = cluster.now
        if not cluster.engine_error:
            cluster.record.read_at = cluster.now
        rows += meter.checkpoint()
    if cluster.now - run.sampled_at >= SAMPLE_INTERVAL_S:
        run.sampled_at = cluster.now - (cluster.now - run.sampled_at) % SAMPLE_INTERVAL_S
        if not cluster.engine_error:
            rows.append(sample(run))
    return rows


def _is_checkpoint_due(run: ClusterRun) -> bool:
    """All clusters keep one beat, and so share a write. A new span is booked sooner, so that reports show it."""
    cluster = run.cluster
    since_s = cluster.now - run.checkpointed_at
    newest_booked_s = cluster.epoch_s - since_s - run.meter.last_news_s
    soon_s = max(QUICKEST_CHECKPOINT_S, len(cluster.nodes) / NODES_PER_CHECKPOINT_S)
    return since_s > cluster.now % CHECKPOINT_INTERVAL_S or (since_s >= soon_s and newest_booked_s < 1)


def _hand_over(cluster: Cluster, decisions: Decisions) -> None:
    """Last of all: if anything before it raises, the next step still has them."""
    decisions.rows += cluster.events
    decisions.actions += cluster.actions
    decisions.quiet_until = min(decisions.quiet_until, cluster.quiet_until)
    if cluster.wants_reading:
        decisions.read_soon.append(cluster.name)
    cluster.actions, cluster.events, cluster.wants_reading = [], [], False


def sample(run: ClusterRun) -> Sample:
    cluster = run.cluster
    on = asleep = slots_used = slots_wasted = slots_asleep = slots_other = 0
    for node in cluster.nodes.values():
        shown, seen = public_state.state_of(cluster, node), node.observed.engine
        slots, used = (seen.slots, min(seen.slots_used, seen.slots)) if seen else (0, 0)
        if estimate.is_asleep(node, shown):
            asleep, slots_asleep = asleep + 1, slots_asleep + slots
        elif estimate.is_on(node, shown):
            on, slots_used, slots_wasted = on + 1, slots_used + used, slots_wasted + slots - used
        else:
            slots_other += slots
    return Sample(
        time_s=cluster.epoch_s,
        cluster=cluster.name,
        machines_on=on,
        machines_asleep=asleep,
        slots_used=slots_used,
        slots_wasted=slots_wasted,
        slots_asleep=slots_asleep,
        machines_other=len(cluster.nodes) - on - asleep,
        slots_other=slots_other,
        watts=run.meter.watts,
        used_kwh=run.meter.used_joules / JOULES_PER_KWH,
        saved_kwh=run.meter.saved_joules / JOULES_PER_KWH,
        saved_watts=run.meter.saved_watts,
        measured_watts=run.meter.measured_watts,
        measured_kwh=run.meter.measured_joules / JOULES_PER_KWH,
    )


def start(
    settings: Settings, records: Mapping[str, Records], matchers: Mapping[str, MakeMatcher], own_host: str, now: float
) -> State:
    kept = {own.name: (records.get(own.name) or Records()).rebased(own.groups, now) for own in settings.clusters}
    shared = {node: finding.problem for finding in shared_devices(settings) for node in finding.nodes}
    clusters = {}
    for own in settings.clusters:
        nodes = _nodes(own, kept[own.name], shared, own_host)
        clusters[own.name] = Cluster(
            own, kept[own.name].cluster, nodes, own_switch.PROTOCOL, now, dry_run=settings.dry_run
        )
    state, limits = {}, SiteLimits(settings, clusters, now)
    meters = settings.meters.for_site(sum(len(own.groups) for own in settings.clusters))
    for name, cluster in clusters.items():
        cluster.limits = limits
        for node in cluster.nodes.values():
            if not cluster.settings.repair.is_on:
                faults.forget(cluster, node)
            if not node.is_held:
                advance.resume(cluster, node)
        state[name] = ClusterRun(
            cluster,
            Allocation(JobWatch(kept[name].jobs)),
            Learning(cluster, kept[name].policy) if cluster.settings.policy == "adaptive" else None,
            Packing(cluster),
            Meter(name, longest_gap_s=max(30.0, 3 * cluster.settings.poll_s)),
            matchers[name],
            limits,
            Lender(cluster),
            MeterReadings(cluster, meters),
            DryRunRecorder(cluster) if settings.dry_run else None,
            sampled_at=now,
            save_policy_at=now + QUIET_SAVE_INTERVAL_S,
        )
    return state


def limits_of_site(state: State) -> SiteLimits:
    return next(iter(state.values())).limits


def _nodes(settings: ClusterSettings, kept: Records, shared: Mapping[str, str], own_host: str) -> dict[str, Node]:
    nodes = {}
    for position, (name, group) in enumerate(settings.groups.items()):
        node = nodes[name] = Node(name, group, kept.nodes.get(name) or NodeRecord(), position)
        node.settings_problem = (
            shared.get(name, "") if node.wake_methods else "it has no MAC or BMC address to be woken by"
        )
        if same_host(name, own_host) or name == "localhost":
            node.off_limits = "it is the daemon's own host"
        elif settings.master and same_host(name, settings.master):
            node.off_limits = "it is a master of the engine"
    return nodes
