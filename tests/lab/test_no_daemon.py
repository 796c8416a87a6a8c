"""Jobs that come while the daemon is stopped, killed or hung, on the engines that give jobs to sleepers."""

import os
import shutil
import signal
import time

import pytest

from tests.cli.unit_file import unit_value
from tests.lab.bmc import write_script
from tests.lab.hosts import children_of
from tests.lab.oar import ONLY_OAR_2
from tests.support import wait_for


@pytest.fixture
def engine():
    return "slurm"


def srun(lab, node):
    """Such a job cannot be requeued."""
    become = ["setpriv", "--reuid", "alice", "--regid", "alice", "--clear-groups", "env", "USER=alice"]
    return lab.launch([*become, "srun", "-w", node, f"{lab.folder}/home/job", "true"])


def install_nudge(lab, daemon):
    """What it says goes into a log that pytest shows for a failure."""
    program = daemon.install_nudge()
    keep = f'[ "$1" = --self-test ] || exec >>{lab.folder}/slurm/nudge-log 2>&1\nexport '
    program.write_text(program.read_text().replace("export ", keep, 1))
    lab.configure(ResumeProgram=program)


def drained(lab):
    return [node for node, state in lab.node_states().items() if "DRAIN" in state]


def signals(lab):
    return [signal.node for signal in lab.room.signals]


def test_the_resume_program_wakes_nodes_for_a_stopped_or_hung_daemon_and_the_next_takes_them_up(lab, daemon):
    install_nudge(lab, daemon)
    lab.start_bmc("node1")
    password = lab.folder / "bmc_password"
    password.chmod(0o600)
    wol = f'wake = ["wol"]\nmac = {{ node2 = "{lab.nodes["node2"].mac}", node3 = "{lab.nodes["node3"].mac}" }}'
    groups = daemon.by_ipmi("node1"), daemon.by_command("node[2-3]").replace('wake = ["command"]', wol)
    daemon.configure(f'{groups[0]}\ncommands.health = ["true"]', groups[1])
    said = daemon.skip_proofs().cli("check", status=1)
    assert "fault: node1: Slurm's ResumeProgram cannot wake it as slurm: cannot read the password file" in said
    assert "node1: Slurm's ResumeProgram cannot be relied on" in said and "node[2-3]: Slurm's" not in said
    daemon.configure(*groups)
    shutil.chown(password, "slurm")
    assert "ResumeProgram" not in daemon.cli("check")

    daemon.start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    daemon.cli("hold", "node3")
    wait_for(lambda: drained(lab) == ["node3"])
    assert daemon.stop() == 0
    assert not [path for path in daemon.state_dir.iterdir() if path.stat().st_mode & 0o077]
    said = daemon.cli("status", status=1)
    assert "node[1-2]: asleep, and only Slurm's ResumeProgram" in said and "node3: asleep with nobody" in said
    lab.run("scontrol update NodeName=node3 State=RESUME")  # which does not end the hold
    held, first = lab.submit(node="node3"), srun(lab, "node1")
    assert first.wait(120) == 0
    wait_for(lambda: drained(lab) == ["node3"])
    assert (signals(lab), lab.ran_on(held)) == (["node1"], [])

    daemon.start()
    wait_for(lambda: daemon.states()["node1"] == "idle" and "node1" not in lab.traces(), what=daemon.nodes)
    [pid] = children_of(daemon.process.pid)
    os.kill(pid, signal.SIGSTOP)
    try:
        assert srun(lab, "node2").wait(120) == 0
    finally:
        for stopped in (pid, daemon.process.pid):  # nsenter stops with its child
            os.kill(stopped, signal.SIGCONT)
    wait_for(lambda: daemon.states()["node2"] == "idle" and "node2" not in lab.traces(), what=daemon.nodes)
    assert (lab.woken_since(0), signals(lab).count("node1")) == (["node1", "node2"], 1)


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_the_resume_program_wakes_a_node_for_a_daemon_that_cannot_read_slurm(lab, daemon):
    install_nudge(lab, daemon)
    (lab.folder / "orders").chmod(0o666)
    (lab.folder / "bin").mkdir()
    write_script(lab.folder / "bin/squeue", f'[ ! -e {lab.folder}/broken ] && exec {shutil.which("squeue")} "$@"')
    daemon.environment["PATH"] = f"{lab.folder}/bin:{daemon.environment['PATH']}"
    daemon.configure().skip_proofs().start().wait_until_asleep()
    wait_for(lambda: lab.is_resting("node1"))
    daemon.cli("pause")
    (lab.folder / "broken").touch()
    assert srun(lab, "node1").wait(60) == 0
    (lab.folder / "broken").unlink()
    wait_for(lambda: daemon.states()["node1"] == "idle" and not lab.traces(), what=daemon.nodes)


