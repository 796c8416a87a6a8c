"""The settings of Slurm that bear on sleeping nodes, and what is wrong with them."""

import math
import re
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from controller.clock import format_duration
from controller.errors import GridnapError
from controller.gridengine.slurm.commands import Commands
from controller.gridengine.slurm.fields import objects
from controller.gridengine.slurm.node_sets import NodeSets, read_node_sets
from controller.model.findings import Finding
from controller.model.privacy import UNKNOWN_PRIVACY, Privacy, Private
from controller.names import fold

LONG_SUSPEND_TIME_S = 365 * 86400
SHORTEST_SUSPEND_TIME_S = 30 * 86400
USUAL_RESUME_TIMEOUT_S = 600
SHORTEST_CONCEIVABLE_BOOT_S = 20
NUDGE_PROGRAM = "gridnap-nudge"
NUDGE_PATH = f"{sysconfig.get_path('scripts')}/{NUDGE_PROGRAM}"
_IDLE_PROGRAMS = ("", "true", NUDGE_PROGRAM)
_PROGRAMS = {"SuspendProgram": "/bin/true", "ResumeProgram": NUDGE_PATH}
_REQUEUE = "requeue_on_resume_failure"


@dataclass(frozen=True)
class Configuration:
    values: Mapping[str, str] = field(default_factory=dict)
    partitions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    node_sets: NodeSets | None = field(default_factory=dict)  # None if they are needed, and cannot be read

    @cached_property
    def masters(self) -> list[str]:
        listed = (value for key, value in self.values.items() if key.startswith("SlurmctldHost"))
        return [*(value.partition("(")[0] for value in listed), *filter(None, [self.text("AccountingStorageHost")])]

    @property
    def primary_controller(self) -> str:
        return self.text("SlurmctldHost[0]").partition("(")[0]

    @property
    def file(self) -> str:
        return self.text("SLURM_CONF")

    @property
    def resume_program(self) -> str:
        return self.text("ResumeProgram")

    @property
    def node_port(self) -> int:
        return int(_seconds(self.values.get("SlurmdPort")) or 6818)

    @property
    def slurm_user(self) -> str:
        return self.text("SlurmUser").partition("(")[0]

    @property
    def hides_cloud_nodes(self) -> bool:
        """Before 23.02, a cloud node vanishes from every listing while it is powered down."""
        return self.text("SLURM_VERSION") < "23" and "cloud" not in self.text("PrivateData")

    def resume_timeout_s(self, partitions: Sequence[str]) -> float | None:
        own = (_seconds(self.partitions.get(name, {}).get("ResumeTimeout")) for name in partitions)
        return max(filter(None, own), default=_seconds(self.values.get("ResumeTimeout")))

    def is_at_least(self, *version: int) -> bool:
        return tuple(map(int, re.findall(r"\d{1,9}", self.text("SLURM_VERSION")))) >= version

    @property
    def has_accounts(self) -> bool:
        return "slurmdbd" in self.text("AccountingStorageType")

    @property
    def requeues_any_batch_job(self) -> bool:
        """When a node that is booting is drained. Before 25.11.7, the parameter holds only at ResumeTimeout."""
        return self.is_at_least(25, 11, 7) and _REQUEUE in self.text("SchedulerParameters").lower()

    @property
    def leaves_waking_to_us(self) -> bool:
        return self.resume_program.rpartition("/")[2] in _IDLE_PROGRAMS

    def text(self, key: str) -> str:
        return self.values.get(key, "").replace("(null)", "")

    def dangers(self) -> Iterator[Finding]:
        """Nothing sleeps while one of these stands."""
        again = ", and restart slurmctld"
        for key, program in _PROGRAMS.items():
            if self.values and not self.text(key):
                problem = f"{key} is not set, so Slurm's power saving is off"
                yield Finding(problem, f"in slurm.conf write {key}={program}{again}")
        times_s = {"": _seconds(self.values.get("SuspendTime"))}
        times_s |= {name: _seconds(values.get("SuspendTime")) for name, values in self.partitions.items()}
        line = f"SuspendTime={LONG_SUSPEND_TIME_S}"
        if self.values and set(times_s.values()) == {None}:
            problem = "SuspendTime is not set to a number, so Slurm's power saving is off"
            yield Finding(problem, f"in slurm.conf write {line}{again}")
        for name, time_s in times_s.items():
            if time_s is not None and time_s < SHORTEST_SUSPEND_TIME_S:
                places = (f" of partition {name}", f"PartitionName={name} ... ") if name else ("", "")
                yield second_decider(time_s, *places)

    def advice(self) -> Iterator[Finding]:
        for key, program in _PROGRAMS.items():
            if self.text(key).rpartition("/")[2] not in _IDLE_PROGRAMS:
                problem = f"{key} is a program of the site's; if it switches nodes, it does so beside gridnap"
                yield Finding(problem, f"in slurm.conf write {key}={program}", is_fault=False)
        if ":" in self.text("SuspendExcNodes"):
            problem = "a count in SuspendExcNodes keeps no node awake, since gridnap chooses the sleeps"
            yield Finding(problem, "set `spare` in gridnap's settings", is_fault=False)
        if self.text("SchedulerType") not in ("", "sched/backfill"):
            problem = "only the backfill scheduler plans jobs ahead, so no node is woken before its job is due"
            yield Finding(problem, "in slurm.conf write SchedulerType=sched/backfill", is_fault=False)
        if self.is_at_least(25, 5) and _REQUEUE not in self.text("SchedulerParameters").lower():
            problem = "a batch job that may not be requeued is lost if its node fails to boot"
            yield Finding(problem, f"in slurm.conf add {_REQUEUE} to SchedulerParameters", is_fault=False)
        yield from self._advice_on_spreading()

    def advice_on_reboots(self, other_nodes: Sequence[str]) -> Iterator[Finding]:
        """With power saving on, a job's reboot goes to ResumeProgram. `other_nodes` are outside our settings."""
        if not (self.resume_program and self.leaves_waking_to_us):
            return
        mend = f"make ResumeProgram a script that does that if SLURM_JOB_ID is set, and then runs {NUDGE_PATH}"
        if self.text("NodeFeaturesPlugins"):
            yield Finding("Slurm has ResumeProgram change a node's features for a job, and gridnap cannot", mend)
        elif other_nodes and self.text("RebootProgram"):
            problem = (
                f"a job with --reboot has ResumeProgram reboot its nodes, and gridnap leaves {fold(other_nodes)} alone"
            )
            yield Finding(problem, mend, is_fault=False)

    @property
    def spreads_jobs(self) -> bool:
        return any(self._advice_on_spreading())

    def _advice_on_spreading(self) -> Iterator[Finding]:
        """Closing nodes is no cure here: Slurm would boot a sleeper rather than wait for one."""
        shared = {name: own for name, own in self.partitions.items() if own.get("OverSubscribe") != "EXCLUSIVE"}
        if not shared or self.text("SelectType") == "select/linear":
            return
        effect = "spreads jobs over nodes instead of packing them, so fewer nodes fall idle"
        if "CR_LLN" in self.text("SelectTypeParameters").split(","):
            mend = "in slurm.conf take CR_LLN out of SelectTypeParameters, and restart slurmctld"
            yield Finding(f"CR_LLN {effect}", mend, is_fault=False)
        for name, own in shared.items():
            if own.get("LLN") == "YES":
                mend = f"in slurm.conf write PartitionName={name} ... LLN=NO, and restart slurmctld"
                yield Finding(f"LLN=YES in partition {name} {effect}", mend, is_fault=False)


