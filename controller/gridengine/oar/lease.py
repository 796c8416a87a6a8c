"""What gridnap keeps in OAR: the mark's property, one for claims on each node's first resource, and a rule."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from controller import names
from controller.errors import GridnapError
from controller.gridengine.commands import batches
from controller.gridengine.oar.commands import Commands, among, marked
from controller.gridengine.oar.config import WAKE_HOOK, read_configuration
from controller.gridengine.oar.output import CLOSED_UPTO, MARK_PROPERTY, Mark, Resource
from controller.gridengine.parsing import grouped
from controller.gridengine.protocol import Purged

CLAIM_PROPERTY = "gridnap_daemon"
RESOURCES_IN_ONE_CALL = 2000
_FIRST_OF_EACH_NODE = "resource_id IN (SELECT MIN(resource_id) FROM resources GROUP BY network_address)"
# An admission rule that keeps new reservations off the sleepers that gridnap has closed.
# OAR ignores available_upto for reservations. It heeds drain, but an admin's drain on top of ours would leave no trace.
_TITLE = "# gridnap: no new reservation on a sleeper that it has closed"
_RULE = f"""{_TITLE}
if ($reservationField ne "None") {{
    my $earlier = $jobproperties_applied_after_validation;
    $jobproperties_applied_after_validation = ($earlier eq "" ? "" : "($earlier) AND ")
        . "(state <> 'Absent' OR available_upto <> 1)";
}}
"""
# The program reads the file as oar. The priority puts the rule after those that overwrite the variable.
_ADD = """PATH=$PATH:/usr/sbin:/usr/local/sbin; file=$(mktemp) || exit; trap 'rm -f "$file"' EXIT
printf %s "$1" >"$file" && chmod 644 "$file" && oaradmissionrules --new --priority 1000 --from-file "$file"
"""


class OarLease:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def claims(self) -> Mapping[str, Collection[str]]:
        claims = defaultdict(list)
        for resource in self._commands.select(_FIRST_OF_EACH_NODE):
            if holder := resource.properties.get(CLAIM_PROPERTY):
                claims[str(holder)].append(resource.host)
        return dict(claims)

    def acquire(self, holder: str, nodes: Collection[str]) -> None:
        firsts = {resource.host: resource for resource in self._commands.select(_FIRST_OF_EACH_NODE) if resource.host}
        own = [firsts[host] for host in filter(None, map(names.HostIndex(firsts).find, nodes))]
        if own and CLAIM_PROPERTY not in own[0].properties:
            self._commands.output("oarproperty", "--varchar", "--add", CLAIM_PROPERTY)
        self._set(own, holder)

    def withdraw(self, holder: str) -> None:
        firsts = self._commands.select(_FIRST_OF_EACH_NODE)
        self._set([own for own in firsts if own.properties.get(CLAIM_PROPERTY) == holder], "")

    def purge(self) -> Purged:
        removed, kept = [], []
        known = self._commands.output("oarproperty", "--list").decode(errors="replace").split()
        if MARK_PROPERTY in known:
            self._give_up_nodes_in_maintenance()
        for name in (name for name in (MARK_PROPERTY, CLAIM_PROPERTY) if name in known):
            if hosts := {resource.host for resource in self._commands.select(f"{name} <> ''")}:
                kept.append(f"the property {name}: it is still set on {names.fold(hosts)}")
            elif self.claims():
                kept.append(f"the property {name}: another gridnap has claimed other nodes")
            else:
                self._commands.output("oarproperty", "--delete", name)
                removed.append(f"the property {name}")
        config = read_configuration(self._commands)
        if config.major_version < 3 and not kept:
            for rule_id in _rule_ids(self._commands):
                self._commands.output("oaradmissionrules", "--delete", rule_id)
                removed.append(f"the admission rule {rule_id}")
        return Purged(removed, kept, [f'{WAKE_HOOK}="{config.wake_hook}" in oar.conf'] if config.wake_hook else [])

    def _give_up_nodes_in_maintenance(self) -> None:
        """A release leaves them off, and an admin's `-m off` would bring back a close that nobody opens."""
        is_aside = f"{marked(Mark.CLOSED)} AND available_upto = 0 AND last_available_upto = {CLOSED_UPTO}"
        others = {host for hosts in self.claims().values() for host in hosts}
        unclaimed = (own for own in self._commands.select(is_aside) if own.host not in others)
        for upto, alike in grouped(unclaimed, Resource.kept_upto).items():
            changes = "-p", f"last_available_upto={upto}", "-p", f"{MARK_PROPERTY}="
            for batch in batches(alike, RESOURCES_IN_ONE_CALL):
                self._commands.change(f"{among(batch)} AND {is_aside}", *changes)

    def _set(self, resources: Sequence[Resource], holder: str) -> None:
        for batch in batches(resources, RESOURCES_IN_ONE_CALL):
            self._commands.change(among(batch), "-p", f"{CLAIM_PROPERTY}={holder}")


def add_admission_rule(commands: Commands) -> None:
    """OAR 3 needs none, since it gives no reservation a node beyond its available_upto."""
    if read_configuration(commands).major_version < 3 and not _rule_ids(commands):
        result = commands.shell(_ADD, _RULE)
        if not _rule_ids(commands):
            raise GridnapError(f"oaradmissionrules has added no rule: {result.complaint}")


def _rule_ids(commands: Commands) -> list[str]:
    listing = commands.output("oaradmissionrules", "--show-all").decode(errors="replace")
    return re.findall(rf"RULE #(\d+)\n{re.escape(_TITLE)}$", listing, re.MULTILINE)
