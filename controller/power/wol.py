"""Wake-on-LAN: the packet, from this host or another, and the card that must be armed for it."""

import re
import socket
import threading
from collections.abc import Sequence

import wakeonlan

from controller.errors import GridnapError
from controller.power.node_program import ask
from controller.runner.remote import SshShell

_PLAIN_BROADCAST = "255.255.255.255"


def send_magic_packet(node: str, mac: str, broadcast: str | None) -> None:
    try:
        if broadcast:
            wakeonlan.wake(mac, host=broadcast)
        else:
            # A plain broadcast leaves by the default route, which on a head node is the wrong network.
            wakeonlan.wake(mac, interface=own_address_towards(node))
    except OSError as error:
        raise GridnapError(f"cannot send a magic packet to {broadcast or node}: {error}") from None


def own_address_towards(node: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((node, wakeonlan.DEFAULT_PORT))  # picks a route; sends nothing
        return str(probe.getsockname()[0])


class WolRelay:
    """Sends from another host, for nodes on a network that ours does not reach."""

    def __init__(self, host: str, shell: SshShell) -> None:
        self._host = host
        self._shell = shell
        self._sender: str | None = None
        self._problem: str | None = None
        self._problem_lock = threading.Lock()

    def send_magic_packet(self, node: str, mac: str, broadcast: str | None) -> None:
        places = [broadcast] if broadcast else [_PLAIN_BROADCAST, node]
        sender = self._sender = self._sender or self._find_sender()
        result = ask(self._shell, "wake", sender, mac.replace(":", ""), *places)
        if result.status != 0:
            self._sender = None  # the program may be gone
            reason = result.all_text.strip().rpartition("\n")[2] or result.complaint  # the end of a traceback
            raise GridnapError(f"{self._host} cannot send a magic packet to {broadcast or node}: {reason[:300]}")

    def problem(self) -> str:
        """Why it could not send, or "". Sends nothing, and asks the host once, however many nodes it serves."""
        with self._problem_lock:
            if self._problem is None:
                try:
                    self._find_sender()
                    self._problem = ""
                except GridnapError as error:
                    self._problem = str(error)
            return self._problem

    def _find_sender(self) -> str:
        said = ask(self._shell, "sender").text.split()
        if not said or said[-1] not in ("python3", "perl"):
            raise GridnapError(f"{self._host} has neither python3 nor perl to send a magic packet with")
        return said[-1]


def unarmed_cards(shell: SshShell, cards: Sequence[str]) -> dict[str, str]:
    """Those that support the magic packet and have it off, each with what else it wakes on."""
    said = ask(shell, "cards", *cards).text if cards else ""
    supported = dict(re.findall(r"^(\S+)\s+Supports Wake-on: (\w+)", said, re.MULTILINE))
    present = re.findall(r"^(\S+)\s+Wake-on: (\w+)", said, re.MULTILINE)
    return {card: now.replace("d", "") for card, now in present if "g" in supported.get(card, "") and "g" not in now}


def arm(shell: SshShell, cards: Sequence[str]) -> str:
    """Many drivers turn it off at every boot. Returns why a card stays off; empty if none is known to."""
    unarmed = unarmed_cards(shell, cards)
    results = {card: ask(shell, "arm", card, f"{now}g") for card, now in unarmed.items()}
    for card in unarmed_cards(shell, list(unarmed)):
        complaint = f" ({results[card].complaint})" if results[card].status else ""
        return f"{card} supports wake-on-LAN, but has it off even after `ethtool -s {card} wol g`{complaint}"
    return ""
