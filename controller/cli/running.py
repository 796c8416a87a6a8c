"""Wires the daemon to a real cluster, and runs it."""

import contextlib
import faulthandler
import logging
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from controller import __version__, names
from controller.cli.alerting import alerting
from controller.cli.checking import run_checks
from controller.cli.drivers import real_drivers
from controller.cli.dry_running import refusing_sleepers
from controller.cli.handover import Handover, descriptor_of, hand_over, take_over
from controller.cli.reloading import Reloader
from controller.cli.settings_source import SettingsSource
from controller.cli.signals import Signals
from controller.cli.stopping import leave_sleepers_of
from controller.cli.systemd import Notifier
from controller.cli.vetting import stranded_nodes
from controller.clock import Clock
from controller.daemon.api import DaemonApi
from controller.daemon.control import control_socket, serving_control
from controller.daemon.leadership import claiming_clusters
from controller.daemon.notify.report_mail import mailing_reports
from controller.daemon.runtime import Daemon
from controller.dispatch.service.launcher import RealLauncher
from controller.errors import GridnapError
from controller.power.checks import check_logins_are_seen
from controller.power.gauges import RealGauges
from controller.power.redfish_http import log_out_of_all
from controller.settings.schema import Settings
from controller.state.lock import own_state_dir
from controller.webstatus.server import start_web

log = logging.getLogger(__name__)


def _launchers(settings: Settings) -> dict[str, RealLauncher]:
    """For every cluster, since a user's priority holds in those without a pool too."""
    is_on = settings.pools and not settings.dry_run
    return {cluster.name: RealLauncher(settings, cluster) for cluster in settings.clusters if is_on}


def run_daemon(config: Path | None, signals: Signals, *, forces_dry_run: bool) -> None:
    if sys.stderr:
        faulthandler.enable()  # the watchdog's SIGABRT then logs where each thread was
    systemd, handover = Notifier(), take_over()
    with contextlib.ExitStack() as kept, contextlib.ExitStack() as listening:
        with contextlib.ExitStack() as guards:
            if handover:  # the lock has come with it
                source, daemon, refusal = _resume(handover, guards)
            else:
                source, refusal = SettingsSource.read(config, forces_dry_run=forces_dry_run), ""
                settings = source.settings()
                kept.enter_context(own_state_dir(settings.state_dir))
                daemon = _guarded_daemon(settings, guards)
            inherited = handover.listener if handover else None
            listener = listening.enter_context(control_socket(daemon.settings.state_dir, inherited))
            reloader = Reloader(daemon, source, signals, systemd)
            _begin(daemon, signals, systemd, is_reloaded=bool(handover))
            if refusal:
                reloader.refuse(refusal)
            daemon.more_warnings.append(reloader.warnings)
            reloader.start()
            _serve(daemon, listener, bool(handover), lambda: bool(reloader.accepted) and not signals.wants_stop)
        if reloader.accepted:
            signals.prepare_for_exec()
            if not signals.wants_stop:
                locks = descriptor_of(daemon.settings.state_dir / "lock")
                hand_over(Handover(reloader.accepted, source, locks, listener.fileno()), systemd.environment)
        listening.close()  # or ResumeProgram would wait for an answer
        signals.end_at_interrupt()
        left_open = leave_sleepers_of(daemon)
    if sleepers := set(daemon.owned_nodes()) - left_open:
        log.warning("stopped; %s will not wake until `gridnap run` or `gridnap release`", names.fold(sleepers))


def _resume(handover: Handover, guards: contextlib.ExitStack) -> tuple[SettingsSource, Daemon, str]:
    """With the new settings, or else with the old ones and the reason why."""
    try:
        settings = handover.new.settings()
        # Again, since a node may have fallen asleep after the vetting.
        refusal = "\n".join(stranded_nodes(settings, handover.old.settings()))
        if not refusal:
            return handover.new, _guarded_daemon(settings, guards), ""
    except GridnapError as error:
        refusal = str(error)
    return handover.old, _guarded_daemon(handover.old.settings(), guards), refusal


def _guarded_daemon(settings: Settings, guards: contextlib.ExitStack) -> Daemon:
    """Each guard raises if the daemon must not start, and later, on leaving, if it has stopped it."""
    with contextlib.ExitStack() as own:
        claim = own.enter_context(claiming_clusters(settings))
        daemon = Daemon(
            settings, real_drivers(settings), Clock(), gauges=RealGauges(settings), launchers=_launchers(settings)
        )
        own.enter_context(refusing_sleepers(daemon))
        claim.guard(daemon)
        guards.push(own.pop_all())
    return daemon


def _begin(daemon: Daemon, signals: Signals, systemd: Notifier, *, is_reloaded: bool) -> None:
    def stop(within_s: float) -> None:
        systemd.stopping()
        daemon.stop(within_s)

    settings, dry_run = daemon.settings, " a dry run: nothing is switched" if daemon.settings.dry_run else ""
    systemd.ready_at_next_cycle(dry_run.strip() or "running")
    daemon.after_cycle = systemd.cycle_ran
    signals.stop_by(stop)
    log.info("gridnap %s %s%s", __version__, "resumes" if is_reloaded else "starts", dry_run)
    try:
        log.info("the status page is at %s", start_web(DaemonApi(daemon), settings.web.listen))
    except GridnapError as error:
        log.warning("%s; running without it", error)
    threading.Thread(target=_warn_of_findings, args=[settings], name="check", daemon=True).start()


def _serve(daemon: Daemon, listener: socket.socket, is_reloaded: bool, will_reload: Callable[[], bool]) -> None:
    mailing = mailing_reports(daemon.settings, daemon.ledger, lambda: daemon.epoch_s)
    alerts = alerting(daemon, is_reloaded=is_reloaded, will_reload=will_reload)
    with serving_control(daemon, listener), alerts, mailing as mail_warnings:
        unseen = [f"{names.fold(f.nodes)}: {f.problem}; {f.mend}" for f in check_logins_are_seen(daemon.settings)]
        daemon.more_warnings += [mail_warnings, lambda: unseen]
        daemon.run()
    log_out_of_all()


def _warn_of_findings(settings: Settings) -> None:
    with contextlib.suppress(RuntimeError):  # its thread pool cannot start once the daemon has stopped
        for finding in run_checks(settings):
            if finding.mend:
                nodes = f"{names.fold(finding.nodes)}: " if finding.nodes else ""
                log.warning("check: %s%s (mend: %s)", nodes, finding.problem, finding.mend)
