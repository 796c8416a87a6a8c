"""For OAR and Slurm, which have a state of their own for a sleeper, and plan jobs on a node that is in it."""

from collections.abc import Iterator

from controller.allocator.cluster import Cluster
from controller.allocator.node import ownership, sleep, wake
from controller.allocator.node.node import Node
from controller.allocator.node.sleep_blockers import stops_sleep_under_way
from controller.allocator.node.sleep_protocols import SleepProtocol
from controller.allocator.node.states import (
    Asleep,
    Booting,
    EnteringStandby,
    InService,
    PreparingWake,
    Up,
    VerifiedEmpty,
    WakeFailed,
)
from controller.model.actions import EnterStandby, ExcludeFromScheduling, KeepDisable, Power, RequestPowerUp, Undrain
from controller.model.snapshot import EngineNode, Standby

# How long a node may answer without the engine seeing a boot. After a real one, a health check may come first.
GRACE_IF_NEVER_OFF_S = 20.0
GRACE_AFTER_BOOT_S = 300.0
MAX_EXTRA_HALTS = 2
RETRY_S = 10.0
ORDERED_WAKE_PATIENCE_S = 60.0


class PlainStandby(SleepProtocol):
    """OAR's: a node may leave it at any time."""

    has_standby = True

    def read_mark(self, cluster: Cluster, node: Node, seen: EngineNode, *, is_first_sight: bool) -> None:
        state, ours = node.state, node.ours
        ours.old_disables = frozenset()  # only Grid Engine has them
        if isinstance(state, InService):
            return
        if is_first_sight or isinstance(state, Asleep | WakeFailed):
            ours.closed_queues |= ownership.marked_queues(seen)  # the engine tells whose each is, journalled or not
        if seen.dropped:
            ours.closed_queues |= seen.closed_queues  # it follows from our sleep, so it is ours to undo
            ours.is_excluded |= isinstance(state, WakeFailed)
        elif node.is_held:
            ours.closed_queues -= seen.open_queues  # the handlers see to this themselves

    def keep_up(self, cluster: Cluster, node: Node) -> None:
        state, view = node.state, cluster.current_view(node)
        if (result := state.result) and isinstance(result.action, ExcludeFromScheduling):
            state.result, state.failures = None, state.failures + 1 if result.error else 0
            if result.error:
                cluster.log(node.name, "shelve-error", result.error)
            elif node.ours.is_excluded:
                cluster.log(node.name, "shelve", "the engine is to plan without it for now")
        if view is None or (isinstance(state, InService) and view.mark is None):
            return
        if view.may_lose_disable and cluster.now >= state.next_keep_disable_at:
            state.next_keep_disable_at = cluster.now + RETRY_S
            cluster.do(node, KeepDisable)  # it changes only what the engine itself has lost, or is about to
        elif node.is_held and not isinstance(state, InService) and view.standby is not Standby.NO:
            self.exclude(cluster, node, is_final=True)  # our standby would go on drawing jobs to it

    def go_down(self, cluster: Cluster, node: Node, proof: VerifiedEmpty | None) -> None:
        if proof:
            cluster.move(node, EnteringStandby())
            if not node.runs_in_standby:
                cluster.do(node, EnterStandby, beside_admins=node.is_kept_off)
        else:
            cluster.wants_reading = True

    def keep_jobs_off(self, cluster: Cluster, node: Node) -> bool:
        state = node.state
        if isinstance(state, Booting):
            is_unfit = node.is_late(cluster.now) or (state.probes.unhealthy and node.is_responding)
            if is_unfit and self.exclude(cluster, node, is_final=False):
                return True
            return self._open_for_planning(cluster, node, state) or ownership.mend_mark(cluster, node)
        if ownership.mend_mark(cluster, node):
            return True
        if isinstance(state, WakeFailed):
            return self.exclude(cluster, node, is_final=True)
        # Also while it still counts as going down: after that, a waiting job would be given it at once.
        is_due = cluster.must_exclude(node) and cluster.current_view(node)
        return bool(is_due) and _send_exclusion(cluster, node, node.observed.usable_queues, is_final=True)

    def _open_for_planning(self, cluster: Cluster, node: Node, state: Booting) -> bool:
        """One that is woken as soon as it is off is still closed. A job's other nodes would boot only after it."""
        view, is_wanted = cluster.current_view(node), cluster.has_unplanned_jobs and state.sleep.is_signalled
        if not (
            is_wanted and view and view.standby is Standby.PARKED and view.closed_queues and node.ours.closed_queues
        ):
            return False
        is_doubtful = node.history.quarantine or not state.sleep.is_wake_test or node.is_late(cluster.now)
        stays_closed = is_doubtful or node.ours.is_excluded or node.must_take_no_jobs or node.intent.hold
        if stays_closed or self.awaits_boot(node) or cluster.now < state.next_opening_at:
            return False
        state.next_opening_at = cluster.now + RETRY_S
        cluster.do(node, Undrain, queues=node.ours.closed_queues, keep_mark=True)
        return True

    def exclude(self, cluster: Cluster, node: Node, *, is_final: bool) -> bool:
        """At most once in a wake, so that an admin who undoes it has the last word."""
        view = cluster.current_view(node)
        if view is None or not view.open_queues or node.ours.is_excluded:
            return False
        return _send_exclusion(cluster, node, view.open_queues, is_final=is_final)

    def offer_sleeper(self, cluster: Cluster, node: Node, view: EngineNode) -> bool:
        state, is_halt_seen = node.state, node.sleep.halt_sent_at is not None
        is_due_back = node.sleep.is_wake_test and not (cluster.stops.wakes or node.ours.is_excluded)
        # Once someone has ended its standby, only our close keeps jobs off it until it is up.
        stays_closed = is_due_back or cluster.keeps_from_jobs(node) or view.admits_reservations
        # A restarted master misses every node, and may yet hear one that is still on its way down.
        is_missed = not view.responding and cluster.current_view(node, since=state.since)
        if stays_closed or not (is_missed and node.ours.closed_queues) or cluster.now < state.next_try_at:
            return False
        if not is_halt_seen and state.probes.sent_at is None:
            cluster.probe(node, 0, power=True)  # we did not see it go off, and it may just have booted
        elif is_halt_seen or not node.in_flight:
            cluster.do(node, Undrain, queues=node.ours.closed_queues, keep_mark=True)
        else:
            return False
        return True

    def has_work_on_sleeper(self, cluster: Cluster, node: Node, seen: EngineNode) -> bool:
        return bool(node.ours.closed_queues or seen.mark or cluster.must_exclude(node))

    def wanted_awake(self, cluster: Cluster) -> Iterator[tuple[Node, str]]:
        for node in cluster.nodes.values():
            view, state = cluster.current_view(node), node.state
            if view is None or node.is_held:
                continue
            # A node that failed gets another try only once someone has put it back in the engine.
            is_put_back = isinstance(state, WakeFailed) and node.ours.is_excluded and view.open_queues
            is_ours = isinstance(state, Asleep) or is_put_back
            # The engine's own wake program leaves the switching to us, whoever put the node into standby.
            is_adoptable = isinstance(state, Up) and node.wake_methods and not (node.off_limits or view.protected)
            if node.power_up_requested and (is_ours or is_adoptable):
                demand = cluster.demands.get(node.name)
                yield node, f"for {demand.by}" if demand else "the engine has called it up"
            elif not is_ours or cluster.must_exclude(node):
                continue
            elif view.standby is Standby.NO and (view.open_queues or view.admits_reservations):
                yield node, "the engine no longer counts it as asleep, and may send it jobs"
            elif view.open_queues and cluster.snapshot and cluster.snapshot.ignores_sleepers:
                yield node, "the engine, as it is set up, plans no job on a sleeper"

    def has_seen_boot(self, cluster: Cluster, node: Node, waited_s: float) -> bool:
        return not self.awaits_boot(node) and cluster.current_view(node) is not None


