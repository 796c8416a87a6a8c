"""The same stories on Grid Engine, OAR and Slurm."""

import random
import time
from pathlib import Path

import pytest

from controller.settings.pools import PoolSettings
from tests.lab.bmc import write_script
from tests.lab.conftest import LABS
from tests.lab.desk import Desk
from tests.support import IS_THOROUGH, wait_for

pytestmark = pytest.mark.parametrize("engine", list(LABS))


def test_nodes_sleep_and_wake_for_work_that_asks_for_memory_and_for_a_parallel_job(lab, daemon):
    daemon.configure(daemon.by_command("node[1-2]"), daemon.by_ipmi("node3")).skip_proofs(but=["node3"])
    lab.start_bmc("node3")
    assert "No fault found" in daemon.cli("check")
    daemon.start().wait_until_asleep()
    assert not any(map(lab.room.is_on, lab.nodes))

    wait_for(lambda: all(map(lab.is_resting, lab.nodes)), what=daemon.nodes)
    desk = Desk(lab)
    assert desk.submitter.queue_nodes(desk.snapshot, PoolSettings()) == dict.fromkeys(lab.nodes, 2)
    position, job = len(lab.room.log), desk.submit(memory_mb=2048, only_on=("node3",))
    assert wait_for(lambda: desk.ran_on(job), what=daemon.status) == ["node3"]
    assert lab.woken_since(position) == ["node3"]
    desk.let_end(job)
    wait_for(lambda: not lab.room.is_on("node3"))
    daemon.wait_until_asleep()
    daemon.wait_for_readings(2)

    position, job = len(lab.room.log), lab.submit(node_count=2)
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    assert len(lab.woken_since(position)) == 2
    wait_for(lambda: daemon.report()["delayed_jobs"] == 2, what=daemon.report)
    assert daemon.report()["saved_kwh"] > 0

    daemon.cli("release")
    wait_for(lambda: not lab.traces() and not lab.unfinished(), what=lab.traces)
    assert all(map(lab.room.is_on, lab.nodes))
    assert not lab.failures()


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_an_ordered_sleep_names_its_veto_and_outlasts_the_proof(lab, daemon):
    flag = lab.folder / "busy"
    flag.touch()
    daemon.configure(daemon.by_command("node1", f'inhibit_file = "{flag}"'), idle='"1h"', poll='"2s"').start()
    wait_for(lambda: daemon.states() == {"node1": "idle"})
    assert str(flag) in daemon.cli("sleep", "node1", "--wait", status=1)
    flag.unlink()
    daemon.cli("sleep", "node1", "--wait")
    assert (lab.room.is_on("node1"), daemon.nodes()["node1"]["proven"]) == (False, True)


