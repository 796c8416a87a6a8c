"""`gridnap-prolog` holds a job only for a daemon that tells it to, and never fails one."""

import subprocess
import sys
import types
from pathlib import Path

import pytest

from controller.cli import prolog
from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.gridengine.slurm.commands import Commands
from controller.gridengine.slurm.config import Configuration
from controller.gridengine.slurm.prolog import check_prolog
from controller.settings.schema import ClusterSettings

WAIT, GO, AWAY, BUSY = {"wait": True}, {"wait": False}, client.NoDaemonError(""), GridnapError("ask again")


@pytest.mark.parametrize(
    ("answers", "held_s"),
    [
        ([GO], 0),
        ([AWAY], 0),
        ([client.CutOffError("")], 0),
        ([UsageError("an earlier release")], 0),
        ([BUSY, BUSY, WAIT, GO], 6),
        ([WAIT, *[AWAY] * 20, *[WAIT] * 400, GO], 842),
        ([WAIT, *[AWAY] * 29], 60),
        ([BUSY] * 30, 60),
    ],
)
def test_how_long_a_job_is_held(monkeypatch, answers, held_s):
    slept, left = [], list(answers)

    def call(*_, **__):
        if isinstance(answer := left.pop(0), Exception):
            raise answer
        return answer

    monkeypatch.setattr(prolog, "time", types.SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append))
    monkeypatch.setattr(client, "call", call)
    prolog.await_health(Path(), "1", "n1")
    assert (sum(slept), left) == (held_s, [])


@pytest.mark.parametrize("settings", ["state_dir = 'nowhere'", "not TOML"])
def test_no_fault_in_the_settings_fails_a_job(tmp_path, settings):
    (tmp_path / "settings").write_text(settings)
    variables = {"GRIDNAP_CONFIG": str(tmp_path / "settings"), "SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n1"}
    assert (
        subprocess.run([Path(sys.executable).with_name("gridnap-prolog")], env=variables, check=False).returncode == 0
    )


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"PrologSlurmctld": "(null)"}, ["write PrologSlurmctld="]),
        ({"PrologSlurmctld": "/bin/true"}, ["have /bin/true run gridnap-prolog"]),
        ({"PrologSlurmctld[0]": "/bin/true", "PrologSlurmctld[1]": __file__, "PrologEpilogTimeout": "65534"}, []),
        ({"PrologSlurmctld": "/x/gridnap-prolog", "SlurmctldHost[0]": "elsewhere"}, ["over SSH"]),
        ({"PrologSlurmctld": __file__, "PrologEpilogTimeout": "120"}, ["take PrologEpilogTimeout out"]),
    ],
)
@pytest.mark.parametrize("has_health_check", [True, False])
def test_check_demands_it_where_a_health_command_is_set(values, words, has_health_check):
    commands = {"sleep": ["x"], "wake": ["x"]} | ({"health": ["x"]} if has_health_check else {})
    nodes = [{"names": "n1", "sleep": "command", "wake": "command", "commands": commands}]
    cluster = ClusterSettings.model_validate({"engine": "slurm", "nodes": nodes})
    findings = list(check_prolog(cluster, Configuration(values), Commands(cluster, None)))
    expected = words if has_health_check else []
    assert all(part in found.mend and found.is_fault for part, found in zip(expected, findings, strict=True))
