"""What gridnap keeps in Grid Engine: the mark's complex, and each claim as an access list that names nodes."""

from collections.abc import Collection, Iterator, Mapping

from controller import names
from controller.errors import GridnapError
from controller.gridengine.protocol import Purged
from controller.gridengine.sge import qconf
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.state import MARK_COMPLEX
from controller.settings.schema import ClusterSettings

MARK_DEFINITION = f"{MARK_COMPLEX} {MARK_COMPLEX} STRING == NO NO NONE 0"
NAMES_IN_ONE_CALL = 300
_CLAIM_PREFIX = "gridnap."
# qconf takes complexes only from a regular file, and only all of them at once.
_REMOVE_COMPLEX = """
all=$("$1" -sc) && file=$(mktemp) || exit
printf '%s\\n' "$all" | grep -v "^$2[[:space:]]" >"$file" && "$1" -Mc "$file"
status=$?; rm -f "$file"; exit $status
"""


class SgeFootprint:
    def __init__(self, commands: Commands, cluster: ClusterSettings) -> None:
        self._commands = commands
        self._cluster = cluster

    def claims(self) -> Mapping[str, Collection[str]]:
        lists = self._tables("-su", [name for name in self._names("-sul") if name.startswith(_CLAIM_PREFIX)], "name")
        return {name.removeprefix(_CLAIM_PREFIX): qconf.words(own.get("entries", "")) for name, own in lists.items()}

    def stake(self, holder: str, nodes: Collection[str]) -> None:
        listed = sorted(set(nodes).difference(self.claims().get(holder, ())))
        for at in range(0, len(listed), NAMES_IN_ONE_CALL):
            self._commands.output("qconf", "-au", ",".join(listed[at : at + NAMES_IN_ONE_CALL]), _CLAIM_PREFIX + holder)

    def withdraw(self, holder: str) -> None:
        result = self._commands.run("qconf", "-dul", _CLAIM_PREFIX + holder)
        if result.status != 0 and holder in self.claims():
            raise GridnapError(f"qconf -dul failed with {result.complaint}")

    def purge(self) -> Purged:
        what, others = f"the complex {MARK_COMPLEX}", list(self._possible_loans())
        if self._cluster.trigger_scheduler:
            others.append("common/schedd_runlog in the cell, to which each wake has added; it can be deleted")
        rows = [line.split() for line in self._commands.qconf("-sc").splitlines()]
        if not (row := next((row for row in rows if row[:1] == [MARK_COMPLEX]), None)):
            return Purged(admins_own=others)
        if row[:7] != MARK_DEFINITION.split()[:7]:
            return Purged(admins_own=[f"{what}, which is not as gridnap defines it", *others])
        hosts = self._tables("-se", ["global", *self._names("-sel")], "hostname")
        if marked := [
            h for h, own in hosts.items() if MARK_COMPLEX in qconf.assignments(own.get("complex_values", ""))
        ]:
            return Purged(kept=[f"{what}: it still marks {names.fold(marked)}"], admins_own=others)
        if self.claims():
            return Purged(kept=[f"{what}: another gridnap has claimed other nodes"], admins_own=others)
        result = self._commands.shell(_REMOVE_COMPLEX, self._commands.locate("qconf"), MARK_COMPLEX)
        if MARK_COMPLEX in qconf.parse_complexes(self._commands.qconf("-sc")):
            return Purged(kept=[f"{what}: qconf -Mc gave {result.complaint}"], admins_own=others)
        return Purged([what], admins_own=others)

    def _possible_loans(self) -> Iterator[str]:
        """Only the journal tells a loan from what an admin has added."""
        known = self._names("-shgrpl") if self._cluster.lending else ()
        for rule in (rule for rule in self._cluster.lending if rule.group in known):
            members = qconf.words(qconf.parse_table(self._commands.qconf("-shgrp", rule.group)).get("hostlist", ""))
            if lendable := list(filter(names.HostIndex(members).find, rule.nodes)):
                yield f"{names.fold(lendable)} in {rule.group}: yours, or a loan made from another state folder"

    def _names(self, flag: str) -> list[str]:
        return self._commands.qconf(flag).split()

    def _tables(self, flag: str, listed: Collection[str], name_key: str) -> dict[str, qconf.Table]:
        words = [word for name in listed for word in (flag, name)]
        return qconf.parse_tables(self._commands.qconf(*words), name_key) if words else {}
