"""The daemon on a real site, from its start through its reloads to its stop."""

import contextlib
import faulthandler
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from controller import __version__, names
from controller.clock import Clock
from controller.daemon import incidents
from controller.daemon.api import DaemonApi
from controller.daemon.checks.site import run_checks
from controller.daemon.client_reload import known_by_settings
from controller.daemon.control import control_socket, serving_control
from controller.daemon.drivers import real_drivers
from controller.daemon.incidents import Incident
from controller.daemon.leadership import claiming_clusters
from controller.daemon.notify.alerts import Alerts
from controller.daemon.notify.destinations import destinations_of
from controller.daemon.notify.report_mail import mailing_reports
from controller.daemon.offline.packed_nodes import reopening_if_killed
from controller.daemon.offline.stop import after_last_cycle
from controller.daemon.reload import Handover, Reloader, SettingsSource, hand_over, take_over
from controller.daemon.reload_check import stranded_nodes
from controller.daemon.runtime import Daemon
from controller.daemon.supervisor import Signals, Systemd
from controller.dispatch.service.launcher import RealLauncher
from controller.errors import GridnapError
from controller.model.api import Api
from controller.power.checks import check_logins_are_seen
from controller.power.gauges import RealGauges
from controller.power.redfish_http import log_out_of_all
from controller.settings.schema import Settings
from controller.settings.values import Address
from controller.state.lock import own_state_dir
from controller.state.store import StateStore

StartWeb = Callable[[Api, Address], str]  # returns the URL

log = logging.getLogger(__name__)


def run_daemon(config: Path | None, signals: Signals, start_web: StartWeb, *, forces_dry_run: bool) -> None:
    if sys.stderr:
        faulthandler.enable()  # the watchdog's SIGABRT then logs where each thread was
    systemd, handover = Systemd(), take_over()
    read_at = handover.read_at if handover else time.monotonic()
    with contextlib.ExitStack() as locked, contextlib.ExitStack() as listening:
        with contextlib.ExitStack() as guards:
            if handover:
                lock_fd, socket_fd = handover.lock_fd, handover.control_socket_fd
                source, daemon, refusal = _resume(handover, guards)
            else:
                source, refusal = SettingsSource.read(config, forces_dry_run=forces_dry_run), ""
                settings = source.settings()
                lock_fd, socket_fd = locked.enter_context(own_state_dir(settings.state_dir)), None
                daemon = _guarded_daemon(settings, guards)
            listener = listening.enter_context(control_socket(daemon.settings.state_dir, socket_fd))
            listening.enter_context(known_by_settings(source.path))
            _begin(daemon, signals, systemd, is_reloaded=bool(handover))
            reloader = Reloader(daemon, source, signals, systemd)
            reloader.settle(read_at, refusal)
            daemon.answer_reload = reloader.answer
            if handover:
                threading.Thread(target=_serve_page, args=[daemon, start_web], name="page", daemon=True).start()
            else:
                _serve_page(daemon, start_web)
            daemon.more_warnings.append(lambda: reloader.warnings)
            reloader.start()
            alerts = _alerting(daemon, bool(handover), lambda: bool(reloader.accepted) and not signals.wants_stop)
            mailing = mailing_reports(daemon.settings, daemon.ledger, lambda: daemon.epoch_s)
            reopening = reopening_if_killed(daemon.settings, source.path.absolute())
            with reopening, serving_control(daemon, listener), alerts, mailing as mail_warnings:
                findings = check_logins_are_seen(daemon.settings)
                unseen = [f"{names.fold(found.nodes)}: {found.problem}; {found.mend}" for found in findings]
                daemon.more_warnings += [mail_warnings, lambda: unseen]
                daemon.run()
            log_out_of_all()
        if reloader.accepted:
            signals.prepare_for_exec()
            if not signals.wants_stop:
                handover = Handover(reloader.accepted, source, lock_fd, listener.fileno(), reloader.read_at)
                hand_over(handover, systemd.environment)
        listening.close()  # or ResumeProgram would wait for an answer
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C ends the waits that follow
        left_to_resume_program = after_last_cycle(daemon)
    if sleepers := set(daemon.owned_nodes()) - left_to_resume_program:
        log.warning("stopped; %s will not wake until `gridnap run` or `gridnap release`", names.fold(sleepers))


def _resume(handover: Handover, guards: contextlib.ExitStack) -> tuple[SettingsSource, Daemon, str]:
    """With the new settings, or else with the old ones and the reason why."""
    try:
        settings = handover.new.settings()
        # Again, since a node may have fallen asleep after the check.
        refusal = "\n".join(stranded_nodes(settings, handover.old.settings()))
        if not refusal:
            return handover.new, _guarded_daemon(settings, guards, is_reloaded=True), ""
    except GridnapError as error:
        refusal = str(error)
    return handover.old, _guarded_daemon(handover.old.settings(), guards, is_reloaded=True), refusal


