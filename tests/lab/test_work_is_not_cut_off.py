"""A maintenance waits for jobs, and a halt for a login, however late that comes."""

import os
import signal
import subprocess

import pytest

from tests.lab.bmc import write_script
from tests.lab.conftest import LABS
from tests.lab.hosts import children_of
from tests.lab.test_machine_room import long_job
from tests.support import GRIDNAP, wait_for

ONE_NODE = pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)


@ONE_NODE
@pytest.mark.parametrize("engine", list(LABS))
def test_maintenance_wait_succeeds_only_once_the_node_is_empty(lab, daemon):
    job = long_job(lab, "node1")
    daemon.configure(idle='"1h"').skip_proofs().start().wait_for_readings(1)

    def begin_waiting():
        words = [*GRIDNAP, "maintenance", "node1", "--wait"]
        waiting = lab.launch(words, env=daemon.environment, stdout=subprocess.DEVNULL)
        wait_for(lambda: daemon.nodes()["node1"]["maintenance"] == "draining", what=daemon.nodes)
        daemon.wait_for_readings()
        assert waiting.poll() is None
        return waiting

    waiting = begin_waiting()
    daemon.cli("maintenance", "node1", "--end")
    assert waiting.wait(60) == 1

    waiting = begin_waiting()
    (lab.folder / "go").touch()
    assert (waiting.wait(120), lab.ends()) == (0, [job])


@ONE_NODE
def test_a_login_that_comes_after_the_close_keeps_the_node_on(lab, daemon):
    closed, logged_in = lab.folder / "closed", lab.folder / "in"
    write_script(lab.folder / "hook", f"touch {closed}; until [ -e {logged_in} ]; do sleep 0.1; done")
    daemon.configure(daemon.by_command(extra=f'commands.before_sleep = ["{lab.folder}/hook"]')).skip_proofs().start()
    wait_for(closed.exists)
    ssh = ["ssh", "-tt", "-i", lab.folder / "id", "-o", f"UserKnownHostsFile={lab.folder}/known_hosts"]
    login = lab.launch([*ssh, "node1", f"touch {logged_in}; sleep 600"])
    wait_for(lambda: "root" in daemon.reason("node1") and not lab.traces(), what=daemon.nodes)
    assert lab.room.log == []
    os.kill(children_of(login.pid)[0], signal.SIGTERM)
    daemon.wait_until_asleep()
