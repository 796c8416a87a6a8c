"""What inventory files say of nodes, each statement with its place, and which node each is about."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from controller.errors import UsageError
from controller.model.findings import Finding
from controller.names import HostIndex, fold, is_host_name, same_host, short
from controller.settings.devices import IPMI_PORT
from controller.settings.values import parse_address, parse_mac
from controller.text import quoted

MAX_SHOWN_PROBLEMS = 30
_BMC_NAME = re.compile(r"(?:(?:bmc|ipmi|ilo|idrac)[-_.](.+))|(.+?)[-_.](?:bmc|ipmi|ilo|idrac)(?:\..*)?")
_SIDE_NETWORK = re.compile(r"[^.]+\.(bmc|ipmi|ilo|idrac|oob|mgmt|mgt|ib\d?|ipoib|infiniband)(\.|$)")
_SPREADSHEET_NUMBER = re.compile(r"\d([.,]\d+)?e[+-]\d+|\d[.,]\d+e\d+|\d+[.,]\d+|\d{1,3}(,\d{3})+", re.IGNORECASE)
_AS_TEXT = "format the column as text, and enter the MAC again with colons"


class UnknownFormatError(Exception):
    """The file is no inventory at all, which in a folder is no fault."""


@dataclass(frozen=True, slots=True)
class Record:
    place: str  # such as "nodes.csv, line 4"
    name: str
    mac: str = ""
    bmc: tuple[str, ...] = ()  # one BMC: its host name, its IP address, or both
    broadcast: str = ""
    problem: str = ""  # it stops `init` only if this node is wanted


@dataclass(slots=True)
class Inventory:
    records: list[Record] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)

    def note(self, problem: str, mend: str = "") -> None:
        self.notes.append(Finding(problem, mend, is_fault=False))

    def add(self, place: str, name: str, mac: str = "", bmc: tuple[str, ...] = (), broadcast: str = "") -> None:
        name = name.lower().removesuffix(".")
        if is_ip_address(name):
            self.note(
                f"{place}: skipped, since {name} is an IP address", "write the node's name, as the engine lists it"
            )
            return
        try:
            if not is_host_name(name):
                raise ValueError(f"{quoted(name)} is not a host name; write one node's name, as the engine lists it")
            self.records.append(Record(place, name, mac and _mac(mac), _bmc(bmc), broadcast and _broadcast(broadcast)))
        except ValueError as error:
            self.refuse(place, name, str(error))

    def refuse(self, place: str, name: str, problem: str) -> None:
        self.records.append(Record(place, name.lower(), problem=problem))


def nodes_named(inventory: Inventory) -> list[str]:
    """For when no engine lists them: each host once, by its fullest name, and no node1-bmc beside node1."""
    names = {record.name for record in inventory.records if is_host_name(record.name)}
    short_names = {short(name) for name in names}
    names -= {n for n in names if (found := _BMC_NAME.fullmatch(n)) and short(found[1] or found[2]) in short_names}
    names -= {name for name in names if _SIDE_NETWORK.match(name)}
    return sorted(names - {short(name) for name in names if name != short(name)})


def match_records(inventory: Inventory, nodes: Collection[str], wanted: Collection[str]) -> dict[str, list[Record]]:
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
    problems += _conflicts(by_node, wanted)
    if problems:
        more = len(problems) - MAX_SHOWN_PROBLEMS
        raise UsageError("\n".join(problems[:MAX_SHOWN_PROBLEMS] + [f"and {more} more"] * (more > 0)))
    if strangers:
        inventory.note(f"in the inventory, but not among the nodes: {fold(strangers)}")
    return by_node


def _conflicts(by_node: dict[str, list[Record]], wanted: Collection[str]) -> Iterator[str]:
    """A faulty line, a node with two values of one kind, or two nodes with one device."""
    owners: dict[tuple[str, str], tuple[str, str]] = {}
    for node, records in by_node.items():
        firsts: dict[tuple[str, bool], tuple[str, str]] = {}
        for record in records:
            if record.problem and node in wanted:
                yield f"{record.place}: {node}: {record.problem}"
            given = [("MAC", record.mac), ("broadcast", record.broadcast), *(("BMC", one) for one in record.bmc)]
            for kind, value in (pair for pair in given if pair[1]):
                said = f"{record.place}: {node} has the {kind} {value}"
                # A BMC may have both a name and an IP address.
                first, place = firsts.setdefault((kind, kind == "BMC" and is_ip_address(value)), (value, record.place))
                if node in wanted and not same_host(value, first):
                    yield f"{said}, but {first} in {place}; remove the wrong one"
                owner, place = owners.setdefault((kind, value), (node, record.place))
                if kind != "broadcast" and owner != node and (owner in wanted or node in wanted):
                    yield f"{said}, as {owner} has in {place}; give each its own"


def is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _mac(text: str) -> str:
    # Before parse_mac, which drops dots, and so would take 20000000001.0 for a MAC.
    if _SPREADSHEET_NUMBER.fullmatch(text):
        raise ValueError(f"a spreadsheet has turned the MAC into the number {text}; {_AS_TEXT}")
    if re.fullmatch(r"\d{1,11}", text):
        raise ValueError(f"the MAC {text} is too short, as if a spreadsheet had dropped its leading zeros; {_AS_TEXT}")
    mac = parse_mac(text)
    if mac in ("00:00:00:00:00:00", "ff:ff:ff:ff:ff:ff"):
        raise ValueError(f"no card has the MAC {text}; write the real one, or none")
    return mac


def _bmc(texts: tuple[str, ...]) -> tuple[str, ...]:
    addresses = {_bmc_address(text) for text in texts if text not in ("", "0.0.0.0")}
    if len(addresses) > len({is_ip_address(address) for address in addresses}):
        raise ValueError(f"it has two BMC addresses, {' and '.join(sorted(addresses))}; keep one")
    return tuple(sorted(addresses, key=is_ip_address))


def _bmc_address(text: str) -> str:
    if ":" in text and is_ip_address(text):
        return f"[{text.lower()}]"
    if "@" in text:  # what stands before it may be a password, so it is not shown
        raise ValueError("the BMC's address has a login in it; write only its host name or IP address")
    if text.lower() in ("yes", "no", "y", "n", "x", "true", "false", "on", "off", "ok", "enabled", "disabled"):
        raise ValueError(f"{text!r} is not a BMC's address; give the column another heading, or the addresses")
    try:
        host = parse_address(text, IPMI_PORT).host
    except ValueError:
        host = ""
    looks_like_mac = re.fullmatch(r"([0-9a-f]{2}-){5}[0-9a-f]{2}|([0-9a-f]{4}\.){2}[0-9a-f]{4}", host.lower())
    if not is_ip_address(host) and (looks_like_mac or not is_host_name(host) or host.replace(".", "").isdigit()):
        raise ValueError(f"{text!r} is not a BMC's address; write a host name, or an IP address such as 192.0.2.7")
    return text.lower()


def _broadcast(text: str) -> str:
    try:
        return str(ipaddress.IPv4Address(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a broadcast address; write one such as 192.0.2.255") from None
