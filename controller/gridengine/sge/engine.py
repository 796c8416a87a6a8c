"""The Grid Engine adapter: closes and opens hosts, asks execds, and checks the set-up."""

import dataclasses
import logging
import re
import threading
import time
from collections.abc import Mapping

from controller import names
from controller.errors import GridnapError, NoAnswerError, NotYetError
from controller.gridengine.adapter import Adapter, JobVariables
from controller.gridengine.commands import succeeded
from controller.gridengine.sge.commands import COMMON_FOLDER, Commands
from controller.gridengine.sge.inspection import SgeInspector
from controller.gridengine.sge.lease import SgeLease
from controller.gridengine.sge.like_hosts import interactive_queues
from controller.gridengine.sge.matching import SgeLoans, SgeMatcher
from controller.gridengine.sge.qhost import GLOBAL
from controller.gridengine.sge.qstat import SWITCH
from controller.gridengine.sge.reader import Reader
from controller.gridengine.sge.state import OLD_MARK, ClusterState, stray_closes
from controller.gridengine.sge.submitter import SgeSubmitter
from controller.gridengine.sge.switch import Switch
from controller.gridengine.sge.user_limits import user_limit
from controller.gridengine.sge.values import number_or_zero
from controller.model.demand import Matcher
from controller.model.findings import Finding
from controller.model.snapshot import Snapshot
from controller.settings.schema import ClusterSettings, SshSettings

QPING_TIMEOUT_S = 4.0  # a hung execd would take 60 s to say nothing
_NO_MAIN_LOOP = re.compile(r"^info:\s+OK\s*$", re.MULTILINE)  # once it runs, its name comes before the OK
_CANNOT_TRIM = 3
# `qconf -tsm` makes the run append to a log. What it adds is cut off again, and what an admin had there stays.
_RUN_AND_TRIM = f"""
log={COMMON_FOLDER}/schedd_runlog
if [ -e "$log" ]; then size=$(wc -c <"$log") changed=$log; else size=0 changed=${{log%/*}}; fi
[ -w "$changed" ] || exit {_CANNOT_TRIM}
"$1" -tsm || exit
tries=100
until tail -c "+$((size + 1))" "$log" 2>/dev/null | tail -n 1 | grep -q STOP-SCHEDULER-RUN; do
    [ $((tries -= 1)) -gt 0 ] || exit {_CANNOT_TRIM}
    sleep 0.2
done
if [ "$changed" = "$log" ]; then truncate -s "$size" "$log"; else rm -f "$log"; fi
"""
# This starts a run too, and logs nothing. It is the second choice, as it would undo an edit saved in the same instant.
_SAVE_SETTINGS_UNCHANGED = """
file=$(mktemp) || exit
"$1" -ssconf >"$file" && "$1" -Msconf "$file"
status=$?; rm -f "$file"; exit $status
"""

log = logging.getLogger(__name__)


