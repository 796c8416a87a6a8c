"""One daemon for a local Grid Engine and for a Slurm on another network, which only its master reaches."""

import os
import signal

import pytest

from tests.lab.slurm import SlurmLab
from tests.support import wait_for


@pytest.fixture
def far(lab):
    with SlurmLab.started(node_count=2, prefix="far", net="198.18.2") as far:
        lab.master.ip(f"link add wan type veth peer name wan netns {far.master.namespace}")
        for number, master in enumerate((lab.master, far.master), start=1):
            master.ip(f"addr add 198.18.9.{number}/24 dev wan")
            master.ip("link set wan up")
        lab.run("sh -c 'echo 198.18.9.2 head >>/etc/hosts'")
        (far.folder / "known_hosts").write_text("head,far* " + (far.folder / "host_key.pub").read_text())
        yield far


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_both_sleep_and_wake_and_one_that_hangs_does_not_hold_up_the_other(lab, far, daemon):
    daemon.configure(name='"near"')
    macs = ", ".join(f'{name} = "{host.mac}"' for name, host in far.nodes.items())
    with daemon.settings.open("a") as settings:
        settings.write(f"""
            [[cluster]]
            name = "far"
            engine = "slurm"
            master = "head"
            environment.SLURM_CONF = "{far.environment["SLURM_CONF"]}"
            ssh = {{ jump = "head", key_file = "{far.folder}/id", known_hosts = "{far.folder}/known_hosts" }}
            engine_timeout = "5m"
            poll = "1s"
            idle = "2s"
            min_on = "0s"
            [[cluster.nodes]]
            names = "far[1-2]"
            sleep = "ssh"
            sleep_command = "{far.room.script} off $(hostname -s) ssh"
            wake = "wol"
            wol_from = "head"
            mac = {{ {macs} }}""")
    assert "No fault found" in daemon.cli("check")
    daemon.start().wait_until_asleep()
    assert not any(map(far.room.is_on, far.nodes))

    frozen = far.master.pids("sshd")
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: daemon.states()["far1"] == "asleep" and "far: the engine" in " ".join(daemon.status()["warnings"]))
    near_job = lab.submit("sleep 600", "node2")
    assert wait_for(lambda: lab.ran_on(near_job)) == ["node2"]
    for pid in frozen:
        os.kill(pid, signal.SIGCONT)

    far_job = far.submit("sleep 600", "far2")
    assert wait_for(lambda: far.ran_on(far_job), 180, what=daemon.status) == ["far2"]
    assert {entry.by for entry in far.room.log} == {"ssh", "wol"}
    assert near_job == far_job
    wait_for(lambda: "job far:1 of alice (running): it runs on far2" in daemon.cli("why", "1"))
    assert daemon.cli("why", "near:1") == "job 1 of alice (running): it runs on node2\n"
