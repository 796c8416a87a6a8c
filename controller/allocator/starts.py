"""Begins wakes and sleeps. The pause and every limit apply here."""

from collections.abc import Iterator

from controller.allocator import policy, waking
from controller.allocator.allocation import horizon_s, wake_lead_s
from controller.allocator.cluster import COMMON_CAUSE_FAILURES, Cluster
from controller.allocator.node import Node
from controller.allocator.phases import COMING_PHASES, DRAINING_PHASES, SLEEPING_PHASES, WAKING_PHASES, Move, Phase
from controller.allocator.sleeping import DAY_S
from controller.clock import format_duration
from controller.model.actions import Power
from controller.model.snapshot import EngineNode, Standby

TRIAL_WAKE_GAP_S = 30.0
LONGEST_TRIAL_WAKE_GAP_S = 600.0
_GOING_DOWN = DRAINING_PHASES | {Phase.VETTING, Phase.HALTING}


def present_target(cluster: Cluster) -> policy.Target:
    return policy.target(cluster.settings, cluster.epoch_s, lead_s=horizon_s(cluster) / 2)


def start_wakes(cluster: Cluster, target: policy.Target) -> None:
    is_one_waking = any(node.phase in WAKING_PHASES for node in cluster.nodes.values())
    for node, reason in _wanted_awake(cluster, target):
        if node.is_acting or node.phase not in (Phase.ASLEEP, Phase.LOST, Phase.UP):
            continue
        has_job = bool(node.seen and node.seen.has_jobs) or node.is_called
        if cluster.record.pause == "all" and node.record.order != "wake":
            node.held_back = f"wakes are {cluster.pause_note}"
        elif cluster.wake_rate.left(cluster.now) <= 0 and not has_job:
            node.held_back = "wakes_per_minute is used up"
        elif cluster.has_common_wake_fault and is_one_waking and not has_job and node.record.order != "wake":
            node.held_back = "several wakes failed in a row, so one node is tried at a time"
        else:
            waking.begin_wake(cluster, node, reason)
            is_one_waking = True


def _wanted_awake(cluster: Cluster, target: policy.Target) -> Iterator[tuple[Node, str]]:
    """Most urgent first."""
    if cluster.reading is None:
        return
    yield from ((n, f"{n.record.ordered_by} asked") for n in cluster.nodes.values() if n.record.order == "wake")
    if cluster.blindness:
        return
    sleepers = {name: node for name, node in cluster.nodes.items() if _may_wake(cluster, node)}
    yield from ((node, "a job was sent to it") for node in sleepers.values() if node.seen and node.seen.has_jobs)
    if cluster.parks:
        yield from _expected_by_engine(cluster)
    sleepers = {name: node for name, node in sleepers.items() if not node.is_disabled}
    for name, claim in cluster.claims.items():
        if name in sleepers and claim.due_in_s <= wake_lead_s(cluster, sleepers[name]):
            yield sleepers[name], f"for {claim.by}"
    for node in sleepers.values():
        if node.phase is Phase.ASLEEP and node.record.proving:
            yield node, "to prove that it wakes"
    resting = [node for node in sleepers.values() if _is_resting(node)]
    if (missing := target.spare - _spares(cluster, also_coming=True)) > 0:
        unclaimed = (node for node in resting if node.name not in cluster.claims)
        for node in sorted(unclaimed, key=lambda n: (n.group.watts.idle, len(n.record.halts_at), n.record.since))[
            :missing
        ]:
            yield node, "as a spare"
    lost = sorted((node for node in sleepers.values() if node.phase is Phase.LOST), key=lambda node: node.record.since)
    if not cluster.has_common_wake_fault:
        yield from ((node, "to try again, now that other wakes work") for node in lost)
    elif _is_trial_due(cluster):
        # A node that has not failed yet tells more, but only a few are risked.
        untried = resting if len(cluster.record.failed_wakes) < 2 * COMMON_CAUSE_FAILURES else []
        yield from ((node, "to see whether wakes work again") for node in (untried or lost)[:1])