class StandbyWithBoot(PlainStandby):
    """Slurm's: a node leaves it only by a boot. One that Slurm has not called for counts as a crash, and ends jobs."""

    def awaits_boot(self, node: Node) -> bool:
        return node.observed.engine is not None and node.observed.engine.standby is not Standby.NO

    def exclude(self, cluster: Cluster, node: Node, *, is_final: bool) -> bool:
        # One that was closed as unhealthy before its wake had failed may still have jobs waiting for it.
        view, is_told = cluster.current_view(node), node.state.next_exclusion_at and node.ours.is_excluded
        if view and view.closed_queues and view.has_jobs and isinstance(node.state, WakeFailed) and not is_told:
            return _send_exclusion(cluster, node, view.closed_queues, is_final=True)
        return super().exclude(cluster, node, is_final=is_final)

    def heed_running_sleeper(self, cluster: Cluster, node: Node) -> bool:
        state = node.state
        if not self.awaits_boot(node):
            return False
        if not isinstance(state, Asleep) or not self._has_missed_its_halt(cluster, node):
            cluster.probe(node, max(cluster.settings.poll_s, 5.0), power=True)
        elif not _halt_again(cluster, node, has_booted=state.sleep.is_halted_by_us and state.confirmed_off):
            cluster.move(node, Booting(), "it keeps running, though the engine counts it as off")
        return True

    def holds_signal(self, cluster: Cluster, node: Node, state: PreparingWake) -> bool:
        now, waited_s = cluster.now, cluster.now - state.entered_at
        if not self.awaits_boot(node):
            return False
        if (result := state.take_result()) and result.error:
            if result.error != state.error:
                cluster.log(node.name, "guard-error", result.error)
            state.error = result.error
        is_forced = node.intent.order == "wake" and waited_s > ORDERED_WAKE_PATIENCE_S
        if (cluster.current_view(node) and node.power_up_requested) or is_forced:
            state.wake_began_at = now
            return False
        if not cluster.engine_error and now >= state.next_try_at and not node.power_up_requested:
            state.next_try_at = now + min(max(waited_s, 2.0), ORDERED_WAKE_PATIENCE_S)
            cluster.do(node, RequestPowerUp)
        cluster.wants_reading |= waited_s < sleep.HURRIED_READINGS_S
        return True

    def heed_missed_boot(self, cluster: Cluster, node: Node, state: Booting) -> bool:
        if not self._has_missed_its_halt(cluster, node):
            return False
        # A boot of ours that the engine had not called for is one that it will never take.
        is_in_vain = state.sleep.is_signalled and not (node.power_up_requested or node.intent.maintenance)
        if not _halt_again(cluster, node, has_booted=state.probes.was_down and not is_in_vain):
            mend = "reboot it (a suspend does not count), or restart its engine daemon"
            wake.fail(cluster, node, state, f"it runs, but the engine still waits for it to boot; {mend}")
        return True

    def _has_missed_its_halt(self, cluster: Cluster, node: Node) -> bool:
        """It has been answering for a while, and the engine has seen no boot."""
        probes, since = node.state.probes, node.state.probes.answering_since
        grace_s = GRACE_AFTER_BOOT_S if node.sleep.is_halted_by_us or probes.was_down else GRACE_IF_NEVER_OFF_S
        if since is None or not self.awaits_boot(node) or probes.finished_at < since + grace_s:
            return False
        return cluster.current_view(node, since=since + grace_s) is not None


