"""The nodes that slurm.conf keeps awake. Slurm applies that only to its own timer, but it is the admin's wish."""

import re
from collections.abc import Iterator, Sequence

from controller import names
from controller.gridengine.parsing import duration_s
from controller.gridengine.slurm.config import SHORTEST_SUSPEND_TIME_S, Configuration, second_decider
from controller.gridengine.slurm.node import ListedNode
from controller.gridengine.slurm.output import host_list
from controller.model.findings import Finding
from controller.model.snapshot import Standby

# A node in one of the others is left alone anyway, or is in it by our own doing.
_STATES_IN_SERVICE = frozenset({"CLOUD", "DYNAMIC_FUTURE", "DYNAMIC_NORM", "PLANNED", "RESERVED"})
_NEVER = ("INFINITE", "UNLIMITED", "-1", str(0xFFFFFFFF))


class Exclusions:
    def __init__(self, config: Configuration, nodes: Sequence[ListedNode]) -> None:
        self._config, self._nodes = config, nodes
        self._partitions = set(config.text("SuspendExcParts").split(","))
        # Slurm takes any case, and a word's beginning.
        words = tuple(re.findall(r"\w+", config.text("SuspendExcStates").upper()))
        self._states = {state for state in _STATES_IN_SERVICE if state.startswith(words)}
        self._names, self._problem = set[str](), ""
        try:
            self._names = self._read_names()
        except ValueError as error:
            self._problem = str(error)

    def _read_names(self) -> set[str]:
        """Names with a `:count` mean only that so many of them stay up."""
        written, known = self._config.text("SuspendExcNodes"), {node.name for node in self._nodes}
        if not self._config.is_at_least(24, 5):  # a count may be for all the names before it
            written = re.sub(r"^.*:\d+,?", "", written)
        terms = re.split(r",(?![^\[]*\])", written)
        listed = _hosts(",".join(term.removesuffix(":0") for term in terms if not re.search(r":0*[1-9]", term)), known)
        if self._config.node_sets is None and (unknown := listed - known):
            raise ValueError(f"{min(unknown)} is no node, and {self._config.file} cannot be read for its NodeSets")
        for name, values in (self._config.node_sets or {}).items():
            if name in listed:
                listed |= _hosts(values.get("nodes", ""), known)
                listed |= {node.name for node in self._nodes if values.get("feature") in node.features}
        return listed

    def reason(self, node: ListedNode) -> str:
        """Nothing for one that is off already, since Slurm still gives it jobs."""
        if node.standby() in (Standby.PARKED, Standby.CALLED):
            return ""
        if node.name in self._names:
            return "it is among Slurm's SuspendExcNodes"
        if not self._partitions.isdisjoint(node.partitions):
            return "its partition is among Slurm's SuspendExcParts"
        if states := node.states & self._states:
            return f"its state {min(states)} is among Slurm's SuspendExcStates"
        if node.suspend_time in _NEVER:
            return "its SuspendTime in Slurm is INFINITE"
        times = (self._config.partitions.get(name, {}).get("SuspendTime") for name in node.partitions)
        has_own_time = duration_s(node.suspend_time) is not None
        return "its partition's SuspendTime in Slurm is INFINITE" if "INFINITE" in times and not has_own_time else ""

    def dangers(self) -> Iterator[Finding]:
        """Nothing sleeps while one of these stands."""
        if self._problem:
            mend = "in slurm.conf write it as a list of hosts, and restart slurmctld"
            yield Finding(f"gridnap cannot read SuspendExcNodes: {self._problem}", mend)
        times_s = {node.name: duration_s(node.suspend_time) for node in self._nodes if node.suspend_time}
        if short_s := {name: own for name, own in times_s.items() if own is not None and own < SHORTEST_SUSPEND_TIME_S}:
            nodes = names.fold(short_s)
            yield second_decider(min(short_s.values()), f" of {nodes}", f"NodeName={nodes} ... ")


def _hosts(written: str, known: set[str]) -> set[str]:
    return set(known if written.upper() == "ALL" else host_list(written))
