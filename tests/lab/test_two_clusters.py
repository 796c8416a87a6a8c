"""One daemon for a local engine and for a Slurm on another network, which only its master reaches."""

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


def configure_both(daemon, far):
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


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_both_sleep_and_wake_and_one_that_hangs_does_not_hold_up_the_other(lab, far, daemon):
    configure_both(daemon, far)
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


@pytest.mark.parametrize(("engine", "lab"), [("oar", {"node_count": 1})], indirect=["lab"], ids=["oar"])
def test_a_sweep_spans_both_and_what_oar_kills_runs_again(lab, far, daemon):
    configure_both(daemon, far)
    for cluster, queue in ("near", "default"), ("far", "main"):
        daemon.add_settings(f'[[pool]]\nname = "{cluster}"\ncluster = "{cluster}"\nqueue = "{queue}"')
    [bob] = daemon.users("bob")
    daemon.skip_proofs().start().wait_until_asleep()
    home = lab.folder / "home"
    line = 'echo {n} $(hostname) $GRIDNAP_ATTEMPT >>began; until [ -e go ]; do sleep 1; done; echo "{n} as $(id -un)"'
    words = "sweep", "--run", line, "--pool", "near", "--pool", "far", "--best-effort", "--wait"
    sweep = bob.begin(*words, "-p", "n=1..5")

    def began():
        return [line.split() for line in (home / "began").read_text().splitlines()] if (home / "began").exists() else []

    def hosts_once(count):
        wait_for(lambda: len(began()) >= count, 240, lambda: daemon.cli("jobs", str(sweep.graph)))
        return sorted(host for _, host, _ in began()[:count])

    assert hosts_once(4) == ["far1", "far1", "far2", "far2"]
    assert not lab.unfinished()  # OAR would wake nothing for it
    keeper = lab.submit("sleep 600")
    assert hosts_once(5)[4:] == ["node1"]
    ordinary = lab.submit()
    assert hosts_once(6)[4:] == ["node1", "node1"]
    wait_for(lambda: ordinary in lab.ends(), 240)
    victim = f"n={began()[4][0]}"
    (home / "go").touch()
    assert "succeeded: 5 done" in sweep.end()
    commands = daemon.commands(sweep.graph)
    assert {name for name, own in commands.items() if own["kills"]} == {victim}
    assert {own["failures"] for own in commands.values()} == {0}
    assert {attempt for _, _, attempt in began()} == {"1"}
    on_far = next(own for own in commands.values() if own["host"] == "far1")
    for command in on_far, commands[victim]:
        assert bob.log(command) == f"{command['name'][2:]} as bob\n"

    lab.run(f"oardel {keeper}")
    starts = len(began())
    assert "succeeded: 6 done" in bob.cli(*words, "-p", "n=1..6")
    assert [n for n, _, _ in began()[starts:]] == ["6"]
    wait_for(lambda: not lab.unfinished() and not far.unfinished(), every_s=0.5)
