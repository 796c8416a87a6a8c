"""`gridnap-prolog` holds a job only for a daemon that tells it to, and never fails one."""

import contextlib
import os
import pwd
import subprocess
import sys
import types
from pathlib import Path

import pytest

from controller.allocator.modes import Stops
from controller.allocator.node.states import Asleep, WakeFailed
from controller.allocator.prolog import must_wait
from controller.cli import prolog
from controller.daemon import client
from controller.daemon.offline import nudge
from controller.errors import GridnapError, UsageError
from controller.gridengine.slurm.commands import Commands
from controller.gridengine.slurm.config import Configuration
from controller.gridengine.slurm.prolog import check_prolog, try_prolog
from controller.settings.schema import ClusterSettings
from tests.lab.bmc import write_script

WAIT, GO, AWAY, BLIND = {"wait": True}, {"wait": False}, client.NoDaemonError(""), GridnapError("blind")
REFUSED = client.BusyError("ask again")


def answering(left):
    def call(*_, **__):
        if isinstance(answer := left.pop(0), Exception):
            raise answer
        return answer

    return call


@pytest.mark.parametrize(
    ("answers", "held_s"),
    [
        ([GO], 0),
        ([AWAY], 0),
        ([client.CutOffError("")], 0),
        ([UsageError("an earlier release")], 0),
        ([BLIND, BLIND, WAIT, GO], 6),
        ([WAIT, *[AWAY] * 20, *[WAIT] * 400, GO], 842),
        ([WAIT, *[AWAY] * 29], 60),
        ([BLIND] * 30, 60),
        ([*[REFUSED] * 100, GO], 200),
    ],
)
def test_how_long_a_job_is_held(monkeypatch, answers, held_s):
    slept, left = [], list(answers)

    monkeypatch.setattr(prolog, "time", types.SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append))
    monkeypatch.setattr(client, "call", answering(left))
    prolog.await_health(Path(), "1", "n1")
    assert (sum(slept), left) == (held_s, [])


def copy_of_prolog(folder, settings, python=sys.executable):
    (folder / "settings").write_text(settings)
    shipped = (Path(__file__).parents[2] / "config/gridnap-prolog").read_text()
    started = f"GRIDNAP_CONFIG={folder}/settings {python}"
    write_script(folder / "gridnap-prolog", shipped.replace("/opt/gridnap/bin/python", started))
    return folder / "gridnap-prolog"


@pytest.mark.parametrize(
    ("settings", "python", "problem"),
    [
        ("state_dir = 'state'", sys.executable, ""),
        ("state_dir = 'other'", sys.executable, "it looks for the daemon in"),
        ("not TOML", sys.executable, "not valid TOML"),
        ("state_dir = 'state'", f"{sys.executable} -S", "No module named 'controller'"),
        ("state_dir = 'state'", "/removed/python", "not found"),
    ],
)
@pytest.mark.parametrize("is_direct", [True, False])
def test_no_fault_fails_a_job_and_check_finds_each(tmp_path, settings, python, problem, is_direct):
    program = copy_of_prolog(tmp_path, settings, python)
    assert subprocess.run([program], env={"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n1"}, check=False).returncode == 0

    write_script(tmp_path / "site", f"# runs gridnap-prolog\ntouch {tmp_path}/ran\n{program}")
    values = {"SlurmctldHost[0]": "localhost", "SlurmUser": pwd.getpwuid(os.geteuid()).pw_name}
    config = Configuration(values | {"PrologSlurmctld": str(program if is_direct else tmp_path / "site")})
    own = types.SimpleNamespace(state_dir=tmp_path / "state")
    found = list(try_prolog(own, config, Commands(cluster_with({}), None)))
    assert [problem in finding.problem and finding.is_fault for finding in found] == [True] * bool(problem)
    assert not (tmp_path / "ran").exists()


def cluster_with(commands):
    commands = {"sleep": ["x"], "wake": ["x"], **commands}
    nodes = [{"names": "n1", "sleep": "command", "wake": "command", "commands": commands}]
    return ClusterSettings.model_validate({"engine": "slurm", "nodes": nodes})


def test_check_refuses_the_file_that_an_upgrade_replaces():
    config, cluster = Configuration({"PrologSlurmctld": "/opt/gridnap/share/gridnap/gridnap-prolog"}), cluster_with({})
    [finding] = check_prolog(cluster, config, Commands(cluster, None))
    assert "during an upgrade" in finding.problem


@pytest.mark.parametrize(("state", "is_held"), [(WakeFailed, True), (Asleep, False)])
def test_a_blind_daemon_still_holds_the_jobs_of_a_node_that_has_failed(state, is_held):
    group = cluster_with({"health": ["x"]}).groups["n1"]
    node = types.SimpleNamespace(group=group, state=state())
    cluster = types.SimpleNamespace(nodes={"n1": node}, stops=Stops(*[""] * 5), engine_error="no answer")
    with contextlib.nullcontext() if is_held else pytest.raises(GridnapError):
        assert must_wait(cluster, None, ["n1"], 100)


def test_a_nudge_that_is_turned_away_asks_again_until_the_daemon_has_read_slurm(tmp_path, monkeypatch):
    (tmp_path / "settings").write_text("state_dir = '.'")
    (tmp_path / client.WAKE_LIST_NAME).touch()
    left = [REFUSED, {"clusters": ["a"], "is_unread": True}, REFUSED, {"clusters": ["a"], "is_unread": False}]
    monkeypatch.setattr(nudge, "ASK_AGAIN_S", 0)
    monkeypatch.setattr(client, "call", answering(left))
    assert (nudge.nudge_or_wake(tmp_path / "settings", "n1", is_oar_hook=False), left) == ({"clusters": ["a"]}, [])
    left.append(REFUSED)
    with pytest.raises(client.BusyError):
        nudge.nudge_or_wake(tmp_path / "settings", "n1", is_oar_hook=True)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"PrologSlurmctld": "(null)"}, ["write PrologSlurmctld="]),
        ({"PrologSlurmctld": "/bin/true"}, ["have /bin/true run that"]),
        ({"PrologSlurmctld[0]": "/bin/true", "PrologSlurmctld[1]": __file__, "PrologEpilogTimeout": "65534"}, []),
        ({"PrologSlurmctld": "/x/gridnap-prolog", "SlurmctldHost[0]": "elsewhere"}, ["over SSH"]),
        ({"PrologSlurmctld": __file__, "PrologEpilogTimeout": "120"}, ["take PrologEpilogTimeout out"]),
    ],
)
@pytest.mark.parametrize("has_health_check", [True, False])
def test_check_demands_it_where_a_health_command_is_set(values, words, has_health_check):
    cluster = cluster_with({"health": ["x"]} if has_health_check else {})
    findings = list(check_prolog(cluster, Configuration(values), Commands(cluster, None)))
    expected = words if has_health_check else []
    assert all(part in found.mend and found.is_fault for part, found in zip(expected, findings, strict=True))