def _guarded_daemon(settings: Settings, guards: contextlib.ExitStack, *, is_reloaded: bool = False) -> Daemon:
    """Each guard raises if the daemon must not start, and later, on leaving, if it has stopped it."""
    with contextlib.ExitStack() as own:
        claim = own.enter_context(claiming_clusters(settings))
        # For every cluster, since a user's priority holds in those without a pool too.
        dispatched = settings.clusters if settings.pools and not settings.dry_run else ()
        launchers = {cluster.name: RealLauncher(settings, cluster) for cluster in dispatched}
        drivers, gauges = real_drivers(settings), RealGauges(settings)
        daemon = Daemon(settings, drivers, Clock(), is_reloaded=is_reloaded, gauges=gauges, launchers=launchers)
        if settings.dry_run:
            own.enter_context(_refusing_sleepers(daemon))
        claim.guard(daemon)
        guards.push(own.pop_all())
    return daemon


@contextlib.contextmanager
def _refusing_sleepers(daemon: Daemon) -> Iterator[None]:
    """For a dry run. Sleepers that the journal does not know show in each cluster's first reading."""
    marked: list[str] = []

    def refuse(sleepers: Sequence[str]) -> None:
        if folded := sleepers and names.fold(sleepers):
            raise GridnapError(f"a dry run wakes nothing, and we put {folded} to sleep; run `gridnap release` first")

    def stop_at_marks() -> None:
        is_read = False
        while not (is_read or marked):
            time.sleep(0.2)
            with daemon.state() as state:
                nodes = (node for run in state.values() for node in run.cluster.nodes.values())
                marked.extend(
                    node.name for node in nodes if node.observed.engine and node.observed.engine.mark is not None
                )
                is_read = all(run.cluster.snapshot for run in state.values())
        if marked:
            daemon.stop()

    refuse(daemon.owned_nodes())
    threading.Thread(target=stop_at_marks, name="marks", daemon=True).start()
    yield
    refuse(marked)


def _begin(daemon: Daemon, signals: Signals, systemd: Systemd, *, is_reloaded: bool) -> None:
    def stop(within_s: float) -> None:
        systemd.stopping()
        daemon.stop(within_s)

    settings, dry_run = daemon.settings, " a dry run: nothing is switched" if daemon.settings.dry_run else ""
    systemd.ready_at_next_cycle(dry_run.strip() or "running")
    daemon.after_cycle = systemd.cycle_ran
    signals.stop_by(stop)
    log.info("gridnap %s %s%s", __version__, "resumes" if is_reloaded else "starts", dry_run)
    threading.Thread(target=_warn_of_findings, args=[settings], name="check", daemon=True).start()


def _serve_page(daemon: Daemon, start_web: StartWeb) -> None:
    daemon.reload_wait.wait()
    try:
        log.info("the status page is at %s", start_web(DaemonApi(daemon), daemon.settings.web.listen))
    except GridnapError as error:
        log.warning("%s; running without it", error)


def _warn_of_findings(settings: Settings) -> None:
    with contextlib.suppress(RuntimeError):  # its thread pool cannot start once the daemon has stopped
        for finding in run_checks(settings):
            if finding.mend:
                nodes = f"{names.fold(finding.nodes)}: " if finding.nodes else ""
                log.warning("check: %s%s (mend: %s)", nodes, finding.problem, finding.mend)


@contextlib.contextmanager
def _alerting(daemon: Daemon, is_reloaded: bool, will_reload: Callable[[], bool]) -> Iterator[None]:
    """A reload is no incident, unless the daemon fails to come back from it."""
    settings = daemon.settings.alerts
    if settings is None:
        yield
        return
    destinations, problems = destinations_of(settings)  # which must not keep the sleepers asleep
    alerts = Alerts(destinations, StateStore(daemon.settings.state_dir))

    def find(known: Mapping[str, Incident]) -> dict[str, Incident] | None:
        if stop := daemon.why_stopped():
            return {**known, "cycles": Incident("gridnap has stopped deciding", stop)}
        with daemon.state(timeout_s=5.0) as state:
            return incidents.find(state, known, settings.blind_after_s) if state else None

    daemon.more_warnings.append(lambda: [*problems, *alerts.errors()])
    alerts.watch(find, is_reloaded=is_reloaded)
    try:
        yield
    finally:
        sleepers = daemon.owned_nodes()
        how = "it was stopped" + (f" with {names.fold(sleepers)} asleep" if sleepers else "")
        for failure in () if will_reload() else alerts.tell_of_stop(how):
            log.warning("%s", failure)
