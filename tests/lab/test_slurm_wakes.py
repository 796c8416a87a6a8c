"""A wake on Slurm: jobs wait for the health command, and an admin's drain or resume stands."""

import signal
from pathlib import Path

import pytest

from tests.lab.bmc import write_script
from tests.support import wait_for


@pytest.fixture
def engine():
    return "slurm"


def with_health_check(lab, daemon, names="", extra=""):
    check = f'commands.health = ["test", "!", "-e", "{lab.folder}/sick-{{name}}"]'
    return daemon.by_command(names, f"{check}\n{extra}")


def install_prolog(lab, daemon):
    python = lab.folder / "python"
    write_script(python, daemon.install("gridnap").read_text().replace("/run/scripts/gridnap ", ""))
    shipped = (Path(__file__).parents[2] / "config/gridnap-prolog").read_text()
    write_script(lab.folder / "gridnap-prolog", shipped.replace("/opt/gridnap/bin/python", str(python)))
    return lab.folder / "gridnap-prolog"


def srun(lab, node):
    words = ["srun", "-w", node, f"{lab.folder}/home/job", "true"]
    return lab.launch(["setpriv", "--reuid", "alice", "--regid", "alice", "--clear-groups", *words])


def job_states(lab):
    return sorted(lab.run("squeue -h -o %T").split())


@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
def test_no_job_starts_before_the_health_command_has_passed_however_its_node_was_woken(lab, daemon):
    daemon.configure(with_health_check(lab, daemon)).skip_proofs(boot_s=60)
    assert "write PrologSlurmctld=" in daemon.cli("check", status=1)
    lab.configure(PrologSlurmctld=install_prolog(lab, daemon), ReturnToService=2)
    assert "prolog" not in daemon.cli("check").lower()
    daemon.start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    for node in lab.nodes:
        (lab.folder / f"sick-{node}").touch()

    lab.submit(node="node1")
    interactive = srun(lab, "node2")
    lab.room.broken.add("node3")  # until its job has come
    daemon.cli("wake", "node3")
    wait_for(lambda: "POWERING_UP" in lab.node_states()["node3"])
    lab.submit(node="node3")
    wait_for(lambda: job_states(lab) == ["CONFIGURING"] * 3)
    lab.room.broken.clear()
    lab.room.switch("on", "node3")
    lab.room.switch("on", "node4")  # by hand, which ReturnToService=2 lets pass
    wait_for(lambda: "POWER" not in lab.node_states()["node4"])
    lab.submit(node="node4")
    wait_for(lambda: all("DRAIN" in state for state in lab.node_states().values()), what=daemon.nodes)

    daemon.stop(signal.SIGKILL)
    daemon.start().wait_for_readings(4)
    *woken_for, last = lab.run("squeue -h -S i -o %T").split()
    assert (lab.runs(), woken_for) == ([], ["CONFIGURING"] * 3)
    assert last in ("CONFIGURING", "PENDING")  # as Slurm's scheduler or our drain came first to node4
    for node in lab.nodes:
        (lab.folder / f"sick-{node}").unlink()
    wait_for(lambda: len(lab.ends()) == 4 and not lab.traces(), what=daemon.status)
    assert interactive.wait(60) == 0

    daemon.stop()
    assert srun(lab, "node1").wait(60) == 0
    python = lab.folder / "python"
    python.write_text(python.read_text().replace("/run/source:/run/packages", "/nowhere"))
    assert "does not work as slurm" in daemon.cli("check", status=1)
    assert srun(lab, "node1").wait(60) == 0
    assert not lab.failures()
    assert f"PrologSlurmctld={lab.folder}/gridnap-prolog in slurm.conf" in daemon.cli("release", "--purge")


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_a_node_that_stays_sick_gives_up_its_batch_job_and_keeps_one_that_cannot_be_requeued(lab, daemon):
    first = with_health_check(lab, daemon, "node1", 'boot_timeout = "10s"')
    daemon.configure(first, with_health_check(lab, daemon, "node2")).skip_proofs(boot_s=60)
    lab.configure(PrologSlurmctld=install_prolog(lab, daemon))
    daemon.start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    (lab.folder / "sick-node1").touch()
    movable, fixed = lab.sbatch("-a 7"), lab.sbatch("-w node1 --no-requeue")
    wait_for(lambda: lab.run("squeue -h -o %N").split() == ["node1"] * 2)

    assert wait_for(lambda: lab.ran_on(movable), what=daemon.status) == ["node2"]
    assert (daemon.states()["node1"], lab.ran_on(fixed)) == ("quarantined", [])
    (lab.folder / "sick-node1").unlink()
    daemon.cli("unhold", "node1")
    wait_for(lambda: fixed in lab.ends(), what=daemon.status)


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_a_stop_requeues_the_jobs_that_wait_on_unchecked_nodes(lab, daemon):
    daemon.configure(with_health_check(lab, daemon)).skip_proofs(boot_s=100)
    lab.configure(PrologSlurmctld=install_prolog(lab, daemon))
    daemon.start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    (lab.folder / "sick-node1").touch()
    lab.room.broken.add("node2")  # so it is still booting at the stop
    for node in lab.nodes:
        lab.submit(node=node)
    wait_for(lambda: "DRAIN" in lab.node_states()["node1"] and job_states(lab) == ["CONFIGURING"] * 2)
    wait_for(lambda: "node2" in {order.node for order in lab.room.signals})

    assert daemon.stop() == 0
    assert lab.run("scontrol -o show jobs").count("Restarts=1") == 2
    assert all("DRAIN" in state for state in lab.node_states().values())
    assert not {"CONFIGURING", "RUNNING"} & set(job_states(lab))
    (lab.folder / "sick-node1").unlink()
    lab.room.broken.clear()
    lab.room.switch("on", "node2")
    daemon.start()
    wait_for(lambda: not lab.traces(), what=daemon.nodes)


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_a_drain_of_a_node_that_does_not_boot_outlasts_resume_timeout_and_the_daemon(lab, daemon):
    lab.configure(ResumeTimeout=18, SlurmctldParameters="power_save_interval=1")
    lab.run("scontrol update NodeName=node2 Comment='rack 4'")
    daemon.configure().skip_proofs().start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    lab.room.broken.update(lab.nodes)
    daemon.cli("wake", "node[1-2]")
    wait_for(lambda: {order.node for order in lab.room.signals} == set(lab.nodes))
    for node in lab.nodes:
        lab.disable(node)
    daemon.wait_for_readings(3)
    daemon.stop(signal.SIGKILL)
    wait_for(lambda: lab.run("scontrol -o show nodes").count("ResumeTimeout reached") == 2)

    lab.room.broken.clear()
    lab.room.switch("on", "node1")
    wait_for(lambda: "Node node1 unexpectedly rebooted" in (lab.folder / "slurm/log").read_text())
    daemon.start()
    wait_for(lambda: lab.is_disabled("node2"), 20, what=daemon.nodes)
    lab.room.switch("on", "node2")
    wait_for(lambda: daemon.log.read_text().count(": opened") == 2, what=daemon.nodes)
    assert all("DOWN" in state for state in lab.node_states().values())
    wait_for(lambda: all("new disk; put back by gridnap" in daemon.reason(n) for n in lab.nodes), what=daemon.nodes)
    assert "Comment=rack 4\n" in lab.run("scontrol show node node2")