class GridEngine(Adapter):
    status_program = "qstat"
    cluster_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
    job_variables = JobVariables(host_file="PE_HOSTFILE", cores="NSLOTS")
    submitter_class = SgeSubmitter
    inspector_class = SgeInspector
    user_limit = staticmethod(user_limit)

    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        self._cluster = cluster
        self._commands: Commands = Commands(cluster, ssh)
        self._switch = Switch(self._commands)
        self._scheduler_runs = SchedulerRuns(self._commands)
        self.lease: SgeLease = SgeLease(self._commands, cluster)
        self._reader = Reader(self._commands, list(cluster.groups))
        self._state: ClusterState | None = None
        self._disabled_lock = threading.Lock()
        self._disabled: tuple[float, frozenset[str]] = 0.0, frozenset()  # when the look began, and what it found

    def read(self) -> Snapshot:
        snapshot = self._reader.read()
        self._state = ClusterState.of(snapshot)
        return dataclasses.replace(snapshot, loans=SgeLoans(snapshot), interactive_queues=interactive_queues(snapshot))

    def matcher(self, snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
        return SgeMatcher(ClusterState.of(snapshot), cached_load_values)

    def drain(self, node: str, queues: frozenset[str]) -> frozenset[str]:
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
        return frozenset(queue for queue in queues if f"{queue}@{host}" in disabled)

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

    def unmark_unlisted(self, node: str) -> None:
        """It may have left every queue, and still be an execution host."""
        if host := names.HostIndex(self._commands.qconf("-sel").split()).find(node):
            self._switch.open(host)

    def restore_switch(self) -> bool:
        left = self._state.report(GLOBAL).remaining.get(SWITCH) if self._state else None
        has_changed = self._switch.install(is_used_up=left is not None and number_or_zero(left) < 1)
        if has_changed:
            self._reader.forget_config()
        return has_changed

    def undo_old_disables(self, node: str, queues: frozenset[str]) -> None:
        # The mark goes first: if it outlasted the disable, it would pass an admin's next one off as ours.
        self._switch.remove_value(OLD_MARK, self._host(node))
        self._qmod("-e", node, queues)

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
        self._qmod("-cq", node, queues)

    def lend(self, node: str, group: str) -> bool:
        result = self._commands.run("qconf", "-aattr", "hostgroup", "hostlist", self._host(node), group)
        if "already exists" in result.all_text:
            return False
        succeeded(result, "qconf -aattr")
        return True

    def recall(self, node: str, group: str) -> None:
        result = self._commands.run("qconf", "-dattr", "hostgroup", "hostlist", self._host(node), group)
        if "does not exist" not in result.all_text:
            succeeded(result, "qconf -dattr")

    def retry_reservations(self) -> None:
        self.lease.retry_reservations()

    def check(self, snapshot: Snapshot, boots_s: Mapping[str, float], *, dry_run: bool) -> list[Finding]:
        state = ClusterState.of(snapshot)
        rights = _check_rights(self._commands, state)
        return [*rights, *_check_switch(state), *_check_packing(state, self._cluster), *_check_reservations(state)]

    def _host(self, node: str) -> str:
        return self._state.host_of.get(node, node) if self._state else node

    def _qmod(self, flag: str, node: str, queues: frozenset[str]) -> None:
        if instances := [f"{queue}@{self._host(node)}" for queue in sorted(queues)]:
            succeeded(self._commands.run("qmod", flag, *instances), f"qmod {flag}")


class SchedulerRuns:
    """So that a job need not wait for `schedule_interval`. One run serves all who have asked before it began."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._waiting, self._running = threading.Lock(), threading.Lock()  # each is held by one run
        self._can_trim = True

    def ask(self) -> None:
        """Returns at once."""
        if self._waiting.acquire(blocking=False):
            threading.Thread(target=self._run_in_turn, name="scheduler runs", daemon=True).start()

    def _run_in_turn(self) -> None:
        with self._running:
            self._waiting.release()
            try:
                qconf = self._commands.locate("qconf")
                if self._can_trim:
                    result = self._commands.shell(_RUN_AND_TRIM, qconf)
                    self._can_trim = result.status != _CANNOT_TRIM
                if not self._can_trim:
                    result = self._commands.shell(_SAVE_SETTINGS_UNCHANGED, qconf)
                succeeded(result, "qconf")
            except GridnapError as error:
                log.warning("jobs wait for the next scheduler run: %s", error)


def _check_rights(commands: Commands, state: ClusterState) -> list[Finding]:
    user, group, host = commands.shell("id -un; id -gn; uname -n").text.split()
    managers = commands.qconf("-sm").split()
    user_sets = (entry[1:] for entry in managers if entry.startswith("@"))
    findings = []
    if user not in managers and not any(state.config.in_user_set(name, user, group) for name in user_sets):
        problem = f"{user} is not a manager of Grid Engine, so it has no right to close hosts to jobs"
        findings.append(Finding(problem, f"qconf -am {user}"))
    if not any(names.same_host(host, admin) for admin in (*commands.qconf("-sh").split(), *state.config.masters)):
        problem = f"{host} is not an administrative host, so its changes are refused"
        findings.append(Finding(problem, f"qconf -ah {host}"))
    return findings


def _check_switch(state: ClusterState) -> list[Finding]:
    problem = f"every host is closed to jobs, as the global host's value of {SWITCH} is missing or used up"
    mend = "a running daemon restores it, and `gridnap release --purge` removes the need for it"
    return [Finding(problem, mend)] if state.has_false_alarm else stray_closes(state)


def _check_packing(state: ClusterState, cluster: ClusterSettings) -> list[Finding]:
    hosts = [state.host_of[node] for node in state.controlled if node in state.host_of]
    suspending = sorted(state.suspending_queues & {instance.queue for host in hosts for instance in state.hosts[host]})
    if not state.spreads_jobs or (cluster.packing and not suspending):
        return []
    method, formula = (state.config.scheduler.get(key, "") for key in ("queue_sort_method", "load_formula"))
    cause = f"gridnap packs no host of {', '.join(suspending)}, where jobs can be suspended"
    problem = (
        f"the scheduler spreads jobs over nodes instead of packing them (queue_sort_method {method}, "
        f"load_formula {formula}), and {cause if cluster.packing else '`packing` is off'}, so fewer nodes fall idle"
    )
    mend = (
        "in qconf -msconf write `queue_sort_method seqno`, and give each host a number of its own: "
        "qconf -mattr queue seq_no NUMBER QUEUE@HOST"
    )
    return [Finding(problem, mend, is_fault=False)]


def _check_reservations(state: ClusterState) -> list[Finding]:
    queues = sorted(name for name, table in state.config.queues.items() if table.get("calendar", "NONE") != "NONE")
    if not queues or state.config.scheduler.get("max_reservation", "0") == "0":
        return []
    problem = (
        f"the scheduler keeps out jobs that would run into the calendar's off-time of {', '.join(queues)}; "
        "gridnap does not foresee that, so such a job wakes nodes in vain before it backs off"
    )
    return [Finding(problem, "have such jobs request a short enough h_rt", is_fault=False)]
