"""`gridnap forget`, beside a running loop or with none, also for nodes that the settings or the engine no longer have.

The marks go before the record. So whatever cuts it short, the node stays closed or known, and it can be repeated.
"""

import contextlib
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from controller import cycle, names
from controller.allocator.cluster import Cluster
from controller.allocator.node import forgetting
from controller.allocator.node.node import NodeRecord
from controller.allocator.node.states import InService, PowerCycling, PoweringOff
from controller.daemon.claimed_nodes import live_claims
from controller.daemon.executor import ClusterDrivers
from controller.daemon.journal import Journal
from controller.daemon.leadership import DaemonId, this_process
from controller.errors import GridnapError, NotYetError, UsageError
from controller.gridengine.adapter import Adapter
from controller.gridengine.protocol import Engine
from controller.model.actions import Probe
from controller.model.api import Document
from controller.model.snapshot import EngineNode, Snapshot, Standby
from controller.perform import perform
from controller.settings.groups import NodeGroup
from controller.settings.schema import Settings
from controller.state.store import Key

NODES_AT_ONCE = 8
BEGIN_WITHIN_S = 15.0  # the caller waits for the answer, and asks again for the rest
_USUAL_HALT_TIMEOUT_S: float = NodeGroup.model_fields["halt_timeout_s"].default


class Forgetter(NamedTuple):
    settings: Settings
    read_state: Callable[[], contextlib.AbstractContextManager[cycle.State]]
    journal: Journal
    drivers: Mapping[str, ClusterDrivers]
    now: Callable[[], float]

    def forget(self, ranges: str, user: str) -> Document:
        """`left` tells how the engine has each accepted node now. Those in `pending` are to be asked for again."""
        keys = self._find(names.expand(ranges))
        claimed, begin_by_s = self._claimed_by_others(keys), time.monotonic() + BEGIN_WITHIN_S
        left: dict[str, str] = {}
        refused: dict[str, str] = {}
        pending: dict[str, str] = {}

        def forget_one(key: Key) -> None:
            try:
                if key in claimed:
                    raise GridnapError(f"{claimed[key]} has claimed it; run `gridnap forget` there")
                if time.monotonic() > begin_by_s:
                    raise NotYetError("")
                left[key.name] = self._forget(key, user)
            except GridnapError as error:
                (pending if isinstance(error, NotYetError) else refused)[key.name] = str(error)

        with ThreadPoolExecutor(NODES_AT_ONCE, "forget") as pool:
            list(pool.map(forget_one, keys))
        accepted = [key.name for key in keys if key.name in left]
        held = [name for name in accepted if self.settings.node_index.find(name) == name]
        return {"accepted": accepted, "refused": refused, "pending": pending, "left": left, "held": held}

    def _find(self, asked: list[str]) -> list[Key]:
        """In the settings, else in the journal, else by a mark."""
        with self.read_state() as state:
            clusters = [run.cluster for run in state.values()]
            named = [Key("node", cluster.name, name) for cluster in clusters for name in cluster.nodes]
            journalled = list(self.journal.node_records())
        marked = [
            Key("node", cluster.name, name)
            for cluster in clusters
            for name, seen in (cluster.snapshot.nodes.items() if cluster.snapshot else ())
            if seen.mark is not None
        ]
        found: dict[str, Key] = {}
        for keys in marked, journalled, named:
            by_name = {key.name: key for key in keys}
            index = names.HostIndex(by_name)
            found |= {spelled: by_name[name] for spelled in asked if (name := index.find(spelled))}
        if unknown := [name for name in asked if name not in found]:
            blind = "".join(f"; {own.name}: {own.engine_error}" for own in clusters if own.snapshot is None)
            raise UsageError(
                f"{names.fold(unknown)}: not in the settings, and gridnap has no record or mark of it{blind}"
            )
        return list(dict.fromkeys(found[name] for name in asked))

    def _forget(self, key: Key, user: str) -> str:
        with self.read_state() as state:
            if key.cluster not in state:
                self.journal.replace_node(key, None)
                return f"its marks were not looked for, since the settings have no cluster {key.cluster}"
            cluster = state[key.cluster].cluster
            snapshot, node = _current_snapshot(cluster, key.name), cluster.nodes.get(key.name)
            record = node.record if node else self.journal.node_records().get(key, NodeRecord())
        listed_as = key.name if key.name in snapshot.nodes else names.HostIndex(snapshot.nodes).find(key.name)
        seen = snapshot.nodes.get(listed_as or "")
        is_closed = seen and (seen.mark is not None or not isinstance(record.state, InService))
        is_up = self._is_up(cluster, snapshot, seen, record) if seen and is_closed else None
        if node:
            with self.read_state():
                if node.is_acting or node.state is not record.state:
                    raise NotYetError("it is in mid-change")
                forgetting.begin(cluster, node)
        left = ""
        try:
            left = _unmark(self.drivers[key.cluster].engine, snapshot, key.name, seen, record, is_up=is_up)
        finally:
            with self.read_state():
                if node:
                    forgetting.end(cluster, node, self.now())
                if node and left:
                    forgetting.start_anew(cluster, node, user)
                if left:
                    self.journal.replace_node(key, forgetting.blank_record(user, cluster.now) if node else None)
        return left

    def _is_up(self, cluster: Cluster, snapshot: Snapshot, seen: EngineNode, record: NodeRecord) -> bool:
        """Raises unless our close can go now with no harm to a job."""
        node = cluster.nodes.get(seen.name)
        probe = Probe(cluster.name, seen.name, ask_health=node is not None)
        outcome = perform(probe, *self.drivers[cluster.name], self.now)
        if (found := outcome.probe_result) is None:
            raise GridnapError(f"it cannot be probed: {outcome.error}")
        halted_by = record.state.since + (node.group.halt_timeout_s if node else _USUAL_HALT_TIMEOUT_S)
        is_halting = found.answers and isinstance(record.state, PoweringOff | PowerCycling) and self.now() < halted_by
        if is_halting or seen.standby is Standby.PENDING:
            raise NotYetError("it is on its way down")
        if found.is_starting:
            raise NotYetError("its engine daemon is still starting")
        is_disabled = bool(seen.disabled) or seen.disabled_queues >= seen.open_queues | seen.closed_queues
        if found.unhealthy and not is_disabled:
            raise GridnapError(f"it runs and is unhealthy, so disable it in the engine first: {found.unhealthy}")
        if seen.responding and not (found.answers or snapshot.has_standby or is_disabled):
            raise NotYetError("the engine has yet to miss it, and would send it jobs; that can take 5 minutes")
        return found.answers and not (snapshot.needs_boot and seen.standby is not Standby.NO)

    def _claimed_by_others(self, keys: list[Key]) -> dict[Key, DaemonId]:
        claimed: dict[Key, DaemonId] = {}
        for cluster in {key.cluster for key in keys} & self.drivers.keys():
            engine = self.drivers[cluster].engine
            with contextlib.suppress(GridnapError):  # a master that is away stops the rest too
                for holder, hosts in live_claims(engine.lease).items() if isinstance(engine, Adapter) else ():
                    if holder != this_process():
                        index = names.HostIndex(hosts)
                        claimed |= {key: holder for key in keys if key.cluster == cluster and index.find(key.name)}
        return claimed


