"""A job does without its margin where the engine turns out not to allow it, and never has less than its command."""

import dataclasses

import pytest

from controller.errors import UsageError
from controller.model.jobs import JobState, Tasks
from tests.dispatch.spooling import SpoolingCluster
from tests.dispatch.workshop import Workshop


class LimitedCluster(SpoolingCluster):
    """It allows an hour. With a `complaint` it refuses a longer job, and without one it keeps that waiting."""

    complaint = ""

    def submit(self, user, snapshot, launches):
        answers = []
        for launch in launches:
            self.refusal_text = self.complaint if self._is_too_long(launch) else ""
            answers += super().submit(user, snapshot, [launch])
        return answers

    def _is_too_long(self, launch):
        return (launch.shape.walltime_s or 0) > 3600

    def _start(self, job, now):
        return not self._is_too_long(self.launches[self.tags[job.id]]) and super()._start(job, now)

    def _listed(self, job):
        listed = super()._listed(job)
        if self._is_too_long(self.launches[self.tags[job.id]]):
            return dataclasses.replace(listed, tasks=(Tasks(JobState.WAITING, 1),), exceeds_time_limit=True)
        return listed


class LimitedWorkshop(Workshop):
    world_kind = LimitedCluster

    def asked_s(self):
        return [launch.shape.walltime_s for launch in self.world.launches.values()]


@pytest.fixture
def shop(tmp_path):
    return LimitedWorkshop(tmp_path, '[dispatch]\npilot_listen = "127.0.0.1"')


@pytest.mark.parametrize("complaint", ["", "Walltime too big for this queue"])
@pytest.mark.parametrize(
    ("timeout", "asked_s"),
    [("50m", [3120, 3120]), ("1h", [3720, 3600, 3600])],
)
def test_it_asks_for_less_until_it_runs_and_the_next_begins_there(shop, complaint, timeout, asked_s):
    shop.world.complaint = complaint
    graph = shop.hand_in(f"timeout = '{timeout}'\n[a]\nrun = 'x'\n[b]\nrun = 'x'\nafter = 'a'")
    assert (shop.finish(graph), shop.asked_s(), len(shop.started(graph))) == ("succeeded", asked_s, 2)


@pytest.mark.parametrize("limit", ["walltime", "timeout"])
@pytest.mark.parametrize("pilot", [False, True])
def test_a_time_that_the_queue_is_known_not_to_allow_is_refused(shop, limit, pilot):
    shop.world.refusal = lambda snapshot, pool, shape: f"{shape.walltime_s:g} s is too long"
    with pytest.raises(UsageError, match="task a: pool default can never run it: 7200 s is too long"):
        shop.run(5).hand_in(f"[a]\nrun = 'x'\n{limit} = '2h'", pilot=pilot)


def test_a_job_that_an_earlier_daemon_submitted_is_replaced_too(shop):
    graph = shop.hand_in("[a]\nrun = 'x'\ntimeout = '1h'")
    shop.until(lambda: shop.dispatcher.actions)
    shop.crash()
    assert (shop.finish(graph), shop.asked_s()[-1]) == ("succeeded", 3600)


@pytest.mark.parametrize("complaint", ["", "Walltime too big for this queue"])
@pytest.mark.parametrize(("limit", "pilot"), [("timeout", False), ("walltime", False), ("walltime", True)])
def test_commands_that_the_engine_has_no_time_for_fail_with_the_cause_until_it_has(shop, limit, pilot, complaint):
    shop.world.complaint = complaint
    graph = shop.hand_in(f"[a]\nrun = 'x'\nframes = '1-20'\n{limit} = '2h'\n[b]\nrun = 'x'", pilot=pilot)
    assert (shop.finish(graph), shop.started(graph), shop.graph(graph)["counts"]["error"]) == ("failed", ["b"], 20)
    assert f"its {limit} of 2h is more than the engine allows: {complaint}" in shop.graph(graph)["reason"]
    assert (shop.asked_s().count(None), min(filter(None, shop.asked_s()))) == (1, 7200)
    shop.world._is_too_long = lambda launch: False
    shop.steer("retry", graph)
    assert shop.finish(graph) == "succeeded"


def test_what_one_pool_has_no_time_for_goes_to_another(tmp_path):
    shop = LimitedWorkshop(tmp_path, '[[pool]]\nname = "short"', 'name = "long"')
    shop.world._is_too_long = lambda launch: launch.pool.name == "short"
    assert shop.finish(shop.hand_in("run = 'x'\nwalltime = '2h'", pools=["short", "long"])) == "succeeded"
    assert [launch.pool.name for launch in shop.world.launches.values()] == ["short", "long"]


@pytest.mark.parametrize("complaint", ["the database is away", "[ADMISSION RULE] Set walltime to 7200. Job limit met"])
def test_another_refusal_changes_nothing(shop, complaint):
    shop.world.complaint = complaint
    graph = shop.hand_in("[a]\nrun = 'x'\ntimeout = '2h'")
    assert (shop.run(200).graph(graph)["outcome"], set(shop.asked_s())) == (None, {7320})


def test_a_pilot_takes_no_command_that_its_job_has_no_time_left_for(shop):
    listed = shop.world._listed
    shop.world._listed = lambda job: dataclasses.replace(listed(job), limit_s=600)
    graph = shop.hand_in("run = 'takes=70'\nframes = '1-3'\ntimeout = '8m'\nmax_running = 1", pilot=True)
    assert (shop.finish(graph), shop.asked_s()) == ("succeeded", [4200, 1200, 1200])
