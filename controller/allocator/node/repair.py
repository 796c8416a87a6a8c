"""Examines a failed node, and applies the one remedy that fits and that the settings allow."""

from typing import Literal, NamedTuple

from controller.allocator.cluster import Cluster
from controller.allocator.node import faults
from controller.allocator.node.node import Node
from controller.allocator.node.parts import Fault
from controller.allocator.node.states import Drained, PowerCycling, Repairing, Up
from controller.model.actions import HARD_OFF, Login, Power, ProbeResult, RestartDaemon, Restore, SwitchOff
from controller.model.snapshot import EngineNode

LONGEST_RECHECK_S = 300.0
HUNG_CHECK_TIMEOUT_S = 300.0
OFF_TIMEOUT_S = 60.0
NEEDS_BUTTON = "it went down in what looks like a power cut, and needs its button pressed"


class Remedy(NamedTuple):
    words: str
    kind: Literal["", "restart", "return", "clear", "power-on", "power-cycle"] = ""
    needs_person: bool = False


def repairing(cluster: Cluster, node: Node, state: Repairing) -> None:
    fault, probes = node.history.fault, state.probes
    if result := state.take_result():
        if result.error:
            cluster.log(node.name, "repair-error", result.error)
        if result.error and fault:
            fault.note = f"{fault.note}, which failed: {result.error}"
        node.observed.checked_at = 0.0
        _end(cluster, node, Up())
    elif fault is None or cluster.engine_error or cluster.stops.repairs or node.intent.order or node.must_take_no_jobs:
        _end(cluster, node, Up())
    elif probes.error:
        _apply(cluster, node, fault, Remedy(f"it cannot be probed: {probes.error}"))
    elif probes.result is None:
        cluster.probe(node, 0, power=True, health=True, login=True)
    # Only a reading made after the probe shows what a person has done meanwhile.
    elif (view := cluster.current_view(node, since=probes.finished_at)) is None:
        return
    elif not faults.describe(cluster, node):
        _end(cluster, node, Up())
    elif probes.answers:
        _apply(cluster, node, fault, _for_error(cluster, view, probes.result))
    else:
        _apply(cluster, node, fault, _for_silence(cluster, node, fault, probes.result))


def _end(cluster: Cluster, node: Node, state: Up | Drained, reason: str = "") -> None:
    settings = cluster.settings
    if fault := node.history.fault:
        fault.examine_at = cluster.now + max(min(settings.repair.grace_s / 2, LONGEST_RECHECK_S), 2 * settings.poll_s)
    cluster.move(node, state, reason)


def _for_error(cluster: Cluster, view: EngineNode, found: ProbeResult) -> Remedy:
    repair = cluster.settings.repair
    if not (view.suspected and repair.return_nodes) and not (view.errors and view.responding and repair.clear_errors):
        return Remedy("" if view.responding or view.suspected else "its engine daemon answers us, but not the master")
    if view.errors and cluster.culprits:
        return Remedy(f"{min(cluster.culprits.values())}, so none is cleared while that job waits")
    if found.unhealthy:
        return Remedy(f"it is unhealthy: {found.unhealthy}", needs_person=True)
    return Remedy("returning it to service", "return") if view.suspected else Remedy("clearing its error", "clear")


def _for_silence(cluster: Cluster, node: Node, fault: Fault, found: ProbeResult) -> Remedy:
    repair = cluster.settings.repair
    if found.power is Power.ON and fault.found_off:
        fault.powered_on_at, node.intent.left_on_until = cluster.now, cluster.now + (repair.leave_on_s or 0.0)
    fault.found_off = found.login in (Login.SILENT, Login.UNTRIED) and found.power is not Power.ON
    if fault.found_off:
        cluster.found_off_at[node.name] = fault.since
        return _for_power_loss(cluster, node, fault, found.power)
    if found.login is Login.WORKS:
        return Remedy("restarting its engine daemon", "restart") if repair.restart_command else Remedy("it is up")
    if found.login is Login.REFUSED:
        return Remedy(f"we cannot log in: {found.login_error}", needs_person=bool(repair.restart_command))
    if found.login is not Login.SILENT or not repair.power_cycle:
        return Remedy("its power is on")
    silent_since = max(fault.since, fault.powered_on_at, cluster.first_read_at)
    if cluster.now < max(silent_since + node.boot_timeout_s, node.intent.left_on_until):
        return Remedy("its power is on, and it may be booting")
    if node.has_jobs:
        return Remedy("it seems hung, but holds a job, so it is not power-cycled", needs_person=True)
    is_bmc_sure = node.group.can_force(node.name) and node.history.bmc_seen_with == node.wake_config_hash
    if not (is_bmc_sure and node.wake_methods):
        return Remedy("it seems hung, but its BMC has yet to be seen to follow it in a sleep", needs_person=True)
    return Remedy("power-cycling it, as it is hung", "power-cycle")


