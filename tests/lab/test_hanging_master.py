"""An execd that starts while qmaster hangs reports a failure after a minute, and yet goes on."""

import os
import signal

import pytest

from tests.support import IS_THOROUGH, wait_for

pytestmark = pytest.mark.skipif(not IS_THOROUGH, reason="it takes minutes; GRIDNAP_THOROUGH runs it")


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_a_node_that_boots_meanwhile_runs_its_job_and_is_not_quarantined(lab, daemon):
    daemon.configure(daemon.by_command(extra='boot_timeout = "2m"')).skip_proofs().start()
    daemon.wait_until_asleep()
    lab.room.boot_s, (qmaster,) = 3, lab.master.pids("sge_qmaster")
    job = lab.submit()
    wait_for(lambda: lab.room.is_on("node1"), every_s=0.1)
    os.kill(qmaster, signal.SIGSTOP)
    try:
        wait_for(lambda: "daemonize error" in (lab.nodes["node1"].folder / "log").read_text(), 180)
    finally:
        os.kill(qmaster, signal.SIGCONT)
    wait_for(lambda: job in lab.ends(), 240, what=daemon.nodes)
    assert "quarantine" not in daemon.log.read_text()
