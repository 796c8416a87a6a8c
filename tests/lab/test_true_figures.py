"""The waits, failures and watts that gridnap gives, against what the jobs themselves saw."""

import os
import re
import signal
import time

import pytest

from tests.lab.oar import OAR_3_PREFIX
from tests.support import wait_for

OUTAGE_S = 20
SLACK_S = 8  # the engine's own time to start a job, and a poll


def seconds_until_it_runs(lab, daemon, job, since_s):
    wait_for(lambda: lab.ran_on(job), 180, what=daemon.status)
    return time.time() - since_s


def report_with(daemon, jobs):
    return wait_for(lambda: (report := daemon.report())["jobs"] >= jobs and report, what=daemon.report)


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
@pytest.mark.parametrize("engine", ["sge", "slurm", "oar"])
def test_the_wait_of_a_job_that_came_while_the_daemon_was_stopped_counts_whole(lab, daemon, engine):
    daemon.configure().skip_proofs().start().wait_until_asleep()
    wait_for(lambda: lab.is_resting("node1"))
    assert daemon.stop() == 0
    submitted_s, job = time.time(), lab.submit("sleep 600")
    time.sleep(OUTAGE_S)
    daemon.start()
    waited_s = seconds_until_it_runs(lab, daemon, job, submitted_s)
    assert OUTAGE_S < report_with(daemon, jobs=1)["longest_boot_delay_s"] < waited_s + 2


@pytest.mark.parametrize("flags", ["", "-R y"])
def test_a_wide_job_that_loses_its_awake_node_while_the_others_sleep_waits_for_our_sake(lab, daemon, flags):
    lab.add_pe("mpi", "$fill_up")
    lab.set_scheduler(max_reservation=4, default_duration="0:10:0")
    daemon.configure(idle='"1h"').skip_proofs().start().wait_for_readings(1)
    daemon.cli("sleep", "node[2-3]", "--wait")
    daemon.cli("pause", "--all")
    submitted_s, wide = time.time(), lab.qsub(f"{flags} -pe mpi 6", "sleep 600")
    wait_for(lambda: "node[2-3] to wake" in daemon.verdict(wide), what=daemon.status)
    small = lab.qsub("-l h=node1", "sleep 25")
    wait_for(lambda: lab.ran_on(small))
    daemon.cli("resume")
    waited_s = seconds_until_it_runs(lab, daemon, wide, submitted_s)
    assert report_with(daemon, jobs=2)["longest_boot_delay_s"] == pytest.approx(waited_s, abs=SLACK_S)


def failures_in(daemon, count):
    report = wait_for(lambda: (own := daemon.report())["failed_job_count"] >= count and own, 180, what=daemon.report)
    return {job["id"]: (job["user"], job["failure"]) for job in report["failed_jobs"]}


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
@pytest.mark.parametrize("engine", ["slurm"])
def test_slurm_jobs_that_a_missed_boot_ends_or_requeues_are_named_once(lab, daemon, engine):
    lab.configure(ResumeTimeout=40)
    daemon.configure().skip_proofs().start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.cli("pause")
    lab.room.broken.update(lab.nodes)
    ended, requeued = lab.sbatch("-w node1 --no-requeue"), lab.sbatch("-w node2")
    wait_for(lambda: daemon.status()["clusters"][0]["jobs_waiting_for_boots"] == 2, what=daemon.status)
    wait_for(lambda: lab.run("squeue -h -o %T").split() == ["CONFIGURING"] * 2)
    daemon.wait_for_readings(1)
    daemon.stop(signal.SIGKILL)
    wait_for(lambda: lab.run("squeue -h -o %T").split() == ["PENDING"], 120, what=lab.unfinished)
    daemon.start()
    assert failures_in(daemon, 1)[ended] == ("alice", "failed")
    lab.run(f"scancel {requeued}")
    assert failures_in(daemon, 2) == {ended: ("alice", "failed"), requeued: ("alice", "requeued")}
    assert daemon.stop() == 0
    daemon.start().wait_for_readings()
    assert daemon.cli("report").count(f"job {ended} of alice: it was ended, as a node did not boot in time") == 1


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
@pytest.mark.parametrize("engine", ["oar"])
def test_oar_reservations_that_expire_or_shrink_for_a_sleeper_are_named(lab, daemon, engine):
    lab.configure(RESERVATION_WAITING_RESOURCES_TIMEOUT=5)
    daemon.configure(daemon.by_command("node2")).skip_proofs().start().wait_until_asleep()
    wait_for(lambda: lab.is_resting("node2"))
    daemon.cli("pause", "--all")
    start_s = time.time() + 35  # OAR must accept both before that
    start = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(start_s))
    shrunk = lab.oarsub(f"-r '{start}' -l nodes=2/core=1,walltime=0:5:0", "sleep 600")
    expired = lab.oarsub(f"""-r '{start}' -p "host='node2'" -l core=1,walltime=0:0:20""")
    while len(lab.unfinished()) > 1 and time.time() < start_s + 120:
        lab.run("oarnotify", check=False)  # by itself, OAR looks only once a minute
        time.sleep(2)
    # OAR 3 shrinks none, and lets it wait.
    failures = {expired: ("alice", "expired")} | ({} if OAR_3_PREFIX else {shrunk: ("alice", "shrunk")})
    assert failures_in(daemon, len(failures)) == failures


def test_a_job_that_goes_with_its_advance_reservation_is_named_and_one_that_its_user_deletes_is_not(lab, daemon):
    daemon.configure().skip_proofs().start().wait_until_asleep()
    daemon.cli("pause", "--all")
    lab.run("qconf -au alice arusers")
    reservation = re.search(r"\d+", lab.run("qrsub -l h=node1 -d 80", "alice"))[0]
    lost, deleted = (lab.qsub(f"-w n -ar {reservation}") for _ in range(2))
    wait_for(lambda: daemon.status()["clusters"][0]["jobs_waiting_for_boots"] == 2, what=daemon.status)
    lab.run(f"qdel {deleted}")
    assert failures_in(daemon, 1) == {lost: ("alice", "expired")}


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_overlapping_queues_and_an_exclusive_job_fill_a_grid_engine_host(lab, daemon):
    cores = os.cpu_count()
    lab.add_queue("long.q", slots=2 * cores)
    lab.add_complexes("exclusive excl BOOL EXCL YES YES 0 1000")
    lab.run("qconf -mattr exechost complex_values exclusive=true node1")
    daemon.configure(daemon.by_command(extra="watts = { idle = 100, busy = 300 }"), idle='"1h"').skip_proofs().start()
    for options, watts in ("", 100 + 200 / (2 * cores)), ("-l excl=true", 300):
        job = lab.qsub(options, "sleep 600")
        wait_for(lambda watts=watts: daemon.nodes()["node1"]["watts"] == pytest.approx(watts), what=daemon.nodes)
        lab.run(f"qdel {job}")