def _current_snapshot(cluster: Cluster, name: str) -> Snapshot:
    node, reading = cluster.nodes.get(name), cluster.reading
    if reading and (reading.snapshot is None or cluster.engine_error):
        raise GridnapError(f"its marks cannot be taken off, as {cluster.engine_error}")
    if reading is None or reading.snapshot is None or (node and reading.started_at < node.observed.changed_at):
        cluster.wants_reading = True
        raise NotYetError("")
    return reading.snapshot


def _unmark(
    engine: Engine, snapshot: Snapshot, name: str, seen: EngineNode | None, record: NodeRecord, *, is_up: bool | None
) -> str:
    """`is_up` is None if we have not closed it. Returns how the engine has it now."""
    if seen is None:
        engine.unmark_unlisted(name)
        return "the engine does not list it"
    if loan := record.ours.loan:
        engine.recall(seen.name, loan.group)
    if is_up is None:
        return "it had no mark, and the engine has it as before"
    if snapshot.has_standby and not is_up:
        return engine.retire(seen.name)
    if seen.old_mark is not None:
        engine.undo_old_disables(seen.name, (record.ours.old_disables or frozenset()) & seen.old_mark)
    engine.undrain(seen.name, seen.closed_queues, keep_mark=False, job_waits=False)
    if seen.disabled_queues or (seen.disabled and not seen.dropped):
        return "what an admin has disabled stays so"
    return "it is up, and open to jobs" if is_up else "the engine has it as down, and uses it again if it comes up"
