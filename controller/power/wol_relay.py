"""Wake-on-LAN from another host, for nodes on a network that ours does not reach."""

import threading

import wakeonlan

from controller.errors import GridnapError
from controller.runner.remote import Shell

TIMEOUT_S = 20.0
# Each script is one line with no `!`, as the login shell may be csh.
_FIND_PROGRAM = 'if python3 -I -c "import socket"; then echo python3; elif perl -MSocket -e 1; then echo perl; fi'
# Both take the packet in hex, where to send it, the port, and the node to whose interface to bind, or "".
_PYTHON = "; ".join(
    [
        "import socket as s, sys",
        "packet, to, port, node = sys.argv[1:]",
        "family, kind, _, _, address = s.getaddrinfo(to, int(port), 0, s.SOCK_DGRAM)[0]",
        "out, probe = s.socket(family, kind), s.socket(s.AF_INET, kind)",
        "out.setsockopt(s.SOL_SOCKET, s.SO_BROADCAST, 1)",
        "node and (probe.connect((node, int(port))), out.bind((probe.getsockname()[0], 0)))",
        "out.sendto(bytes.fromhex(packet), address)",
    ]
)
_PERL = "; ".join(
    [
        "use Socket",
        "my ($packet, $to, $port, $node) = @ARGV",
        r'sub place { pack_sockaddr_in($port, inet_aton($_[0]) || die "$_[0] has no IPv4 address\n") }',
        r'sub must { $_[0] or die "$^E\n" }',
        "must(socket(OUT, AF_INET, SOCK_DGRAM, 0))",
        "must(setsockopt(OUT, SOL_SOCKET, SO_BROADCAST, 1))",
        "if (length $node) { must(socket(PROBE, AF_INET, SOCK_DGRAM, 0))",
        "must(connect(PROBE, place($node)))",
        "must(bind(OUT, pack_sockaddr_in(0, (unpack_sockaddr_in(getsockname(PROBE)))[1]))) }",
        'must(send(OUT, pack("H*", $packet), 0, place($to)))',
    ]
)
_SENDERS = {"python3": ["python3", "-I", "-c", _PYTHON], "perl": ["perl", "-e", _PERL, "--"]}


class WolRelay:
    def __init__(self, host: str, shell: Shell) -> None:
        self._host = host
        self._shell = shell
        self._sender: list[str] | None = None
        self._problem: str | None = None
        self._problem_lock = threading.Lock()

    def send_magic_packet(self, node: str, mac: str, broadcast: str | None) -> None:
        packet = wakeonlan.create_magic_packet(mac).hex()
        values = [packet, broadcast or wakeonlan.BROADCAST_IP, str(wakeonlan.DEFAULT_PORT), "" if broadcast else node]
        sender = self._sender = self._sender or self._find_sender()
        result = self._shell.run([*sender, *values], TIMEOUT_S)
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

    def _find_sender(self) -> list[str]:
        said = self._shell.run(["sh", "-c", _FIND_PROGRAM], TIMEOUT_S).text.split()
        if not said or said[-1] not in _SENDERS:
            raise GridnapError(f"{self._host} has neither python3 nor perl to send a magic packet with")
        return _SENDERS[said[-1]]