def _expected_by_engine(cluster: Cluster) -> Iterator[tuple[Node, str]]:
    for node in cluster.nodes.values():
        view, phase = cluster.current_view(node), node.phase
        if view is None or node.is_frozen:
            continue
        # A node that failed gets another try only once someone has put it back in the engine.
        is_ours = phase is Phase.ASLEEP or (phase is Phase.LOST and node.record.shelved and bool(view.open_gates))
        # The engine's own wake program leaves the switching to us, whoever parked the node.
        is_adoptable = phase is Phase.UP and node.wake_methods and not (node.off_limits or view.protected)
        if node.is_called and (is_ours or is_adoptable) and not cluster.dry_run:
            claim = cluster.claims.get(node.name)
            yield node, f"for {claim.by}" if claim else "the engine has called it up"
        elif is_ours and view.open_gates and view.standby is Standby.NO:
            yield node, "the engine no longer counts it as asleep, and may send it jobs"
        elif is_ours and view.open_gates and cluster.snapshot and cluster.snapshot.ignores_sleepers:
            yield node, "the engine, as it is set up, plans no job on a sleeper"


def _is_resting(node: Node) -> bool:
    has_trouble = bool(node.seen and node.seen.trouble)
    return node.phase is Phase.ASLEEP and node.attempt.power is not Power.ON and not has_trouble


def _is_trial_due(cluster: Cluster) -> bool:
    gap_s = min(TRIAL_WAKE_GAP_S * max(cluster.failed_trials, 1), LONGEST_TRIAL_WAKE_GAP_S)
    return all(cluster.now - node.record.since > gap_s for node in cluster.nodes.values() if node.phase is Phase.LOST)


def _may_wake(cluster: Cluster, node: Node) -> bool:
    if node.phase is Phase.LOST and cluster.now - node.record.since <= TRIAL_WAKE_GAP_S:
        return False
    is_ours = node.phase in (Phase.ASLEEP, Phase.LOST) and node.seen is not None
    return is_ours and not node.is_frozen and not node.record.quarantine


def _spares(cluster: Cluster, *, also_coming: bool) -> int:
    """Unclaimed nodes that could take a job."""

    def is_spare(node: Node) -> bool:
        if node.seen and node.seen.trouble:
            return False
        if node.phase in COMING_PHASES:
            return also_coming and not (node.is_frozen or node.is_disabled or node.is_late(cluster.now))
        return node.is_free and node.phase is Phase.UP

    return sum(is_spare(node) for name, node in cluster.nodes.items() if name not in cluster.claims)


def forbids_sleep(cluster: Cluster, node: Node) -> str:
    """What keeps an open node awake even against an admin's `sleep`."""
    seen = node.seen
    if seen is None:
        return cluster.blindness or "the engine does not list it"
    if reason := node.off_limits or seen.protected or node.unfit or seen.trouble:
        return reason
    if node.record.hold:
        return f"held by {node.record.hold}"
    if node.record.quarantine:
        return f"quarantined, since {node.record.quarantine}"
    if seen.has_jobs:
        return "it has jobs"
    if node.is_disabled:
        return seen.disabled or "an admin has disabled it"
    if not seen.heard:
        return why_unheard(seen)
    if seen.boot_limit_s and (boot_s := node.record.boot_s) and boot_s + cluster.settings.poll_s > seen.boot_limit_s:
        limit = format_duration(seen.boot_limit_s)
        return f"it takes {format_duration(boot_s)} to boot, and the engine waits only {limit}; see `gridnap check`"
    if claim := cluster.claims.get(node.name):
        return f"kept for {claim.by}"
    return cluster.sleep_brake


def why_unheard(seen: EngineNode) -> str:
    if seen.standby is Standby.NO:
        return "the engine does not hear from it; we did not put it to sleep"
    return "the engine counts it as asleep; we did not put it to sleep"


