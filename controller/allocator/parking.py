"""The steps that only an engine with a standby state calls for."""

from controller.allocator import sleeping
from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import OPEN_PHASES, Move, Phase
from controller.model.actions import (
    EnterStandby,
    ExcludeFromScheduling,
    KeepDisable,
    Outcome,
    Power,
    RequestPowerUp,
    Undrain,
)
from controller.model.snapshot import EngineNode, Standby

# How long a node may answer without the engine seeing a boot. After a real one, a health check may come first.
GRACE_IF_NEVER_OFF_S = 20.0
GRACE_AFTER_BOOT_S = 300.0
MAX_EXTRA_HALTS = 2
FRESH_VETOES_S = 30.0
RETRY_S = 10.0
ORDERED_WAKE_PATIENCE_S = 60.0


def parking(cluster: Cluster, node: Node) -> None:
    """Halts the node once the engine shows it parked. If the engine awaits a boot by then, there is no way back."""
    attempt, now = node.attempt, cluster.now
    if (result := attempt.take_result()) and result.error:
        attempt.error = f"it could not be put into the engine's standby: {result.error}"
    # They must outlast the reading under way, the rest after it, and the reading that counts.
    is_vetted = attempt.asked_vetoes and now - attempt.sighted_at < FRESH_VETOES_S + 3 * cluster.reading_takes_s
    if not is_vetted:
        cluster.probe(node, 0, power=True, vetoes=True)
    # The vetoes first: only the reading shows a node that has just come into use.
    view = cluster.current_view(node, since=attempt.sighted_at) if is_vetted else None
    if view is None or view.standby is Standby.PENDING:
        cluster.wants_reading |= is_vetted and (view is None or now - attempt.began_at < sleeping.HURRIED_READINGS_S)
    if view is None:
        return
    objection = sleeping.change_of_mind(cluster, node) or sleeping.sighted_veto(node)
    if node.record.reason == cluster.outside_brake:  # its halt was refused for that, and would be again
        objection = objection or cluster.outside_brake
    is_silent = attempt.probe_result is not None and not attempt.answers and attempt.power is not Power.ON
    seems_off = is_silent and view.standby in (Standby.PARKED, Standby.CALLED)
    if seems_off and attempt.silent_probes < 2:
        cluster.probe(node, 0, power=True, vetoes=True)  # if one was lost, a running node would count as a saving
    elif seems_off:
        node.record.proving = node.record.slept_by_us = node.record.is_shut = False
        node.record.shed = ""
        node.record.order = "" if node.record.order == "sleep" else node.record.order
        cluster.move(node, Move.FALL_ASLEEP, "it went off before our halt")
    elif not cluster.awaits_boot(node):
        _park_or_turn_back(cluster, node, view, objection)
    elif view.standby is Standby.PENDING:
        attempt.error = view.disabled
    elif view.has_others_reason and not node.record.shelved:
        attempt.error = "the engine has cleared someone else's drain, which we put back"
        _send_shelve(cluster, node, frozenset(), is_final=False)
    elif attempt.silent_probes > 1 and not node.is_taken_out:
        sleeping.roll_back(
            cluster, node, "it has stopped answering, with its power on"
        )  # its wake will fail, and say so
    elif objection:
        attempt.error = f"the engine counts it as asleep, but {objection}"
        # A job that was given it would wait for a boot in vain. To move one takes time too, so that is the last resort.
        exclude_from_scheduling(cluster, node, is_final=now - attempt.began_at > node.boot_timeout_s)
    elif not sleeping.must_queue(cluster):
        sleeping.begin_halt(cluster, node)


def _park_or_turn_back(cluster: Cluster, node: Node, view: EngineNode, objection: str) -> None:
    """Our close stands until the node is off, so that no job starts there if someone ends its standby."""
    is_overdue = view.standby is Standby.PENDING and cluster.now - node.record.since > sleeping.SECOND_LOOK_TIMEOUT_S
    failure = node.attempt.error or ("the engine has not put it into standby" if is_overdue else "")
    if failure and not objection:
        sleeping.back_off(cluster, node, failure)
    if reason := objection or failure or ("it is not in standby" if view.standby is Standby.NO else ""):
        sleeping.roll_back(cluster, node, reason)
    elif view.standby is Standby.PARKED and not sleeping.must_queue(cluster):
        sleeping.begin_halt(cluster, node)


