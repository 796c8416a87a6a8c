"""A lease, as the real script keeps it; and work on simulated nodes that are lost."""

import dataclasses
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from controller.dispatch.asuser.scripts import command_script, run_folder
from controller.model.jobs import JobState
from controller.model.launching import CommandText, Lease
from tests.dispatch.spooling import SpoolingCluster
from tests.dispatch.test_as_user import RUN, finish, has_ended, noted_pid, start
from tests.dispatch.workshop import ALICE, Workshop
from tests.support import wait_for


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T"


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_a_command_stands_still_without_its_spool_and_ends_once_revoked(tmp_path, shell):
    spool, away = tmp_path / "spool", tmp_path / "away"
    spool.mkdir()
    line = f"setsid -w sh -c 'echo $$ >{tmp_path}/pid; exec sleep 300'"
    process = start(spool, command_script(RUN, CommandText(line, directory="/")), shell, gn_lease="3")
    pid = noted_pid(tmp_path / "pid")
    spool.rename(away)
    wait_for(lambda: is_stopped(pid))
    away.rename(spool)
    wait_for(lambda: not is_stopped(pid))
    (spool / run_folder(RUN) / "revoked").touch()
    assert finish(process).ending == "killed"
    wait_for(lambda: has_ended(pid))


@pytest.mark.parametrize(("prefix", "is_cut_off"), [("nohup", True), ("timeout 300", False)])
def test_nothing_of_a_command_outlives_a_job_that_is_killed_outright(tmp_path, prefix, is_cut_off):
    (spool := tmp_path / "spool").mkdir()
    line = f"{prefix} sh -c 'echo $$ >{tmp_path}/pid; exec sleep 100'"
    with start(spool, command_script(RUN, CommandText(line, directory="/")), gn_lease="3") as process:
        pid = noted_pid(tmp_path / "pid")
        if is_cut_off:
            spool.rename(tmp_path / "away")
            wait_for(lambda: is_stopped(pid))
        process.kill()
    wait_for(lambda: has_ended(pid), 30)


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a user of its own")
def test_a_lease_is_renewed_again_after_its_user_had_no_process_to_spare():
    uid = 61977
    with tempfile.TemporaryDirectory() as spool:
        os.chown(spool, uid, uid)
        script = command_script(RUN, CommandText(f"echo $$ >{spool}/pid; exec sleep 100", directory="/"))
        with subprocess.Popen(
            ["/usr/bin/prlimit", "--nproc=30", "/bin/sh", "-c", script],
            env={"GRIDNAP_SPOOL": spool, "HOME": "/", "gn_lease": "6"},
            user=uid,
        ) as process:
            pid, lease = noted_pid(Path(spool, "pid")), Path(spool, run_folder(RUN), "lease")
            for other in [subprocess.Popen(["sleep", "3"], user=uid) for _ in range(30)]:
                other.wait()
            renewed = lease.stat().st_mtime_ns
            try:
                wait_for(lambda: lease.stat().st_mtime_ns != renewed, 30)
            finally:
                os.kill(pid, signal.SIGKILL)
                process.terminate()


def test_a_command_whose_folder_is_removed_goes_on(tmp_path):
    line = f"echo $$ >{tmp_path}/pid; sleep 5"
    process = start(tmp_path, command_script(RUN, CommandText(line, directory="/")), gn_lease="3")
    noted_pid(tmp_path / "pid")
    shutil.rmtree(tmp_path / run_folder(RUN))
    assert finish(process).exit_status == 0


