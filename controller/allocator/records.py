"""What the journal keeps of a cluster. These are a stored format: add fields with defaults, and rename none."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from controller.allocator.node.node import NodeRecord
from controller.model.history import JobFailure


@dataclass(slots=True)
class JobRecord:
    needed_at: float | None = None  # since when it has been waiting for our sleepers
    awaited: frozenset[str] = frozenset()
    delay_s: float = 0.0
    user: str = ""
    counted: bool = False  # it has a row in the ledger
    fruitless_wakes: int = 0
    retry_at: float = 0.0
    ended_at: float = 0.0  # its last wait
    missed_its_turn: bool = False  # it would have started by now, so all of its wait is ours
    lacks_room: bool = False  # so its wait does not end when `awaited` opens
    sure_delay_s: float | None = None  # until it first lacked room; the rest goes if the engine then declines it
    backed_off_s: float = 0.0  # since the engine last declined it; ours if it then starts on a node woken for it
    is_granted: bool = False  # the engine has given it `awaited`
    expires_epoch_s: float | None = None  # with its reservation
    failure: JobFailure | Literal[""] = ""


@dataclass(slots=True)
class ClusterRecord:
    pause: Literal["", "sleeps", "all"] = ""
    paused_by: str = ""
    failed_wakes: tuple[str, ...] = ()  # nodes, since the last wake that worked
    failed_halts: tuple[str, ...] = ()
    is_released: bool = False  # until the next resume
    alive_at: float = 0.0  # to the minute
    read_at: float = 0.0  # when it last had a good reading, to the minute
    failed_jobs: tuple[str, ...] = ()  # those that the engine still lists, and that are in the ledger
    tripped: Mapping[str, str] = field(default_factory=dict)  # each limit, and its cause


@dataclass(frozen=True, slots=True)
class PoolRecord:
    nodes: tuple[str, ...]  # the class, which is known again by its members
    learned: str


@dataclass(slots=True)
class PolicyRecord:
    budget: str = ""
    pools: tuple[PoolRecord, ...] = ()


@dataclass
class Records:
    cluster: ClusterRecord = field(default_factory=ClusterRecord)
    nodes: dict[str, NodeRecord] = field(default_factory=dict)
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    policy: PolicyRecord = field(default_factory=PolicyRecord)

    def rebased(self, names: Collection[str], now: float) -> "Records":
        """After a restart on a clock that was set back, its waits would last too long. So the last run ends now."""
        nodes = {name: record for name, record in self.nodes.items() if name in names}
        ahead_s = max(self.cluster.alive_at, *(record.state.since for record in nodes.values()), 0.0) - now
        own = dataclasses.replace(self, nodes=nodes)
        return _earlier(own, "", ahead_s) if ahead_s > 0 else own


def _earlier(value: Any, name: str, by_s: float) -> Any:
    """A stored moment is known by its name."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        saved = (own.name for own in dataclasses.fields(value) if own.compare)
        return dataclasses.replace(value, **{own: _earlier(getattr(value, own), own, by_s) for own in saved})
    if isinstance(value, dict):
        return {key: _earlier(own, name, by_s) for key, own in value.items()}
    if isinstance(value, tuple):
        return tuple(_earlier(own, name, by_s) for own in value)
    return value - by_s if value and name.endswith(("_at", "_until", "since")) else value


def node_from_version_1(old: Mapping[str, Any]) -> Mapping[str, Any]:
    """A node's record was flat then. Each part takes the keys that it knows. A later record stays as it is."""
    if "state" in old:
        return old
    new = {**old, **{name: old[former] for former, name in _RENAMED_IN_VERSION_2.items() if former in old}}
    label = "power-cycling" if old.get("cycling") == "off" else old.get("phase", "up")
    state = {**new, "label": label, "sleep": new, "is_hung": old.get("cycling") == "close"}
    # That version, too, came to these points only after a reading had shown the node closed and empty.
    if label in ("halting", "power-cycling") or (old.get("cut_due") and old.get("slept_by_us")):
        state["proof"] = {"read_at": old.get("since", 0.0)}
    maintenance = {**new, "by": old["maintenance"]} if old.get("maintenance") else None
    fault = {**new, "since": old["failing_since"]} if old.get("failing_since") else None
    # Its `busy` was a mean over all loads. That stands until the first batch of new readings, and has no weight then.
    watts = {mode: (own[0], 0) if mode == "busy" else own for mode, own in old.get("watts", {}).items()}
    intent, history = {**new, "maintenance": maintenance}, {**new, "fault": fault, "watts": watts}
    return {"state": state, "intent": intent, "history": history, "ours": {"old_disables": None, **new}}


_RENAMED_IN_VERSION_2 = {
    "proving": "is_wake_test",
    "rests_by_order": "is_ordered",
    "slept_by_us": "is_halted_by_us",
    "is_uncut": "outlets_are_on",
    "signalled": "is_signalled",
    "memo": "cached_load_values",
    "halt_step": "methods_tried",
    "is_shut": "is_closed",
    "power_on_due": "wants_power_on",
    "maintenance_until_epoch_s": "until_epoch_s",
    "maintenance_due": "needs_wake",
    "needs_check": "needs_health_check",
    "shed": "shed_for",
    "proven_for": "wake_tested_with",
    "bmc_seen_for": "bmc_seen_with",
    "is_others": "disabled_by_admin",
    "silent_when_lost": "last_failed_wake_was_silent",
    "failed_with_others": "with_others",
    "failed_unwatched": "began_unwatched",
    "repair_note": "note",
    "closed": "closed_queues",
    "shelved": "is_excluded",
}
