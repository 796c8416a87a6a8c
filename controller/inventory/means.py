"""One node's MAC, broadcast and BMC, from what it said itself and what the files say of it."""

from dataclasses import dataclass, field

from controller.inventory import lookups
from controller.inventory.listing import Listed
from controller.inventory.network import Link, Network, Subnet, WakeOnLan
from controller.inventory.probe import Answer
from controller.inventory.records import is_ip_address
from controller.model.findings import Finding


@dataclass(slots=True)
class Means:
    node: str
    mac: str = ""
    card: str = ""
    wake_on_lan: WakeOnLan = WakeOnLan.UNKNOWN
    broadcast: str = ""
    bmc: str = ""
    why_no_mac: str = "no inventory gives its MAC"
    why_no_bmc: str = "no inventory gives its BMC"
    findings: list[Finding] = field(default_factory=list)

    @property
    def wakes_on_lan(self) -> bool:
        return bool(self.mac) and self.wake_on_lan is not WakeOnLan.UNSUPPORTED

    def tell(self, problem: str, mend: str = "", *, is_fault: bool = False) -> None:
        self.findings.append(Finding(problem, mend, (self.node,), is_fault))


def from_files(node: str, listed: Listed) -> Means:
    return Means(node, listed.mac, broadcast=listed.broadcast, bmc=_listed_bmc(node, listed))


def from_answer(node: str, listed: Listed, answer: Answer, bmc_name: str) -> Means:
    """Where a file and the node disagree, the node is right, and that is told."""
    means = from_files(node, listed)
    if card := _choose_card(means, listed, answer.network):
        _take_card(means, listed, card, answer.network)
    means.why_no_bmc = answer.why_no_bmc
    if answer.bmc and not (means.bmc and lookups.leads_to(means.bmc, answer.bmc)):
        if listed.bmc and answer.bmc not in listed.bmc:
            problem = f"{listed.bmc_place} gives the BMC {means.bmc}, but the node reports {answer.bmc}, which is used"
            means.tell(problem, "correct the file" + ("" if is_ip_address(means.bmc) else ", or that name's address"))
        means.bmc = bmc_name or answer.bmc
    return means


def _listed_bmc(node: str, listed: Listed) -> str:
    """A name if it makes a pattern; or else the IP address, which needs no resolver."""
    return next((address for address in listed.bmc if lookups.pattern_of(address, node)), "".join(listed.bmc[-1:]))


def _choose_card(means: Means, listed: Listed, network: Network) -> Link | None:
    cards = network.cards_under(network.reached_by)
    named = [link for link in network.links.values() if link.mac and link.mac == listed.mac]
    named = [link for link in named if link in cards or not link.kind]
    can_wake = bool(cards) and cards[0].wake_on_lan is not WakeOnLan.UNSUPPORTED
    if named and (not can_wake or (named[0] in cards and named[0].wake_on_lan is not WakeOnLan.UNSUPPORTED)):
        return named[0]
    if cards:
        return cards[0]
    others = {found[0].name: found[0] for subnet in network.subnets if (found := network.cards_under(subnet.interface))}
    reached = f"it is reached by {network.reached_by or 'an address that it does not list'}, not by an Ethernet card"
    if len(others) == 1:
        means.tell(f"{reached}, so its only one with an address, {next(iter(others))}, is used")
        return next(iter(others.values()))
    if not network.links:
        means.why_no_mac = "`ip link` shows nothing on it"
    elif others:
        means.why_no_mac = f"{reached}, and {' or '.join(sorted(others))} could be the one to wake it"
    else:
        means.why_no_mac = reached
    if listed.mac and network.links:
        means.tell(f"{listed.mac_place} gives the MAC {listed.mac}, which none of its cards has", "correct the file")
        means.mac = ""
    return None


def _take_card(means: Means, listed: Listed, card: Link, network: Network) -> None:
    means.mac, means.card, means.wake_on_lan = card.mac, card.name, card.wake_on_lan
    if listed.mac and listed.mac != card.mac:
        problem = f"{listed.mac_place} gives the MAC {listed.mac}, but its card {card.name} has {card.mac}"
        means.tell(f"{problem}, which is used", "correct the file")
    if card.wake_on_lan is WakeOnLan.UNSUPPORTED:
        means.why_no_mac = f"{card.name} does not support wake-on-LAN"
    elif card.wake_on_lan is WakeOnLan.OFF:
        mend = f"run `ethtool -s {card.name} wol g` on the node, now and at every boot"
        means.tell(f"{card.name} supports wake-on-LAN, but has it off", mend, is_fault=True)
    elif card.wake_on_lan is WakeOnLan.UNKNOWN:
        mend = f"as root on the node, `ethtool {card.name}` should show Wake-on: g"
        means.tell("wake-on-LAN is assumed, since ethtool is missing or needs root", mend)
    if subnet := next((one for one in network.subnets if card in network.cards_under(one.interface)), None):
        _take_subnet(means, listed, subnet)


def _take_subnet(means: Means, listed: Listed, subnet: Subnet) -> None:
    if subnet.broadcast and listed.broadcast not in ("", subnet.broadcast):
        problem = f"{listed.broadcast_place} gives the broadcast {listed.broadcast}, but it has {subnet.broadcast}"
        means.tell(f"{problem}, which is used", "correct the file")
    means.broadcast = subnet.broadcast or listed.broadcast
    if means.wakes_on_lan and not lookups.is_on_own_subnet(subnet.address):
        problem = f"this host is not on {subnet.address.network}, and routers seldom pass magic packets on"
        means.tell(problem, "set wol_from to a host on that network that stays on", is_fault=True)
