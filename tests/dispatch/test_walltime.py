"""A command with a timeout asks for less time where the engine turns out not to allow it."""

import dataclasses

import pytest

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
    return LimitedWorkshop(tmp_path)


@pytest.mark.parametrize("complaint", ["", "Walltime too big for this queue"])
@pytest.mark.parametrize(
    ("timeout", "asked_s"),
    [("50m", [3120, 3120]), ("1h", [3720, 3600, 3600]), ("2h", [7320, 7200, 7200, None, None])],
)
def test_it_asks_for_less_until_it_runs_and_the_next_begins_there(shop, complaint, timeout, asked_s):
    shop.world.complaint = complaint
    graph = shop.hand_in(f"timeout = '{timeout}'\n[a]\nrun = 'x'\n[b]\nrun = 'x'\nafter = 'a'")
    assert (shop.finish(graph), shop.asked_s(), len(shop.started(graph))) == ("succeeded", asked_s, 2)


def test_a_walltime_that_the_queue_does_not_allow_is_told(shop):
    shop.world.refusal = lambda snapshot, pool, shape: "its walltime is 2h" if shape.walltime_s else ""
    graph = shop.hand_in("[a]\nrun = 'x'\nwalltime = '2h'")
    shop.run(30)
    assert (shop.asked_s(), "its walltime is 2h" in str(shop.part(graph))) == ([], True)


def test_a_job_that_an_earlier_daemon_submitted_is_replaced_too(shop):
    graph = shop.hand_in("[a]\nrun = 'x'\ntimeout = '1h'")
    shop.until(lambda: shop.dispatcher.actions)
    shop.crash()
    assert (shop.finish(graph), shop.asked_s()[-1]) == ("succeeded", 3600)


@pytest.mark.parametrize(
    ("limit", "complaint", "asked_s"),
    [("timeout", "the database is away", 7320), ("walltime", "walltime too big", 7200), ("walltime", "", 7200)],
)
def test_another_refusal_or_the_users_own_walltime_changes_nothing(shop, limit, complaint, asked_s):
    shop.world.complaint = complaint
    shop.hand_in(f"[a]\nrun = 'x'\n{limit} = '2h'")
    shop.run(200)
    assert set(shop.asked_s()) == {asked_s}