def defers_sleep(cluster: Cluster, node: Node, target: policy.Target) -> str:
    """What the policy and the node's own history say against a sleep now."""
    record, settings, now = node.record, cluster.settings, cluster.now
    if not target.may_sleep:
        return "nothing sleeps during these hours"
    if cluster.record.pause:
        return f"sleeps are {cluster.pause_note}"
    idle_s = now - (now if node.idle_since is None else node.idle_since)
    if idle_s < target.idle_s:
        return f"idle for {format_duration(idle_s)}; it may sleep after {format_duration(target.idle_s)}"
    if (left_s := record.woke_at + settings.min_on_s - now) > 0:
        return f"it stays on for another {format_duration(left_s)} (min_on)"
    if now < record.no_sleep_until:
        return record.no_sleep_reason
    if settings.max_cycles_per_day and sum(at > now - DAY_S for at in record.halts_at) >= settings.max_cycles_per_day:
        return "it has used up max_cycles_per_day"
    if node.group.max_load is not None:
        load = node.seen.load_per_core if node.seen else None
        if load is None or load > node.group.max_load:
            return "its load is unknown" if load is None else f"its load of {load:.2f} for each core is over max_load"
    return ""


def start_sleeps(cluster: Cluster, target: policy.Target) -> None:
    ready = []
    for node in cluster.nodes.values():
        if node.phase is not Phase.UP or not (node.is_free or node.record.order == "sleep"):
            continue
        if forbidden := forbids_sleep(cluster, node):
            if node.record.order == "sleep":
                node.record.order = ""
                cluster.log(node.name, "veto", forbidden)
        elif (node.record.order == "sleep" or not defers_sleep(cluster, node, target)) and cluster.current_view(node):
            ready.append(node)
    if not ready:
        return
    limits = _SleepLimits(cluster, target)
    # Ordered ones first, then the most wasteful, then the longest idle.
    for node in sorted(
        ready, key=lambda n: (not n.record.order, n.group.watts.off - n.group.watts.idle, n.idle_since or 0)
    ):
        node.held_back = limits.admit(node)
        if not node.held_back:
            record = node.record
            record.proving = not node.is_proven
            idle = format_duration(cluster.now - (node.idle_since or cluster.now))
            reason = f"{record.ordered_by} asked" if record.order else f"idle for {idle}"
            cluster.move(node, Move.VET, reason + ("; its first sleep is a proof" if record.proving else ""))


class _SleepLimits:
    def __init__(self, cluster: Cluster, target: policy.Target) -> None:
        nodes, settings = cluster.nodes.values(), cluster.settings
        self._cluster = cluster
        self._surplus = _spares(cluster, also_coming=False) - target.spare
        self._rate_left = cluster.sleep_rate.left(cluster.now) - sum(node.phase is Phase.VETTING for node in nodes)
        self._going_down = sum(node.phase in _GOING_DOWN for node in nodes)
        self._down = sum(node.phase in _GOING_DOWN | SLEEPING_PHASES for node in nodes)
        self._proofs_left = settings.proofs_at_once - sum(
            node.record.proving and node.phase not in (Phase.UP, Phase.LOST) and not node.is_frozen for node in nodes
        )
        # Until one node of a group has woken, its failed proofs use up the allowance: they may share a BIOS setting.
        proven_groups = {id(node.group) for node in nodes if node.is_proven}
        self._failed_proofs = [
            id(node.group) for node in nodes if node.phase is Phase.LOST and id(node.group) not in proven_groups
        ]

    def admit(self, node: Node) -> str:
        """Counts the node's sleep against each limit, or names the one that it would break."""
        cluster, most_asleep = self._cluster, self._cluster.settings.max_nodes_asleep
        if not node.record.order and self._surplus <= 0:
            return "kept as a spare"
        if not node.record.order and most_asleep is not None and self._down >= most_asleep:
            return "max_nodes_asleep is reached"
        if self._rate_left <= 0:
            return "sleeps_per_minute is used up"
        if self._going_down and len(cluster.record.failed_halts) >= COMMON_CAUSE_FAILURES:
            return "several sleeps failed in a row, so one node is tried at a time"
        if not node.is_proven:
            failed = self._failed_proofs.count(id(node.group))
            if failed >= cluster.settings.proofs_at_once:
                return "its group's first nodes did not wake from their proof; mend those first"
            if self._proofs_left <= failed:
                return "it waits for its turn to prove that it wakes"
            self._proofs_left -= 1
        self._surplus, self._rate_left = self._surplus - 1, self._rate_left - 1
        self._going_down, self._down = self._going_down + 1, self._down + 1
        return ""
