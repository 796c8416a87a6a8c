"""Grants or refuses each want. Every limit on beginning a sleep or a wake applies here. `why` shows the refusal."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from controller.allocator.cluster import COMMON_CAUSE_FAILURES, Cluster, Want
from controller.allocator.node.node import Node
from controller.allocator.node.states import (
    LEAVING,
    SLEEPING,
    WAKING,
    Asleep,
    CheckingVetoes,
    Drained,
    Emptying,
    PoweringOff,
    Up,
    WakeFailed,
)


def admit(cluster: Cluster, wants: Iterable[Want]) -> Iterator[Want]:
    """The caller must begin each want before it asks for the next, as the limits count it."""
    while cluster.unwoken:
        cluster.unwoken.pop().held_back = ""
    sleep_limits, cluster.sleep_limit = _SleepLimits(cluster), ""
    for want in wants:
        node = want.node
        if want.goal == "off":  # in a dry run too, where it ends after its vetoes
            node.held_back = sleep_limits.refusal(node)
            cluster.sleep_limit = node.held_back or cluster.sleep_limit
            if not node.held_back:
                yield want
        elif want.goal in ("emptying", "open"):
            if _may_pack(cluster, want):
                yield want
        elif cluster.stops.changes or (want.goal == "on" and not _can_begin_wake(cluster, node)):
            continue
        elif want.goal == "on" and (refusal := _wake_refusal(cluster, want)):
            node.held_back = refusal
            cluster.unwoken.append(node)
        else:
            yield want


def _may_pack(cluster: Cluster, want: Want) -> bool:
    """No limit holds back an opening. A close is the first step of a sleep, and has the same limits."""
    if cluster.stops.changes or want.node.is_acting:
        return False
    if want.goal == "open":
        return True
    most_asleep = cluster.settings.max_nodes_asleep
    if most_asleep is not None and cluster.index.count((Emptying, CheckingVetoes, *LEAVING, *SLEEPING)) >= most_asleep:
        return False
    if is_used_up := cluster.packing_rate.left(cluster.now) <= 0:
        cluster.look_again_by(cluster.now)
    return not is_used_up


def _can_begin_wake(cluster: Cluster, node: Node) -> bool:
    state = node.state
    if node.is_acting or not (
        isinstance(state, (Asleep, WakeFailed, Up)) or (isinstance(state, Drained) and node.wants_power_on)
    ):
        return False
    if cluster.keeps_off(node):
        return False
    if not _is_awaited(cluster, node):
        return True
    if isinstance(state, Asleep) and state.since == cluster.now:
        return False  # the limits have yet to count it as a sleeper
    # One that the engine should plan without boots only if the engine will not let go of it, or has erred twice.
    return not cluster.must_exclude(node) or (bool(state.next_exclusion_at) and state.failures != 1)


def _is_awaited(cluster: Cluster, node: Node) -> bool:
    """Not once our drain has requeued its jobs, which a reading shows only later."""
    view = cluster.current_view(node)
    is_let_go = view.mark if view else node.wake_blocked_by and node.ours.is_excluded
    return node.power_up_requested and not (is_let_go or isinstance(node.state, WakeFailed))


def _wake_refusal(cluster: Cluster, want: Want) -> str:
    node = want.node
    has_job = (node.has_jobs and not node.wants_power_on) or _is_awaited(
        cluster, node
    )  # a power cut has ended its jobs already
    is_ordered = node.intent.order == "wake"
    if want.is_staged and cluster.index.count(WAKING) >= cluster.settings.stage_size:
        return "it waits for its stage"
    if pause := cluster.stops_wake(node):
        return f"wakes are {pause}"
    if cluster.wake_rate.left(cluster.now) <= 0 and not has_job:
        cluster.look_again_by(cluster.now)
        return "wakes_per_minute is used up"
    if cluster.has_common_wake_fault and cluster.index.count(WAKING) and not (has_job or is_ordered):
        return "several wakes failed in a row, so one node is tried at a time"
    return cluster.limits.admit(cluster, node, is_ordered=is_ordered, has_job=has_job)


class _SleepLimits:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._wake_tests_begun = 0

    def refusal(self, node: Node) -> str:
        cluster, index, most_asleep = self._cluster, self._cluster.index, self._cluster.settings.max_nodes_asleep
        going_down = CheckingVetoes, *LEAVING, PoweringOff
        if most_asleep is not None and index.count({*going_down, *SLEEPING}) >= most_asleep and not node.intent.order:
            return "max_nodes_asleep is reached"
        # One sleep after another would always leave some node closed, and the engine would never plan a wide job.
        if cluster.has_unplanned_jobs and cluster.now < (until := _planned_by(cluster)) and not node.intent.order:
            cluster.look_again_by(until)
            return "a job waits, and the engine cannot plan it on nodes in mid-change"
        if cluster.sleep_rate.left(cluster.now) <= len(index.in_state[CheckingVetoes]):
            cluster.look_again_by(cluster.now)
            return "sleeps_per_minute is used up"
        if len(cluster.record.failed_halts) >= COMMON_CAUSE_FAILURES and index.count(going_down):
            return "several sleeps failed in a row, so one node is tried at a time"
        if not node.is_wake_tested:
            failed, at_once = self._failed_wake_tests.count(id(node.group)), cluster.settings.proofs_at_once
            if failed >= at_once:
                return "its group's first nodes did not wake from their proof; mend those first"
            if self._wake_tests_under_way + self._wake_tests_begun + failed >= at_once:
                return "it waits for its turn to prove that it wakes"
            self._wake_tests_begun += 1
        return ""

    @cached_property
    def _wake_tests_under_way(self) -> int:
        """Those that a limit has stalled keep no other node on: only more sleeps can make room for them."""
        begun = [node for node in self._cluster.nodes.values() if _is_in_wake_test(node)]
        are_stalled = all(isinstance(node.state, Asleep) and node.wake_blocked_by for node in begun)
        return 0 if are_stalled and not self._failed_wake_tests else len(begun)

    @cached_property
    def _failed_wake_tests(self) -> list[int]:
        """Until one node of a group has woken, its failed tests use up the allowance: they may share a BIOS fault."""
        failed = self._cluster.index.in_state[WakeFailed].values()
        tested = {id(node.group) for node in self._cluster.nodes.values() if node.is_wake_tested} if failed else set()
        return [id(node.group) for node in failed if id(node.group) not in tested]


def _planned_by(cluster: Cluster) -> float:
    """When the engine will have had a round with no node in mid-change."""
    interval_s = cluster.snapshot.schedule_interval_s if cluster.snapshot else 0.0
    return cluster.in_transit_at + interval_s + cluster.settings.poll_s


def _is_in_wake_test(node: Node) -> bool:
    if node.is_held or isinstance(node.state, Up | WakeFailed):
        return False
    return not node.is_wake_tested if isinstance(node.state, CheckingVetoes) else node.sleep.is_wake_test
