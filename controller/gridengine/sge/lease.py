"""What gridnap keeps in Grid Engine: its switch, and each claim as an access list that names nodes."""

from collections.abc import Collection, Iterator, Mapping

from controller import names
from controller.errors import GridnapError
from controller.gridengine.commands import batches
from controller.gridengine.protocol import Purged
from controller.gridengine.sge import qconf
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.qhost import GLOBAL, parse_hosts
from controller.gridengine.sge.qstat import SWITCH
from controller.gridengine.sge.questions import Questions
from controller.gridengine.sge.state import CLAIM_PREFIX, OLD_MARK
from controller.gridengine.sge.switch import DEFINITION, NAMES_IN_ONE_CALL, Switch, is_as_defined
from controller.settings.schema import ClusterSettings

_QUOTA_SET = "gridnap_retry"
# qconf takes a quota only from a regular file. The first removal is for what a crash has left.
_ADD_AND_REMOVE_QUOTA = """
file=$(mktemp) || exit
"$1" -drqs "$2" >/dev/null 2>&1
printf '{\\nname %s\\nenabled FALSE\\nlimit users %s to slots=999999\\n}\\n' "$2" "$3" >"$file" &&
    "$1" -Arqs "$file" && "$1" -drqs "$2"
status=$?; rm -f "$file"; exit $status
"""
_COMPLEXES = {
    SWITCH: (DEFINITION, f"the complex {SWITCH}, and each queue's load threshold on it"),
    OLD_MARK: (f"{OLD_MARK} {OLD_MARK} STRING == NO NO NONE 0", f"the complex {OLD_MARK}"),
}


class SgeLease:
    def __init__(self, commands: Commands, cluster: ClusterSettings) -> None:
        self._commands = commands
        self._cluster = cluster
        self._questions: Questions | None = None

    def claims(self) -> Mapping[str, Collection[str]]:
        questions = Questions(self._commands, self._questions)
        words = [word for name in _claim_lists(questions) for word in ("-su", name)]
        lists = qconf.parse_tables(questions.qconf(*words), "name") if words else {}
        self._questions = questions
        return {name.removeprefix(CLAIM_PREFIX): qconf.words(own.get("entries", "")) for name, own in lists.items()}

    def acquire(self, holder: str, nodes: Collection[str]) -> None:
        for batch in batches(sorted(set(nodes).difference(self.claims().get(holder, ()))), NAMES_IN_ONE_CALL):
            self._commands.output("qconf", "-au", ",".join(batch), CLAIM_PREFIX + holder)

    def withdraw(self, holder: str) -> None:
        result = self._commands.run("qconf", "-dul", CLAIM_PREFIX + holder)
        if result.status != 0 and holder in self.claims():
            raise GridnapError(f"qconf -dul failed with {result.complaint}")

    def purge(self) -> Purged:
        if _QUOTA_SET in self._commands.qconf("-srqsl").split():  # only a crash leaves it
            self._commands.output("qconf", "-drqs", _QUOTA_SET)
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
                    switch.uninstall() if name == SWITCH else switch.define_complex(name, "")
                    removed.append(what)
                except GridnapError as error:
                    kept.append(f"{what}: {error}")
        return Purged(removed, kept, others)

    def retry_reservations(self) -> None:
        """Once Son of Grid Engine has failed to reserve for a `-R y` job, it skips all like jobs until none is left.

        `qalter -R y` therefore helps only a job that has no like. But the scheduler forgets all such failures when an
        access list comes into use or goes out of use. Nothing else uses a claim's, so a disabled quota that names it
        does that, and changes no job.
        """
        if not (users := ",".join(f"@{name}" for name in _claim_lists(self._commands))):
            raise GridnapError("the access list of gridnap's claim is missing")
        result = self._commands.shell(_ADD_AND_REMOVE_QUOTA, self._commands.locate("qconf"), _QUOTA_SET, users)
        if result.status != 0:
            raise GridnapError(f"qconf could not add and remove the quota {_QUOTA_SET}: {result.complaint}")

    def _possible_loans(self) -> Iterator[str]:
        """Only the journal tells a loan from what an admin has added."""
        known = self._commands.qconf("-shgrpl").split() if self._cluster.lending else ()
        for rule in (rule for rule in self._cluster.lending if rule.group in known):
            members = qconf.words(qconf.parse_table(self._commands.qconf("-shgrp", rule.group)).get("hostlist", ""))
            if lendable := list(filter(names.HostIndex(members).find, rule.nodes)):
                yield f"{names.fold(lendable)} in {rule.group}: yours, or a loan made from another state folder"


def _claim_lists(source: Commands | Questions) -> list[str]:
    return [name for name in source.qconf("-sul").split() if name.startswith(CLAIM_PREFIX)]
