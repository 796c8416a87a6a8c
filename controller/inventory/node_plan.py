"""One node's MAC, broadcast and BMC, from what the files say of it and what it said itself."""

import itertools
import re
import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Interface

from controller.inventory.bmc_probe import Redfish
from controller.inventory.probe import Answer, Link, WakeOnLan
from controller.inventory.records import Record, is_ip_address
from controller.model.findings import Finding
from controller.names import is_host_name
from controller.power.wol import own_address_towards
from controller.settings.devices import IPMI_PORT
from controller.settings.values import parse_address

LOOKUPS_AT_ONCE = 32
# Where reverse lookups time out, one for each node would take hours.
SAMPLED_BMCS = 3


@dataclass(slots=True)
class NodePlan:
    name: str
    records: list[Record] = field(default_factory=list)
    mac: str = ""
    card: str = ""
    wake_on_lan: WakeOnLan = WakeOnLan.UNKNOWN
    broadcast: str = ""
    bmc: str = ""
    reported_bmc: str = ""  # the IP address that the node itself gave
    redfish: Redfish = Redfish.ABSENT
    why_no_mac: str = "no inventory gives its MAC"
    why_no_bmc: str = "no inventory gives its BMC"
    why_no_answer: str = ""
    sleep: tuple[str, ...] = ()
    wake: tuple[str, ...] = ()
    left_out: str = ""  # why; if it has methods all the same, they lack only the BMC's login
    findings: list[tuple[str, Finding]] = field(default_factory=list)  # each after the setting that it is about

    def __post_init__(self) -> None:
        self.mac, self.broadcast = self._listed("mac").mac, self._listed("broadcast").broadcast
        # A name if it makes a pattern; or else the IP address, which needs no resolver.
        addresses = self._listed("bmc").bmc
        self.bmc = next((address for address in addresses if pattern_of(address, self.name)), "".join(addresses[-1:]))

    @property
    def wakes_on_lan(self) -> bool:
        return bool(self.mac) and self.wake_on_lan is not WakeOnLan.UNSUPPORTED

    @property
    def bmc_method(self) -> str:
        """Redfish would send the password to whoever shows an unknown certificate, and IPMI never sends it."""
        return "redfish" if self.redfish in (Redfish.TRUSTED, Redfish.UNTRUSTED_ALONE) else "ipmi"

    def tell(self, problem: str, mend: str = "", *, is_fault: bool = False, about: str = "mac") -> None:
        self.findings.append((about, Finding(problem, mend, (self.name,), is_fault)))

    def take_answer(self, answer: Answer, bmc_name: str) -> None:
        """Where a file and the node disagree, the node is right, and that is told."""
        if card := self._choose_card(answer):
            self._take_card(card)
            if addresses := [address for name, address in answer.addresses if card in answer.cards_under(name)]:
                self._take_address(addresses[0])
        self.reported_bmc, self.why_no_bmc = answer.bmc, answer.why_no_bmc
        if answer.bmc and not (self.bmc and leads_to(self.bmc, answer.bmc)):
            if self.bmc and answer.bmc not in (listed := self._listed("bmc")).bmc:
                problem = f"{listed.place} gives the BMC {self.bmc}, but the node reports {answer.bmc}, which is used"
                mend = "correct the file" + ("" if is_ip_address(self.bmc) else ", or that name's address")
                self.tell(problem, mend, about="bmc")
            self.bmc = bmc_name or answer.bmc

    def _listed(self, key: str) -> Record:
        """The first record that gives this value, or an empty one."""
        return next((record for record in self.records if getattr(record, key)), Record("", ""))

    def _choose_card(self, answer: Answer) -> Link | None:
        cards, listed = answer.cards_under(answer.reached_by), self._listed("mac")
        named = [link for link in answer.links.values() if link.mac and link.mac == listed.mac]
        named = [link for link in named if link in cards or not link.kind]
        can_wake = bool(cards) and cards[0].wake_on_lan is not WakeOnLan.UNSUPPORTED
        if named and (not can_wake or (named[0] in cards and named[0].wake_on_lan is not WakeOnLan.UNSUPPORTED)):
            return named[0]
        if cards:
            return cards[0]
        others = {found[0].name: found[0] for name, _ in answer.addresses if (found := answer.cards_under(name))}
        reached = f"it is reached by {answer.reached_by or 'an address that it does not list'}, not by an Ethernet card"
        if len(others) == 1:
            self.tell(f"{reached}, so its only one with an address, {next(iter(others))}, is used")
            return next(iter(others.values()))
        if not answer.links:
            self.why_no_mac = "`ip link` shows nothing on it"
        elif others:
            self.why_no_mac = f"{reached}, and {' or '.join(sorted(others))} could be the one to wake it"
        else:
            self.why_no_mac = reached
        if listed.mac and answer.links:
            self.tell(f"{listed.place} gives the MAC {listed.mac}, which none of its cards has", "correct the file")
            self.mac = ""
        return None

    def _take_card(self, card: Link) -> None:
        if self.mac not in ("", card.mac):
            problem = f"{self._listed('mac').place} gives the MAC {self.mac}, but its card {card.name} has {card.mac}"
            self.tell(f"{problem}, which is used", "correct the file")
        self.mac, self.card, self.wake_on_lan = card.mac, card.name, card.wake_on_lan
        if card.wake_on_lan is WakeOnLan.UNSUPPORTED:
            self.why_no_mac = f"{card.name} does not support wake-on-LAN"
        elif card.wake_on_lan is WakeOnLan.OFF:
            mend = f"run `ethtool -s {card.name} wol g` on the node, now and at every boot"
            self.tell(f"{card.name} supports wake-on-LAN, but has it off", mend, is_fault=True)
        elif card.wake_on_lan is WakeOnLan.UNKNOWN:
            mend = f"as root on the node, `ethtool {card.name}` should show Wake-on: g"
            self.tell("wake-on-LAN is assumed, since ethtool is missing or needs root", mend)

    def _take_address(self, address: IPv4Interface) -> None:
        # The subnet's own, and not `brd`: that may be missing, or 255.255.255.255, which leaves by the default route.
        own = str(address.network.broadcast_address) if address.network.prefixlen < 31 else self.broadcast
        if self.broadcast not in ("", own):
            problem = f"{self._listed('broadcast').place} gives the broadcast {self.broadcast}, but it has {own}"
            self.tell(f"{problem}, which is used", "correct the file")
        self.broadcast = own
        if self.wakes_on_lan and not _is_on_own_subnet(address):
            problem = f"this host is not on {address.network}, and routers seldom pass magic packets on"
            self.tell(problem, "set wol_from to a host on that network that stays on", is_fault=True, about="wol_from")


