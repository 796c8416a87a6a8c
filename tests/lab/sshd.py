"""Real sshd on loopback, with keys, a home and a client configuration of its own."""

import contextlib
import functools
import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from controller.runner.remote import SshShell
from controller.settings.schema import SshSettings
from tests.lab.bmc import write_script
from tests.support import require_programs, skip_lab, wait_for

HOST = "127.0.0.1"
SSHD = "/usr/sbin/sshd"
SSH = shutil.which("ssh") or "/usr/bin/ssh"


class Site(contextlib.ExitStack):
    """Servers that accept one key, and the files of a client that trusts them."""

    def __init__(self, folder, client):
        super().__init__()
        require_programs(SSHD, SSH)
        with contextlib.suppress(PermissionError):
            Path("/run/sshd").mkdir(exist_ok=True)  # needed only by an sshd that runs as root
        self.folder, self.client = folder, client
        self.known_hosts = folder / "known 100%"  # ssh splits its options at spaces, and expands a %
        self.known_hosts.touch()
        self.new_key("id")
        self.ssh_config = folder / "ssh_config"
        self.ssh_config.touch()
        # ssh finds ~/.ssh without HOME. To name a configuration and a key keeps it away.
        self.client_bin = folder / "bin"
        self.client_bin.mkdir()
        apart = f"-F {self.ssh_config} -o IdentityFile={folder}/absent -o IdentityAgent=none"
        write_script(self.client_bin / "ssh", f'exec {SSH} {apart} "$@"')

    def new_key(self, name):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        return (self.folder / f"{name}.pub").read_text()

    def server(self, config="", certified=False):
        if not _account_may_log_in():
            skip_lab("sshd does not let this account log in, even with OpenSSH's own client")
        return self._server(config, certified)

    def _server(self, config="", certified=False):
        server = Sshd(self, config)
        trust = f"[{HOST}]:{server.port} {server.public_key}"
        if certified:
            trust = f"@cert-authority * {self.new_key('authority')}"
            sign = ["ssh-keygen", "-q", "-s", self.folder / "authority", "-h", "-I", "lab", "-n", HOST]
            subprocess.run([*sign, server.folder / "key.pub"], check=True)
            server.config.write_text(f"HostCertificate {server.folder}/key-cert.pub\n{server.config.read_text()}")
        self.known_hosts.write_text(self.known_hosts.read_text() + trust)
        self.callback(server.stop)
        server.start()
        return server

    def settings(self, server, *jumps, **more):
        keys = {"client": self.client, "key_file": self.folder / "id", "known_hosts": self.known_hosts, **more}
        return SshSettings(user=getpass.getuser(), port=server.port, jump=[jump.address for jump in jumps], **keys)

    def shell(self, server, *jumps, environment=None):
        shell = SshShell(self.settings(server, *jumps), HOST, environment, keep=True)
        self.callback(shell.close)
        return shell


class Sshd:
    def __init__(self, site, config):
        self.port = _lasting_port(site)
        self.address = f"{HOST}:{self.port}"
        self.folder = folder = site.folder / str(self.port)
        (folder / "bin").mkdir(parents=True)
        self.public_key = site.new_key(f"{self.port}/key")
        self.log, self.config = folder / "log", folder / "config"
        self.log.touch()
        self.config.write_text(
            f"{config}\nListenAddress {self.address}\nHostKey {folder}/key\nAuthorizedKeysFile {site.folder}/id.pub\n"
            f"StrictModes no\nSetEnv HOME={folder}\nPermitUserRC no\nPidFile none\n"
            "KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org\n"  # the default takes ten times the CPU
            f'ForceCommand PATH={folder}/bin:$PATH /bin/sh -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        # Whoever runs the tests may be logged in, and the machine is busy.
        for program, script in {"who": "", "ipmitool": "", "awk": "echo sample 1; echo process 1 0 S 0 0 init"}.items():
            write_script(folder / "bin" / program, script)
        self._process = None
        self._frozen = []

    def start(self):
        starts = self._count("Server listening")
        self._process = subprocess.Popen([SSHD, "-D", "-f", self.config, "-E", self.log], stdin=subprocess.DEVNULL)
        wait_for(lambda: self._count("Server listening") > starts, what=self.log.read_text)

    def stop(self):
        """As a power cut would: with its connections and their commands."""
        if self._process:
            self.freeze()
            _signal(self._frozen, signal.SIGKILL)
            self._process.wait()
            wait_for(lambda: not any(map(is_running, self._frozen)))
            self._process, self._frozen = None, []

    def freeze(self, listener=True):
        own = [self._process.pid] if listener else []
        while new := [pid for pid in own + descendants(self._process.pid) if pid not in self._frozen]:
            _signal(new, signal.SIGSTOP)
            self._frozen += new

    def thaw(self):
        _signal(self._frozen, signal.SIGCONT)
        self._frozen = []

    def logins(self):
        return self._count("Accepted publickey")

    def sessions(self):
        """One process for each open connection."""
        return _children(self._process.pid)

    def _count(self, words):
        return self.log.read_text().count(words)


def _lasting_port(site):
    """Held by a socket that does not listen, or another test could take it while the server is down."""
    holder = site.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    return holder.getsockname()[1]


@functools.cache
def _account_may_log_in():
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), "system") as site:
        port = site._server().port
        trusted = shutil.copy(site.known_hosts, site.folder / "known")
        options = ["-o", "BatchMode=yes", "-o", f"UserKnownHostsFile={trusted}", "-i", site.folder / "id"]
        login = [site.client_bin / "ssh", *options, "-p", str(port), HOST, "true"]
        return subprocess.run(login, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0


def _signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[0] not in "XZ"
    except (OSError, IndexError):
        return False


def _children(pid):
    found = []
    with contextlib.suppress(OSError):
        for thread in os.scandir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                found += map(int, Path(thread.path, "children").read_text().split())
    return found


def descendants(pid):
    found = _children(pid)
    for child in found:
        found += _children(child)
    return found
