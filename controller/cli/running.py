"""Wires the daemon to a real cluster, and runs it."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Sequence

from controller import __version__, names
from controller.cli.alerting import alerting
from controller.cli.checking import run_checks
from controller.clock import Clock
from controller.daemon.control import serving_control
from controller.daemon.executor import Outside
from controller.daemon.launcher import RealLauncher
from controller.daemon.loop import Daemon
from controller.daemon.report_mail import mailing_reports
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.power.gauges import RealGauges
from controller.power.hardware import RealHardware
from controller.power.redfish_http import log_out_of_all
from controller.settings.schema import Settings
from controller.state.lock import own_state_dir
from controller.text import printable
from controller.webstatus.server import start_web

log = logging.getLogger(__name__)


class _PrintableFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


def start_logging(level: int = logging.INFO, line_format: str = "%(asctime)s %(levelname)s %(message)s") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter(line_format))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("controller").setLevel(level)


def real_outside(settings: Settings) -> dict[str, Outside]:
    return {
        cluster.name: Outside(open_engine(cluster, ssh), RealHardware(cluster, ssh, settings, dry_run=settings.dry_run))
        for cluster in settings.clusters
        for ssh in [settings.ssh_of(cluster)]
    }


def _launchers(settings: Settings) -> dict[str, RealLauncher]:
    """For every cluster, since a user's priority holds in those without a pool too."""
    is_on = settings.pools and not settings.dry_run
    return {cluster.name: RealLauncher(settings, cluster) for cluster in settings.clusters if is_on}


def run_until_signalled(daemon: Daemon) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: daemon.stop())
    mailing = mailing_reports(daemon.settings, daemon.ledger, lambda: daemon.epoch_s)
    with serving_control(daemon), alerting(daemon), mailing as mail_warnings:
        daemon.more_warnings.append(mail_warnings)
        daemon.run()
    log_out_of_all()


def run_daemon(settings: Settings) -> None:
    start_logging()
    with own_state_dir(settings.state_dir):
        daemon = Daemon(
            settings, real_outside(settings), Clock(), gauges=RealGauges(settings), launchers=_launchers(settings)
        )
        marked: list[str] = []
        if settings.dry_run:
            _refuse_dry_run(daemon.owned_nodes())
            threading.Thread(target=_stop_at_marks, args=[daemon, marked], name="marks", daemon=True).start()
        log.info("gridnap %s starts%s", __version__, " a dry run: nothing is switched" if settings.dry_run else "")
        try:
            log.info("the status page is at %s", start_web(daemon, settings.web.listen))
        except GridnapError as error:
            log.warning("%s; running without it", error)
        threading.Thread(target=_warn_of_findings, args=[settings], name="check", daemon=True).start()
        run_until_signalled(daemon)
        _refuse_dry_run(marked)
        if sleepers := set(daemon.owned_nodes()):
            log.warning("stopped; %s will not wake until `gridnap run` or `gridnap release`", names.fold(sleepers))


def _refuse_dry_run(sleepers: Sequence[str]) -> None:
    if sleepers:
        folded = names.fold(sleepers)
        raise GridnapError(f"a dry run wakes nothing, and we put {folded} to sleep; run `gridnap release` first")


def _stop_at_marks(daemon: Daemon, marked: list[str]) -> None:
    """Sleepers that the journal does not know show in each cluster's first reading, whenever that comes."""
    is_done = False
    while not (is_done or marked):
        time.sleep(0.2)
        with daemon.state() as state:
            nodes = (node for run in state.values() for node in run.cluster.nodes.values())
            marked += [node.name for node in nodes if node.seen and node.seen.mark is not None]
            is_done = all(run.cluster.snapshot for run in state.values())
    if marked:
        daemon.stop()


def _warn_of_findings(settings: Settings) -> None:
    with contextlib.suppress(RuntimeError):  # its thread pool cannot start once the daemon has stopped
        for finding in run_checks(settings):
            if finding.mend:
                nodes = f"{names.fold(finding.nodes)}: " if finding.nodes else ""
                log.warning("check: %s%s (mend: %s)", nodes, finding.problem, finding.mend)
