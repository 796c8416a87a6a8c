"""The daemon under a service manager, which the test plays: readiness, the watchdog, reloads and logs."""

import contextlib
import errno
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from controller import cycle
from controller.allocator.node.states import Asleep
from controller.cli import logs
from controller.daemon import client, reload, supervisor
from controller.daemon.journal import Journal
from controller.daemon.notify.alerts import LAST_WORDS_S
from controller.daemon.reload import Handover, SettingsSource
from controller.daemon.runtime import LAST_ROWS_TIMEOUT_S
from controller.daemon.service import _resume
from controller.daemon.supervisor import ROLL_BACK_WITHIN_S
from controller.model.orders import Order, Verb
from controller.state.store import StateStore
from tests.cli.unit_file import UNIT, unit_value
from tests.daemon.notify.test_alerts import Webhook
from tests.lab.bmc import write_script
from tests.support import FIXTURES, free_port, gridnap, require_programs, wait_for
from tests.webstatus.site import ServedSite

PROGRAM = Path(sys.executable).parent / "gridnap"


class Manager:
    """systemd's end of the notify socket."""

    def __init__(self, address):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(address)
        self.socket.setblocking(False)

    def heard(self):
        """Since it was last asked."""
        messages = []
        with contextlib.suppress(BlockingIOError):
            while True:
                messages.append(dict(line.split("=", 1) for line in self.socket.recv(4096).decode().split("\n")))
        return messages

    def wait_until(self, key):
        return wait_for(lambda: next((message for message in self.heard() if key in message), None), 180)


class Service:
    """On a Slurm made of saved output, whose power saving is off, so nothing sleeps."""

    def __init__(self, folder):
        self.folder, self.config, self.state_dir = folder, folder / "gridnap.toml", folder / "state"
        self.manager, self.log = Manager(str(folder / "notify")), folder / "log"
        nodes = FIXTURES / "slurm/idle/nodes.txt"
        write_script(folder / "squeue", f'echo "$NOTIFY_SOCKET" >>{folder}/inherited')
        write_script(
            folder / "scontrol", f'case "$*" in *nodes) cat {nodes} ;; *config) echo "SuspendTime = 0" ;; esac'
        )
        write_script(folder / "timeout", "true")  # so that no probe leaves this test
        self.text = f"""state_dir = "state"
            web.listen = "127.0.0.1:{free_port()}"
            [[cluster]]
            engine = "slurm"
            environment.PATH = "{folder}:/usr/bin:/bin"
            [[cluster.nodes]]
            names = "n1"
            sleep = "command"
            wake = "command"
            commands = {{ sleep = ["true"], wake = ["true"] }}
        """

    @contextlib.contextmanager
    def running(self, *flags, program=(PROGRAM,)):
        self.config.write_text(self.text)
        with self.log.open("a") as log:
            journal = os.fstat(log.fileno())
            given = {"NOTIFY_SOCKET": f"{self.folder}/notify", "JOURNAL_STREAM": f"{journal.st_dev}:{journal.st_ino}"}
            command = [*program, "run", "--config", self.config, *flags]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | given)
        try:
            self.manager.wait_until("READY")
            yield self
        finally:
            self.process.kill()
            self.process.wait()
            print(self.log.read_text())

    def reload(self, text):
        self.config.write_text(text)
        self.process.send_signal(signal.SIGHUP)
        return self.manager.wait_until("READY")["STATUS"]

    def call(self, command, **arguments):
        return client.call(self.state_dir, command, **arguments)

    def is_locked(self):
        with (self.state_dir / "lock").open() as lock, contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return False
        return True

    def open_files(self):
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))


@pytest.fixture
def service(tmp_path):
    service = Service(tmp_path)
    with service.manager.socket:
        yield service


