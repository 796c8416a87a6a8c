"""What gridnap keeps in OAR: the mark's property, and one for claims, on the first resource of each node."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from controller import names
from controller.gridengine.oar.admission import remove_rule
from controller.gridengine.oar.commands import Commands
from controller.gridengine.oar.conditions import among, marked
from controller.gridengine.oar.config import read_configuration
from controller.gridengine.oar.output import MARK_PROPERTY, Resource, parse_resources
from controller.gridengine.oar.state import CLOSED, CLOSED_UPTO, by_former_upto
from controller.gridengine.protocol import Purged

CLAIM_PROPERTY = "gridnap_daemon"
RESOURCES_IN_ONE_CALL = 2000
_FIRST_OF_EACH_NODE = "resource_id IN (SELECT MIN(resource_id) FROM resources GROUP BY network_address)"
_WAKE_HOOK = "SCHEDULER_NODE_MANAGER_WAKE_UP_CMD"


class OarLease:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def claims(self) -> Mapping[str, Collection[str]]:
        claims = defaultdict(list)
        for resource in self._select(_FIRST_OF_EACH_NODE):
            if holder := resource.properties.get(CLAIM_PROPERTY):
                claims[str(holder)].append(resource.host)
        return dict(claims)

    def acquire(self, holder: str, nodes: Collection[str]) -> None:
        firsts = {resource.host: resource for resource in self._select(_FIRST_OF_EACH_NODE) if resource.host}
        own = [firsts[host] for host in filter(None, map(names.HostIndex(firsts).find, nodes))]
        if own and CLAIM_PROPERTY not in own[0].properties:
            self._commands.output("oarproperty", "--varchar", "--add", CLAIM_PROPERTY)
        self._set(own, holder)

    def withdraw(self, holder: str) -> None:
        self._set(
            [own for own in self._select(_FIRST_OF_EACH_NODE) if own.properties.get(CLAIM_PROPERTY) == holder], ""
        )

    def purge(self) -> Purged:
        removed, kept = [], []
        known = self._commands.output("oarproperty", "--list").decode(errors="replace").split()
        if MARK_PROPERTY in known:
            self._give_up_nodes_in_maintenance()
        for name in (name for name in (MARK_PROPERTY, CLAIM_PROPERTY) if name in known):
            if hosts := {resource.host for resource in self._select(f"{name} <> ''")}:
                kept.append(f"the property {name}: it is still set on {names.fold(hosts)}")
            elif self.claims():
                kept.append(f"the property {name}: another gridnap has claimed other nodes")
            else:
                self._commands.output("oarproperty", "--delete", name)
                removed.append(f"the property {name}")
        config = read_configuration(self._commands)
        if config.major_version < 3 and not kept:
            removed += remove_rule(self._commands)
        hook = (config.values or {}).get(_WAKE_HOOK)
        return Purged(removed, kept, [f'{_WAKE_HOOK}="{hook}" in oar.conf'] if hook else [])

    def _give_up_nodes_in_maintenance(self) -> None:
        """A release leaves them off, and an admin's `-m off` would bring back a close that nobody opens."""
        is_aside = f"{marked(CLOSED)} AND available_upto = 0 AND last_available_upto = {CLOSED_UPTO}"
        others = {host for hosts in self.claims().values() for host in hosts}
        for upto, alike in by_former_upto([own for own in self._select(is_aside) if own.host not in others]).items():
            changes = "-p", f"last_available_upto={upto}", "-p", f"{MARK_PROPERTY}="
            for batch in _batches(alike):
                self._commands.change(f"{batch} AND {is_aside}", *changes)

    def _select(self, condition: str) -> list[Resource]:
        return parse_resources(self._commands.output("oarnodes", "-J", "--sql", condition))

    def _set(self, resources: Sequence[Resource], holder: str) -> None:
        for batch in _batches(resources):
            self._commands.change(batch, "-p", f"{CLAIM_PROPERTY}={holder}")


def _batches(resources: Sequence[Resource]) -> list[str]:
    return [among(resources[at : at + RESOURCES_IN_ONE_CALL]) for at in range(0, len(resources), RESOURCES_IN_ONE_CALL)]
