"""The real agent, under the system's Python, against the real listener on loopback."""

import ast
import contextlib
import json
import os
import signal
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

from controller.dispatch.pilots import connections
from controller.dispatch.pilots.listener import PilotListener
from controller.dispatch.pilots.protocol import Assignment
from controller.errors import GridnapError
from controller.model.launching import Trace
from controller.settings.values import Address
from tests.support import wait_for

ANY_PORT = Address("127.0.0.1", 0)
DONE = Trace(True, "n1", 1, "exit", 0, 0.5)
SAY_DONE = f"echo '{json.dumps(DONE._asdict())}'"
SLEEPER = "sleep 600 & echo $! > draft; mv draft child; wait"


class FakeSource:
    def __init__(self):
        self.scripts, self.traces, self.asked = {}, {}, []
        self.stays, self.aborted = False, set()
        self.before_answer = lambda: None

    def pull(self, pilot, finished):
        self.asked.append(pilot)
        if finished:
            self.traces.setdefault(*finished)
        self.before_answer()
        for run, script in self.scripts.items():
            if run not in self.traces:
                return Assignment(run, script)
        return Assignment(must_leave=not self.stays)

    def may_go_on(self, pilot, run):
        self.asked.append(run)
        return run not in self.aborted


@pytest.fixture
def source():
    return FakeSource()


@pytest.fixture
def listener(tmp_path, source):
    with PilotListener(ANY_PORT, tmp_path, source) as listener:
        yield listener


@pytest.fixture
def start(tmp_path):
    agents = []

    def start(listener, tag="p1", path="/usr/bin:/bin", **changes):
        body, files = listener.pilot_job(tag, listener.address, 600)
        files["pilot.json"] = json.dumps(json.loads(files["pilot.json"]) | {"ask_every_s": 0.05} | changes)
        folder = tmp_path / f"run of {tag}"
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        environment = {"PATH": path, "GRIDNAP_RUN": str(folder), "GRIDNAP_SPOOL": str(tmp_path)}
        agents.append(subprocess.Popen(["/bin/sh", "-c", body], env=environment, cwd=tmp_path, stderr=subprocess.PIPE))
        return agents[-1]

    yield start
    for agent in agents:
        agent.kill()
        agent.wait()
        agent.stderr.close()


def ending(agent):
    errors = agent.communicate(timeout=120)[1].decode()
    return agent.returncode, errors


def token(listener, tag="p1"):
    return json.loads(listener.pilot_job(tag, listener.address, 1)[1]["pilot.json"])["token"]


def child_of_script(folder):
    wait_for((folder / "child").exists)
    return int((folder / "child").read_text())


def is_gone(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


@contextlib.contextmanager
def client(listener):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection(listener.address, 90)) as stream, stream.makefile("rb") as lines:

        def ask(line=None, pilot="p1", **more):
            line = line or json.dumps({"pilot": pilot, "token": token(listener, pilot), **more}).encode()
            stream.sendall(line + b"\n")
            return json.loads(lines.readline() or "null")

        yield ask


def is_closed(stream):
    with contextlib.suppress(ConnectionResetError):
        while stream.recv(4096):
            pass
    return True


def test_commands_run_in_order_and_never_see_the_token(listener, source, start, tmp_path):
    source.scripts = {f"r{n}": f'cat; echo {n} é >> "$GRIDNAP_SPOOL/order"\necho chat\n{SAY_DONE}' for n in range(20)}
    source.scripts["look"] = f"env > seen; cat /proc/$$/cmdline /proc/$PPID/cmdline >> seen; seq 100000; {SAY_DONE}"
    assert ending(start(listener)) == (0, "")
    assert (tmp_path / "order").read_text() == "".join(f"{n} é\n" for n in range(20))
    assert source.traces == dict.fromkeys(source.scripts, DONE)
    seen = (tmp_path / "seen").read_text()
    assert "agent.py" in seen and token(listener) not in seen and "seq 100000" not in seen


def test_a_script_without_a_good_trace_counts_as_killed(listener, source, start):
    lines = ["", "[1]", '{"ending": ""}', '{"ending": "won"}', '{"ending": "exit", "seconds": NaN}']
    lines += ['{"ending": "exit", "frames_done": -1}', json.dumps({"ending": "exit", "host": "x" * 5000})]
    source.scripts = {f"r{n}": f"echo '{line}'" for n, line in enumerate(lines)} | {"shot": "kill -9 $$"}
    assert ending(start(listener)) == (0, "")
    assert [trace.ending for trace in source.traces.values()] == ["killed"] * len(source.scripts)


