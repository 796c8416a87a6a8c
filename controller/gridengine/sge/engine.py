"""The Grid Engine adapter: closes and opens hosts, and asks execds."""

import dataclasses
import re
import threading
import time
from collections.abc import Mapping
from typing import cast

from controller.errors import GridnapError, NoAnswerError, NotYetError
from controller.gridengine.protocol import DrainResult
from controller.gridengine.sge.checks import check_engine
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.interactive import interactive_queues
from controller.gridengine.sge.lease import SgeLease
from controller.gridengine.sge.loans import SgeLoans
from controller.gridengine.sge.matching import SgeMatcher
from controller.gridengine.sge.qhost import GLOBAL
from controller.gridengine.sge.qstat import SWITCH
from controller.gridengine.sge.reader import Reader
from controller.gridengine.sge.reserving import retry_reservations
from controller.gridengine.sge.scheduler_runs import SchedulerRuns
from controller.gridengine.sge.state import OLD_MARK, ClusterState
from controller.gridengine.sge.switch import Switch
from controller.gridengine.sge.values import number_or_zero
from controller.model.demand import Matcher
from controller.model.findings import Finding
from controller.model.snapshot import Snapshot
from controller.runner.local import Result
from controller.settings.schema import ClusterSettings, SshSettings

QPING_TIMEOUT_S = 4.0  # a hung execd would take 60 s to say nothing
_NO_MAIN_LOOP = re.compile(r"^info:\s+OK\s*$", re.MULTILINE)  # once it runs, its name comes before the OK


class GridEngine:
    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        self._cluster = cluster
        self._commands = Commands(cluster, ssh)
        self._switch = Switch(self._commands)
        self._scheduler_runs = SchedulerRuns(self._commands)
        self.lease = SgeLease(self._commands, cluster)
        self._reader = Reader(self._commands, list(cluster.groups))
        self._state: ClusterState | None = None
        self._disabled_lock = threading.Lock()
        self._disabled: tuple[float, frozenset[str]] = 0.0, frozenset()  # when the look began, and what it found

    def read(self) -> Snapshot:
        snapshot = self._reader.read()
        self._state = cast(ClusterState, snapshot.detail)
        return dataclasses.replace(snapshot, loans=SgeLoans(snapshot), interactive_queues=interactive_queues(snapshot))

    def matcher(self, snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
        return SgeMatcher(cast(ClusterState, snapshot.detail), cached_load_values)

    def drain(self, node: str, queues: frozenset[str]) -> DrainResult:
        host = self._host(node)
        if self._state and self._state.lacks_switch:
            self.restore_switch()
        try:
            self._switch.close(host)
        except GridnapError:
            if not self.restore_switch():  # it may have been purged since the configuration was read
                raise
            self._switch.close(host)
        disabled = self._disabled_now()
        return DrainResult(frozenset(queue for queue in queues if f"{queue}@{host}" in disabled))

    def _disabled_now(self) -> frozenset[str]:
        """One look serves all the nodes that wait for it, since it costs as much for one host as for all."""
        asked_at = time.monotonic()
        with self._disabled_lock:
            if self._disabled[0] < asked_at:
                began_at = time.monotonic()
                # It exits with 1 for none as for a failure. Either way, the next reading tells.
                self._disabled = began_at, frozenset(self._commands.run("qselect", "-qs", "d").text.split())
            return self._disabled[1]

    def undrain(self, node: str, queues: frozenset[str], *, keep_mark: bool, job_waits: bool) -> None:
        self._switch.open(self._host(node))
        if job_waits and self._cluster.trigger_scheduler:
            self._scheduler_runs.ask()

    def restore_switch(self) -> bool:
        left = self._state.report(GLOBAL).remaining.get(SWITCH) if self._state else None
        has_changed = self._switch.install(is_used_up=left is not None and number_or_zero(left) < 1)
        if has_changed:
            self._reader.forget_config()
        return has_changed

    def undo_old_disables(self, node: str, queues: frozenset[str]) -> None:
        # The mark goes first: if it outlasted the disable, it would pass an admin's next one off as ours.
        self._switch.remove_value(OLD_MARK, self._host(node))
        if queues and (result := self._qmod("-e", node, queues)).status != 0:
            raise GridnapError(f"qmod -e failed with {result.complaint}")

    def answers(self, node: str) -> bool:
        arguments = "-info", self._host(node), self._commands.execd_port, "execd", "1"
        try:
            result = self._commands.run("qping", *arguments, timeout_s=QPING_TIMEOUT_S)
        except NoAnswerError:
            return False
        if result.status not in (0, 1):
            raise GridnapError(f"qping failed with {result.complaint}")
        if result.status == 0 and _NO_MAIN_LOOP.search(result.all_text):
            raise NotYetError("its execd has not registered with qmaster yet")
        return result.status == 0

    def restore(self, node: str, queues: frozenset[str]) -> None:
        if queues and (result := self._qmod("-cq", node, queues)).status != 0:
            raise GridnapError(f"qmod -cq failed with {result.complaint}")

    def lend(self, node: str, group: str) -> bool:
        result = self._commands.run("qconf", "-aattr", "hostgroup", "hostlist", self._host(node), group)
        if "already exists" in result.all_text:
            return False
        if result.status != 0:
            raise GridnapError(f"qconf -aattr failed with {result.complaint}")
        return True

    def recall(self, node: str, group: str) -> None:
        result = self._commands.run("qconf", "-dattr", "hostgroup", "hostlist", self._host(node), group)
        if result.status != 0 and "does not exist" not in result.all_text:
            raise GridnapError(f"qconf -dattr failed with {result.complaint}")

    def retry_reservations(self) -> None:
        retry_reservations(self._commands, self.lease.claim_lists())

    def check(self, snapshot: Snapshot, boots_s: Mapping[str, float], *, dry_run: bool) -> list[Finding]:
        return check_engine(self._commands, cast(ClusterState, snapshot.detail))

    def _host(self, node: str) -> str:
        return self._state.host_of.get(node, node) if self._state else node

    def _qmod(self, flag: str, node: str, queues: frozenset[str]) -> Result:
        return self._commands.run("qmod", flag, *(f"{queue}@{self._host(node)}" for queue in sorted(queues)))
