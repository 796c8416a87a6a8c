"""What is Slurm's own: states that a poll can miss, its timeouts, its plans, and its users' environment."""

import signal

import pytest

from tests.lab.bmc import write_script
from tests.lab.slurm import IS_CURRENT
from tests.support import wait_for


@pytest.fixture
def engine():
    return "slurm"


def switchings(lab, node):
    return [entry.verb for entry in lab.room.log if entry.node == node and entry.verb != "ready"]


def test_a_node_that_slurm_counts_as_off_but_that_still_runs_is_switched_off_or_rebooted(lab, daemon):
    lab.configure(SuspendTimeout=1, SlurmctldParameters="power_save_interval=1")
    (lab.folder / "bin").mkdir()
    write_script(
        lab.folder / "bin/scontrol", f'{lab.changing_program} "$@" || exit; case "$*" in *_ASAP*) kill -9 $PPID ;; esac'
    )
    daemon.environment["PATH"] = f"{lab.folder}/bin:{daemon.environment['PATH']}"
    lab.run("scontrol update NodeName=node3 State=POWER_DOWN")
    daemon.configure(idle='"1h"').skip_proofs().start()

    def crash_in_the_sleep_of(node):
        wait_for(lambda: daemon.states()[node] == "idle")
        daemon.cli("sleep", node)
        daemon.process.wait(60)
        wait_for(lambda: lab.is_resting(node))

    crash_in_the_sleep_of("node1")
    daemon.start().wait_until_asleep("node1")
    crash_in_the_sleep_of("node2")
    assert (switchings(lab, "node2"), switchings(lab, "node3")) == ([], [])
    job = lab.sbatch("-w node[2-3] --no-requeue")
    wait_for(lambda: "POWERING_UP" in lab.node_states()["node2"])
    daemon.start()
    wait_for(lambda: job in lab.ends(), 150, what=daemon.status)
    assert [switchings(lab, node) for node in lab.nodes] == [["off"], ["off", "on"], ["off", "on"]]
    assert not lab.failures()


@pytest.mark.parametrize("lab", [{"node_count": 5}], indirect=True)
def test_planned_starts_and_reservations_wake_ahead_whatever_the_environment_hides(lab, daemon):
    daemon.environment |= {"SQUEUE_USERS": "bob", "SQUEUE_STATES": "CD", "SQUEUE_PARTITION": "none", "TZ": "JST-9"}
    daemon.environment |= {"SLURM_TIME_FORMAT": "relative", "SLURM_CLUSTERS": "other", "SQUEUE_FORMAT2": "JobID"}
    lab.run("scontrol update NodeName=node5 State=DOWN Reason='fan [x@y] State=IDLE'")
    running = lab.sbatch("-w node1 -t 2 -J 'a|b\n9|RUNNING|\udce9'", "sleep 600")
    wait_for(lambda: lab.ran_on(running))
    daemon.configure().skip_proofs(boot_s=60).start().wait_until_asleep("node2", "node3", "node4")
    assert (daemon.states()["node1"], daemon.states()["node5"]) == ("busy", "held")
    assert "runs on node1" in daemon.cli("why", running)

    held, deferred = lab.sbatch("-H -a 1-7"), lab.sbatch("--begin now+1hour")
    wait_for(lambda: "BeginTime" in daemon.verdict(deferred) and daemon.verdict(held) == "it is held")
    planned = lab.sbatch("-w node[1-2] --exclusive -t 1")
    for name, node, flags in (("course", "node3", ""), ("repair", "node4", "Flags=MAINT")):
        lab.run(f"scontrol create ReservationName={name} Start=now+100 Duration=5 Users=alice Nodes={node} {flags}")
    wait_for(lambda: daemon.reason("node2") == f"kept for job {planned}", what=daemon.status)
    wait_for(lambda: daemon.reason("node3") == "kept for reservation course", what=daemon.status)
    assert (lab.ran_on(planned), lab.woken_since(0)) == ([], ["node2", "node3"])
    assert "State=INACTIVE" in lab.run("scontrol show reservation course")
    assert (switchings(lab, "node5"), lab.node_states()["node5"]) == ([], "DOWN")