def in_counting_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def pattern_of(address: str, node: str) -> str:
    """Such as "{name}-bmc"; empty if the node's name is not part of the address."""
    pattern, count = re.subn(rf"(?<!\d){re.escape(node)}(?!\d)", "{name}", address, count=1, flags=re.IGNORECASE)
    return pattern if count else ""


def bmc_names(ip_addresses: Mapping[str, str]) -> dict[str, str]:
    """For each node whose BMC has one, a host name made from the node's."""
    patterns = {
        pattern
        for node, ip_address in itertools.islice(ip_addresses.items(), SAMPLED_BMCS)
        for name in _names_of(ip_address)
        if (pattern := pattern_of(name, node))
    }

    def name_of(node: str) -> str:
        names = (pattern.replace("{name}", node) for pattern in sorted(patterns, key=lambda text: (len(text), text)))
        return next((name for name in names if leads_to(name, ip_addresses[node])), "")

    with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
        return {node: name for node, name in zip(ip_addresses, pool.map(name_of, ip_addresses), strict=True) if name}


def leads_to(address: str, ip_address: str) -> bool:
    host = address if is_ip_address(address) else parse_address(address, IPMI_PORT).host
    try:
        return ip_address in ([host] if is_ip_address(host) else socket.gethostbyname_ex(host)[2])
    except (OSError, UnicodeError):
        return False


def _names_of(ip_address: str) -> list[str]:
    try:
        name, aliases, _ = socket.gethostbyaddr(ip_address)
    except (OSError, UnicodeError):
        return []
    return [one for one in (name, *aliases) if is_host_name(one)]


def _is_on_own_subnet(address: IPv4Interface) -> bool:
    try:
        return IPv4Address(own_address_towards(str(address.ip))) in address.network
    except OSError:
        return False
