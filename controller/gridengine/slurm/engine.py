"""The Slurm adapter. Slurm has no conditional update, so each change follows a fresh look at the one node."""

import contextlib
import dataclasses
import functools
import logging
import re
import secrets
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import structs

from controller.errors import GridnapError
from controller.garbage import uncollected
from controller.gridengine.adapter import Adapter, JobVariables, no_demand
from controller.gridengine.slurm import output
from controller.gridengine.slurm.commands import Commands, read_nodes
from controller.gridengine.slurm.config import Configuration, check_resume_timeout, read_configuration, read_privacy
from controller.gridengine.slurm.inspection import SlurmInspector
from controller.gridengine.slurm.lease import SlurmLease
from controller.gridengine.slurm.node import (
    EXCLUDED_REASON,
    MARK,
    OUR_REASONS,
    RETIRED_REASON,
    SLEEP_REASON,
    WITH_REASON,
    WOKEN_REASON,
    Doubts,
    ListedNode,
)
from controller.gridengine.slurm.output import JobRow
from controller.gridengine.slurm.prolog import check_prolog, try_prolog
from controller.gridengine.slurm.state import ClusterState, to_snapshot
from controller.gridengine.slurm.submitter import SlurmSubmitter
from controller.gridengine.unreadable import STRICT, Skipped
from controller.model.demand import Matcher
from controller.model.findings import Finding
from controller.model.jobs import Job
from controller.model.privacy import UNKNOWN_PRIVACY, Privacy
from controller.model.snapshot import Snapshot, Standby
from controller.settings.schema import ClusterSettings, Settings, SshSettings

CONFIG_MAX_AGE_S = 60.0
POWER_UP_WAIT_S = 20.0

log = logging.getLogger(__name__)