@pytest.fixture
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_life_under_systemd_with_good_and_bad_reloads(service, webhook):
    service.text = f'alerts.urls = ["{webhook.url}"]\n{service.text}'
    with service.running("--log-format", "json"):
        process, text = service.process, service.text
        service.manager.wait_until("WATCHDOG")
        service.call("hold", nodes="n1", note="new disk")
        service.call("pause")

        assert "did you mean names?" in service.reload(text.replace("names", "nmaes"))
        assert "state_dir has changed" in service.reload(text.replace('"state"', '"other"'))
        with socket.create_server(("127.0.0.1", 0)) as taken:
            bad = re.sub(r'(listen = "127.0.0.1):\d+', rf"\1:{taken.getsockname()[1]}", text)
            bad = bad.replace('wake = ["true"]', 'wake = ["/no/such/program"]').replace(":/usr/bin:/bin", "/empty")
            service.reload(f'energy.price.file = "no.csv"\nssh.key_file = "no-key"\n{bad}')
        [warning] = [own for own in service.call("status")["warnings"] if "the old settings stay" in own]
        for cause in ("no.csv", "no-key", "/no/such/program", "the engine cannot be read", "web.listen"):
            assert cause in warning
        before = service.open_files()

        # SIGHUPs rain on it until it has started anew, so some fall in the gap.
        def hang_up():
            assert (process.poll(), service.is_locked()) == (None, True)
            process.send_signal(signal.SIGHUP)
            with socket.socket(socket.AF_UNIX) as caller, client.socket_address(service.state_dir) as address:
                caller.setblocking(False)
                assert caller.connect_ex(address) in (0, errno.EAGAIN)
            return " resumes" in service.log.read_text()

        service.config.write_text(text.replace('"n1"', '"n[1-2]"'))
        wait_for(hang_up, 180, every_s=0.2)
        service.config.write_text(text.replace('"n1"', '"n[1-3]"'))
        process.send_signal(signal.SIGHUP)

        def settled_status():
            status = service.call("status")
            return len(status["nodes"]) == 3 and service.open_files() <= before and status

        status = wait_for(settled_status, 180, what=lambda: (before, service.open_files()))
        service.manager.heard()
        service.manager.wait_until("WATCHDOG")
        assert Path(f"/proc/{process.pid}/comm").read_text() == "gridnap\n"
        assert (status["clusters"][0]["pause"], "new disk" in status["nodes"][0]["reason"]) == ("sleeps", True)
        assert "reload" not in str(status["warnings"])
        assert "not running" not in str(webhook.titles())
        process.terminate()
        assert process.wait(90) in (0, -signal.SIGTERM)  # the latter in the gap of a last reload

    assert (service.folder / "inherited").read_text().strip() == ""
    lines = [re.fullmatch(r"<(\d)>(.*)", line).groups() for line in service.log.read_text().splitlines()]
    entries = [(priority, json.loads(text)) for priority, text in lines]
    assert {(priority, entry["level"]) for priority, entry in entries} == {
        ("6", "info"),
        ("4", "warning"),
        ("3", "error"),
    }
    assert ("main", "n1", "order-hold") in [(entry["cluster"], entry["node"], entry["action"]) for _, entry in entries]
    assert not any(entry["traceback"] for _, entry in entries)


def test_a_node_that_fell_asleep_after_the_check_brings_the_old_settings_back(service):
    def source(text):
        service.config.write_text(text)
        return SettingsSource.read(service.config, forces_dry_run=False)

    old, new = source(service.text), source(service.text.replace('"n1"', '"n2"'))
    state = cycle.start(old.settings(), {}, {"main": None}, "master", 0.0)
    state["main"].cluster.nodes["n1"].state = Asleep()
    service.state_dir.mkdir()
    Journal(StateStore(service.state_dir), "test").write(state, [])
    with contextlib.ExitStack() as guards:
        chosen, daemon, refusal = _resume(Handover(new, old, -1, -1), guards)
    assert (chosen, daemon.strays, refusal.startswith("n1: asleep")) == (old, [], True)


def test_a_reload_keeps_what_json_has_no_form_for(service):
    """A time of day without quotes, and a path that is not UTF-8."""
    service.config = service.folder / os.fsdecode(b"caf\xe9.toml")
    service.text += "[[cluster.hours]]\nfrom = 08:00:00\nto = 23:59:59\nspare = 1\n"
    with service.running():
        assert service.reload(service.text.replace('"n1"', '"n[1-2]"')) == "running"
        assert len(service.call("status")["nodes"]) == 2


