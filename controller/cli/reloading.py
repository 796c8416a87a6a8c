"""SIGHUP: has the settings file vetted beside the cycles, and winds the daemon down only if it is good."""

import logging
import threading

from controller.cli.settings_source import SettingsSource
from controller.cli.signals import ROLL_BACK_WITHIN_S, Signals
from controller.cli.systemd import Notifier
from controller.cli.vetting import vet_file
from controller.daemon.runtime import Daemon
from controller.errors import GridnapError

log = logging.getLogger(__name__)


class Reloader(threading.Thread):
    def __init__(self, daemon: Daemon, running: SettingsSource, signals: Signals, systemd: Notifier) -> None:
        super().__init__(name="reload", daemon=True)
        self.accepted: SettingsSource | None = None
        self._gridnap, self._running, self._signals, self._systemd = daemon, running, signals, systemd
        self._refusal = ""

    def warnings(self) -> list[str]:
        return [self._refusal] if self._refusal else []

    def refuse(self, reasons: str) -> None:
        self._refusal = f"the old settings stay, since a reload was refused: {'; '.join(reasons.splitlines())}"
        log.error("%s", self._refusal)
        self._systemd.ready_at_next_cycle(self._refusal)

    def run(self) -> None:
        while not self.accepted:
            for _ in range(max(self._signals.hangups.qsize(), 1)):  # one reading serves all that have come
                self._signals.hangups.get()
            if self._signals.wants_stop:
                return
            log.info("reloading %s", self._running.path)
            self._systemd.reloading()
            try:
                vetted = vet_file(self._running, self._busy_pools())
                if cause := self._gridnap.journal_error:
                    raise GridnapError(f"it would lose the orders and ledger rows that wait in memory, as {cause}")
                self.accepted = vetted
            except GridnapError as error:
                self.refuse(str(error))
            except Exception as error:
                log.exception("a bug stopped this reload")
                self.refuse(repr(error))
        self._gridnap.stop(ROLL_BACK_WITHIN_S)

    def _busy_pools(self) -> set[str]:
        if self._gridnap.dispatcher is None:
            return set()
        with self._gridnap.dispatcher.locked() as work:
            return {pool for graph in work.active for pool in graph.spec.pools}