def _for_power_loss(cluster: Cluster, node: Node, fault: Fault, power: Power) -> Remedy:
    """One node that is off by itself is more likely someone's doing than a power cut."""
    if cluster.settings.repair.power_on and node.history.was_up:
        fault.with_others |= fault.began_unwatched and not cluster.has_had_responding_node
        if fault.with_others and power is Power.OFF and node.wake_methods:
            return Remedy("powering it on after a power cut", "power-on")
        if fault.with_others:
            return Remedy(NEEDS_BUTTON, needs_person=True)
    return Remedy("it is off, and someone may have meant that" if power is Power.OFF else "it is down")


def _apply(cluster: Cluster, node: Node, fault: Fault, remedy: Remedy) -> None:
    kind = remedy.kind
    if kind and kind != "power-on" and node.name in cluster.failed_together:
        remedy = Remedy("many nodes have failed together, so none of them is repaired")
    elif kind and cluster.stops.changes:
        remedy = Remedy(f"dry run: it would be {remedy.words}")
    elif kind and not faults.has_tries_left(cluster, node, kind):
        tried = f"{node.history.repairs[kind].count} attempts at {remedy.words} have not helped"
        remedy = Remedy(f"{tried}; `gridnap unhold {node.name}` allows more", needs_person=True)
    elif kind and cluster.now < faults.next_try_at(cluster, node, kind):
        _end(cluster, node, Up())
        return
    if remedy.needs_person and not fault.needs_person:
        cluster.log(node.name, "repair-failed", remedy.words)
    fault.note, fault.needs_person = remedy.words, fault.needs_person or remedy.needs_person
    if remedy.kind:
        faults.count_try(cluster, node, kind, remedy.words)
    if remedy.kind == "restart":
        cluster.do(node, RestartDaemon)
    elif remedy.kind in ("return", "clear") and (seen := node.observed.engine):
        cluster.do(node, Restore, queues=node.observed.usable_queues.intersection(seen.errors))
    elif remedy.kind == "power-cycle":
        _end(cluster, node, Drained(is_hung=True), remedy.words)
    else:
        fault.wants_power_on = remedy.kind == "power-on"
        _end(cluster, node, Up())


def power_cycle(cluster: Cluster, node: Node, state: Drained, view: EngineNode) -> None:
    """Of a node that is closed by now. It must still be hung, and a reading after that probe must show it empty."""
    found, proof = state.probes.result, cluster.verify_empty(view)
    is_alive = found and (found.answers or found.login is not Login.SILENT or found.power is not Power.ON)
    is_a_persons = node.intent.maintenance or (node.is_disabled and not view.suspected)
    is_stopped = cluster.stops.repairs or cluster.outside_brake or cluster.now - state.entered_at > HUNG_CHECK_TIMEOUT_S
    if proof is None or view.open_queues or is_alive or is_a_persons or is_stopped:
        state.is_hung = False
    elif found is None:
        cluster.probe(node, 1.0, power=True, login=True)
    elif view.is_settled and cluster.current_view(node, since=state.probes.finished_at):
        cluster.move(node, PowerCycling(proof=proof))
        cluster.log(node.name, "switch-off", f"by {HARD_OFF}")
        cluster.do(node, SwitchOff, method=HARD_OFF)


def power_cycling(cluster: Cluster, node: Node, state: PowerCycling) -> None:
    """After a restart the command is not sent again: the node is either off or left alone."""
    state.deadline = state.deadline or cluster.now + OFF_TIMEOUT_S
    if (result := state.take_result()) and result.error:
        cluster.log(node.name, "repair-error", result.error)
    is_off = state.probes.power is Power.OFF
    if is_off or state.probes.answers or cluster.now > state.deadline:
        cluster.move(node, Drained(is_closed=not node.intent.maintenance, wants_power_on=is_off))
    else:
        cluster.probe(node, 1.0, power=True)