class LosingCluster(SpoolingCluster):
    """Like Grid Engine, it lists a lost node's jobs for ever."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.silent, self.unheard, self.stranded, self.revoked = {}, set(), set(), {}

    def lose(self, *, keeps_spool=False, is_noticed=True):
        """All that runs now."""
        for job in self.read().jobs:
            self.stranded.add(job.id)
            self.unheard |= {node for tasks in job.tasks for node in tasks.nodes if is_noticed}
        with self._present() as now:
            self.silent = {} if keeps_spool else dict.fromkeys(self.claims, now)

    def mend(self):
        self.silent, self.unheard, self.stranded = {}, set(), set()

    def read(self):
        snapshot = super().read()
        lost = {name: dataclasses.replace(snapshot.nodes[name], responding=False) for name in self.unheard}
        return dataclasses.replace(snapshot, nodes={**snapshot.nodes, **lost})

    def trace(self, tag, now):
        trace = super().trace(tag, now)
        lease = Lease(120, str(self.silent.get(tag, now) // 20), tag in self.revoked)
        return trace._replace(lease=lease) if trace.has_started else trace

    def revoke(self, user, runs):
        with self._present() as now:
            self.revoked = {run.tag: now for run in runs} | self.revoked

    def cancel(self, user, job_ids):
        super().cancel(user, [job_id for job_id in job_ids if job_id not in self.stranded])


class LosingShop(Workshop):
    world_kind = LosingCluster


def running(folder, more="", after_s=40, **cluster):
    shop = LosingShop(folder, '[dispatch]\npilot_listen = "127.0.0.1"', poll='"10s"', **cluster)
    graph = shop.hand_in(f"run = 'takes=90000'\ncores = 2\n{more}")
    shop.until(lambda: shop.running(graph))
    return shop.run(after_s), graph


@pytest.mark.parametrize("more", ["", "pilot = true"])
def test_a_lost_command_runs_again_only_after_its_lease_even_across_a_restart(tmp_path, more):
    shop, graph = running(tmp_path, more)
    shop.world.lose()
    assert "nothing has been heard of it" in shop.run(200).graph(graph)["reason"]
    assert not shop.world.revoked
    shop.until(lambda: shop.world.revoked, 200)
    shop.run(100).crash()
    shop.until(lambda: len(shop.started(graph)) == 2, 400)
    assert shop.now - min(shop.world.revoked.values()) > 180
    assert (shop.command(graph)["kills"], shop.command(graph)["failures"]) == (1, 0)


@pytest.mark.parametrize("outage", ["short", "of the daemon", "of the spool", "of the node's spool", "of the execd"])
def test_an_outage_costs_no_command(tmp_path, outage):
    shop, graph = running(tmp_path)
    shop.world.lose(keeps_spool=outage == "of the execd", is_noticed=outage != "of the node's spool")
    shop.world.spool_error = "it does not answer" * (outage == "of the spool")
    if outage == "of the daemon":
        shop.crash(down_s=9000)
    shop.run(240 if outage in ("short", "of the daemon") else 700)
    shop.world.spool_error = ""
    shop.run(30).world.mend()
    assert (shop.run(60).world.revoked, shop.graph(graph)["reason"][:10]) == ({}, "it runs as")


@pytest.mark.parametrize("more", ["", "pilot = true"])
def test_a_suspended_job_is_not_taken_for_lost(tmp_path, more):
    shop, graph = running(tmp_path, more)
    shop.world.lose()
    [job] = shop.world.read().jobs
    suspended = dataclasses.replace(job, tasks=(dataclasses.replace(job.tasks[0], state=JobState.SUSPENDED),))
    shop.world._listed = lambda _: suspended
    assert (shop.run(400).world.revoked, shop.running(graph)) == ({}, 1)


def test_a_spool_that_takes_neither_renewals_nor_a_revocation_costs_no_command(tmp_path):
    shop, graph = running(tmp_path)
    shop.world.lose()
    shop.world.revoke = lambda user, runs: None
    shop.run(400)
    del shop.world.revoke
    shop.run(60).world.mend()
    assert (shop.run(60).world.revoked, shop.graph(graph)["reason"][:10]) == ({}, "it runs as")


def test_a_long_run_is_waited_for_longer_unless_its_owner_retries_it(tmp_path):
    shop, graph = running(tmp_path)
    assert shop.steer("retry", graph) == 0
    shop.crash(down_s=36000)
    shop.run(40).world.lose()
    assert not shop.run(600).world.revoked
    reply = shop.requests(ALICE).steer("retry", str(graph))
    assert (reply["commands"], "silent node" in reply["note"]) == (1, True)
    assert shop.until(lambda: len(shop.started(graph)) == 2, 400) > 180


def test_a_job_that_the_engine_drops_from_a_lost_node_may_still_run_there(tmp_path):
    shop, graph = running(tmp_path, "attempts = 2")
    shop.world.lose(keeps_spool=True)
    shop.world.hidden |= shop.world.stranded
    assert "it still runs on its node" in shop.run(600).graph(graph)["reason"]
    shop.steer("cancel", graph)
    assert shop.until(lambda: shop.graph(graph)["outcome"] == "canceled", 400) > 180
    assert len(shop.started(graph)) == 1


def test_a_job_that_a_person_deletes_while_the_engine_is_unread_is_not_taken_for_lost(tmp_path):
    shop, graph = running(tmp_path)
    shop.world.lose(is_noticed=False)
    shop.world.kill(*shop.world.stranded)
    shop.world.is_away = True
    shop.run(200).world.is_away = False
    assert (shop.finish(graph), len(shop.started(graph))) == ("failed", 1)


def test_a_job_on_several_nodes_must_also_have_left_the_engine(tmp_path):
    shop, graph = running(tmp_path, "nodes = 2")
    shop.world.lose()
    assert "may still run on its other nodes" in shop.run(700).graph(graph)["reason"]
    shop.world.hidden |= shop.world.stranded
    shop.until(lambda: len(shop.started(graph)) == 2, 400)


def test_a_job_whose_node_is_lost_before_it_begins_is_submitted_again(tmp_path):
    shop = LosingShop(tmp_path)
    shop.world.run_script = lambda tag, script, now: now + 90000
    graph = shop.hand_in("run = 'x'\ncores = 2")
    shop.until(lambda: shop.running(graph))
    del shop.world.run_script
    shop.world.lose()
    assert (shop.finish(graph, 400), shop.command(graph)["failures"]) == ("succeeded", 0)
