"""A node's interfaces, from the output of `ip` and `ethtool`, and the physical cards beneath them."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Interface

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
class Subnet:
    interface: str
    address: IPv4Interface
    broadcast: str


@dataclass(frozen=True, slots=True)
class Network:
    links: dict[str, Link]
    subnets: list[Subnet]  # the one by which we reached the node stands first
    reached_by: str  # the interface that has the address which the node's name led to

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


def parse_network(connection: str, links: Sequence[str], addresses: Sequence[str], ethtool: Sequence[str]) -> Network:
    """From $SSH_CONNECTION, `ip -d -o link`, `ip -o addr`, and ethtool's lines, each after its card's name."""
    of_card: dict[str, str] = defaultdict(str)
    for line in ethtool:
        card, _, said = line.partition(" ")
        of_card[card] += said.strip() + "\n"
    own_address = "".join(connection.split()[2:3]).removeprefix("::ffff:").partition("%")[0]
    reached_by, subnets = "", []
    for line in addresses:
        if found := re.match(r"\d+: (\S+)\s+inet6? ([0-9a-f.:]+)(/\d+)?", line):
            reached_by = found[1] if found[2] == own_address else reached_by
            with contextlib.suppress(ValueError):  # IPv6 has no broadcast
                subnets.append(_subnet(found[1], IPv4Interface(found[2] + (found[3] or ""))))
    subnets.sort(key=lambda subnet: str(subnet.address.ip) != own_address)
    parsed = (_link(line, of_card) for line in links)
    return Network({link.name: link for link in parsed if link}, subnets, reached_by)


def _subnet(interface: str, address: IPv4Interface) -> Subnet:
    # The subnet's own, and not `brd`: that may be missing, or 255.255.255.255, which leaves by the default route.
    return Subnet(interface, address, str(address.network.broadcast_address) if address.network.prefixlen < 31 else "")


def _link(line: str, of_card: dict[str, str]) -> Link | None:
    head = re.match(r"\d+: ([^\s:@]+)(?:@(\S+))?: <(\S*)>", line)
    if not head:
        return None
    first, *details = line.split("\\")
    words = (part.split()[0] for part in details[1:] if part.strip())
    ethtool = of_card[head[1]]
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