def test_commands_that_a_reload_has_orphaned_are_ended_and_reaped(monkeypatch):
    monkeypatch.setattr(reload, "ORPHANS_GRACE_S", 0.0)
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as hung,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as logger,
    ):
        assert {hung.pid, logger.pid} <= set(reload._children())
        reload._reap([hung.pid, logger.pid])
        assert (Path(f"/proc/{hung.pid}").exists(), logger.poll()) == (False, None)


def test_a_stop_is_announced_and_a_refusal_to_start_is_logged_in_the_chosen_format(service):
    with service.running():
        second = gridnap("run", "--config", service.config, "--log-format", "json")
        assert (second.returncode, "already running" in json.loads(second.stderr)["message"]) == (1, True)
        service.manager.heard()
        service.process.terminate()
        service.manager.wait_until("STOPPING")
        assert service.process.wait(90) == 0
    assert re.search(r"^<6>gridnap \S+ starts$", service.log.read_text(), re.MULTILINE)


def test_ctrl_c_ends_the_wait_for_reserved_nodes(service):
    script = """import logging, time, controller.daemon.service as service
service.after_last_cycle = lambda _: logging.error("waiting for a boot") or time.sleep(600)
import controller.__main__"""
    with service.running(program=[sys.executable, "-c", script]):
        service.process.send_signal(signal.SIGINT)
        wait_for(lambda: "waiting for a boot" in service.log.read_text())
        service.process.send_signal(signal.SIGINT)
        assert service.process.wait(30) == -signal.SIGINT


def test_only_cycles_that_run_to_their_end_feed_the_watchdog(tmp_path, monkeypatch):
    name, failures = f"gridnap-test-{os.getpid()}", []
    manager = Manager(f"\0{name}")
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setattr(supervisor, "FEED_EVERY_S", 0.0)
    site = ServedSite(tmp_path)
    site.daemon.after_cycle = supervisor.Systemd().cycle_ran
    with manager.socket, site.running():
        manager.wait_until("WATCHDOG")
        with monkeypatch.context() as bug:
            bug.setattr(cycle, "step", lambda *_: failures.append(1) or 1 / 0)
            wait_for(lambda: failures)
            manager.heard()
            wait_for(lambda: len(failures) > 3)
            assert manager.heard() == []
        manager.wait_until("WATCHDOG")
    with pytest.raises(client.GridnapError, match="give the order again"):
        site.daemon.order(Order(Verb.PAUSE, "root"))


@pytest.mark.parametrize("is_journal", [True, False])
def test_each_line_of_a_traceback_has_its_priority_and_only_in_the_journal(tmp_path, is_journal):
    script = f"""import threading, {logs.__name__} as logs
logs.start_logging()
def fail(): raise ValueError("job \\x1b[2J")
threading.Thread(target=fail, name="worker").start()"""
    with (tmp_path / "log").open("w") as log:
        stream = os.fstat(log.fileno())
        given = {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino + (not is_journal)}"}
        subprocess.run([sys.executable, "-c", script], stderr=log, env=os.environ | given, check=True)
    lines = (tmp_path / "log").read_text().splitlines()
    start = "<3>" if is_journal else r"\d{4}-.* ERROR "
    assert re.fullmatch(f"{start}a bug ended the thread worker", lines[0])
    assert {line.startswith("<3>") for line in lines} == {is_journal}
    assert lines[-1].endswith("ValueError: job ?[2J")


@pytest.mark.parametrize("is_tightened", [False, True])
def test_systemd_finds_no_fault_in_the_unit(tmp_path, is_tightened):
    require_programs(shutil.which("systemd-analyze") or "systemd-analyze")
    text = UNIT.read_text().replace("/opt/gridnap/bin/gridnap", str(PROGRAM))
    (tmp_path / UNIT.name).write_text(re.sub(r"^#(?=\w+=)", "", text, flags=re.MULTILINE) if is_tightened else text)
    command = ["systemd-analyze", "verify", tmp_path / UNIT.name]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_unit_outwaits_the_slowest_stop():
    assert int(unit_value("TimeoutStopSec")) >= 1.5 * (ROLL_BACK_WITHIN_S + LAST_ROWS_TIMEOUT_S + LAST_WORDS_S)
