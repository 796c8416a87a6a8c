"""What Grid Engine would be like with more hosts in a host group. No I/O."""

import dataclasses
from collections.abc import Collection
from typing import cast

from controller.gridengine.sge import values
from controller.gridengine.sge.qconf import words
from controller.gridengine.sge.qstat import QueueInstance
from controller.gridengine.sge.state import ClusterState
from controller.model.snapshot import Snapshot


class SgeLoans:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._state = cast(ClusterState, snapshot.detail)

    def problem(self, queue: str, group: str) -> str:
        config = self._state.config
        if queue not in config.queues:
            return f"there is no queue {queue}"
        if group not in config.host_groups:
            return f"there is no host group {group}"
        members = words(config.queues[queue].get("hostlist", ""))
        for member in members:  # it grows by the members of nested groups
            members += [m for m in words(config.host_groups.get(member, {}).get("hostlist", "")) if m not in members]
        return "" if group in members else f"the hostlist of queue {queue} does not have {group}"

    def is_in_use(self, queue: str, node: str) -> bool:
        instances = self._state.instances.get(self._state.host_of.get(node, ""), ())
        return any(instance.queue == queue and instance.slots_used for instance in instances)

    def as_if(self, queue: str, group: str, nodes: Collection[str]) -> Snapshot:
        state = self._state
        hosts = [state.host_of[node] for node in nodes]
        groups = state.config.host_groups
        members = " ".join([*words(groups[group].get("hostlist", "")), *hosts])
        config = dataclasses.replace(state.config, host_groups={**groups, group: {"hostlist": members}})
        added = (
            QueueInstance(
                queue,
                host,
                int(values.number(config.instance(queue, host).get("slots", "1"))),
                0,
                "" if self._snapshot.nodes[state.node_of[host]].responding else "u",
            )
            for host in hosts
        )
        listing = dataclasses.replace(state.listing, queues=(*state.listing.queues, *added))
        return dataclasses.replace(self._snapshot, detail=dataclasses.replace(state, listing=listing, config=config))
