"""Submitted work in the words of sbatch, scancel and scontrol."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from controller import names
from controller.errors import GridnapError
from controller.gridengine.parsing import duration_s, while_parsing
from controller.gridengine.slurm import requests
from controller.gridengine.slurm.state import ClusterState
from controller.gridengine.submitter import (
    ANY_NUMBER,
    PriorityChange,
    Question,
    Queue,
    Submitter,
    dry_run,
    no_such_queue,
    within_limit,
)
from controller.gridengine.time_limits import TimeLimits
from controller.model.jobs import Job
from controller.model.launching import Shape
from controller.model.snapshot import Snapshot
from controller.runner.local import Result
from controller.settings.pools import PoolSettings

MAX_HOST_LIST = 50_000  # characters
_LASTING_REFUSAL = (
    r"Invalid (account|qos|license|feature|generic res).*|Requested time limit is invalid.*|\w*MaxWall\w*"
)
_UNSET_MEMORY_MB = 1
_HIGHEST_PRIORITY = 0xFFFFFFFD
_LOWEST_NICE = -0x7FFFFFFD
# The first that fits is used. priority/basic counts down from 65,535 under the top, and would wrap round.
_NICE_STEPS = (1_000_000_000, 60_000)
# Only a job that may be requeued survives a failed boot. With --wrap, sbatch does not read the script for directives.
_FIXED = ("--parsable", "--requeue", "--chdir=/", "--output=/dev/null", "--error=/dev/null", "--wrap")

_fold = functools.lru_cache(maxsize=64)(names.fold)


class SlurmSubmitter(Submitter):
    submit_program = "sbatch"
    last_words = ("--job-name={name}", *_FIXED)
    job_id_line = r"(?:Submitted batch job )?(\d+)(?:;\S+)?"
    cancel_program = "scancel"
    harmless_cancel_line = "Invalid job id specified|already completing or completed"
    job_variable_pattern = "SLURMD?_.*"
    plainly_named_variables = ("SLURM_CONF",)
    passes_on_limits = True

    def _read_queue(self, snapshot: Snapshot, name: str | None) -> Queue:
        state = ClusterState.of(snapshot)
        partitions = state.config.partitions
        name = name or next((own for own, values in partitions.items() if values.get("Default") == "YES"), None)
        if name is None:
            raise GridnapError("Slurm has no default partition; set the pool's queue")
        slots = {node: listed.cpus for node, listed in state.listed.items() if name in listed.partitions}
        if not slots and name not in partitions:
            raise no_such_queue(name, list(partitions))
        return Queue(name, slots, {node: count for node, count in slots.items() if not snapshot.nodes[node].disabled})

    def _options(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> list[str]:
        state = ClusterState.of(snapshot)
        # Else sbatch overwrites the user's limits in SLURM_RLIMIT_* with its own, which the daemon's hard ones cap.
        # The node still applies only those that PropagateResourceLimits names.
        words = ["--propagate=NONE", f"--partition={queue.name}", f"--nodes={shape.nodes}"]
        if shape.nodes > 1:
            words.append(f"--ntasks-per-node={shape.cores}")
        else:
            words += ["--ntasks=1", f"--cpus-per-task={shape.cores}"]
        if shape.memory_mb:
            words += _memory(state, pool, shape, queue)
        if walltime_s := shape.walltime_s or pool.walltime_s:
            words.append(f"--time={math.ceil(walltime_s / 60)}")
        allowed, barred = queue.split_by_only_on(shape)
        if barred:
            # A job gets every node of its --nodelist.
            flag, nodes = ("--nodelist", allowed) if len(allowed) == shape.nodes else ("--exclude", barred)
            listed = _fold(tuple(state.listed[node].name for node in nodes))
            words.append(f"{flag}={within_limit(listed, MAX_HOST_LIST)}")
        return [*words, *requests.options(shape), *(pool.options or ()), *shape.words]

    def _offers(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> dict[str, dict[str, int]]:
        if any(re.match("-p|--part", word) for word in (*(pool.options or ()), *shape.words)):
            return {}  # it goes to other nodes than the queue's
        state, tests = ClusterState.of(snapshot), requests.tests(shape)
        if shape.memory_mb and _memory(state, pool, shape, queue):
            is_counted = "MEMORY" in state.config.text("SelectTypeParameters").upper()
            most = 1 if is_counted else ANY_NUMBER
            tests[f"{shape.memory_mb} MB"] = lambda node: node.memory_mb // shape.memory_mb * most
        return {
            said: {node: count for node in queue.slots if (count := jobs_held(state.listed[node]))}
            for said, jobs_held in tests.items()
        }

    def questions(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> Iterator[Question]:
        if shape.project or shape.resources or (shape.walltime_s and ClusterState.of(snapshot).config.has_accounts):
            options = self._request(snapshot, pool, shape).options
            yield dry_run(["sbatch", "--test-only", *options, *_FIXED, "true"], _LASTING_REFUSAL)
        limits = self._time_limits(snapshot, pool, shape, self._queue_for(snapshot, pool, shape))
        try:
            limits._replace(is_certain=True).walltime_s(shape, pool)
        except GridnapError as error:  # which --test-only does not tell
            words = ["sacctmgr", "--noheader", "--parsable2", "show", "qos", "format=Name,Flags"]
            yield Question(words, functools.partial(_unless_a_qos_lifts_it, str(error)))

    def _time_limits(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> TimeLimits:
        config = ClusterState.of(snapshot).config
        limit_s = duration_s(config.partitions.get(queue.name or "", {}).get("MaxTime", ""))
        if not limit_s or any(
            re.match("-[pt]|--part|--time(=|$)", word) for word in (*(pool.options or ()), *shape.words)
        ):
            return TimeLimits()
        return TimeLimits({limit_s}, is_certain=not config.has_accounts)  # a QOS may lift MaxTime

    def limit_prefix(self, words: Sequence[str]) -> str:
        is_overruled = sum(word.startswith("--propagate") for word in words) > 1  # by the pool's options
        return "" if is_overruled else "SLURM_RLIMIT_"

    def priorities(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        """By Nice: a Priority that is set outright never ages again, and cannot be put back."""
        waiting = {job.id for job in jobs if job.waiting_tasks}
        changes = {}
        for job, (nice, priority) in (self._standings() if waiting else {}).items():
            room = min(_HIGHEST_PRIORITY - priority, nice - _LOWEST_NICE)
            if job in waiting and priority and (step := next((step for step in _NICE_STEPS if step <= room), 0)):
                changes[job] = str(PriorityChange("Nice", nice, nice - step))
        return changes

    def _standings(self) -> dict[str, tuple[int, int]]:
        """Nice and priority. An array whose tasks differ in Nice is left out, as one value would not put it back."""
        listing = self._commands.output("squeue", "--noheader", "--Format", "ArrayJobID:|,Nice:|,PriorityLong:|")
        rows = defaultdict(set)
        with while_parsing("the output of squeue"):
            for line in listing.decode(errors="replace").splitlines():
                job, nice, priority, _ = line.split("|")
                rows[job.strip()].add((int(nice), int(priority)))
        return {job: max(own) for job, own in rows.items() if min(own)[0] == max(own)[0]}

    def _current_priorities(self, field: str) -> Mapping[str, int]:
        return {job: nice for job, (nice, _) in self._standings().items()}

    def _set_priority(self, field: str, job_ids: Sequence[str], value: int) -> Result:
        return self._commands.run("scontrol", "update", f"JobId={','.join(job_ids)}", f"{field}={value}")


def _unless_a_qos_lifts_it(refusal: str, status: int, listing: str) -> str:
    return refusal if status == 0 and "|" in listing and "PartitionTimeLimit" not in listing else ""


def _memory(state: ClusterState, pool: PoolSettings, shape: Shape, queue: Queue) -> list[str]:
    if pool.memory_resource not in (None, "mem", "mem-per-cpu"):
        raise GridnapError(f"the pool's memory_resource is {pool.memory_resource}; with Slurm write mem or mem-per-cpu")
    largest_mb = max(state.listed[node].memory_mb for node in queue.slots)
    if largest_mb <= _UNSET_MEMORY_MB and not pool.memory_resource:
        return []
    if largest_mb < shape.memory_mb:
        raise GridnapError(f"it needs {shape.memory_mb} MB, and the largest RealMemory in {queue.name} is {largest_mb}")
    if pool.memory_resource == "mem-per-cpu":
        return [f"--mem-per-cpu={math.ceil(shape.memory_mb / shape.cores)}M"]
    return [f"--mem={shape.memory_mb}M"]
