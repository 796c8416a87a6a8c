"""Jobs that sleep could starve or fail: those that reserve, wide ones and interactive ones."""

import pytest

from tests.support import wait_for


def reserved_for(lab):
    """The jobs of the last whole scheduler run."""
    runs = (lab.folder / "root/default/common/schedule").read_text().split("::::::::")
    return {line.split(":")[0] for line in runs[-2].splitlines() if ":RESERVING:" in line}


def test_a_job_with_a_like_one_beside_it_gets_its_reservation_on_busy_and_sleeping_nodes(lab, daemon):
    lab.add_pe("mpi", "$fill_up")
    lab.set_scheduler(max_reservation=4, default_duration="0:10:0", params="MONITOR=1")
    first = lab.qsub("-l h_rt=300,h=node1", "sleep 600")
    daemon.configure().skip_proofs().start().wait_until_asleep("node2", "node3")
    assert "-R y" not in daemon.cli("check")

    daemon.cli("pause", "--all")  # so that the scheduler fails to reserve first
    wide, like, changed_mind = (lab.qsub("-R y -pe mpi 6", "sleep 600") for _ in range(3))
    lab.run(f"qalter -R n {changed_mind}", "alice")
    wait_for(lambda: "node[2-3] to wake, so that the engine can reserve" in daemon.verdict(wide), what=daemon.status)
    daemon.wait_for_readings()
    assert reserved_for(lab) == set()
    # A timed run must not fall between the opening and the retry.
    lab.set_scheduler(schedule_interval="0:2:0", flush_submit_sec=0)
    small = lab.qsub("", "sleep 600")
    daemon.cli("resume")
    wait_for(lambda: "try its reservations again" in daemon.log.read_text(), what=daemon.status)
    lab.set_scheduler(schedule_interval="0:0:1")
    wait_for(lambda: reserved_for(lab) == {wide, like}, what=daemon.status)

    daemon.wait_for_readings(2)
    assert "kept awake so that the engine can reserve it" in daemon.verdict(wide)
    assert "reserve:" not in lab.run(f"qstat -j {changed_mind}")
    wait_for(lambda: not lab.run("qconf -srqsl", check=False))
    lab.run(f"qdel {first}")
    wait_for(lambda: lab.ran_on(wide))
    assert lab.job_states()[small] == "qw"


def test_a_small_job_takes_neither_an_awake_node_of_a_wide_one_nor_the_first_that_wakes(lab, daemon):
    lab.add_pe("mpi", "$fill_up")
    lab.set_scheduler(schedule_interval="0:0:15", flush_submit_sec=0, flush_finish_sec=0)
    sick = lab.folder / "sick-node2"
    health = f'health_command = "test ! -e {lab.folder}/sick-$(hostname)"'
    daemon.configure(daemon.by_command(extra=health), idle='"1h"').skip_proofs(boot_s=60).start().wait_for_readings(1)
    daemon.cli("sleep", "node[2-3]", "--wait")
    sick.touch()
    wide = lab.qsub("-pe mpi 6", "sleep 600")
    wait_for(lambda: all("its job's other nodes" in daemon.reason(n) for n in ("node1", "node3")), what=daemon.nodes)
    small = lab.qsub("", "sleep 600")
    lab.run("qconf -tsm")
    daemon.wait_for_readings(2)
    assert lab.runs() == []
    # The nodes open by a command each, and a timed run must not fall between those.
    lab.set_scheduler(schedule_interval="0:1:0")
    sick.unlink()
    wait_for(lambda: lab.ran_on(wide), what=daemon.status)
    assert lab.job_states()[small] == "qw"


@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
def test_by_default_every_user_of_an_interactive_queue_finds_a_free_slot(lab, daemon):
    lab.run("qconf -au bob staff")
    lab.run("qconf -mattr queue qtype BATCH all.q@node1")
    lab.run("qconf -mattr queue user_lists staff all.q@node2")
    cheap, dear = daemon.by_command("node[1-2]", "watts.idle = 50"), daemon.by_command("node[3-4]")
    daemon.configure(cheap, dear, spare=None).skip_proofs().start()

    def wait_until_on(count):
        wait_for(lambda: list(daemon.states().values()).count("asleep") == 4 - count, what=daemon.nodes)
        wait_for(lambda: not {"waking", "halting", "draining"} & set(daemon.states().values()), what=daemon.nodes)
        return [name for name, state in daemon.states().items() if state != "asleep"]

    (kept,) = wait_until_on(1)
    assert "keep a slot of all.q free for interactive jobs" in daemon.reason(kept)
    assert lab.run("qrsh -noshell /bin/hostname", "alice").strip() == kept
    wait_for(lambda: not lab.job_states())

    position, first = len(lab.room.log), lab.qsub("-now y", "sleep 600")
    wait_for(lambda: lab.ran_on(first))
    daemon.wait_for_readings()
    assert lab.woken_since(position) == []
    lab.qsub("-now y", "sleep 600")
    (other,) = {"node3", "node4"} - {kept}
    wait_for(lambda: daemon.states()[other] == "idle", what=daemon.nodes)
    assert lab.run("qrsh -noshell /bin/hostname", "alice").strip() == other


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
@pytest.mark.parametrize("engine", ["slurm", "oar"])
def test_elsewhere_an_interactive_job_waits_for_a_boot_so_nothing_stays_on(lab, daemon, engine):
    daemon.configure(spare=None).skip_proofs().start().wait_until_asleep()
    wait_for(lambda: lab.is_resting("node1"))
    line = {"slurm": "srun hostname", "oar": "echo 'echo on-$(hostname -s); exit' | script -qec 'oarsub -I' /dev/null"}
    assert {"slurm": "node1", "oar": "on-node1"}[engine] in lab.run(["sh", "-c", line[engine]], "alice")


@pytest.mark.parametrize("lab", [{"node_count": 6}], indirect=True)
def test_six_fresh_nodes_prove_that_they_wake_under_a_power_cap(lab, daemon):
    watts = "watts = { idle = 60, busy = 200, boot = 100, off = 10 }"
    daemon.configure(daemon.by_command(extra=watts), power_cap=500, proofs_at_once=None).start().wait_until_asleep()
    assert daemon.warnings() == ""