def test_a_script_that_is_not_text_costs_only_itself(listener, source, start):
    source.scripts = {"a": "echo \ud800", "b": SAY_DONE}
    assert ending(start(listener)) == (0, "gridnap pilot: the script of a is not valid text\n")
    assert source.traces == {"a": Trace(ending="killed"), "b": DONE}


def test_each_runs_once_though_answers_are_lost(listener, source, start, tmp_path):
    def fail_two_of_three():
        if len(source.asked) % 3 == 1:
            listener._connections.cut_all(0)
        elif len(source.asked) % 3 == 2:
            raise GridnapError("try again")

    source.before_answer = fail_two_of_three
    source.scripts = {f"r{n}": f"echo {n} >> order; {SAY_DONE}" for n in range(4)}
    assert ending(start(listener)) == (0, "")
    assert (tmp_path / "order").read_text().split() == list("0123")
    assert len(source.asked) >= 15 and source.traces == dict.fromkeys(source.scripts, DONE)


def test_a_command_outlasts_a_restart_of_the_listener(source, start, tmp_path):
    source.scripts = {
        "a": f"echo a >> order; until [ -e go ]; do sleep 0.05; done; touch ended; {SAY_DONE}",
        "b": f"echo b >> order; {SAY_DONE}",
    }
    with PilotListener(ANY_PORT, tmp_path, source) as first:
        agent = start(first)
        wait_for(lambda: "a" in source.asked)
    (tmp_path / "go").touch()
    wait_for((tmp_path / "ended").exists)
    with PilotListener(first.address, tmp_path, source):
        assert ending(agent) == (0, "")
    assert (tmp_path / "order").read_text() == "a\nb\n"
    assert source.traces == {"a": DONE, "b": DONE}


@pytest.mark.parametrize("heeds", [True, False])
def test_an_aborted_command_is_ended_with_its_children(listener, source, start, tmp_path, heeds):
    trap = """said() { echo '{"ending": "timeout"}'; exit; }; trap said TERM""" if heeds else "trap '' TERM"
    source.scripts = {"a": f"{trap}; {SLEEPER}", "b": SAY_DONE}
    agent = start(listener, grace_s=60 if heeds else 0.1)
    child = child_of_script(tmp_path)
    source.aborted.add("a")
    assert ending(agent) == (0, "")
    assert (source.traces["a"].ending, source.traces["b"]) == ("timeout" if heeds else "killed", DONE)
    wait_for(lambda: is_gone(child))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)], ids=["TERM", "KILL"])
def test_a_command_ends_with_its_agent(listener, source, start, tmp_path, number, status):
    source.scripts = {"a": f"trap ': > told; exit' TERM; {SLEEPER}"}
    agent = start(listener, grace_s=3)
    child = child_of_script(tmp_path)
    wait_for(lambda: "a" in source.asked)
    os.kill(agent.pid, number)
    assert ending(agent) == (status, "")
    assert (tmp_path / "told").exists() and not source.traces
    wait_for(lambda: is_gone(child))


def test_an_idle_pilot_takes_late_work_and_leaves_in_the_end(listener, source, start):
    source.stays = True
    source.before_answer = lambda: len(source.asked) == 2 and source.scripts.update(late=SAY_DONE)
    assert ending(start(listener, idle_s=0.5)) == (0, "")
    assert source.traces == {"late": DONE}


@pytest.mark.parametrize("fault", ["token", "certificate", "python3", "cannot reach"])
def test_a_pilot_that_cannot_work_says_why(listener, source, start, fault):
    changes = {
        "token": {"token": token(listener, "p2")},
        "certificate": {"certificate_sha256": "0" * 64},
        "python3": {"path": "/nonexistent"},
    }
    with socket.socket() as deaf:
        deaf.bind(ANY_PORT)
        unreachable = {"port": deaf.getsockname()[1], "first_patience_s": 0.2}
        status, errors = ending(start(listener, **changes.get(fault, unreachable)))
    assert status > 0 and fault in errors and errors.count("\n") == 1
    assert token(listener) not in errors and not source.asked