def test_jobs_that_race_the_sleeps_each_run_once_and_to_their_end(lab, daemon):
    daemon.configure(idle='"1s"', poll='"2s"' if lab.engine == "oar" else '"0.5s"', ssh=False).skip_proofs().start()
    # Slurm starts a job on a woken node only at its next half-minute.
    chance, jobs, bursts = random.Random(2), [], {"sge": 16, "oar": 6, "slurm": 7}.get(lab.engine, 6)
    for _ in range(bursts if IS_THOROUGH else bursts // 2):
        # Each burst is aimed at a node on its way down, where the race is.
        aim = chance.choice(["draining", "draining", "halting", "idle"])
        wait_for(lambda aim=aim: (now := set(daemon.states().values())) == {"asleep"} or aim in now, every_s=0.05)
        aimed_at = [node for node, state in daemon.states().items() if state == aim]
        time.sleep(chance.uniform(0, 1.5) if aim == "idle" else 0)  # the workload's own pace, not a wait
        for node in [*aimed_at[:1], *chance.choices([None, *lab.nodes], k=chance.randint(1, 3))]:
            jobs.append(lab.submit(f"sleep {chance.uniform(0, 0.5):.2f}", node))
    wait_for(lambda: len(lab.ends()) >= len(jobs) and not lab.unfinished(), 400, what=lab.unfinished)
    assert sorted(job for job, _ in lab.runs()) == sorted(lab.ends()) == sorted(jobs)
    assert not lab.failures()
    assert daemon.log.read_text().count(": close: ") >= 3, "too few sleeps were begun for this to have been a race"


def test_an_admins_node_is_left_alone_awake_or_asleep(lab, daemon):
    lab.disable("node3")
    daemon.configure().skip_proofs().start().wait_until_asleep("node1", "node2")
    wait_for(lambda: lab.is_resting("node1"))
    lab.disable("node1")
    wait_for(lambda: daemon.states() == {"node1": "held", "node2": "asleep", "node3": "held"}, what=daemon.nodes)

    position = len(lab.room.log)
    stuck, anywhere = lab.submit(node="node1"), lab.submit()
    assert wait_for(lambda: lab.ran_on(anywhere), what=daemon.status) == ["node2"]
    assert lab.woken_since(position) == ["node2"]
    assert "node1: an admin has disabled it, so it stays off" in daemon.cli("release", status=1)
    assert lab.is_disabled("node1")

    lab.enable("node1")
    wait_for(lambda: "node1: opened" in daemon.log.read_text(), what=daemon.status)
    assert f"node1: wake: for job {stuck}" in daemon.log.read_text()
    wait_for(lambda: lab.traces() == ["node3"], what=lab.traces)
    assert (lab.is_disabled("node3"), lab.room.count("off", "node3")) == (True, 0)


def test_after_a_failed_boot_the_job_runs_elsewhere_and_the_mended_node_returns(lab, daemon):
    # Each engine's first choice is node1; for Grid Engine, since it is the cheapest.
    first = daemon.by_command("node1", 'boot_timeout = "15s"\nwatts.idle = 50')
    daemon.configure(first, daemon.by_command("node[2-3]")).skip_proofs().start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    lab.room.broken.add("node1")
    position, job = len(lab.room.signals), lab.submit()
    assert wait_for(lambda: lab.ran_on(job), 180, what=daemon.status) in (["node2"], ["node3"])
    assert lab.room.signals[position].node == "node1"
    assert len({order.node for order in lab.room.signals[position:]}) == 2
    wait_for(lambda: daemon.states()["node1"] == "quarantined")

    lab.room.broken.clear()
    lab.room.switch("on", "node1")
    wait_for(lambda: "node1" not in lab.traces(), what=daemon.nodes)
    second = lab.submit(node="node1")
    wait_for(lambda: second in lab.ends(), what=daemon.status)
    assert lab.runs(job) in ([(job, "node2")], [(job, "node3")])


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_kill_9_after_each_kind_of_change_strands_no_node_and_loses_no_job(lab, daemon):
    folder = lab.folder / "tripwires"
    (folder / "tripped").mkdir(parents=True)
    for program in (Path(lab.changing_program), lab.room.script):
        write_script(
            folder / program.name,
            f"""{program} "$@"; status=$?
            case " $* " in *" show "* | *" -s"* | *" -V "* | *" is-on "*) exit $status ;; esac
            mkdir "{folder}/tripped/$(echo "$*" | tr -d 0-9 | cksum)" 2>/dev/null && kill -9 $PPID; exit $status""",
        )
    daemon.environment["PATH"] = f"{folder}:{daemon.environment['PATH']}"
    daemon.configure(daemon.by_command().replace(str(lab.room.script), f"{folder}/power"), ssh=False).start()
    crashes = []

    def despite_crashes(condition):
        def restart_and_ask():
            if daemon.process.poll() is not None:
                crashes.append(daemon.process.returncode)
                daemon.start()
            return condition()

        wait_for(restart_and_ask, 300, what=daemon.nodes)

    despite_crashes(lambda: daemon.is_asleep("node1") and lab.is_resting("node1"))
    job = lab.submit()
    despite_crashes(lambda: job in lab.ends())
    (folder / "tripped").rename(folder / "disarmed")
    daemon.cli("release")
    wait_for(lambda: not lab.traces() and not lab.unfinished(), what=lab.traces)
    assert len(crashes) >= 4
    assert (lab.runs(), list(lab.failures())) == ([(job, "node1")], [])
    assert not {"wake-failed", "halt-failed"} & set(daemon.log.read_text().split(": "))
