"""The command line and the status page, against the demo's real daemon."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import socket
import stat
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest

from controller.cli.status import status_lines
from controller.daemon import client
from controller.model.history import NodeState
from controller.state.store import StateStore
from controller.text import printable
from tests.simulation import Simulation
from tests.support import FIXTURES, GRIDNAP, gridnap, skip_lab, wait_for


@pytest.fixture
def demo(request):
    command = [*GRIDNAP, "demo", "--port", "0", "--speed", "200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            banner = "".join(process.stdout.readline() for _ in range(4))
            config = Path(re.search(r"--config (\S+)", banner)[1])
            wait_for((config.parent / client.SOCKET_NAME).exists)
            yield SimpleNamespace(
                url=re.search(r"http\S+", banner)[0],
                state_dir=config.parent,
                run=lambda *words: gridnap(*words, env={**os.environ, "GRIDNAP_CONFIG": str(config)}),
            )
        finally:
            process.send_signal(getattr(request, "param", signal.SIGINT))
        assert process.wait(60) == 0
        assert not config.exists()


def fetch(url, method="GET"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, method=method)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_the_demo_saves_energy_and_says_that_it_is_simulated(demo):
    wait_for(lambda: json.loads(demo.run("report", "--json").stdout or "{}").get("saved_kwh", 0) > 0)
    assert "simulated" in demo.run("report").stdout
    assert "simulated" in demo.run("status").stdout
    nodes = json.loads(demo.run("status", "--json").stdout)["nodes"]
    assert len(nodes) == 24
    assert all(node["state"] in set(NodeState) and node["reason"] and node["cluster"] for node in nodes)
    assert all(node["boot_s"] for node in nodes)  # its history has boots of each
    assert "Simulated" in fetch(demo.url)[1]
    assert len(json.loads(fetch(demo.url + "api/v1/status")[1])["nodes"]) == 24
    assert (fetch(demo.url + "healthz")[0], fetch(demo.url + "api/v1/pause", "POST")[0]) == (200, 401)
    private = [path for path in demo.state_dir.iterdir() if path.name not in (client.SOCKET_NAME, "gridnap.toml")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in private if "journal" not in path.name} == {0o600}


def test_orders_and_their_mistakes(demo):
    assert demo.run("hold", "SIM[01-02]", "sim04.example.org", "--reason", "new disk").stdout == "sim[01-02,04]: held\n"
    assert "(new disk)" in demo.run("why", "sim04").stdout
    mistakes = [demo.run(*words) for words in (["wake", "sim[24-26]"], ["hold", "sim["], ["why", "99999"], ["frob"])]
    assert [result.returncode for result in mistakes] == [2, 2, 1, 2]
    assert "sim[25-26]: not among the nodes" in mistakes[0].stderr
    assert demo.run("unhold", "sim[01-04]").returncode == 0
    assert demo.run("release").returncode == 0
    assert not any(node["ours"] for node in client.call(demo.state_dir, "status")["nodes"])
    for garbage in (b"\xff\n", b"[]\n", b'{"command": "wake"}\n', b"[" * 100_000 + b"\n"):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(demo.state_dir / client.SOCKET_NAME))
            connection.sendall(garbage)
            assert b"does not understand" in connection.recv(1000)


def test_anyone_may_look_but_only_admins_give_orders(demo):
    if os.geteuid() != 0:
        skip_lab("acting as another user needs root")
    demo.state_dir.chmod(0o755)
    script = f"""
import os, pathlib
from controller.daemon import client
os.setgroups([]); os.setgid(65534); os.setuid(65534)
folder = pathlib.Path("{demo.state_dir}")
print(len(client.call(folder, "status")["nodes"]))
client.call(folder, "pause")"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (result.stdout, "permission denied: nobody may only look" in result.stderr) == ("24\n", True)


@pytest.mark.parametrize("demo", [signal.SIGHUP], indirect=True, ids=["ended by SIGHUP"])
def test_a_tab_in_bash_completes_commands_options_and_the_daemons_nodes(demo, tmp_path):
    config = demo.state_dir / "gridnap.toml"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    given = {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb", "GRIDNAP_CONFIG": str(tmp_path / "none.toml")}
    (tmp_path / "rc").write_text('eval "$(gridnap --show-completion)"; PS1=ready:')
    keyboard, terminal = pty.openpty()
    screen = bytearray()

    def shows(text):
        while select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 4096).replace(b"\a", b""))
        return text.encode() in screen

    command = ["bash", "--noprofile", "--rcfile", tmp_path / "rc", "-i"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen(command, env=given, cwd=tmp_path, start_new_session=True, **streams) as bash:
        try:
            wait_for(lambda: shows("ready:"), what=screen.decode)
            for typed, completed in {
                "gridnap unh": "unhold ",
                "gridnap run --log-f\tj": "--log-format json ",
                f"gridnap --config {config} wake sim01,sim24": "sim01,sim24 ",
                f"gridnap why --config {config} s": " sim",
            }.items():
                screen.clear()
                os.write(keyboard, f"{typed}\t".encode())
                wait_for(lambda completed=completed: shows(completed), what=screen.decode)
                os.write(keyboard, b"\x15")  # Ctrl-U
        finally:
            bash.kill()
            os.close(keyboard), os.close(terminal)


def test_a_jobs_text_stays_text_in_the_terminal():
    job = {"id": "1", "name": "<script>", "user": "u", "state": "waiting", "reason": "rack=<b>\x1b[2J is not met"}
    document = Simulation().run(1).status() | {"jobs": [job], "simulated": False}
    assert "rack=<b>?[2J" in "".join(map(printable, status_lines(document)))


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["check", "--config", "missing.toml"], 2, "missing.toml: cannot read the settings"),
        (["--config", "bare.toml", "run"], 2, "bare.toml: cluster: missing"),
        (["status", "--config", "bare.toml"], 1, "no daemon is running"),
        (["report", "--since", "01/02/2027"], 2, "write it as 2026-03-01"),
        (["inspect", "bare.toml"], 1, "not output that gridnap reads"),
        (["inspect", FIXTURES / "sge/qmaster-down/qstat-j.xml"], 1, "qmaster did not answer"),
    ],
)
def test_failures_are_plain_messages(tmp_path, words, status, message):
    (tmp_path / "bare.toml").write_text('state_dir = "state"')
    result = gridnap(*words, cwd=tmp_path)
    assert (result.returncode, result.stdout, "Traceback" in result.stderr) == (status, "", False)
    assert message in result.stderr


def test_inspect_prints_json_alone():
    found = json.loads(gridnap("inspect", "--json", *(FIXTURES / "sge/array").glob("*.xml")).stdout)
    assert [node["name"] for node in found["nodes"]] == ["node1", "node2", "node3"]
    assert {job["id"]: job["state"] for job in found["jobs"]}.items() >= {"9": "running", "14": "waiting"}.items()


def test_status_imports_no_heavy_library(demo):
    command = [sys.executable, "-X", "importtime", *GRIDNAP[1:], "status", "--config", demo.state_dir / "gridnap.toml"]
    imported = set(re.findall(r"\| +(\w+)", subprocess.run(command, capture_output=True, text=True, check=True).stderr))
    assert imported & {"typer", "pydantic", "sqlalchemy", "paramiko", "flask", "lxml"} == {"typer"}


def test_a_state_file_of_a_later_version_is_refused(tmp_path):
    with contextlib.closing(StateStore(tmp_path)) as store:
        store._database.execute("PRAGMA user_version = 99")
    with pytest.raises(client.GridnapError, match="later gridnap"):
        StateStore(tmp_path)