def park_for_maintenance(cluster: Cluster, node: Node, view: EngineNode) -> bool:
    """Once it is empty, where our close does not stop reservations. True if that is under way."""
    attempt = node.attempt
    if not view.admits_reservations or view.has_jobs or view.trouble:
        return False
    cluster.wants_reading |= cluster.now - attempt.began_at < sleeping.HURRIED_READINGS_S
    if not view.is_settled or cluster.now < attempt.next_shelving_at:
        return False
    attempt.next_shelving_at = cluster.now + RETRY_S
    cluster.do(node, EnterStandby(cluster=cluster.name, node=node.name))
    return True


def open_for_planning(cluster: Cluster, node: Node) -> bool:
    """A node that is woken as soon as it is off is still closed, so a job that needs it too is not planned.

    Its other nodes would then boot only after this one. True if the opening is under way.
    """
    record, attempt, view = node.record, node.attempt, cluster.current_view(node)
    if not (cluster.has_unplanned_jobs and record.closed and record.signalled) or cluster.awaits_boot(node):
        return False
    is_kept_closed = record.shelved or node.is_cordoned or record.hold or node.is_late(cluster.now)
    is_parked = view is not None and view.standby is Standby.PARKED and view.closed_queues
    if is_kept_closed or not is_parked or cluster.now < attempt.next_opening_at:
        return False
    attempt.next_opening_at = cluster.now + RETRY_S
    cluster.do(
        node, Undrain(cluster=cluster.name, node=node.name, queues=record.closed, keep_mark=True, job_waits=False)
    )
    return True


def is_wanted_back(node: Node, view: EngineNode) -> bool:
    """Someone has ended a sleeper's standby while our close stood. Until it is up, that close keeps jobs off it."""
    return node.phase is Phase.ASLEEP and view.admits_reservations


def keep_disable(cluster: Cluster, node: Node) -> None:
    """Also on a held node. It changes nothing but what the engine itself has lost, or is about to."""
    view, attempt = cluster.current_view(node), node.attempt
    is_ours = view is not None and (node.phase not in OPEN_PHASES or view.mark is not None) and not cluster.dry_run
    if view and is_ours and view.may_lose_disable and cluster.now >= attempt.next_keeping_at:
        attempt.next_keeping_at = cluster.now + RETRY_S
        cluster.do(node, KeepDisable(cluster=cluster.name, node=node.name))


def note_kept_disable(cluster: Cluster, node: Node, outcome: Outcome) -> None:
    if outcome.error:
        cluster.log(node.name, "guard-error", outcome.error)


def awaits_call(cluster: Cluster, node: Node) -> bool:
    """An engine that awaits a boot takes one that it has not called for as a crash, and ends the node's jobs."""
    attempt, now = node.attempt, cluster.now
    if not cluster.awaits_boot(node):
        return False
    if (result := attempt.take_result()) and result.error:
        if result.error != attempt.error:
            cluster.log(node.name, "guard-error", result.error)
        attempt.error = result.error
    view, waited_s = cluster.current_view(node), now - attempt.began_at
    is_forced = node.record.order == "wake" and (cluster.engine_error or waited_s > ORDERED_WAKE_PATIENCE_S)
    if (view and node.power_up_requested) or is_forced:
        node.wake_began_at = now
        return False
    if not cluster.engine_error and now >= attempt.next_try_at and not node.power_up_requested:
        attempt.next_try_at = now + min(max(waited_s, 2.0), ORDERED_WAKE_PATIENCE_S)
        cluster.do(node, RequestPowerUp(cluster=cluster.name, node=node.name))
    cluster.wants_reading |= waited_s < sleeping.HURRIED_READINGS_S
    return True


def has_missed_its_halt(cluster: Cluster, node: Node) -> bool:
    """It has been answering for a while, and the engine has seen no boot."""
    attempt, since = node.attempt, node.attempt.answering_since
    grace_s = GRACE_AFTER_BOOT_S if node.record.slept_by_us or attempt.was_silent else GRACE_IF_NEVER_OFF_S
    if since is None or not cluster.awaits_boot(node) or attempt.sighted_at < since + grace_s:
        return False
    return cluster.current_view(node, since=since + grace_s) is not None