def test_a_resume_as_we_power_up_stands_and_a_sleeper_booted_by_hand_stays_closed_until_healthy(lab, daemon):
    (lab.folder / "bin").mkdir()
    write_script(
        lab.folder / "bin/scontrol",
        f"""{lab.changing_program} "$@" || exit
        case "$*" in *POWER_UP*) {lab.changing_program} update NodeName=node1 State=RESUME || true ;; esac""",
    )
    daemon.environment["PATH"] = f"{lab.folder}/bin:{daemon.environment['PATH']}"
    daemon.configure(with_health_check(lab, daemon)).skip_proofs().start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    (lab.folder / "sick-node2").touch()
    lab.run("scontrol update NodeName=node3 State=DOWN Reason='new disk'")
    daemon.wait_for_readings(3)
    lab.room.switch("on", "node2")
    lab.room.switch("on", "node3")
    lab.disable("node1")
    daemon.cli("wake", "node1", "--wait")
    wait_for(lambda: lab.node_states()["node1"] == "IDLE", 20, what=lab.node_states)

    wait_for(lambda: "commands.health gave" in daemon.reason("node2"), what=daemon.nodes)
    job = lab.submit(node="node2")
    daemon.wait_for_readings(2)
    assert job_states(lab) == ["PENDING"]
    (lab.folder / "sick-node2").unlink()
    wait_for(lambda: job in lab.ends() and "node3: opened" in daemon.log.read_text(), what=daemon.status)
    assert (lab.node_states()["node3"], "new disk" in daemon.reason("node3")) == ("DOWN", True)
