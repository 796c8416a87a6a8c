"""Real systemd on a lab's master, as PID 1 of namespaces of its own, with gridnap installed as the manual says."""

import contextlib
import os
import shutil
import signal
import subprocess
import sysconfig
import venv
from pathlib import Path

from tests.cli.unit_file import UNIT
from tests.lab.hosts import children_of
from tests.support import require_programs, skip_lab, wait_for

LAB_PARENT = "/srv"  # the unit's PrivateTmp= would hide a lab in /var/tmp
_EARLY = "[Unit]\nDefaultDependencies=no\n"
_UNITS = {
    "multi-user.target": "[Unit]\nRequires=basic.target\nAfter=basic.target\n",
    "basic.target": f"{_EARLY}Requires=sysinit.target\nAfter=sysinit.target\n",
    "sysinit.target": f"{_EARLY}Requires=systemd-journald.service\nAfter=systemd-journald.service\n",
    "systemd-journald.socket": f"""{_EARLY}[Socket]
        ListenStream=/run/systemd/journal/stdout
        ListenDatagram=/run/systemd/journal/socket
        PassCredentials=yes""",
    "systemd-journald.service": f"""{_EARLY}Requires=systemd-journald.socket
        [Service]
        Type=notify
        ExecStart=/lib/systemd/systemd-journald
        FileDescriptorStoreMax=100
        StandardOutput=null""",
}


@contextlib.contextmanager
def _new_cgroup(name):
    """Below our own. Yields the file by which a process joins it."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [words[1] for words in mounts if words[2] == "cgroup2" and os.access(words[1], os.W_OK)]
    if not roots:
        skip_lab("systemd needs a cgroup2 file system that can be written")
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    cgroup = Path(roots[0], own, name)
    cgroup.mkdir()
    try:
        with (cgroup / "cgroup.procs").open("w") as procs:
            yield procs
    finally:
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()


class Systemd:
    @classmethod
    @contextlib.contextmanager
    def booted(cls, daemon, keeps_state_dir=False):
        """The unit is there, and neither enabled nor started. In the end the journal is the daemon's log."""
        require_programs("/lib/systemd/systemd")
        lab, systemd = daemon.lab, cls(daemon, keeps_state_dir)
        init = ["unshare", "-m", "-p", "-u", "-i", "-f", "--mount-proc", Path(__file__).with_name("systemd-init.sh")]
        log = lab.folder / "systemd/log"
        with _new_cgroup(lab.folder.name) as procs, log.open("w") as output:
            words = [*init, lab.folder, str(procs.fileno())]
            process = lab.launch(words, pass_fds=[procs.fileno()], stdout=output, stderr=output)
            [unshare] = wait_for(lambda: children_of(process.pid))
            [systemd.pid] = wait_for(lambda: children_of(unshare), what=log.read_text)
            try:
                wait_for(lambda: process.poll() is not None or systemd._is_up(), what=log.read_text)
                assert process.poll() is None, log.read_text()
                yield systemd
            finally:
                if process.poll() is None:
                    daemon.log.write_text(systemd.run("journalctl", "--all", check=False))
                    os.kill(systemd.pid, signal.SIGKILL)  # no shutdown, which would unmount and switch off
                process.wait()

    def __init__(self, daemon, keeps_state_dir):
        self._daemon, self._lab, self._keeps_state_dir = daemon, daemon.lab, keeps_state_dir
        self.pid = None
        units = self._lab.folder / "systemd/units"
        units.mkdir(parents=True)
        for name, text in _UNITS.items():
            (units / name).write_text(text + "\n")
        shutil.copy(UNIT, units)
        self._install(self._lab.folder / "systemd/venv")
        self.copy_settings()

    def _install(self, folder):
        """What becomes /opt/gridnap."""
        self._daemon.install("gridnap")  # for its mounts, which reach a checkout in /tmp too
        venv.create(folder, symlinks=True)
        [packages] = folder.glob("lib/*/site-packages")
        (packages / "gridnap.pth").write_text("/run/source\n/run/packages\n")
        for program in Path(sysconfig.get_path("scripts")).glob("gridnap*"):
            copy = Path(shutil.copy(program, folder / "bin"))
            copy.write_text("#!/opt/gridnap/bin/python\n" + program.read_text().partition("\n")[2])

    def copy_settings(self):
        """To their usual place. Without a `state_dir` they get the usual one, where the lab's own is mounted."""
        lab, copy = self._lab, self._lab.folder / "systemd/gridnap.toml"
        text = self._daemon.settings.read_text()
        copy.write_text(text if self._keeps_state_dir else text.replace(f'state_dir = "{self._daemon.state_dir}"', ""))
        lab.run(
            ["install", "-D", "-m", "600", "-t", "/etc/gridnap", copy, lab.folder / "id", lab.folder / "known_hosts"]
        )

    def _is_up(self):
        is_systemd = Path(f"/proc/{self.pid}/comm").read_text() == "systemd\n"
        return is_systemd and self.run("systemctl", "is-active", "multi-user.target", check=False) == "active\n"

    def run(self, *words, check=True):
        command = ["nsenter", "-t", str(self.pid), "-m", "-p", "-u", "-i", "-n", *words]
        result = subprocess.run(command, env=self._lab.environment, capture_output=True, text=True, check=False)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result.stdout

    def ctl(self, *words):
        return self.run("systemctl", *words, "gridnap")

    def show(self, *names):
        values = dict(line.split("=", 1) for line in self.ctl("show", "--all").splitlines())
        return tuple(values[name] for name in names)

    def journal(self, *filters):
        return self.run("journalctl", "--unit", "gridnap", "--output", "cat", *filters)