def second_decider(suspend_time_s: float, whose: str, place: str) -> Finding:
    problem = f"the SuspendTime{whose} is {format_duration(suspend_time_s)}, which makes Slurm a second decider"
    return Finding(problem, f"in slurm.conf write {place}SuspendTime={LONG_SUSPEND_TIME_S}, and restart slurmctld")


def check_resume_timeout(limit_s: float, boot_s: float | None, poll_s: float) -> Finding | None:
    """Past it Slurm requeues the node's jobs, or ends those that it may not requeue."""
    enough_s = max(USUAL_RESUME_TIMEOUT_S, 60 * math.ceil(3 * (boot_s or 0) / 60))
    mend = f"in slurm.conf write ResumeTimeout={enough_s}, and restart slurmctld"
    if boot_s and limit_s < boot_s + poll_s:
        return Finding(f"ResumeTimeout is {limit_s:g} s, less than a poll and the measured boot time", mend)
    if boot_s and limit_s < 1.5 * boot_s + poll_s:
        return Finding(f"ResumeTimeout is {limit_s:g} s, which a slow boot would pass", mend, is_fault=False)
    if not boot_s and limit_s < USUAL_RESUME_TIMEOUT_S / 2:
        problem = f"ResumeTimeout is {limit_s:g} s, below the boot time of most servers; ours is not measured yet"
        return Finding(problem, mend, is_fault=limit_s < SHORTEST_CONCEIVABLE_BOOT_S)
    return None


def read_configuration(commands: Commands) -> Configuration:
    values = parse_values(commands.show("config"))
    if "SuspendTime" not in values:
        raise GridnapError("scontrol show config shows no SuspendTime")
    partitions = objects(commands.show("partitions"), "PartitionName")
    config = Configuration(values, {partition["PartitionName"]: partition for partition in partitions})
    if config.text("SuspendExcNodes") and config.is_at_least(24, 5):
        return replace(config, node_sets=read_node_sets(commands, config.file, config.text("ClusterName")))
    return config


def parse_values(text: str) -> dict[str, str]:
    return {key: value.strip() for key, value in re.findall(r"^([\w\[\]]+) *= (.*)$", text, re.MULTILINE)}


def _seconds(text: str | None) -> float | None:
    """None for INFINITE, NONE and GLOBAL."""
    found = re.match(r"\d{1,18}", text or "")
    return float(found[0]) if found and int(found[0]) < 0xFFFFFFFE else None


def privacy_of(config: Configuration) -> Privacy:
    """PrivateData's other words, `accounts` and `cloud`, hide nothing that gridnap shows."""
    words = config.values.get("PrivateData", "").split(",")
    return Privacy(frozenset(kind for kind in Private if kind in words), config.slurm_user)


def read_privacy(commands: Commands) -> Privacy:
    values = parse_values(commands.show("config"))
    return privacy_of(Configuration(values)) if "PrivateData" in values else UNKNOWN_PRIVACY