PLAIN, WITH_BOOT = PlainStandby(), StandbyWithBoot()


def entering_standby(cluster: Cluster, node: Node, state: EnteringStandby) -> None:
    """Halts the node once the engine shows it in standby. Our close stands until then, whoever ends that standby."""
    probes, now = state.probes, cluster.now
    if (result := state.take_result()) and result.error:
        state.error = f"it could not be put into the engine's standby: {result.error}"
    # They must outlast the reading under way, the rest after it, and the reading that counts.
    is_vetted = probes.asked_vetoes and now - probes.finished_at < sleep.FRESH_VETOES_S + 3 * cluster.reading_takes_s
    if not is_vetted:
        cluster.probe(node, 0, power=True, vetoes=True)
        return
    # The vetoes first: only the reading shows a node that has just come into use.
    if (view := cluster.current_view(node, since=probes.finished_at)) is None:
        cluster.wants_reading = True
        return
    cluster.wants_reading |= view.standby is Standby.PENDING and now - state.entered_at < sleep.HURRIED_READINGS_S
    objection = stops_sleep_under_way(cluster, node) or probes.veto
    if state.reason == cluster.outside_brake:  # its halt was refused for that, and would be again
        objection = objection or cluster.outside_brake
    is_silent = probes.result is not None and not probes.answers and probes.power is not Power.ON
    if is_silent and view.standby in (Standby.PARKED, Standby.CALLED):
        _heed_early_halt(cluster, node, state)
    elif not cluster.protocol.awaits_boot(node):
        _halt_or_turn_back(cluster, node, view, objection)
    elif view.standby is Standby.PENDING:  # from here on, there is no way back but through a halt
        state.error = view.disabled
    elif view.has_others_reason and not node.ours.is_excluded:
        state.error = "the engine has cleared someone else's drain, which we put back"
        _send_exclusion(cluster, node, frozenset(), is_final=False)
    elif probes.silent_in_a_row > 1 and not node.is_taken_out:  # its wake will fail, and say so
        if not WITH_BOOT.exclude(cluster, node, is_final=True):
            sleep.roll_back(cluster, node, "it has stopped answering, with its power on")
    elif objection:
        state.error = f"the engine counts it as asleep, but {objection}"
        # A job that was given it would wait for a boot in vain. To move one takes time too, so that is the last resort.
        is_final = objection == cluster.outside_brake or now - state.entered_at > node.boot_timeout_s
        WITH_BOOT.exclude(cluster, node, is_final=is_final)
    elif not sleep.must_queue(cluster) and (proof := cluster.verify_empty(view)):
        sleep.power_off(cluster, node, proof)