def test_jobs_wait_for_sleepers_that_the_resume_program_cannot_wake(lab, daemon):
    """The machine room takes orders only from root, so commands.wake fails for SlurmUser."""
    install_nudge(lab, daemon)
    daemon.configure().skip_proofs(but=["node1"])
    assert "commands.wake has not been tried as slurm" in daemon.cli("check")
    daemon.start().wait_until_asleep()
    assert "as slurm: commands.wake gave exit" in daemon.cli("check", status=1)
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")

    os.kill(children_of(daemon.process.pid)[0], signal.SIGHUP)
    wait_for(lambda: " resumes" in daemon.log.read_text() and daemon.nodes())
    assert "closed to jobs until" not in daemon.log.read_text()
    assert daemon.stop() == 0
    assert drained(lab) == list(lab.nodes)
    assert "node[1-3]: asleep with nobody to wake" in daemon.cli("check", status=1)
    lab.disable("node3")
    first = srun(lab, "node1")
    wait_for(lambda: "PENDING" in str(lab.unfinished()))
    daemon.start()
    assert first.wait(120) == 0

    daemon.cli("pause", "--all")
    wait_for(lambda: drained(lab) == ["node2", "node3"])
    daemon.cli("pause")
    wait_for(lambda: drained(lab) == ["node3"])

    after_stop = unit_value("ExecStopPost").split()[1]
    assert "A daemon is running" in daemon.cli(after_stop)
    daemon.stop(signal.SIGKILL)
    daemon.cli(after_stop)
    assert drained(lab) == ["node2", "node3"]
    second = srun(lab, "node2")
    assert "node3: an admin has disabled it" in daemon.cli("release", status=1)
    assert second.wait(120) == 0
    assert (lab.traces(), lab.is_disabled("node3"), lab.room.is_on("node3")) == (["node3"], True, False)
    assert not lab.failures()


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_two_resume_programs_keep_to_one_circuit_after_the_daemon_is_killed(lab, daemon):
    install_nudge(lab, daemon)
    (lab.folder / "orders").chmod(0o666)
    watts = "watts = { idle = 60, busy = 100, boot = 200, off = 0 }"
    daemon.configure(daemon.by_command(extra=watts)).skip_proofs(but=["node1"])
    daemon.add_settings('[[circuit]]\nname = "a"\nnodes = "node[1-2]"\nwatts = 320').start().wait_until_asleep()
    wait_for(lambda: not drained(lab) and "POWERING" not in str(lab.node_states()))
    assert "as slurm" not in daemon.cli("check")
    daemon.stop(signal.SIGKILL)
    daemon.cli("stopped")

    lab.room.broken.add("node1")  # so its boot lasts until the test ends it
    lab.room.signals.clear()
    jobs = [srun(lab, "node1")]
    wait_for(lambda: signals(lab))
    jobs.append(srun(lab, "node2"))
    wait_for(lambda: "POWERING_UP" in lab.node_states()["node2"] and len(signals(lab)) > 1)
    assert set(signals(lab)) == {"node1"}
    lab.room.broken.clear()
    lab.room.switch("on", "node1")
    assert [job.wait(120) for job in jobs] == [0, 0]


