"""What gridnap keeps in OAR: the mark's property, and one for claims, on the first resource of each node."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from controller import names
from controller.gridengine.oar.admission import remove_rule
from controller.gridengine.oar.commands import Commands
from controller.gridengine.oar.conditions import among
from controller.gridengine.oar.config import read_configuration
from controller.gridengine.oar.output import MARK_PROPERTY, Resource, parse_resources
from controller.gridengine.protocol import Purged

CLAIM_PROPERTY = "gridnap_daemon"
RESOURCES_IN_ONE_CALL = 2000
_FIRST_OF_EACH_NODE = "resource_id IN (SELECT MIN(resource_id) FROM resources GROUP BY network_address)"
_WAKE_HOOK = "SCHEDULER_NODE_MANAGER_WAKE_UP_CMD"


class OarFootprint:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def claims(self) -> Mapping[str, Collection[str]]:
        claims = defaultdict(list)
        for resource in self._select(_FIRST_OF_EACH_NODE):
            if holder := resource.properties.get(CLAIM_PROPERTY):
                claims[str(holder)].append(resource.host)
        return dict(claims)

    def stake(self, holder: str, nodes: Collection[str]) -> None:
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

    def _select(self, condition: str) -> list[Resource]:
        return parse_resources(self._commands.output("oarnodes", "-J", "--sql", condition))

    def _set(self, resources: Sequence[Resource], holder: str) -> None:
        for at in range(0, len(resources), RESOURCES_IN_ONE_CALL):
            self._commands.change(among(resources[at : at + RESOURCES_IN_ONE_CALL]), "-p", f"{CLAIM_PROPERTY}={holder}")
