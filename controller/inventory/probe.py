"""Asks a node over SSH for its network cards and its BMC. It only reads."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Interface

from controller.errors import GridnapError
from controller.inventory.records import is_ip_address
from controller.power.node_program import program_text
from controller.runner.remote import SshShell
from controller.settings.schema import SshSettings

TIMEOUT_S = 90.0
# gridnap-node has the one copy of the questions. Each tool in them is optional; "end" proves that all were asked.
_DESCRIBE = program_text().decode().partition("\ndescribe() {")[2].partition("\n}")[0]
_PRELUDE = "PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin; LC_ALL=C; export PATH LC_ALL; echo;"
# Not sent as a verb: through sudo, an installed gridnap-node tells the connection only to this script.
SCRIPT = " ".join(f'{_PRELUDE} echo "connection $SSH_CONNECTION"; {_DESCRIBE}'.split())
_WHY_NO_BMC = {
    "missing": "ipmitool is not installed",
    "closed": "ipmitool cannot open a BMC, which takes root and the ipmi_devintf module",
    "slow": "its BMC did not answer ipmitool",
    "unset": "its BMC has the address 0.0.0.0",
}
_MAC = r"((?:[0-9a-f]{2}:){5}[0-9a-f]{2})(?!:)"
_NOT_KINDS = ("altname", "alias", "vf", "slave")


class WakeOnLan(StrEnum):
    """From best to worst."""

    ON = "on"
    OFF = "off"
    UNKNOWN = "unknown"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True, slots=True)
class Link:
    name: str
    mac: str  # the permanent one, which the card answers to once the system is down; empty unless it is Ethernet
    current_mac: str
    kind: str  # such as bond, vlan or veth; empty for hardware
    parent: str
    master: str
    has_carrier: bool
    wake_on_lan: WakeOnLan


@dataclass(frozen=True, slots=True)
class Answer:
    links: dict[str, Link]
    addresses: list[tuple[str, IPv4Interface]]  # each after its interface; the one that we reached stands first
    reached_by: str  # the interface that has the address which the node's name led to
    bmc: str
    why_no_bmc: str

    def cards_under(self, interface: str) -> list[Link]:
        """The Ethernet cards that carry an interface, the fittest for waking first."""
        ends = [link for link in self._ends(interface, ()) if link.mac]
        # A bridge also has the ports of guests and containers.
        real = [link for link in ends if not link.kind or link.wake_on_lan in (WakeOnLan.ON, WakeOnLan.OFF)]
        cards = real or [link for link in ends if link.name == interface == self.reached_by and link.kind == "veth"]
        return sorted(
            cards, key=lambda c: (not c.has_carrier, list(WakeOnLan).index(c.wake_on_lan), c.mac != c.current_mac)
        )

    def _ends(self, name: str, path: tuple[str, ...]) -> Iterator[Link]:
        if name in path or not (link := self.links.get(name)):
            return
        lower = [other.name for other in self.links.values() if other.master == name]
        if link.parent in self.links and link.kind != "veth":  # a veth's "parent" is its other end
            lower.append(link.parent)
        for other in lower:
            yield from self._ends(other, (*path, name))
        if not lower:
            yield link


def ask_node(ssh: SshSettings, node: str) -> Answer | str:
    """Its answer, or why there is none. That leaves out its name, so that a cause which many share is told once."""
    try:
        result = SshShell(ssh, node).run(["sh", "-c", SCRIPT], TIMEOUT_S)
    except GridnapError as error:
        problem = re.sub(rf"SSH to {re.escape(node)}(?=[ :])", "SSH", str(error))
        problem = re.sub(r"\[Errno \w+\] | on [\d.]+$", "", problem)
        return re.sub(rf"(?<![\w./-]){re.escape(node)}(?![\w./-])", "the node", problem)
    if "end" not in result.text.splitlines():
        return f"the questions over SSH were cut short with {result.complaint}"
    return parse_answer(result.text)


def parse_answer(text: str) -> Answer:
    def said(kind: str) -> list[str]:
        return re.findall(rf"^{kind} (.*)", text, re.MULTILINE)

    ethtool: dict[str, str] = defaultdict(str)
    for line in said("ethtool"):
        card, _, words = line.partition(" ")
        ethtool[card] += words.strip() + "\n"
    links = {link.name: link for line in said("link") if (link := _link(line, ethtool))}
    connection = "".join(said("connection")[-1:])
    own_address = "".join(connection.split()[2:3]).removeprefix("::ffff:").partition("%")[0]
    reached_by, addresses = "", []
    for line in said("address"):
        if found := re.match(r"\d+: (\S+)\s+inet6? ([0-9a-f.:]+)(/\d+)?", line):
            reached_by = found[1] if found[2] == own_address else reached_by
            with contextlib.suppress(ValueError):  # IPv6 has no broadcast
                addresses.append((found[1], IPv4Interface(found[2] + (found[3] or ""))))
    addresses.sort(key=lambda pair: str(pair[1].ip) != own_address)
    bmc = next(filter(is_ip_address, map(str.strip, said("bmc"))), "")
    why_no_bmc = _WHY_NO_BMC.get("".join(said("bmc-problem")[-1:]), "ipmitool shows no LAN channel")
    return Answer(links, addresses, reached_by, bmc, "" if bmc else why_no_bmc)


def _link(line: str, ethtool_by_card: dict[str, str]) -> Link | None:
    head = re.match(r"\d+: ([^\s:@]+)(?:@(\S+))?: <(\S*)>", line)
    if not head:
        return None
    first, *details = line.split("\\")
    words = (part.split()[0] for part in details[1:] if part.strip())
    ethtool = ethtool_by_card[head[1]]
    current = _find(rf"link/ether {_MAC}", "".join(details[:1]))
    permanent = _find(rf"(?:permaddr|perm_hwaddr|Permanent address:) (?!00:00:00:00:00:00){_MAC}", f"{line}\n{ethtool}")
    return Link(
        name=head[1],
        mac=current and (permanent or current),
        current_mac=current,
        kind=next((word for word in words if word not in _NOT_KINDS and not word.endswith("_slave")), ""),
        parent=head[2] or "",
        master=_find(r" master (\S+)", first),
        has_carrier="LOWER_UP" in head[3],
        wake_on_lan=_wake_on_lan(ethtool),
    )


def _wake_on_lan(ethtool: str) -> WakeOnLan:
    """The letter g stands for the magic packet."""
    supported = _find(r"^Supports Wake-on: (\w+)", ethtool)
    if "g" in supported:
        return WakeOnLan.ON if "g" in _find(r"^Wake-on: (\w+)", ethtool) else WakeOnLan.OFF
    # Only root is told of wake-on-LAN, so silence means "none" only if nothing was refused.
    is_answer = "Link detected" in ethtool and "not permitted" not in ethtool
    return WakeOnLan.UNSUPPORTED if supported or is_answer else WakeOnLan.UNKNOWN


def _find(pattern: str, text: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else ""