class Slurm(Adapter):
    status_program = "scontrol"
    cluster_variables = ("SLURM_CONF", "SLURM_CONF_SERVER")
    job_variables = JobVariables(
        cores="SLURM_CPUS_ON_NODE", host_range="SLURM_JOB_NODELIST", expand_command="scontrol show hostnames"
    )
    submitter_class = SlurmSubmitter
    inspector_class = SlurmInspector
    assumed_privacy = UNKNOWN_PRIVACY

    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        self._cluster = cluster
        self._commands: Commands = Commands(cluster, ssh)
        self.lease = SlurmLease(self._commands)
        self._state = ClusterState((), ())
        self._doubts, self._now_s = Doubts(cluster.poll_s), time.monotonic
        self._config_read_at: float | None = None

    def read(self) -> Snapshot:
        config, epoch_s = self._current_config(), time.time()
        skipped = Skipped()
        nodes = self._doubts.follow(read_nodes(self._commands, skipped), self._now_s())
        rows = self._read_jobs(skipped=skipped)
        reservations = output.parse_reservations(self._commands.show("reservations"), skipped)
        failed = self._read_failed_jobs() if any(map(ListedNode.has_missed_its_boot, nodes)) else []
        state = ClusterState(nodes, rows, reservations, config, list(self._cluster.groups), epoch_s, failed)
        with uncollected:
            snapshot, self._state = to_snapshot(state), state
        snapshot = dataclasses.replace(snapshot, suitable_nodes=functools.partial(_suitable_nodes, state))
        return skipped.reported_in(snapshot)

    def _current_config(self) -> Configuration:
        if self._config_read_at and self._state.nodes and time.monotonic() - self._config_read_at < CONFIG_MAX_AGE_S:
            return self._state.config
        config, self._config_read_at = read_configuration(self._commands), time.monotonic()
        return config

    def _read_jobs(self, *selection: str, skipped: Skipped = STRICT) -> list[JobRow]:
        separator = f"|{secrets.token_hex(4)}|"
        fields = ",".join(f"{field}:{separator}" for field in output.JOB_FIELDS)
        listing = self._commands.output("squeue", "--noheader", "--Format", fields, *selection)
        return output.parse_jobs(listing.decode(errors="replace"), separator, skipped)

    def _read_failed_jobs(self) -> Sequence[JobRow]:
        """Slurm keeps them for MinJobAge. They are only for the reports, so they must not cost the reading."""
        try:
            return self._read_jobs("--states=NODE_FAIL,BOOT_FAIL", skipped=Skipped())
        except GridnapError as error:
            log.debug("the jobs that have failed cannot be read: %s", error)
            return self._state.failed_rows

    def matcher(self, snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
        return lambda job: no_demand("Slurm has planned no nodes for it" + (f": {job.request}" if job.request else ""))

    def drain(self, node: str, queues: frozenset[str]) -> frozenset[str]:
        """A plain drain first: POWER_DOWN_ASAP cannot be taken back if the second look finds a job."""
        listed = self._fetch(node)
        if listed.why_disabled() or listed.states & WITH_REASON or listed.standby() is not Standby.NO:
            return queues
        # Slurm drops the reason once the node is in standby. An admin's comment stays, and the journal must do.
        mark = [] if listed.comment else [f"Comment={MARK}"]
        self._commands.update(listed.name, "State=DRAIN", f"Reason={SLEEP_REASON}", *mark)
        return frozenset()

    def enter_standby(self, node: str, *, beside_admins: bool = False) -> None:
        listed = self._fetch(node)
        is_admins = beside_admins and listed.is_only_drained()
        if not (is_admins or (listed.is_our_drain() and not listed.why_disabled())) or "IDLE" not in listed.states:
            raise GridnapError("it has gained a job, or someone has changed it")
        mark = [f"Comment={MARK}"] if is_admins and not listed.comment else []
        self._commands.update(listed.name, "State=POWER_DOWN_ASAP", f"Reason={listed.reason}", *mark)

    def request_power_up(self, node: str) -> None:
        listed = self._fetch(node)
        # RESUME would end a drain too, so a drained node waits out SuspendTimeout.
        is_going_down = "POWERING_DOWN" in listed.states and not (listed.why_disabled() or listed.is_our_drain())
        if is_going_down:
            self._commands.update(listed.name, "State=RESUME")
            self._commands.update(listed.name, "State=POWER_UP")
        # Also for a node that a job has taken: newer releases can overlook that for 10 s, but not a later update.
        elif "POWERED_DOWN" in listed.states:
            has_reason = listed.reason and listed.states & WITH_REASON
            copy = [f"Comment={listed.comment_with_copy()}"] if has_reason else []
            self._commands.update(listed.name, "State=POWER_UP", *copy)
            deadline_s = time.monotonic() + POWER_UP_WAIT_S
            # Each look puts back a reason that Slurm has erased, and copies one that an admin has just given.
            while copy and "POWERING_UP" not in self._fetch(node).states and time.monotonic() < deadline_s:
                time.sleep(0.1)

    def keep_disable(self, node: str) -> None:
        self._fetch(node)

    def exclude_from_scheduling(self, node: str, *, is_final: bool) -> bool:
        listed = self._fetch(node)
        is_disabled, is_off = bool(listed.why_disabled()), listed.standby() in (Standby.PARKED, Standby.CALLED)
        waiting = [row for row in self._read_jobs("--nodelist", listed.name) if row.awaits_nodes()]
        waiting = self._as_whole_jobs(waiting) if waiting and is_final else waiting
        # A drain requeues the jobs that wait for the boot, and ends those that may not be requeued.
        is_forced = self._state.config.requeues_any_batch_job
        is_requeued = all(row.may_requeue or (is_forced and row.is_batch) for row in waiting)
        if is_off and waiting and not (is_final and is_requeued):
            return False
        if not (is_disabled or listed.is_our_drain()):
            is_put_back = not is_final and listed.has_lost_a_drain()
            reason = listed.reason if is_put_back else EXCLUDED_REASON
            self._commands.update(listed.name, "State=DRAIN", f"Reason={reason}")
        # Once it has booted, a drain leaves them to wait in the prolog.
        if is_final and not is_off and (jobs := [_id_of(row) for row in waiting if row.may_requeue and row.nodes]):
            self._commands.output("scontrol", "requeue", ",".join(dict.fromkeys(jobs)))
        return not is_disabled

    def _as_whole_jobs(self, rows: Sequence[JobRow]) -> list[JobRow]:
        """The components of a heterogeneous job are requeued or ended together, and only by the id of the first."""
        listing = self._commands.output("squeue", "--noheader", "--Format", "JobID:|,HetJobID:|,Requeue:|")
        components = re.findall(r"(?m)^(\d+)\|([1-9]\d*)\|(\d+)\|", listing.decode(errors="replace"))
        leaders = {job: leader for job, leader, _ in components}
        fixed = {leader for _, leader, requeue in components if requeue == "0"}
        whole = (structs.replace(row, id=leaders.get(row.id, row.id)) for row in rows)
        return [structs.replace(row, may_requeue=False) if row.id in fixed else row for row in whole]

    def undrain(self, node: str, queues: frozenset[str], *, keep_mark: bool, job_waits: bool) -> None:
        listed = self._fetch(node)
        # Once the node is off, RESUME ends the wait for SuspendTimeout, in which it would take no job.
        is_off = keep_mark and "POWERING_DOWN" in listed.states
        is_dropped = bool(queues) and listed.is_dropped()
        if not listed.why_disabled() and (listed.is_our_drain() or is_off or is_dropped):
            self._commands.update(listed.name, "State=RESUME")
        unmarking = ["Comment="] if listed.comment == MARK else []
        # Newer releases with no accounting cannot clear a reason, and would show ours on a drain of their own.
        if (listed.reason in OUR_REASONS or is_dropped) and not listed.why_disabled():
            unmarking.append(f"Reason={WOKEN_REASON}")
        if unmarking and not keep_mark:
            try:
                self._commands.update(listed.name, *unmarking)
            except GridnapError as error:
                log.warning("%s: it is open, but: %s", node, error)

    def retire(self, node: str) -> str:
        if not self.exclude_from_scheduling(node, is_final=True) and self._has_waiting_job(node):
            raise GridnapError("a job that cannot be requeued waits for its boot; try again once that job has ended")
        listed = self._fetch(node)
        # A flag such as MAINTENANCE is no close: it ends by itself.
        is_admins = listed.states & WITH_REASON and listed.why_disabled() and not listed.is_our_drain()
        drain = [] if is_admins else ["State=DRAIN", f"Reason={RETIRED_REASON}"]
        self._commands.update(listed.name, *drain, f"Comment={'' if listed.comment == MARK else listed.comment}")
        if is_admins:
            return "it stays closed in Slurm, for the reason that it had"
        return f"it is drained in Slurm as {RETIRED_REASON!r}, so that no job is planned on it"

    def _has_waiting_job(self, node: str) -> bool:
        listed = self._fetch(node)
        return "DRAIN" not in listed.states and any(row.nodes for row in self._read_jobs("--nodelist", listed.name))

    def answers(self, node: str) -> bool:
        state = self._state
        listed = state.listed.get(node)
        address, port = (listed.address or listed.name, listed.port) if listed else (node, None)
        return self._commands.port_answers(address, port or state.config.node_port)

    def restore(self, node: str, queues: frozenset[str]) -> None:
        listed = self._fetch(node)
        if listed.is_dropped() and not listed.why_disabled():
            self._commands.update(listed.name, "State=RESUME")

    def ask_privacy(self) -> Privacy:
        return read_privacy(self._commands)

    def try_prolog(self, settings: Settings, snapshot: Snapshot) -> Iterable[Finding]:
        return try_prolog(settings, ClusterState.of(snapshot).config, self._commands)

    def check(self, snapshot: Snapshot, boots_s: Mapping[str, float], *, dry_run: bool) -> list[Finding]:
        state = ClusterState.of(snapshot)
        config = state.config
        findings = [*state.dangers(), *config.advice(), *config.advice_on_reboots(state.other_nodes)]
        findings += check_prolog(self._cluster, config, self._commands)
        with contextlib.suppress(GridnapError):
            if (user := self._commands.shell("id -un").text.strip()) not in ("root", config.slurm_user):
                problem = f"{user} is neither root nor SlurmUser; it may change nodes only as an administrator in Slurm"
                findings.append(
                    Finding(problem, f"run gridnap as {config.slurm_user}", is_fault=not config.has_accounts)
                )
        sleepers = (n for n, node in snapshot.nodes.items() if node.standby is not Standby.NO and node.open_queues)
        lost = tuple(name for name in sleepers if dry_run or name not in self._cluster.groups)
        if lost and config.leaves_waking_to_us:
            problem = "Slurm has it powered down and gives it jobs, but neither ResumeProgram nor gridnap will wake it"
            findings.append(Finding(problem, "boot it or drain it; or name it in settings that are no dry run", lost))
        for name, group in self._cluster.groups.items():
            node = snapshot.nodes.get(name)
            limit_s = node.boot_limit_s if node else None
            if limit_s and (finding := check_resume_timeout(limit_s, boots_s.get(name), self._cluster.poll_s)):
                findings.append(dataclasses.replace(finding, nodes=(name,)))
            if "ssh" in group.sleep and any(word in group.sleep_command for word in ("suspend", "hibernate")):
                problem = "Slurm takes a node back only after a boot, and sleep_command suspends it"
                mend = "power it off, or have it restart `slurmd -b` as it resumes"
                findings.append(Finding(problem, mend, (name,), is_fault=False))
        return findings

    def _fetch(self, node: str) -> ListedNode:
        """Also puts back a drain or a reason that Slurm has lost, whichever daemon's change led to that."""
        known = self._state.listed.get(node)
        if known is None:
            raise GridnapError("Slurm does not list it")
        text = self._commands.show("node", known.name)
        shown = self._doubts.judge(output.parse_node(text, known.name), self._now_s())
        if settings := shown.corrections():
            self._commands.update(shown.name, *settings)
        meant = shown.as_meant()
        # Later the reason proves nothing: newer releases keep it through a RESUME, which ends this state.
        if "POWERING_DOWN" in meant.states and meant.comment == MARK and meant.has_lost_a_drain():
            self._commands.update(meant.name, "State=DRAIN", f"Reason={meant.reason}")
            return dataclasses.replace(meant, states=meant.states | {"DRAIN"})
        return meant


def _suitable_nodes(state: ClusterState, job: Job, nodes: Collection[str]) -> list[str]:
    """By the job's partitions, and by its reason, which names the nodes that it requires and cannot have."""
    partitions = set(job.pool.split(","))
    required = set(state.nodes_of(output.planned_hosts(str(job.request).partition("UnavailableNodes:")[2])))
    in_partition = (node for node in nodes if node in state.listed and partitions & set(state.listed[node].partitions))
    return [node for node in in_partition if node in required or not required]


def _id_of(row: JobRow) -> str:
    return f"{row.id}_{row.tasks}" if row.tasks else row.id
