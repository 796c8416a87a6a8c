"""Finds the group of the settings that a new node is like, and fits that group's ways of switching to the node."""

import bisect
import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from controller.inventory.node_plan import NodePlan, in_counting_order, leads_to
from controller.model.snapshot import EngineNode
from controller.names import short
from controller.power.hardware import BMC_METHODS
from controller.settings.devices import RedfishAddress
from controller.settings.groups import NodeGroup

_OF_EACH_NODE = "names", "mac", "outlets"
_OF_THE_HARDWARE = "group", "watts", "standby_watts", "characteristics"
_EVERY_NETWORK = "255.255.255.255"


class Fit(NamedTuple):
    table: dict[str, Any]  # without `names`, `mac` and a table of BMC addresses
    sleep: tuple[str, ...]
    wake: tuple[str, ...]
    mac: str
    bmc: str  # empty where the table has a pattern, or no BMC
    is_other_hardware: bool
    remarks: list[tuple[str, str]]  # what it lacks of its like's, and how to mend that


@dataclass
class Like:
    index: int
    group: NodeGroup
    written: dict[str, Any]  # its table, as the file spells it
    seen: Mapping[str, EngineNode]

    def __post_init__(self) -> None:
        listed = [self.seen[name] for name in self.group.names if name in self.seen]
        self._slots, self._kinds = {node.slots for node in listed}, {node.kind for node in listed}
        self._stems = set(map(_stem, self.group.names))
        self._names = sorted(map(in_counting_order, self.group.names))
        self.shared = {key: copy.deepcopy(own) for key, own in self.written.items() if key not in _OF_EACH_NODE}
        if self.group.bmc and isinstance(self.group.bmc.address, dict):
            del self.shared["bmc"]["address"]

    def is_named_like(self, node: NodePlan) -> bool:
        return _stem(node.name) in self._stems

    def _has_slots_of(self, node: NodePlan) -> bool:
        return not (node.name in self.seen and self._slots) or self.seen[node.name].slots in self._slots

    def likeness(self, node: NodePlan) -> tuple[object, ...]:
        """Last comes the name that the node's own follows most closely."""
        place = bisect.bisect(self._names, in_counting_order(node.name))
        before = self._names[place - 1] if place else ""
        is_of_kind = node.name in self.seen and self.seen[node.name].kind in self._kinds
        return self._has_slots_of(node), is_of_kind, self.group.broadcast in (None, node.broadcast), before

    def fit(self, node: NodePlan) -> Fit | None:
        """None if the node could not both sleep and wake in this group's ways."""
        group, table, remarks = self.group, copy.deepcopy(self.shared), []
        bmc = self._bmc_address(node)
        lacks = dict(self._lacks(node, has_bmc=bool(bmc)))
        sleep, wake = ([method for method in own if method not in lacks] for own in (group.sleep, group.wake))
        if not (sleep and wake):
            return None
        table |= {key: own for key, own in (("sleep", sleep), ("wake", wake)) if tuple(own) != getattr(group, key)}
        for method in dict.fromkeys(method for method in group.sleep + group.wake if method in lacks):
            remarks.append((f'it goes without the "{method}" of {group.label}, since {lacks[method]}', ""))
        if group.outlets and "pdu" not in group.wake:
            remarks.append((f"{group.label} is metered at its outlets, and this node's are not known", "add `outlets`"))
        for key in ("sleep", "wake", "status"):
            if self._names_no_node(key):
                del table["commands"][key]
        if not bmc:
            table = {key: own for key, own in table.items() if key not in ("bmc", "hard_off")}
        elif bmc == table["bmc"].get("address"):
            bmc = ""
        else:
            table["bmc"].pop("address", None)
        if "wol" in wake and node.broadcast and group.broadcast not in (None, _EVERY_NETWORK, node.broadcast):
            table = {key: own for key, own in table.items() if key != "wol_from"} | {"broadcast": node.broadcast}
        if is_other_hardware := not (self.is_named_like(node) and self._has_slots_of(node)):
            if "watts" in table:
                remarks.append((f"it may be other hardware than {group.label}, so it has default watts", "set `watts`"))
            table = {key: own for key, own in table.items() if key not in _OF_THE_HARDWARE}
        return Fit(table, tuple(sleep), tuple(wake), node.mac * ("wol" in wake), bmc, is_other_hardware, remarks)

    def _lacks(self, node: NodePlan, *, has_bmc: bool) -> Iterator[tuple[str, str]]:
        """Each method that the node has no means for, and why."""
        yield "pdu", "its outlets are not known"
        if not has_bmc:
            yield from ((method, node.why_no_bmc or "its BMC's address cannot be told") for method in BMC_METHODS)
        if self._names_no_node("sleep") or self._names_no_node("wake"):
            yield "command", "that command has no {name}, and would switch another machine"
        # Some drivers deny what the card can do, so a denial counts only where there is another way.
        has_other_way = has_bmc and not set(BMC_METHODS).isdisjoint(self.group.wake)
        if not node.mac or (has_other_way and not node.wakes_on_lan):
            yield "wol", node.why_no_mac

    def _names_no_node(self, command: str) -> bool:
        words = getattr(self.group.commands, command)
        return bool(words) and not any("{name}" in word for word in words)

    def _bmc_address(self, node: NodePlan) -> str:
        """The group's pattern if that leads to the node's BMC; or else its own address, spelled as the group's."""
        if not self.group.bmc:
            return ""
        written = self.group.bmc.address
        if isinstance(written, str) and "{name}" in written:
            found, known = self.group.bmc_of(node.name), node.reported_bmc or node.bmc
            if not known or (found and (found.host.lower() == node.bmc.lower() or leads_to(found.host, known))):
                return written
        example = next(filter(None, map(self.group.bmc_of, self.group.names)), None)
        if not (node.bmc and example) or (isinstance(example, RedfishAddress) and example.system_path):
            return ""
        text = written if isinstance(written, str) else next(iter(written.values()))
        scheme = "".join(re.findall(r"^\s*(\w+://)", text))
        port = "" if re.search(r":\d+$", node.bmc) else "".join(re.findall(r"(:\d+)(?:/.*)?\s*$", text))
        return scheme + node.bmc + port


def _stem(name: str) -> str:
    return re.sub(r"\d+", "", short(name))


def find_like(likes: list[Like], node: NodePlan) -> tuple[Like, Fit] | None:
    """Where groups have names such as the node's, only those count."""
    likes = [like for like in likes if like.is_named_like(node)] or likes
    ranked = sorted(likes, key=lambda like: like.likeness(node), reverse=True)
    return next(((like, fit) for like in ranked if (fit := like.fit(node))), None)