def reserve(lab, in_s, nodes):
    start = time.strftime("%F %T", time.localtime(time.time() + in_s))
    hosts = ", ".join(f"'{node}'" for node in nodes)
    return lab.oarsub(f"""-r '{start}' -p "host IN ({hosts})" -l nodes={len(nodes)},walltime=0:02""")


def await_end(lab, job):
    """With no event, OAR makes a round only once a minute."""

    def has_ended():
        lab.run("oarnotify Term")
        return job in lab.ends()

    wait_for(has_ended)


def reductions(lab):
    return lab.sql("SELECT job_id FROM event_logs WHERE type = 'SCHEDULER_REDUCE_NB_NODES_FOR_RESERVATION'")


@ONLY_OAR_2
@pytest.mark.parametrize("engine", ["oar"])
def test_oars_hook_wakes_a_reservations_nodes_for_a_killed_daemon(lab, daemon):
    lab.configure(SCHEDULER_NODE_MANAGER_WAKE_UP_CMD=f"{daemon.install('gridnap')} nudge")
    macs = ", ".join(f'{name} = "{host.mac}"' for name, host in lab.nodes.items())
    daemon.configure(daemon.by_command().replace('wake = ["command"]', f'wake = ["wol"]\nmac = {{ {macs} }}'))
    daemon.skip_proofs().state_dir.chmod(0o700)
    said = daemon.cli("check", status=1)
    assert "wake hook cannot wake nodes as oar" in said and 'SCHEDULER_NODE_MANAGER_WAKEUP_TIME="600"' in said
    daemon.state_dir.chmod(0o755)
    lab.configure(SCHEDULER_NODE_MANAGER_WAKEUP_TIME=600)
    daemon.start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    daemon.cli("hold", "node3")
    wait_for(lambda: not lab.is_resting("node3"))
    daemon.stop(signal.SIGKILL)
    assert "node[1-2]: left to `gridnap nudge`" in daemon.cli("stopped")
    lab.run("oarnodesetting -h node3 -p available_upto=2147483647")  # which does not end the hold

    held, job = lab.submit(node="node3"), reserve(lab, 10, ["node1", "node2"])
    wait_for(lambda: lab.traces() == ["node3"])
    await_end(lab, job)
    assert (set(signals(lab)), lab.ran_on(held), lab.traces()) == ({"node1", "node2"}, [], ["node3"])
    assert not (lab.failures() or reductions(lab) or lab.is_resting("node3"))
    lab.room.signals.clear()
    daemon.start()
    wait_for(lambda: [daemon.states().get(node) for node in lab.nodes] == ["idle", "idle", "held"], what=daemon.nodes)
    assert signals(lab) == []


@ONLY_OAR_2
@pytest.mark.parametrize("engine", ["oar"])
def test_without_oars_hook_a_stop_wakes_reserved_sleepers_and_keeps_new_reservations_off_the_rest(lab, daemon):
    daemon.configure().skip_proofs().start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    later = reserve(lab, 3600, ["node1"])
    assert daemon.stop() == 0
    wait_for(lambda: lab.traces() == ["node2", "node3"])
    assert set(signals(lab)) == {"node1"}

    waiting = lab.submit(node="node2")
    with pytest.raises(AssertionError, match="KO"):  # OAR's word for a refusal
        reserve(lab, 7200, ["node2"])
    lab.run(f"oardel {later}")
    soon = reserve(lab, 2, ["node1"])
    await_end(lab, soon)
    lab.disable("node3")
    daemon.start()
    assert wait_for(lambda: lab.ran_on(waiting), what=daemon.status) == ["node2"]
    assert (daemon.states()["node1"], lab.is_disabled("node3"), lab.room.is_on("node3")) == ("idle", True, False)

    assert daemon.stop() == 0
    lab.enable("node3")
    assert "the admission rule" in daemon.cli("release", "--purge")
    assert (lab.traces(), "gridnap" in lab.run("oaradmissionrules --show-all")) == ([], False)
