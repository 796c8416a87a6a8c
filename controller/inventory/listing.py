"""Matches inventory records to nodes, and refuses those that contradict each other."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from controller.errors import UsageError
from controller.inventory.records import Inventory, Record, is_ip_address
from controller.model.findings import Finding
from controller.names import HostIndex, fold, is_host_name, same_host, short

MAX_SHOWN_PROBLEMS = 30
_BMC_NAME = re.compile(r"(?:(?:bmc|ipmi|ilo|idrac)[-_.](.+))|(.+?)[-_.](?:bmc|ipmi|ilo|idrac)(?:\..*)?")
_SIDE_NETWORK = re.compile(r"[^.]+\.(bmc|ipmi|ilo|idrac|oob|mgmt|mgt|ib\d?|ipoib|infiniband)(\.|$)")


@dataclass(frozen=True, slots=True)
class Listed:
    """What all the files together say of one node."""

    mac: str = ""
    mac_place: str = ""
    bmc: tuple[str, ...] = ()
    bmc_place: str = ""
    broadcast: str = ""
    broadcast_place: str = ""


def nodes_named(inventory: Inventory) -> list[str]:
    """For when no engine lists them: each host once, by its fullest name, and no node1-bmc beside node1."""
    names = {record.name for record in inventory.records if is_host_name(record.name)}
    short_names = {short(name) for name in names}
    names -= {n for n in names if (found := _BMC_NAME.fullmatch(n)) and short(found[1] or found[2]) in short_names}
    names -= {name for name in names if _SIDE_NETWORK.match(name)}
    return sorted(names - {short(name) for name in names if name != short(name)})


def match_records(
    inventory: Inventory, nodes: Collection[str], wanted: Collection[str]
) -> tuple[dict[str, Listed], list[Finding]]:
    """Faults in the lines of other hosts do not count: a site's ethers file has its printers too."""
    index, namesakes = HostIndex(nodes), defaultdict(list)
    for node in nodes:
        namesakes[short(node)].append(node)
    by_node: dict[str, list[Record]] = defaultdict(list)
    problems, strangers = [], set()
    for record in inventory.records:
        meant = [node for node in namesakes.get(short(record.name), ()) if same_host(node, record.name)]
        if _SIDE_NETWORK.match(record.name) and record.name not in map(str.lower, meant):
            strangers.add(record.name)  # node1.ipmi is another card than node1
        elif found := index.find(record.name):
            by_node[found].append(record)
        elif not is_host_name(record.name):
            problems.append(f"{record.place}: {record.problem}")
        elif any(node in wanted for node in meant):
            problems.append(f"{record.place}: {record.name} could be {' or '.join(meant)}; write its full name")
        else:
            strangers.add(record.name)
    for node, records in by_node.items():
        if node in wanted:
            problems += [f"{record.place}: {node}: {record.problem}" for record in records if record.problem]
            problems += _contradictions(node, records)
    problems += _shared_devices(by_node, wanted)
    if problems:
        more = len(problems) - MAX_SHOWN_PROBLEMS
        raise UsageError("\n".join(problems[:MAX_SHOWN_PROBLEMS] + [f"and {more} more"] * (more > 0)))
    notes = [Finding(f"in the inventory, but not among the nodes: {fold(strangers)}", is_fault=False)] * bool(strangers)
    return {node: _merged(records) for node, records in by_node.items()}, notes


def _contradictions(node: str, records: list[Record]) -> Iterator[str]:
    bmcs = [(address, record.place) for record in records for address in record.bmc]
    for device, said in (
        ("MAC", [(record.mac, record.place) for record in records if record.mac]),
        ("broadcast", [(record.broadcast, record.place) for record in records if record.broadcast]),
        ("BMC", [(address, place) for address, place in bmcs if is_ip_address(address)]),
        ("BMC", [(address, place) for address, place in bmcs if not is_ip_address(address)]),
    ):
        for value, place in said[1:]:
            first, first_place = said[0]
            if not same_host(value, first):
                yield f"{place}: {node} has the {device} {value}, but {first} in {first_place}; remove the wrong one"


def _shared_devices(by_node: dict[str, list[Record]], wanted: Collection[str]) -> Iterator[str]:
    owners: dict[str, tuple[str, str]] = {}
    for node, records in by_node.items():
        for record in records:
            for device in [f"MAC {record.mac}"] * bool(record.mac) + [f"BMC {address}" for address in record.bmc]:
                owner, place = owners.setdefault(device, (node, record.place))
                if owner != node and (owner in wanted or node in wanted):
                    yield f"{record.place}: {node} has the {device}, as {owner} has in {place}; give each its own"


def _merged(records: list[Record]) -> Listed:
    nothing = Record("", "")
    with_mac = next((record for record in records if record.mac), nothing)
    with_bmc = next((record for record in records if record.bmc), nothing)
    with_broadcast = next((record for record in records if record.broadcast), nothing)
    return Listed(
        with_mac.mac, with_mac.place, with_bmc.bmc, with_bmc.place, with_broadcast.broadcast, with_broadcast.place
    )