def _heed_early_halt(cluster: Cluster, node: Node, state: EnteringStandby) -> None:
    if state.probes.silent_in_a_row < 2:
        cluster.probe(node, 0, power=True, vetoes=True)  # if one was lost, a running node would count as a saving
        return
    state.sleep.is_wake_test = state.sleep.is_halted_by_us = False
    node.intent.shed_for = ""
    node.intent.end_order("sleep")
    cluster.move(node, Asleep(), "it went off before our halt")


def _halt_or_turn_back(cluster: Cluster, node: Node, view: EngineNode, objection: str) -> None:
    is_overdue = view.standby is Standby.PENDING and cluster.now - node.state.since > sleep.VERIFY_TIMEOUT_S
    failure = node.state.error or ("the engine has not put it into standby" if is_overdue else "")
    if objection or failure:
        sleep.roll_back(cluster, node, objection or failure, is_failure=not objection)
    elif view.standby is Standby.NO:
        sleep.roll_back(cluster, node, "it is not in standby")
    elif view.standby is Standby.PARKED and not sleep.must_queue(cluster) and (proof := cluster.verify_empty(view)):
        sleep.power_off(cluster, node, proof)


def _halt_again(cluster: Cluster, node: Node, *, has_booted: bool) -> bool:
    """Never one that surely has booted: the engine may take it, and start a job, at any moment."""
    has_refused = node.history.failed_halts and node.intent.order != "wake"
    if node.settings_problem or has_booted or has_refused or node.sleep.extra_halts >= MAX_EXTRA_HALTS:
        return False
    node.sleep.extra_halts += 1
    cluster.move(node, EnteringStandby(), "it runs, though the engine counts it as off")
    return True


def _send_exclusion(cluster: Cluster, node: Node, queues: frozenset[str], *, is_final: bool) -> bool:
    if cluster.now < node.state.next_exclusion_at:
        return False
    node.state.next_exclusion_at = cluster.now + RETRY_S
    node.ours.closed_queues |= queues
    cluster.do(node, ExcludeFromScheduling, queues=queues, is_final=is_final)
    return True
