"""Lab hosts: sets of Linux namespaces on one bridge. A host's "power" is its PID 1."""

import contextlib
import ctypes
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import wait_for

NET = "198.18.1"  # reserved for tests, and routed nowhere outside the lab's namespaces
_CLONE_NEWNET = 0x40000000
_IP_FRAMES = 0x0800
_DEAF = "table inet off { chain i { type filter hook input priority 0; policy drop; }; }\n"
# A machine that is off answers nothing, not even ARP. Packet sockets still see frames, as its network card would.
_MUTE = """
table inet off { chain i { type filter hook input priority 0; policy drop; }
                 chain o { type filter hook output priority 0; policy drop; }; }
table arp off { chain i { type filter hook input priority 0; policy drop; }; }
"""


def children_of(pid):
    with contextlib.suppress(OSError):
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


class Host:
    def __init__(self, folder, name, number, environment, domain, net):
        self.name = name
        self.full_name = name + domain
        self.address = f"{net}.{number + 1}"
        self.mac = f"02:00:00:00:{int(net.rpartition('.')[2]):02x}:{number + 1:02x}"
        self.guid = f"{number + 1:02x}23456789abcdef0123456789abcd00"
        self.folder = folder / name
        self.namespace = f"{folder.name}-{name}"
        self._environment = environment
        self._unshare = None
        self._frozen = []
        self.keeps_stalled_connections = False
        for part in ("etc", "work"):
            (self.folder / part).mkdir(parents=True)
        (self.folder / "uuid").write_text(self.guid)

    def ip(self, line):
        subprocess.run(["ip", "-n", self.namespace, *line.split()], check=True, env=self._environment)

    def plug_in(self, master):
        self._master = master
        subprocess.run(["ip", "netns", "add", self.namespace], check=True, env=self._environment)
        if self is master:
            self.ip(f"link add eth0 address {self.mac} type bridge")
        else:
            master.ip(f"link add {self.name} type veth peer name eth0 address {self.mac} netns {self.namespace}")
            master.ip(f"link set {self.name} master eth0 up")
        self.ip(f"addr add {self.address}/24 brd + dev eth0")
        self.ip("link set eth0 up")
        self.ip("link set lo up")

    def remove(self):
        self._end()
        subprocess.run(["ip", "netns", "del", self.namespace], check=False, env=self._environment)

    def network_card(self):
        """A packet socket on the host's interface."""

        def open_inside():
            with Path("/run/netns", self.namespace).open() as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "setns")
            card = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            card.bind(("eth0", _IP_FRAMES))
            return card

        with ThreadPoolExecutor(1) as thread:  # the thread keeps the namespace, so it is thrown away
            return thread.submit(open_inside).result()

    @property
    def _init_pid(self):
        return children_of(self._unshare.pid)[0]

    def enter(self):
        """The words that run a command on this host."""
        return ["nsenter", "-t", str(self._init_pid), "-n", "-m", "-u", "-p", f"--wdns={self.folder.parent / 'home'}"]

    def pids(self, program=None):
        """Processes in this host's PID namespace, all of which the lab started."""
        namespace, found = Path(f"/proc/{self._init_pid}/ns/pid").readlink(), []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "ns/pid").readlink() == namespace and program in (
                    None,
                    (process / "comm").read_text().strip(),
                ):
                    found.append(int(process.name))
        return found

    def _filter_packets(self, rules):
        command = ["ip", "netns", "exec", self.namespace, "nft", "-f", "-"]
        subprocess.run(command, input=rules, text=True, check=True, env=self._environment)

    def _masters_sockets(self, flags):
        command = ["ip", "netns", "exec", self._master.namespace, "ss", flags, "dst", self.address]
        return subprocess.run(command, capture_output=True, text=True, check=False, env=self._environment).stdout

    def unanswered_resends(self):
        """How often the master has sent its last words to this host again."""
        return max(map(int, re.findall(r"backoff:(\d+)", self._masters_sockets("-Htni"))), default=0)

    def deafen(self):
        self._filter_packets(_DEAF)

    def _signal_frozen(self, number):
        for pid in self._frozen:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def freeze(self):
        self._filter_packets(_MUTE)
        self._frozen = self.pids()
        self._signal_frozen(signal.SIGSTOP)

    def cut_power(self):
        self._filter_packets(_MUTE)
        self._end()

    def _end(self):
        if self._unshare:
            for pid in children_of(self._unshare.pid):
                os.kill(pid, signal.SIGKILL)
            self._unshare.wait()
        self._unshare, self._frozen = None, []

    def start(self):
        self._filter_packets("flush ruleset\n")
        if self._unshare:
            self._signal_frozen(signal.SIGCONT)
            self._frozen = []
            return
        # A cut that falls just before a reply of qmaster's makes the next boot a minute longer, at random.
        # `ss -K` does nothing on a kernel without CONFIG_INET_DIAG_DESTROY.
        if not self.keeps_stalled_connections and self.unanswered_resends():
            self._masters_sockets("-Kt")
        (self.folder / "ready").unlink(missing_ok=True)
        unshare = [
            "ip",
            "netns",
            "exec",
            self.namespace,
            "unshare",
            "-m",
            "-u",
            "-p",
            "-f",
            "--mount-proc",
            "--kill-child",
        ]
        init = [Path(__file__).with_name("host-init.sh"), self.folder.parent, self.name, self.full_name]
        with (self.folder / "log").open("a") as log:
            self._unshare = subprocess.Popen(
                [*unshare, *init], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._environment
            )
        wait_for((self.folder / "ready").exists, what=(self.folder / "log").read_text)
