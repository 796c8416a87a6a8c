"""The Grid Engine adapter: closes and opens queue instances, marks hosts, and asks execds."""

import contextlib
import dataclasses
import logging
import re
import threading
from collections.abc import Mapping
from typing import cast

from controller.errors import GridnapError, NoAnswerError, NotYetError
from controller.gridengine.protocol import Closing
from controller.gridengine.sge.checks import check_engine
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.footprint import MARK_DEFINITION, SgeFootprint
from controller.gridengine.sge.loans import SgeLoans
from controller.gridengine.sge.matching import SgeMatcher
from controller.gridengine.sge.qconf import parse_complexes
from controller.gridengine.sge.reader import Reader
from controller.gridengine.sge.state import MARK_COMPLEX, ClusterState, mark_value
from controller.model.demand import Matcher
from controller.model.findings import Finding
from controller.model.snapshot import Snapshot
from controller.runner.local import Result
from controller.settings.schema import ClusterSettings, SshSettings

QPING_TIMEOUT_S = 4.0  # a hung execd would take 60 s to say nothing
_NO_MAIN_LOOP = re.compile(r"^info:\s+OK\s*$", re.MULTILINE)  # once it runs, its name comes before the OK
# qconf takes complexes only from a regular file, and only all of them at once.
_ADD_COMPLEX = """
file=$(mktemp) || exit
"$1" -sc >"$file" && echo "$2" >>"$file" && "$1" -Mc "$file"
status=$?; rm -f "$file"; exit $status
"""

log = logging.getLogger(__name__)


class GridEngine:
    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        self._cluster = cluster
        self._commands = Commands(cluster, ssh)
        self.footprint = SgeFootprint(self._commands, cluster)
        self._reader = Reader(self._commands, list(cluster.groups))
        self._host_of: Mapping[str, str] = {}
        self._mark_lock = threading.Lock()
        self._has_warned_of_marks = False

    def read(self) -> Snapshot:
        snapshot = self._reader.read()
        self._host_of = cast(ClusterState, snapshot.detail).host_of
        return dataclasses.replace(snapshot, loans=SgeLoans(snapshot))

    def matcher(self, snapshot: Snapshot, memos: Mapping[str, Mapping[str, str]]) -> Matcher:
        return SgeMatcher(cast(ClusterState, snapshot.detail), memos)

    def close(self, node: str, gates: frozenset[str], all_ours: frozenset[str]) -> Closing:
        try:
            self._mark(node, all_ours)
        except GridnapError as error:
            return Closing(gates, str(error))  # nothing was closed, so none of them is ours
        result = self._qmod("-d", node, gates)
        # The exit status is 0 either way; only the text tells who disabled a queue first.
        changed, already = _queues_in(result, "changed state of"), _queues_in(result, "already in the specified state")
        if gates & already:
            with contextlib.suppress(GridnapError):
                self._mark(node, all_ours - already)
        if gates <= changed | already:
            return Closing(gates - changed)
        denied = _queues_in(result, "no permission|not modified|invalid queue")
        return Closing(gates & (already | denied), f"qmod -d failed with {result.complaint}")

    def open(self, node: str, gates: frozenset[str], *, keep_mark: bool, job_waits: bool) -> None:
        if gates:
            result = self._qmod("-e", node, gates)
            done = _queues_in(result, "changed state of|already in the specified state|invalid queue")
            if not gates <= done:
                raise GridnapError(f"qmod -e failed with {result.complaint}")
        # The queues are open now. An error from here on would make us open them again, over an admin's disable.
        try:
            if job_waits and self._cluster.trigger_scheduler:
                self._commands.run("qconf", "-tsm")
            if keep_mark:
                self._mark(node, frozenset())
            else:
                self._commands.run(
                    "qconf", "-dattr", "exechost", "complex_values", f"{MARK_COMPLEX}=x", self._host(node)
                )
        except GridnapError as error:
            log.warning("%s: its queues are open, but: %s", node, error)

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

    def restore(self, node: str, gates: frozenset[str]) -> None:
        if gates and (result := self._qmod("-cq", node, gates)).status != 0:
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

    def check(self, snapshot: Snapshot, boots_s: Mapping[str, float], *, dry_run: bool) -> list[Finding]:
        return check_engine(self._commands, cast(ClusterState, snapshot.detail))

    def _host(self, node: str) -> str:
        return self._host_of.get(node, node)

    def _qmod(self, flag: str, node: str, queues: frozenset[str]) -> Result:
        return self._commands.run("qmod", flag, *(f"{queue}@{self._host(node)}" for queue in sorted(queues)))

    def _mark(self, node: str, closed_queues: frozenset[str]) -> None:
        """Best effort: without a manager's rights, the journal alone tells what is ours."""
        mark = f"{MARK_COMPLEX}={mark_value(closed_queues)}"
        arguments = "-mattr", "exechost", "complex_values", mark, self._host(node)
        if (result := self._commands.run("qconf", *arguments)).status != 0:
            with self._mark_lock:  # before the first sleep, and after a purge
                if MARK_COMPLEX not in parse_complexes(self._commands.qconf("-sc")):
                    self._commands.shell(_ADD_COMPLEX, self._commands.locate("qconf"), MARK_DEFINITION)
            result = self._commands.run("qconf", *arguments)
        if result.status != 0 and not self._has_warned_of_marks:
            self._has_warned_of_marks = True
            log.warning("cannot mark hosts as ours, so only the journal knows them: qconf gave %s", result.complaint)


def _queues_in(result: Result, phrase: str) -> frozenset[str]:
    lines = (line for line in result.all_text.splitlines() if re.search(phrase, line))
    return frozenset(queue for line in lines for queue in re.findall(r'"([^"@]+)@[^"]+"', line))
