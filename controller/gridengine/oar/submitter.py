"""Submitted work in the words of oarsub and oardel."""

import math
from collections.abc import Sequence

from controller.errors import GridnapError
from controller.gridengine.oar.output import Resource
from controller.gridengine.oar.requests import Requests, cores_of, host_list
from controller.gridengine.oar.state import ClusterState
from controller.gridengine.submitter import ANY_NUMBER, Queue, Submitter, within_limit
from controller.model.launching import Shape
from controller.model.snapshot import Snapshot
from controller.settings.pools import PoolSettings

MAX_HOST_CONDITION = 50_000  # characters; the whole request must fit a column of 64 KiB
_SURELY_MEGABYTES = 4096  # sites write `mem` in either unit


class OarSubmitter(Submitter):
    """A job has no priority in OAR, and no command moves it to another queue."""

    submit_program = "oarsub"
    last_words = ("--name", "{name}", "-d", "/", "-O", "/dev/null", "-E", "/dev/null")
    job_id_line = r"OAR_JOB_ID\s*=\s*([1-9]\d*)"  # a refusal gives 0 or less
    cancel_program = "oardel"
    harmless_cancel_line = (
        r"^Deleting the job = \d+ \.\.\.(ERROR\.|REGISTERED\.)?$|^ERROR\.$|already killed|will be deleted"
        r"|Job does not exist|get_job.* No row was found"
    )
    job_variable_pattern = "OAR(_.*|DIR|USER|CONFFILE|XAUTHLOCATION|DO_.*)"

    def _read_queue(self, snapshot: Snapshot, name: str | None) -> Queue:
        """OAR's queues have no nodes of their own, and no reading lists them."""
        resources_of, nodes = ClusterState.of(snapshot).resources_of, snapshot.nodes.values()
        slots = {node.name: count for node in nodes if (count := node.slots or len(cores_of(resources_of[node.name])))}
        return Queue(name, slots, {node.name: node.slots for node in nodes if node.slots and not node.disabled})

    def _options(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> list[str]:
        state = ClusterState.of(snapshot)
        own = Requests(state, shape)
        request = f"/network_address={shape.nodes}{own.level}"
        if walltime_s := math.ceil(shape.walltime_s or pool.walltime_s or 0):
            request += f",walltime={walltime_s // 3600}:{walltime_s // 60 % 60:02}:{walltime_s % 60:02}"
        others, conditions = _without_conditions([*(pool.options or ()), *shape.words])
        if shape.memory_mb and (name := _memory_property(state, pool, shape.memory_mb, queue)):
            conditions.append(f"{name} >= {shape.memory_mb}")
        conditions += own.conditions
        allowed, barred = queue.split_by_only_on(shape)
        if barred:
            test, nodes = ("IN", allowed) if len(allowed) <= len(barred) else ("NOT IN", barred)
            hosts = host_list([state.resources_of[node][0] for node in nodes])
            conditions.append(within_limit(f"network_address {test} ({hosts})", MAX_HOST_CONDITION))
        queue_name = pool.best_effort_queue if shape.best_effort else pool.queue
        return [
            *("-l", request),
            *(["-q", queue_name] if queue_name else []),
            *(["-t", "besteffort"] if shape.best_effort else []),
            *(["-p", " AND ".join(f"({condition})" for condition in conditions)] if conditions else []),
            *([f"--project={shape.project}"] if shape.project else []),
            *others,
        ]

    def _offers(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> dict[str, dict[str, int]]:
        state = ClusterState.of(snapshot)
        offers = Requests(state, shape).offers
        if shape.memory_mb and (name := _memory_property(state, pool, shape.memory_mb, queue)):
            large = (node for node in queue.slots if _size(state.resources_of[node], name) >= shape.memory_mb)
            offers[f"{shape.memory_mb} MB"] = dict.fromkeys(large, ANY_NUMBER)
        return offers


def _without_conditions(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Of several -p, oarsub would keep only the last."""
    others, conditions, rest = [], [], iter(words)
    for word in rest:
        if word in ("-p", "--property"):
            conditions.append(next(rest, ""))
        elif word.startswith("--property="):
            conditions.append(word.partition("=")[2])
        else:
            others.append(word)
    return others, list(filter(None, conditions))


def _memory_property(state: ClusterState, pool: PoolSettings, memory_mb: int, queue: Queue) -> str:
    """OAR counts no memory, so this only picks nodes that are large enough."""
    for name in [pool.memory_resource] if pool.memory_resource else ["memnode", "mem"]:
        sizes = [size for node in queue.slots if (size := _size(state.resources_of[node], name))]
        if not sizes or (name == "mem" and not pool.memory_resource and min(sizes) < _SURELY_MEGABYTES):
            continue
        if max(sizes) < memory_mb:
            raise GridnapError(f"it needs {memory_mb} MB, and the largest {name} of any node is {max(sizes)}")
        return name
    if pool.memory_resource:
        raise GridnapError(f"the pool's memory_resource, {pool.memory_resource}, is not a number on any node")
    return ""


def _size(resources: Sequence[Resource], name: str) -> int:
    written = str(cores_of(resources)[0].properties.get(name))
    return int(written) if written.isdecimal() else 0