def may_halt_again(node: Node) -> bool:
    """Never one that surely has booted: the engine may take it, and start a job, at any moment."""
    record = node.record
    has_booted = node.attempt.was_silent if node.phase is Phase.WAKING else record.slept_by_us and record.confirmed_off
    has_refused = record.failed_halts and record.order != "wake"
    return not (node.unfit or has_booted or has_refused) and record.extra_halts < MAX_EXTRA_HALTS


def halt_again(cluster: Cluster, node: Node) -> None:
    node.record.extra_halts += 1
    cluster.move(node, Move.PARK_AGAIN, "it runs, though the engine counts it as off")


def exclude_from_scheduling(cluster: Cluster, node: Node, *, is_final: bool) -> bool:
    """At most once in a wake, so that an admin who undoes it has the last word. True if it is under way."""
    record, view = node.record, cluster.current_view(node)
    if view and view.closed_queues and view.has_jobs and node.phase is Phase.LOST and _must_give_up_jobs(cluster, node):
        return _send_shelve(cluster, node, view.closed_queues, is_final=True)
    if not (cluster.has_standby and view and view.open_queues) or record.shelved:
        return False
    return _send_shelve(cluster, node, view.open_queues, is_final=is_final)


def _must_give_up_jobs(cluster: Cluster, node: Node) -> bool:
    """It was closed as unhealthy before its wake had failed, and jobs that were given it may still wait."""
    is_untold = not (node.attempt.next_shelving_at and node.record.shelved)
    return is_untold and bool(cluster.snapshot and cluster.snapshot.needs_boot)


def _send_shelve(cluster: Cluster, node: Node, queues: frozenset[str], *, is_final: bool) -> bool:
    if cluster.now < node.attempt.next_shelving_at:
        return False
    node.attempt.next_shelving_at = cluster.now + RETRY_S
    node.record.closed |= queues
    cluster.do(node, ExcludeFromScheduling(cluster=cluster.name, node=node.name, queues=queues, is_final=is_final))
    return True


def must_be_shelved(cluster: Cluster, node: Node) -> bool:
    """A sleeper that we would not wake for the engine, which must therefore plan without it."""
    return is_kept_from_jobs(cluster, node) and not node.record.shelved and bool(node.usable_queues)


def is_kept_from_jobs(cluster: Cluster, node: Node) -> bool:
    # An engine that awaits a boot ends the job if none comes. The others let it wait through a pause.
    is_all_paused = cluster.record.pause == "all" and node.phase is Phase.ASLEEP and cluster.awaits_boot(node)
    return bool(cluster.has_standby and (node.wake_blocked_by or node.record.maintenance or is_all_paused))


def is_paused(cluster: Cluster, node: Node) -> bool:
    """`pause --all` holds its wake back, unless the engine has given it a job and would not let go of it."""
    view = cluster.current_view(node)
    has_job = bool(view and view.open_queues) and node.power_up_requested and node.name in cluster.claims
    return cluster.record.pause == "all" and node.record.order != "wake" and not has_job


def shelve_if_barred(cluster: Cluster, node: Node) -> bool:
    """Also while it still counts as going down: after that, a waiting job would be given it at once."""
    if must_be_shelved(cluster, node) and cluster.current_view(node) and not cluster.dry_run:
        return _send_shelve(cluster, node, node.usable_queues, is_final=True)
    return False


def shelve_if_held(cluster: Cluster, node: Node) -> None:
    """The one thing that is done to a held node: our standby would go on drawing jobs to it."""
    if node.phase not in OPEN_PHASES and node.seen and node.seen.standby is not Standby.NO and not cluster.dry_run:
        exclude_from_scheduling(cluster, node, is_final=True)


def note_shelving(cluster: Cluster, node: Node) -> None:
    result = node.attempt.result
    if result is None or not isinstance(result.action, ExcludeFromScheduling):
        return
    node.attempt.result = None
    if result.error:
        cluster.log(node.name, "shelve-error", result.error)
    elif node.record.shelved:
        cluster.log(node.name, "shelve", "the engine is to plan without it for now")
