"""An engine that never answers, from the daemon's first second on, beside one that does."""

import json
import os
import signal
import subprocess

import pytest

from controller.daemon import client
from tests.lab.bmc import write_script
from tests.support import FIXTURES, GRIDNAP, free_port, gridnap, wait_for

GROUP = 'sleep = "command", wake = "command", commands = { sleep = ["true"], wake = ["true"] }'


@pytest.fixture
def settings(tmp_path):
    """The hang outlasts every wait here, and ends when the test does."""
    (tmp_path / "hang").touch()
    for name in ("hung", "well"):
        (tmp_path / name).mkdir()
    write_script(tmp_path / "hung/scontrol", f"while [ -e {tmp_path}/hang ]; do sleep 0.2; done")
    write_script(tmp_path / "well/squeue", "true")
    nodes = FIXTURES / "slurm/idle/nodes.txt"
    write_script(
        tmp_path / "well/scontrol", f'case "$*" in *nodes) cat {nodes} ;; *config) echo "SuspendTime = 0" ;; esac'
    )
    write_script(tmp_path / "well/timeout", "true")  # so that no probe leaves this test
    text = f'state_dir = "state"\nweb.listen = "127.0.0.1:{free_port()}"\n'
    for name, names in (("hung", "h1"), ("well", "n1")):
        text += f"""[[cluster]]
            name = "{name}"
            engine = "slurm"
            engine_timeout = "1h"
            environment.PATH = "{tmp_path / name}:/usr/bin:/bin"
            nodes = {{ names = "{names}", {GROUP} }}
        """
    (tmp_path / "gridnap.toml").write_text(text)
    yield tmp_path / "gridnap.toml"
    (tmp_path / "hang").unlink()


def test_a_dry_run_starts_serves_the_other_cluster_and_stops(settings):
    def states():
        try:
            return {node["name"]: node["state"] for node in client.call(settings.parent / "state", "status")["nodes"]}
        except client.NoDaemonError:
            return {}

    with subprocess.Popen([*GRIDNAP, "run", "--dry-run", "--config", settings]) as daemon:
        try:
            wait_for(lambda: states() == {"h1": "unknown", "n1": "idle"}, what=states)
            assert json.loads(gridnap("nudge", "n1,other", "--json", "--config", settings).stdout) == {
                "clusters": ["well"]
            }
            assert json.loads(gridnap("nudge", "--json", "--config", settings, input="h1\n").stdout) == {
                "clusters": ["hung"]
            }
            released = gridnap("release", "--timeout", "1s", "--config", settings)
            assert (released.returncode, "the engine of hung cannot be read" in released.stderr) == (1, True)
            os.kill(daemon.pid, signal.SIGTERM)
            assert daemon.wait(90) == 0
        finally:
            daemon.kill()


def test_release_with_no_daemon_keeps_to_its_timeout_and_names_the_cluster(settings):
    released = gridnap("release", "--timeout", "1s", "--json", "--config", settings, timeout=90)
    assert (released.returncode, json.loads(released.stdout)["unread_clusters"][0]) == (1, "hung")


def test_a_secret_is_not_sent_to_a_master_on_a_command_line(settings):
    settings.write_text(
        f'[ssh]\n[[cluster]]\nengine = "slurm"\nmaster = "127.0.0.1"\nssh.port = {free_port()}\n'
        f'environment.SLURM_JWT = "hunter2"\nnodes = {{ names = "n1", {GROUP} }}'
    )
    refused = gridnap("check", "--config", settings)
    assert (refused.returncode, "SLURM_JWT looks like a secret" in refused.stderr) == (2, True)
    assert "hunter2" not in refused.stdout + refused.stderr
