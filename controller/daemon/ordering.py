"""Turns a person's words into an order, for the control socket and the web alike."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from controller import names
from controller.daemon.runtime import Daemon
from controller.errors import UsageError
from controller.model.orders import Order, Verb
from controller.settings.schema import Settings

MAX_NOTE_CHARACTERS = 200
_NODE_VERBS = (Verb.WAKE, Verb.SLEEP, Verb.HOLD, Verb.UNHOLD, Verb.MAINTAIN, Verb.END_MAINTENANCE)


def give_order(daemon: Daemon, verb: Verb, user: str, words: Mapping[str, Any]) -> dict[str, Any]:
    nodes = find_nodes(daemon.settings, str(words["nodes"])) if verb in _NODE_VERBS else ()
    note = " ".join(str(words.get("note") or "").encode(errors="replace").decode().split())[:MAX_NOTE_CHARACTERS]
    until_epoch_s = float(words["until_epoch_s"]) if words.get("until_epoch_s") else None
    cluster = daemon.settings.known_cluster(str(words.get("cluster") or ""))
    return dataclasses.asdict(daemon.order(Order(verb, user, nodes, note, cluster, until_epoch_s)))


def find_nodes(settings: Settings, ranges: str) -> tuple[str, ...]:
    found = {name: settings.node_index.find(name) for name in names.expand(ranges)}
    if unknown := [name for name, node in found.items() if node is None]:
        raise UsageError(f"{names.fold(unknown)}: not among the nodes in the settings")
    return tuple(dict.fromkeys(filter(None, found.values())))
