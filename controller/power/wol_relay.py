"""Wake-on-LAN from another host, for nodes on a network that ours does not reach."""

import threading

from controller.errors import GridnapError
from controller.power.node_program import ask
from controller.runner.remote import Shell

_PLAIN_BROADCAST = "255.255.255.255"


class WolRelay:
    def __init__(self, host: str, shell: Shell) -> None:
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