def test_a_pilot_gives_up_on_a_listener_that_stays_away(source, start, tmp_path):
    source.stays = True
    with PilotListener(ANY_PORT, tmp_path, source) as listener:
        agent = start(listener, patience_s=0.2, first_patience_s=600)
        wait_for(lambda: len(source.asked) > 1)
    status, errors = ending(agent)
    assert status == 1 and "cannot reach" in errors


def test_garbage_never_reaches_the_source(listener, source):
    for line in [b"\xff\x00", b"[]", b"{}", b"[" * 3000, b"x" * 5000, b'{"pilot": "p1", "token": 1}']:
        with client(listener) as ask:
            assert "refused" in ask(line)
    for fields in [{"running": "../x"}, {"running": "a\n"}, {"finished": {"run": "a", "trace": 3}}]:
        with client(listener) as ask:
            assert "refused" in ask(**fields)
    with socket.create_connection(listener.address, 90) as plain:
        plain.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert is_closed(plain)
    assert not source.asked


def test_a_forged_host_or_time_is_dropped(listener, source):
    with client(listener) as ask:
        ask(finished={"run": "a", "trace": DONE._asdict() | {"host": "\x1b[2J", "seconds": -4}})
    assert source.traces == {"a": DONE._replace(host="", seconds=0)}


def test_a_silent_client_is_cut_off(listener, monkeypatch):
    monkeypatch.setattr(connections, "GREETING_S", 0.1)
    with socket.create_connection(listener.address, 90) as silent:
        assert silent.recv(1) == b""


def test_silent_clients_crowd_out_only_their_own(source, start, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 16)
    monkeypatch.setattr(connections, "GREETING_S", 600)
    source.scripts = {"a": SAY_DONE}
    with PilotListener(ANY_PORT, tmp_path, source) as listener, contextlib.ExitStack() as stack:
        slow = stack.enter_context(client(listener))
        crowd = [
            stack.enter_context(socket.create_connection(listener.address, 90, ("127.0.0.2", 0))) for _ in range(40)
        ]
        assert all(silent.recv(1) == b"" for silent in crowd[:-3])
        assert slow()["run"] == "a"
        assert ending(start(listener, "p2")) == (0, "")
    assert source.traces == {"a": DONE}


def test_pilots_past_the_limit_are_served_without_a_kept_connection(source, start, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 8)
    source.scripts = {"a": SAY_DONE, "b": SAY_DONE}
    with PilotListener(ANY_PORT, tmp_path, source) as listener, contextlib.ExitStack() as stack:
        answers = [stack.enter_context(client(listener))(pilot=f"q{n}") for n in range(5)]
        assert [(answer["run"], answer["keep"]) for answer in answers] == [("a", True)] * 4 + [("a", False)]
        assert ending(start(listener)) == (0, "")
    assert source.traces == {"a": DONE, "b": DONE}


def test_a_token_buys_one_call_to_the_source_at_a_time(listener, source):
    release = threading.Event()
    source.before_answer = lambda: release.wait(90)
    with client(listener) as first, client(listener) as second:
        waiting = threading.Thread(target=first)
        waiting.start()
        wait_for(lambda: source.asked)
        assert second() == {"busy": True}
        release.set()
        waiting.join()
    assert source.asked == ["p1"]


@pytest.mark.parametrize("name", ["pilots.pem", "pilots.secret"])
def test_keys_are_private_and_a_damaged_one_is_named(listener, source, tmp_path, name):
    assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
    (tmp_path / name).write_text("")
    with pytest.raises(GridnapError, match=name):
        PilotListener(ANY_PORT, tmp_path, source)


def test_a_port_in_use_is_named(listener, source, tmp_path):
    with (
        pytest.raises(GridnapError, match=str(listener.address.port)),
        PilotListener(listener.address, tmp_path, source),
    ):
        pass


def test_the_agent_has_the_syntax_of_python_3_6(listener):
    source = listener.pilot_job("p1", ANY_PORT, 1)[1]["agent.py"]
    imports = [node.module for node in ast.walk(ast.parse(source, feature_version=(3, 6))) if hasattr(node, "module")]
    assert imports == ["pathlib", "typing"]
