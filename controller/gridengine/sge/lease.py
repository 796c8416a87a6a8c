"""What gridnap keeps in Grid Engine: its switch, and each claim as an access list that names nodes."""

from collections.abc import Collection, Iterator, Mapping

from controller import names
from controller.errors import GridnapError
from controller.gridengine.protocol import Purged
from controller.gridengine.sge import qconf
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.qhost import GLOBAL, parse_hosts
from controller.gridengine.sge.qstat import SWITCH
from controller.gridengine.sge.reserving import QUOTA_SET
from controller.gridengine.sge.state import CLAIM_PREFIX, OLD_MARK
from controller.gridengine.sge.switch import DEFINITION, NAMES_IN_ONE_CALL, Switch, is_as_defined
from controller.settings.schema import ClusterSettings

_COMPLEXES = {
    SWITCH: (DEFINITION, f"the complex {SWITCH}, and each queue's load threshold on it"),
    OLD_MARK: (f"{OLD_MARK} {OLD_MARK} STRING == NO NO NONE 0", f"the complex {OLD_MARK}"),
}


class SgeLease:
    def __init__(self, commands: Commands, cluster: ClusterSettings) -> None:
        self._commands = commands
        self._cluster = cluster

    def claim_lists(self) -> list[str]:
        return [name for name in self._names("-sul") if name.startswith(CLAIM_PREFIX)]

    def claims(self) -> Mapping[str, Collection[str]]:
        lists = self._tables("-su", self.claim_lists(), "name")
        return {name.removeprefix(CLAIM_PREFIX): qconf.words(own.get("entries", "")) for name, own in lists.items()}

    def acquire(self, holder: str, nodes: Collection[str]) -> None:
        listed = sorted(set(nodes).difference(self.claims().get(holder, ())))
        for at in range(0, len(listed), NAMES_IN_ONE_CALL):
            self._commands.output("qconf", "-au", ",".join(listed[at : at + NAMES_IN_ONE_CALL]), CLAIM_PREFIX + holder)

    def withdraw(self, holder: str) -> None:
        result = self._commands.run("qconf", "-dul", CLAIM_PREFIX + holder)
        if result.status != 0 and holder in self.claims():
            raise GridnapError(f"qconf -dul failed with {result.complaint}")

    def purge(self) -> Purged:
        if QUOTA_SET in self._names("-srqsl"):  # only a crash leaves it
            self._commands.output("qconf", "-drqs", QUOTA_SET)
        switch, removed, kept, others = Switch(self._commands), [], [], list(self._possible_loans())
        complexes, hosts = switch.complexes(), parse_hosts(self._commands.output("qhost", "-xml", "-F"))
        hosts.pop(GLOBAL, None)
        for name in filter(complexes.__contains__, _COMPLEXES):
            definition, what = _COMPLEXES[name]
            marked = [host for host, own in hosts.items() if name in own.fixed | own.remaining]
            if not is_as_defined(complexes[name], definition):
                others.append(f"the complex {name}, which is not as gridnap defines it")
            elif marked:
                kept.append(f"{what}: it still marks {names.fold(marked)}")
            elif self.claims():
                kept.append(f"{what}: another gridnap has claimed other nodes")
            else:
                try:
                    switch.uninstall() if name == SWITCH else switch.remove_complex(name)
                    removed.append(what)
                except GridnapError as error:
                    kept.append(f"{what}: {error}")
        return Purged(removed, kept, others)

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
