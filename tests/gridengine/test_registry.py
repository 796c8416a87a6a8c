"""One line in the registry is all that the rest of gridnap needs to take up an engine."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from controller.dispatch.asuser.scripts import command_script
from controller.model.launching import CommandText, RunId
from tests.lab.bmc import write_script

ROOT = Path(__file__).parents[2]
REGISTER = """
from controller.model.engines import ENGINES
ENGINES["madeup"] = "tests.gridengine.made_up_engine:MadeUp"
"""
GRIDNAP = "from controller.cli.main import main; main()"
SHOW_ALLOCATION = 'echo "$GRIDNAP_NODES/$PULI_ALLOCATED_CORES" >"$GRIDNAP_SPOOL/given"'
RUN = RunId("abc123", 1, "1", 1)


def python(code, *arguments, **variables):
    """In a process of its own, since the registry is read as the modules load."""
    words = [sys.executable, "-c", REGISTER + code, *map(str, arguments)]
    return subprocess.run(words, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, check=False)


def given(folder, script, **variables):
    environment = {"PATH": f"{folder}:/usr/bin:/bin", "HOME": str(folder), "GRIDNAP_SPOOL": str(folder), **variables}
    subprocess.run(["sh"], input=script, env=environment, text=True, capture_output=True, check=True)
    return (folder / "given").read_text().strip()


def test_init_asks_it_for_its_nodes_and_keeps_what_its_programs_need(tmp_path):
    write_script(tmp_path / "madeup-nodes", "echo n1 n2")
    code = """
from controller.gridengine.registry import discover
print(*discover("madeup", None, {}, None))
"""
    found = python(code, PATH=str(tmp_path), MADEUP_SERVER="head").stdout
    assert all(part in found for part in ("madeup {'n1'", "'MADEUP_SERVER': 'head'", f"'PATH': '{tmp_path}:"))


def test_init_writes_settings_that_name_it(tmp_path):
    (tmp_path / "ethers").write_text("02:00:00:00:00:01 n1\n")
    done = python(GRIDNAP, "init", "--engine", "madeup", "--offline", "--inventory", tmp_path / "ethers", "--print")
    assert done.returncode == 0, done.stderr
    assert tomllib.loads(done.stdout)["cluster"][0]["engine"] == "madeup"


def test_the_settings_the_manual_and_the_help_offer_it(tmp_path):
    (tmp_path / "gridnap.toml").write_text('[[cluster]]\nengine = "pbs"\n')
    refusal = python(GRIDNAP, "check", "--config", tmp_path / "gridnap.toml").stderr
    assert "write 'sge', 'oar', 'slurm' or 'madeup'" in refusal
    manual = python("from tests.manual.settings_page import render; print(render())").stdout
    assert '`"sge"`, `"oar"`, `"slurm"` or `"madeup"`.' in manual
    assert "sge, oar, slurm or madeup" in python(GRIDNAP, "init", "--help", COLUMNS="200").stdout


def test_a_job_learns_its_nodes_from_it(tmp_path):
    (tmp_path / "hosts").write_text("n1\nn1\nn2\n")
    code = f"""
from controller.dispatch.asuser.scripts import command_script
from controller.model.launching import CommandText, RunId
print(command_script({RUN!r}, CommandText({SHOW_ALLOCATION!r})))
"""
    assert given(tmp_path, python(code).stdout, MADEUP_NODEFILE=str(tmp_path / "hosts")) == "n1 n2/2"


@pytest.mark.parametrize(
    ("variables", "hosts", "expected"),
    [
        ({"PE_HOSTFILE": "hosts", "NSLOTS": "9"}, "n1 2 all.q@n1 0\nn2 4 all.q@n2 0\nn1 3 long.q@n1 0\n", "n1 n2/5"),
        ({"OAR_NODEFILE": "hosts"}, "n1\nn1\nn1\nn2\n", "n1 n2/3"),
        ({"SLURM_JOB_NODELIST": "n[1-2]", "SLURM_CPUS_ON_NODE": "4", "NSLOTS": "9"}, "", "n1 n2/4"),
        ({"SLURM_JOB_NODELIST": "n7", "NSLOTS": "3"}, "", "n7/3"),
    ],
)
def test_a_job_learns_its_nodes_from_each_known_engine(tmp_path, variables, hosts, expected):
    (tmp_path / "hosts").write_text(hosts)
    write_script(tmp_path / "scontrol", '[ "$*" = "show hostnames n[1-2]" ] && printf "n1\\nn2\\n"')
    variables = {name: str(tmp_path / value) if value == "hosts" else value for name, value in variables.items()}
    assert given(tmp_path, command_script(RUN, CommandText(SHOW_ALLOCATION)), **variables) == expected


def test_the_settings_and_the_command_line_load_no_adapter():
    code = "import sys, controller.cli.main, controller.settings.schema; print(*sys.modules)"
    loaded = python(code).stdout
    assert "controller.settings.schema" in loaded
    assert "gridengine" not in loaded
