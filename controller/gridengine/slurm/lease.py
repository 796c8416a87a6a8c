"""What gridnap keeps in Slurm: a claim in the Extra of each node that has no other use for it."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from controller import names
from controller.gridengine.commands import batches
from controller.gridengine.protocol import Purged
from controller.gridengine.slurm.commands import Commands, read_nodes
from controller.gridengine.slurm.config import read_configuration
from controller.gridengine.slurm.fields import objects
from controller.gridengine.slurm.node import MARK, OUR_REASONS, WOKEN_REASON
from controller.gridengine.slurm.output import present
from controller.gridengine.slurm.prolog import PROGRAM, prologs_with_ours
from controller.gridengine.unreadable import STRICT, Skipped

NAMES_IN_ONE_CALL = 1000
_POWER_SETTINGS = ("SuspendProgram", "ResumeProgram", "SuspendTime", "ResumeTimeout")


class SlurmLease:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def claims(self) -> Mapping[str, Collection[str]]:
        claims = defaultdict(list)
        for node, shown in self._shown().items():
            if holder := _holder(shown):
                claims[holder].append(node)
        return dict(claims)

    def acquire(self, holder: str, nodes: Collection[str]) -> None:
        shown = self._shown()
        own = filter(None, map(names.HostIndex(shown).find, nodes))
        # JSON, which extra_constraints demands of every Extra.
        self._set([node for node in own if _is_free(shown[node])], f'{{"{MARK}":"{holder}"}}')

    def withdraw(self, holder: str) -> None:
        # The update would erase the only trace of an admin's drain. Such a claim goes once the drain is back.
        nodes = read_nodes(self._commands, Skipped())
        spared = {node.name for node in nodes if node.comment == MARK and node.has_lost_a_drain()}
        self._set([node for node in self.claims().get(holder, ()) if node not in spared], "")

    def purge(self) -> Purged:
        nodes, kept = read_nodes(self._commands, STRICT), []
        if marked := [n.name for n in nodes if n.has_our_text()]:
            kept.append(f"the comment or the reason that still marks {names.fold(marked)}")
        config = read_configuration(self._commands)
        values = config.values
        lines = [f"{key}={values[key].removesuffix(' sec')}" for key in _POWER_SETTINGS if present(values.get(key))]
        others = [f"{', '.join(lines)} in slurm.conf"] if present(values.get("ResumeProgram")) else []
        for program in prologs_with_ours(config, self._commands):
            others.append(f"PrologSlurmctld={program} in slurm.conf; take {PROGRAM} out of use before you delete it")
        if woken := [node.name for node in nodes if node.reason == WOKEN_REASON]:
            others.append(f'the reason "{WOKEN_REASON}" on {names.fold(woken)}, which this Slurm cannot clear')
        return Purged(kept=kept, admins_own=others)

    def _shown(self) -> dict[str, dict[str, str]]:
        return {node["NodeName"]: node for node in objects(self._commands.show("nodes"), "NodeName")}

    def _set(self, nodes: list[str], extra: str) -> None:
        for batch in batches(nodes, NAMES_IN_ONE_CALL):
            self._commands.update(",".join(batch), f"Extra={extra}")


def _holder(shown: Mapping[str, str]) -> str:
    found = re.fullmatch(rf'\{{"{MARK}":"([\w.-]+)"\}}', shown.get("Extra", ""))
    return found[1] if found else ""


def _is_free(shown: Mapping[str, str]) -> bool:
    """Any update erases the reason of a node that is in service."""
    reason, states = present(shown.get("Reason")), shown.get("State", "").split("+")
    is_ours = reason.rsplit(" [", 1)[0] in (*OUR_REASONS, WOKEN_REASON)  # who gave it, and when, may follow
    would_lose_reason = reason and not is_ours and not {"DRAIN", "DOWN", "FAIL"}.intersection(states)
    return bool(_holder(shown) or not present(shown.get("Extra"))) and not would_lose_reason
