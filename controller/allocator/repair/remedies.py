"""Examines a failed node, and applies the one remedy that fits and that the settings allow."""

from typing import NamedTuple

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import Move
from controller.allocator.repair import attempts, faults
from controller.model.actions import Login, Power, ProbeResult, RestartDaemon, Restore
from controller.model.snapshot import EngineNode

LONGEST_RECHECK_S = 300.0
NEEDS_BUTTON = "it went down in what looks like a power cut, and needs its button pressed"


class Remedy(NamedTuple):
    kind: str  # empty if there is none
    words: str
    needs_person: bool = False


def repairing(cluster: Cluster, node: Node) -> None:
    attempt, record = node.attempt, node.record
    if result := attempt.take_result():
        if result.error:
            cluster.log(node.name, "repair-error", result.error)
            record.repair_note = f"{record.repair_note}, which failed: {result.error}"
        node.checked_at = 0.0
        _end(cluster, node)
    elif cluster.engine_error or cluster.record.pause or record.order or node.is_cordoned:
        _end(cluster, node)
    elif attempt.probe_error:
        _conclude(cluster, node, Remedy("", f"it cannot be probed: {attempt.probe_error}"))
    elif attempt.probe_result is None:
        cluster.probe(node, 0, power=True, health=True, login=True)
    # Only a reading made after the probe shows what a person has done meanwhile.
    elif (view := cluster.current_view(node, since=attempt.sighted_at)) is None:
        return
    elif not faults.fault_of(cluster, node):
        _end(cluster, node)
    else:
        _conclude(cluster, node, _choose(cluster, node, view, attempt.probe_result))


def _end(cluster: Cluster, node: Node) -> None:
    settings = cluster.settings
    node.diagnose_at = cluster.now + max(min(settings.repair.grace_s / 2, LONGEST_RECHECK_S), 2 * settings.poll_s)
    cluster.move(node, Move.END_REPAIR)


def _choose(cluster: Cluster, node: Node, view: EngineNode, probe_result: ProbeResult) -> Remedy:
    repair = cluster.settings.repair
    if not probe_result.answers:
        return _for_silence(cluster, node, view, probe_result)
    if not (view.suspected and repair.return_nodes) and not (view.errors and view.responding and repair.clear_errors):
        return Remedy(
            "", "" if view.responding or view.suspected else "its engine daemon answers us, but not the master"
        )
    if view.errors and cluster.culprits:
        return Remedy("", f"{min(cluster.culprits.values())}, so none is cleared while that job waits")
    if probe_result.unhealthy:
        return Remedy("", f"it is unhealthy: {probe_result.unhealthy}", needs_person=True)
    return Remedy("return", "returning it to service") if view.suspected else Remedy("clear", "clearing its error")


def _for_silence(cluster: Cluster, node: Node, view: EngineNode, probe_result: ProbeResult) -> Remedy:
    repair, record = cluster.settings.repair, node.record
    was_dark, node.is_dark = (
        node.is_dark,
        probe_result.login in (Login.SILENT, Login.UNTRIED) and probe_result.power is not Power.ON,
    )
    if node.is_dark:
        cluster.dark_onsets[node.name] = record.failing_since or cluster.now
    if probe_result.power is Power.ON and was_dark:
        node.lit_at, record.left_on_until = cluster.now, cluster.now + (repair.leave_on_s or 0.0)
    if probe_result.login is Login.WORKS:
        return Remedy("restart", "restarting its engine daemon") if repair.restart_command else Remedy("", "it is up")
    if probe_result.login is Login.REFUSED:
        return Remedy("", f"we cannot log in: {probe_result.login_error}", needs_person=bool(repair.restart_command))
    if probe_result.power is not Power.ON:
        is_cut = repair.power_on and record.was_up and _looks_like_power_cut(cluster, node)
        if is_cut and probe_result.power is Power.OFF and node.wake_methods:
            return Remedy("power-on", "powering it on after a power cut")
        if is_cut:
            return Remedy("", NEEDS_BUTTON, needs_person=True)
        return Remedy(
            "", "it is off, and someone may have meant that" if probe_result.power is Power.OFF else "it is down"
        )
    if probe_result.login is not Login.SILENT or not repair.power_cycle:
        return Remedy("", "its power is on")
    silent_since = max(record.failing_since or 0.0, node.lit_at, cluster.first_sighted_at)
    if cluster.now < max(silent_since + node.boot_timeout_s, record.left_on_until):
        return Remedy("", "its power is on, and it may be booting")
    if view.has_jobs:
        return Remedy("", "it seems hung, but holds a job, so it is not power-cycled", needs_person=True)
    if not (node.group.can_force(node.name) and record.bmc_seen_for == node.wiring and node.wake_methods):
        return Remedy("", "it seems hung, but its BMC has yet to be seen to follow it in a sleep", needs_person=True)
    return Remedy("power-cycle", "power-cycling it, as it is hung")


def _looks_like_power_cut(cluster: Cluster, node: Node) -> bool:
    """One node that is off by itself is more likely someone's doing."""
    node.record.failed_with_others |= node.record.failed_unwatched and not cluster.has_heard_a_node
    return node.record.failed_with_others


def _conclude(cluster: Cluster, node: Node, remedy: Remedy) -> None:
    record, kind = node.record, remedy.kind
    if kind and kind != "power-on" and node.name in cluster.failed_together:
        remedy = Remedy("", "many nodes have failed together, so none of them is repaired")
    elif kind and cluster.dry_run:
        remedy = Remedy("", f"dry run: it would be {remedy.words}")
    elif kind and attempts.are_used_up(cluster, node, kind):
        mend = f"`gridnap unhold {node.name}` allows more"
        remedy = Remedy("", f"{record.repairs[kind].count} attempts at {remedy.words} have not helped; {mend}", True)
    elif kind and cluster.now < attempts.due_at(cluster, node, kind):
        _end(cluster, node)
        return
    if remedy.needs_person and not record.needs_person:
        cluster.log(node.name, "repair-failed", remedy.words)
    record.repair_note, record.needs_person = remedy.words, record.needs_person or remedy.needs_person
    if remedy.kind:
        attempts.count(cluster, node, kind, remedy.words)
    if remedy.kind == "restart":
        cluster.do(node, RestartDaemon(cluster=cluster.name, node=node.name))
    elif remedy.kind in ("return", "clear"):
        queues = node.usable_queues & (node.seen.errors.keys() if node.seen else set())
        cluster.do(node, Restore(cluster=cluster.name, node=node.name, queues=frozenset(queues)))
    else:
        record.power_on_due = remedy.kind == "power-on"
        record.cycling = "close" if remedy.kind == "power-cycle" else ""
        _end(cluster, node)
