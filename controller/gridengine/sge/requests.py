"""A task's GPUs, project and resources as Grid Engine's requests, and the nodes that offer them. No I/O."""

import difflib
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property, lru_cache

from controller.errors import GridnapError
from controller.gridengine.sge import values
from controller.gridengine.sge.like_hosts import MEMORY_TOTALS
from controller.gridengine.sge.matching import satisfies
from controller.gridengine.sge.qconf import Complex, Table, assignments, words
from controller.gridengine.sge.qhost import GLOBAL
from controller.gridengine.sge.qstat import SWITCH, QueueInstance
from controller.gridengine.sge.state import ClusterState
from controller.gridengine.submitter import ANY_NUMBER, Queue
from controller.model.launching import Shape

_GPU_NAMES = ("gpu", "gpus", "ngpus", "ngpu", "num_gpus")
_INSTEAD = {"h_rt": "give the task a walltime", "slots": "give the task cores", SWITCH: "it is gridnap's own"}
_NUMERIC_TYPES = ("INT", "DOUBLE", "MEMORY", "TIME", "BOOL", "RSMAP")
# The other load values change, so today's tell nothing.
_STATIC_LOADS = frozenset({"arch", "num_proc", "m_core", "m_socket", "m_thread", *MEMORY_TOTALS.values()})
_assignments = lru_cache(maxsize=4096)(assignments)


def gpu_request(state: ClusterState, shape: Shape, slots_per_node: int) -> tuple[str, str]:
    complexes = state.config.complexes.values()
    usual = [own for name in _GPU_NAMES for own in complexes if name in (own.name.lower(), own.shortcut)]
    counted = [
        own for own in complexes if "gpu" in own.name.lower() and own.consumable != "NO" and own.type != "MEMORY"
    ]
    found = [own for own in usual if own.consumable != "NO"] or (counted if len(counted) == 1 else usual)
    if not found:
        raise GridnapError("no complex in `qconf -sc` is known to count GPUs; if one does, ask for it as a resource")
    complex_ = found[0]
    if complex_.consumable == "JOB" and shape.nodes > 1:
        raise GridnapError(
            f"the complex {complex_.name} counts once for a job, so it cannot give GPUs on several nodes"
        )
    each = shape.gpus / slots_per_node if complex_.consumable == "YES" else shape.gpus
    return complex_.name, f"{math.floor(each * 10**6) / 10**6:.12g}"  # rounded down, or three thirds would not fit


def own_requests(state: ClusterState, shape: Shape) -> Iterator[tuple[str, str]]:
    """By their full names."""
    complexes = state.config.complexes
    for name, value in shape.resources:
        complex_ = complexes.get(name) or next((own for own in complexes.values() if own.shortcut == name), None)
        if not complex_:
            close = difflib.get_close_matches(name, complexes.keys() - _INSTEAD.keys(), n=1)
            mend = f"did you mean {close[0]}?" if close else "`qconf -sc` lists them"
            raise GridnapError(f"the engine has no resource {name}; {mend}")
        if complex_.name in _INSTEAD:
            raise GridnapError(f"{name} cannot be asked for as a resource; {_INSTEAD[complex_.name]}")
        try:
            if " " in value:
                raise ValueError("qsub would split it at the space")
            _ = values.number(value) if complex_.type in _NUMERIC_TYPES else values.matches(value, "")
        except ValueError as error:
            raise GridnapError(f"the resource {name} cannot have this value: {error}") from None
        yield complex_.name, value


class Offers:
    """What the queue's instances would give a job if they were up, open and empty."""

    def __init__(self, state: ClusterState, queue: Queue, slots_per_node: int) -> None:
        self._state, self._config, self._slots_per_node = state, state.config, slots_per_node
        self._instances = [own for own in state.listing.queues if own.slots and queue.name in (None, own.queue)]

    def of_resource(self, name: str, asked: str) -> dict[str, int]:
        return self._by_node(lambda instance: self._jobs_held(self._config.complexes[name], asked, instance))

    def of_project(self, project: str) -> dict[str, int]:
        def admits(table: Table) -> bool:
            allowed = words(table.get("projects", ""))
            return project not in words(table.get("xprojects", "")) and (not allowed or project in allowed)

        return self._by_node(lambda own: ANY_NUMBER if all(map(admits, self._tables(own))) else None)

    def without_forced(self, requests: Collection[str]) -> dict[str, int]:
        """A site's defaults may ask for a forced complex, so its nodes are in doubt and not ruled out."""
        unasked = self._config.forced.difference(re.findall(r"[\w.-]+", " ".join(requests)))
        return self._by_node(lambda own: ANY_NUMBER * all(map(unasked.isdisjoint, self._configured(own))))

    def _by_node(self, jobs_held: Callable[[QueueInstance], int | None]) -> dict[str, int]:
        found: dict[str, int] = {}
        for instance in self._instances:
            if (count := jobs_held(instance)) is not None:
                node = self._state.node_of[instance.host]
                found[node] = max(found.get(node, 0), count)
        return found

    def _tables(self, instance: QueueInstance) -> tuple[Table, ...]:
        queue = self._config.instance(instance.queue, instance.host)
        return self._state.host_table(GLOBAL), self._state.host_table(instance.host), queue

    def _configured(self, instance: QueueInstance) -> list[Mapping[str, str]]:
        return [_assignments(table.get("complex_values", "")) for table in self._tables(instance)]

    @cached_property
    def _configured_anywhere(self) -> set[str]:
        return {name for instance in self._instances for own in self._configured(instance) for name in own}

    def _jobs_held(self, complex_: Complex, asked: str, instance: QueueInstance) -> int | None:
        """None if it never suits, and 0 if that cannot be told."""
        name, loads = complex_.name, self._state.report(instance.host).loads
        counted = [own[name] for own in self._configured(instance) if name in own]
        limit = instance.host if name == "hostname" else self._tables(instance)[-1].get(name)
        offers = [*counted, limit] if limit else counted
        if not offers and (static := MEMORY_TOTALS.get(name, name)) in _STATIC_LOADS:
            if static not in loads:
                return 0
            offers = [loads[static]]
        try:
            if not offers:
                if measured := loads.get(name) or self._state.report(GLOBAL).loads.get(name):
                    return ANY_NUMBER * satisfies(complex_, asked, measured)
                return 0 if "u" in instance.state and name not in self._configured_anywhere else None
            if not all(satisfies(complex_, asked, offer) for offer in offers):
                return None
            if complex_.consumable == "NO" or not counted or not (amount := values.number(asked)):
                return ANY_NUMBER
            amount *= self._slots_per_node if complex_.consumable == "YES" and complex_.relop != "EXCL" else 1
            return int(min(min(map(values.number, counted)) / amount, ANY_NUMBER)) or None
        except ValueError:  # a setting that we cannot read
            return 0