@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
def test_a_sleeper_that_slurm_set_down_returns_only_if_the_daemon_saw_that_no_admin_had(lab, daemon):
    lab.configure(ResumeTimeout=25, SlurmctldParameters="power_save_interval=1")
    lab.run("scontrol update NodeName=node2 Comment='rack 4'")
    daemon.configure().skip_proofs().start().wait_until_asleep()
    daemon.cli("pause")
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))

    lab.room.switch("on", "node2")
    wait_for(lambda: "node2: opened" in daemon.log.read_text() and lab.node_states()["node2"] == "IDLE")
    assert "Comment=rack 4" in lab.run("scontrol show node node2")

    daemon.stop(signal.SIGKILL)
    job = lab.submit(node="node1")
    lab.run("scontrol update NodeName=node3 State=DOWN Reason='bad DIMM'")
    lab.room.switch("on", "node3")
    lab.run("scontrol update NodeName=node4 State=DRAIN Reason='gridnap: wakes badly'")
    wait_for(lambda: all("DOWN" in lab.node_states()[node].split("+") for node in ("node1", "node3")))
    assert ("bad DIMM" in lab.run("scontrol show node node3")) == IS_CURRENT  # older releases write over it
    daemon.start()
    for node in ["node1"] if IS_CURRENT else ["node1", "node3"]:
        wait_for(lambda n=node: f"NodeName={n} State=RESUME" in daemon.reason(n), what=daemon.nodes)
    assert f"{'node1' if IS_CURRENT else 'node[1,3]'}: left down" in daemon.warnings()
    assert "someone else has drained it (gridnap: wakes badly)" in daemon.reason("node4")
    lab.run("scontrol update NodeName=node1 State=RESUME")
    wait_for(lambda: job in lab.ends(), 150, what=daemon.status)
    daemon.stop()
    assert ("node3: left down" in daemon.cli("release", status=1)) != IS_CURRENT
    assert (lab.node_states()["node3"], lab.node_states()["node4"]) == ("DOWN", "IDLE+DRAIN+POWERED_DOWN")


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_no_job_that_cannot_be_requeued_is_lost_to_a_failed_wake_or_to_a_hold(lab, daemon):
    daemon.configure(daemon.by_command("node1", 'boot_timeout = "3s"'), daemon.by_command("node2"))
    daemon.skip_proofs().start().wait_until_asleep()
    daemon.cli("hold", "node2")
    wait_for(lambda: lab.node_states()["node2"] == "IDLE+DRAIN+POWERED_DOWN")
    lab.room.broken.add("node1")
    lone = [lab.sbatch(f"-w {node} --no-requeue") for node in lab.nodes]
    wait_for(lambda: daemon.states()["node1"] == "quarantined", what=daemon.nodes)
    daemon.wait_for_readings(2)
    assert "DRAIN" not in lab.node_states()["node1"]
    lab.room.broken.clear()
    lab.room.switch("on", "node1")
    daemon.cli("unhold", "node2")
    wait_for(lambda: sorted(lab.ends()) == lone, what=lab.unfinished)


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_a_drain_that_slurm_clears_as_it_powers_down_is_put_back_and_exclusions_hold(lab, daemon):
    lab.configure(SuspendExcNodes="node2", SuspendTimeout=600)
    (lab.folder / "bin").mkdir()
    write_script(
        lab.folder / "bin/scontrol",
        f"""case "$*" in *_ASAP*) set -- update NodeName=node1 State=POWER_DOWN_ASAP 'Reason=new disk' ;; esac
        exec {lab.changing_program} "$@" """,  # what an admin's drain just after our order leaves behind
    )
    daemon.environment["PATH"] = f"{lab.folder}/bin:{daemon.environment['PATH']}"
    daemon.configure().skip_proofs().start()
    wait_for(lambda: "POWERING_DOWN" in lab.node_states()["node1"] and lab.is_disabled("node1"), what=daemon.nodes)
    daemon.wait_for_readings()
    assert ("new disk" in daemon.reason("node1"), "SuspendExcNodes" in daemon.reason("node2")) == (True, True)
    assert lab.room.log == []


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_nudge_as_the_resume_program_wakes_a_node_long_before_the_next_poll(lab, daemon):
    nudge = daemon.install_nudge()
    lab.configure(ResumeProgram=nudge, SuspendProgram=nudge)
    daemon.configure(poll='"5m"').skip_proofs()
    assert "a program of the site's" not in daemon.cli("check")
    daemon.start().wait_until_asleep()
    wait_for(lambda: lab.is_resting("node1") and daemon.status()["clusters"][0]["reading_age_s"] > 3)
    lab.submit()
    wait_for(lambda: lab.room.is_on("node1"))


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_check_gives_the_line_for_each_setting_and_nothing_sleeps_under_them(lab, daemon):
    written = daemon.cli("init", "--print", *lab.ssh_flags())
    assert 'engine = "slurm"' in written
    assert lab.environment["SLURM_CONF"] in written

    daemon.configure().skip_proofs(boot_s=150)
    lab.configure(SuspendTime=None, SuspendProgram=None, ResumeProgram=None)
    said = daemon.cli("check", status=1)
    for line in ("SuspendProgram=/bin/true", "/gridnap-nudge", "SuspendTime=31536000", "3 faults"):
        assert line in said
    daemon.start().wait_for_readings(2)
    assert "power saving is off" in daemon.cli("sleep", "node1", status=1)
    daemon.stop()

    programs = {"SuspendProgram": "/bin/true", "ResumeProgram": "/bin/true"}
    lab.configure(**programs, SuspendTime=31536000, PartitionName="main Nodes=ALL SuspendTime=900 ResumeTimeout=120")
    said = daemon.cli("check", status=1)
    assert "the SuspendTime of partition main is 15m, which makes Slurm a second decider" in said
    assert "node1: ResumeTimeout is 120 s, less than" in said
    assert "write ResumeTimeout=600" in said

    lab.configure(ResumeTimeout=60, PartitionName="main Nodes=ALL")
    daemon.start()
    wait_for(lambda: "the engine waits only 1m" in daemon.reason("node1"), what=daemon.nodes)
    assert (lab.traces(), lab.room.log) == ([], [])
