"""The core of the adaptive policy: job events in, advice out."""

import heapq
import json
import math
import random
from collections.abc import Iterable

import numpy as np
import pytest

from controller.allocator.policy.adaptive import networks
from controller.allocator.policy.adaptive.budget import Budget
from controller.allocator.policy.adaptive.demand import SIGNALS
from controller.allocator.policy.adaptive.facts import Advice, JobFacts, Situation, Traits
from controller.allocator.policy.adaptive.forecast import WINDOWS, WINDOWS_S, Forecast
from controller.allocator.policy.adaptive.networks import expected
from controller.allocator.policy.adaptive.pacing import Allowance
from controller.allocator.policy.adaptive.pool import JOBS_TO_TRAIN, SparePool

MONDAY = 1_700_438_400.0
HOUR, DAY = 3600.0, 86400.0


def traits(nodes: int = 32, boot_s: float = 150) -> Traits:
    return Traits(nodes, boot_s, 85, 115 * boot_s + 900)


def situation(now: float, ready: int, asleep: int, of: Traits | None = None, blocked=()) -> Situation:
    return Situation(now, (now - MONDAY) % (7 * DAY), of or traits(), ready, asleep, 0, blocked)


class Cluster:
    """Whole nodes that obey advice at once. A job that does not fit is dropped."""

    def __init__(self, budget_s: float = 20, of: Traits | None = None, ask_every_s: float = math.inf) -> None:
        self.budget = Budget(budget_s)
        self.pool = SparePool(self.budget)
        self.traits = of or traits()
        self.ask_every_s = ask_every_s
        self.now = MONDAY
        self.up_at = [MONDAY] * self.traits.nodes  # of the ready nodes, longest idle first
        self.asleep = 0
        self.ends: list[tuple[float, str, int]] = []
        self.delays: list[float] = []
        self.idle_node_s = 0.0
        self.advice = self.ask()

    def ask(self) -> Advice:
        advice = self.advice = self.pool.advise(situation(self.now, len(self.up_at), self.asleep, self.traits))
        while len(self.up_at) < advice.wake_to:
            self.up_at.append(self.now + self.traits.boot_s)
            self.asleep -= 1
        while len(self.up_at) > advice.keep and self.up_at[0] + advice.idle_s <= self.now:
            del self.up_at[0]
            self.asleep += 1
        return advice

    def wait_until(self, until: float) -> None:
        while self.now < until:
            end_at = self.ends[0][0] if self.ends else math.inf
            step_to = min(until, end_at, self.advice.holds_until, self.now + self.ask_every_s)
            self.idle_node_s += len(self.up_at) * (step_to - self.now)
            self.now = step_to
            if end_at == step_to:
                _, job_id, size = heapq.heappop(self.ends)
                self.up_at = sorted(self.up_at + [self.now] * size)
                self.pool.job_ended(self.now, job_id)
            self.ask()

    def run(self, jobs: Iterable[tuple[float, str, int, float]]) -> "Cluster":
        for after_s, user, size, run_s in jobs:
            self.wait_until(MONDAY + after_s)
            if size > len(self.up_at) + self.asleep:
                continue
            job = JobFacts(str(len(self.delays)), user, size, None, self.now)
            self.up_at.sort(key=lambda up_at: abs(up_at - self.now) + DAY * (up_at > self.now))
            taken, self.up_at = self.up_at[:size], sorted(self.up_at[size:])
            self.asleep -= size - len(taken)
            delay_s = self.traits.boot_s if len(taken) < size else max(0, max(taken) - self.now)
            self.pool.job_submitted(self.now, job)
            self.pool.job_placed(self.now, job, size)
            self.budget.count(self.now, delay_s)
            self.delays.append(delay_s)
            heapq.heappush(self.ends, (self.now + delay_s + run_s, job.id, size))
            self.ask()
        return self


def random_jobs(count: int, every_s: float = 400, seed: int = 1) -> list[tuple[float, str, int, float]]:
    rng, after_s, jobs = random.Random(seed), 0.0, []
    for _ in range(count):
        after_s += rng.expovariate(1 / every_s)
        jobs.append((after_s, rng.choice("abcde"), rng.choice((1, 1, 2, 4, 8)), rng.uniform(30, 900)))
    return jobs


@pytest.fixture(scope="module")
def learned() -> str:
    cluster = Cluster().run(random_jobs(200))
    cluster.wait_until(cluster.now + HOUR)
    return cluster.pool.learned()


LATER = MONDAY + 2 * DAY


def test_an_untrained_pool_is_a_timeout():
    pool = SparePool(Budget(20))
    advice = pool.advise(situation(MONDAY, 32, 0))
    assert not pool.is_trained
    assert (advice.wake_to, advice.keep) == (0, 0)
    assert 600 <= advice.idle_s <= 3600
    assert "still learning" in pool.explain()


@pytest.mark.parametrize("jobs", [0, 2 * JOBS_TO_TRAIN])
def test_a_generous_budget_sleeps_a_small_lab_within_seconds(jobs):
    cluster = Cluster(20, traits(3, boot_s=3), ask_every_s=1).run((10 * n, "lab", 1, 2) for n in range(jobs))
    cluster.wait_until(cluster.now + 10)
    assert cluster.pool.is_trained == bool(jobs)
    assert cluster.asleep == 3


def test_a_budget_of_nothing_keeps_every_node_ready(learned):
    pool = SparePool(Budget(0), learned)
    assert pool.advise(situation(LATER, 2, 30)).wake_to == 32
    assert "allows no delay" in pool.explain()


def test_the_budget_is_kept_and_a_tighter_one_takes_more_energy():
    tight, loose = (Cluster(budget_s).run(random_jobs(700)) for budget_s in (10, 40))
    for cluster in (tight, loose):
        assert sum(cluster.delays) / len(cluster.delays) < 1.15 * cluster.budget.budget_s
    assert loose.idle_node_s < 0.8 * tight.idle_node_s


def test_it_learns_a_users_rhythm_and_wakes_just_ahead():
    cluster = Cluster().run((2 * HOUR * n, "cron", 16, 300) for n in range(60))
    assert sum(cluster.delays[-20:]) / 20 < 20
    cluster.wait_until(cluster.now + HOUR)
    assert cluster.asleep >= 28


def test_nodes_stay_on_between_bursts_of_small_jobs_that_come_again_and_again():
    rng, after_s, jobs = random.Random(1), 0.0, []
    for _ in range(12):
        after_s += rng.uniform(700, 2400)
        jobs += [(after_s + n, "grid", 1, 100) for n in range(100)]
    cluster = Cluster(20, traits(400)).run(jobs)
    assert sum(cluster.delays) / len(cluster.delays) < 20
    cluster.wait_until(cluster.now + 2 * DAY)
    assert cluster.asleep > 380


def test_a_long_flood_of_jobs_gets_a_forecast_every_ten_minutes_and_a_quiet_site_one_for_each_event():
    flooded, quiet = Allowance(), Allowance()
    granted = [flooded.take(10.0 * n) for n in range(8640 * 14)]
    assert sum(granted[-8640:]) == pytest.approx(144, abs=1)
    assert all(quiet.take(DAY * day + 5.0 * n) for day in range(14) for n in range(150))


def test_nodes_that_come_free_at_once_in_a_flood_do_not_sleep_only_to_be_woken():
    cluster = Cluster(20, traits(300)).run(random_jobs(30))
    cluster.wait_until(cluster.now + HOUR)
    pool, now = cluster.pool, cluster.now
    for n in range(299):
        pool.job_placed(now + n, JobFacts(f"flood{n}", "grid", 1, None, now + n), 1)
        pool.advise(situation(now + n, 299 - n, 0, cluster.traits))
    pool.advise(situation(now + 370, 1, 0, cluster.traits))
    for n in range(299):
        pool.job_ended(now + 371, f"flood{n}")
    kept = pool.advise(situation(now + 371, 300, 0, cluster.traits)).keep
    assert kept > 30
    assert pool.advise(situation(now + 500, kept, 300 - kept, cluster.traits)).wake_to == 0


def test_spares_sleep_when_jobs_stop_coming():
    cluster = Cluster().run(random_jobs(100))
    assert cluster.advice.keep > 0
    cluster.wait_until(cluster.now + 2 * DAY)
    assert cluster.advice.keep <= 1


def test_nodes_wake_for_a_blocked_job_as_the_running_one_nears_its_limit(learned):
    pool = SparePool(Budget(20), learned)
    running, wide = JobFacts("r", "x", 8, 10 * HOUR, LATER), JobFacts("w", "y", 32, HOUR, LATER)
    pool.job_placed(LATER, running, 8)
    pool.job_submitted(LATER, wide)
    wake_to = {
        hours: pool.advise(situation(LATER + hours * HOUR, 0, 24, blocked=[wide])).wake_to for hours in (3, 7, 9.98)
    }
    assert wake_to[3] < 24
    assert wake_to[9.98] == 24


def test_asking_more_often_changes_nothing():
    seldom, often = (Cluster().run(random_jobs(JOBS_TO_TRAIN)) for _ in range(2))
    for _ in range(100):
        now = seldom.advice.holds_until
        for early_s in (20, 5):
            assert often.pool.advise(situation(now - early_s, len(often.up_at), often.asleep)) == often.advice
        seldom.now = often.now = now
        assert seldom.ask() == often.ask()
    assert seldom.pool.learned() == often.pool.learned()


def test_what_was_learned_gives_the_same_advice_after_a_restart():
    cluster = Cluster().run(random_jobs(200))
    cluster.wait_until(cluster.now + HOUR)
    budget = Budget(20, cluster.budget.learned())
    pool = SparePool(budget, cluster.pool.learned())
    assert pool.is_trained
    assert (budget.mean_delay_s, budget.price_watts) == (cluster.budget.mean_delay_s, cluster.budget.price_watts)
    same = situation(cluster.advice.holds_until, 32, 0)
    assert pool.advise(same).keep == pytest.approx(cluster.pool.advise(same).keep, abs=4)
    assert json.loads(pool.learned())["users"] == json.loads(cluster.pool.learned())["users"]


def test_corrections_to_other_weights_are_dropped_and_the_rest_is_kept(learned):
    fields = json.loads(learned) | {"forecast": {"network": 1, "anything": "else"}}
    pool = SparePool(Budget(20), json.dumps(fields))
    assert pool.is_trained
    assert json.loads(pool.learned())["users"] == fields["users"]


@pytest.mark.parametrize("text", ["{", "[]", "null", "{}", '{"format":1}', '{"format":2}', "[" * 100_000], ids=len)
def test_unreadable_text_is_refused(text):
    with pytest.raises(ValueError, match="cannot read"):
        Budget(20, text)
    with pytest.raises(ValueError, match="cannot read"):
        SparePool(Budget(20), text)


@pytest.mark.parametrize("value", [None, "x", math.nan, -1e30, [[]], {"a": 1}])
def test_any_damaged_field_is_refused(learned, value):
    for text, opening in (
        (learned, lambda damaged: SparePool(Budget(20), damaged)),
        (Budget(20).learned(), lambda damaged: Budget(20, damaged)),
    ):
        fields = json.loads(text)
        for name in fields:
            with pytest.raises(ValueError, match="cannot read"):
                opening(json.dumps(fields | {name: value}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("correction", [-900, 900])
def test_the_wildest_correction_that_opens_gives_sound_advice(learned, correction):
    fields = json.loads(learned)
    fields["forecast"]["correction"] = [correction] * len(fields["forecast"]["correction"])
    pool = SparePool(Budget(20), json.dumps(fields))
    assert 0 <= pool.advise(situation(LATER, 4, 28)).keep <= 32


def test_what_is_learned_stays_small_on_a_huge_class_with_many_users():
    rng, pool, huge = random.Random(2), SparePool(Budget(20)), traits(10_000)
    for n in range(6000):
        now = MONDAY + 97.123 * n
        job = JobFacts(str(n), f"{n % 90 if n > 500 else n:0>60}", 10_000 ** rng.random(), rng.uniform(1, 1e6), now)
        pool.job_placed(now, job, int(job.size))
        pool.job_ended(now, str(n - 30))
        if n % 20 == 0:
            assert 0 <= pool.advise(situation(now, 100, 9000, huge, [job])).keep <= 9100
    assert len(pool.learned()) < 200_000
    assert SparePool(Budget(20), pool.learned()).is_trained


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("boot_s", [2, 600])
def test_odd_events_and_clock_steps_give_sound_advice(learned, boot_s):
    rng, budget, now = random.Random(3), Budget(1), LATER
    pool = SparePool(budget, learned)
    for _ in range(600):
        now += rng.choice((0, 0, 1, 40, 900, -30, -DAY, 400 * DAY))
        size, limit_s = rng.choice((0, 0.05, 0.5, 1, 2.5, 40)), rng.choice((None, 0, 1, 600, 1e12))
        job = JobFacts(str(rng.randrange(20)), rng.choice(("", "a", "é")), size, limit_s, now)
        match rng.randrange(4):
            case 0:
                pool.job_submitted(now, job)
            case 1:
                pool.job_placed(now, job, rng.choice((0, math.ceil(size))))
                budget.count(now, rng.choice((0, boot_s)))
            case 2:
                pool.job_ended(now, job.id)
            case _:
                pool.job_resumed(now, job, is_running=rng.random() < 0.5)
        ready, asleep = rng.randrange(3), rng.randrange(3)
        seen = situation(now, ready, asleep, traits(4, boot_s), [job] * rng.randrange(3))._replace(leftover=0.4)
        advice = pool.advise(seen)
        assert 0 <= advice.wake_to <= advice.keep <= ready + asleep
        assert now < advice.holds_until <= now + HOUR
        assert "budget of 1 s" in pool.explain()
    assert SparePool(Budget(1, budget.learned()), pool.learned()).is_trained


def test_the_forecast_learns_where_a_site_differs_from_the_fitted_logs():
    forecast = Forecast(networks.fitted().depths)
    signals = np.ones((1, len(SIGNALS)), dtype=np.float32)
    for step in range(3000):
        logits = forecast.logits(300.0 * step, signals, empty=1)
        if step % 8 == 0:
            forecast.started(300.0 * step + 200, left_empty=0)
    assert expected(logits, WINDOWS)[0, WINDOWS + WINDOWS_S.index(600)] == pytest.approx(0.25, abs=0.05)
    restored = Forecast(networks.fitted().depths)
    restored.restore(forecast.learned())
    assert restored.logits(0, signals, empty=1) == pytest.approx(logits, abs=0.05)


def steer(budget: Budget, days: range, watts_for_20s: float) -> float:
    """The mean delay of a site whose delay falls with the root of the price."""
    delays = []
    for job in range(days.start * 100, days.stop * 100):
        delays.append(min(150, 20 * math.sqrt(watts_for_20s / budget.price_watts)))
        budget.count(MONDAY + job * DAY / 100, delays[-1])
    return sum(delays) / len(delays)


@pytest.mark.parametrize("watts_for_20s", [300, 20_000, 1_000_000])
def test_the_price_finds_its_level_on_any_site(watts_for_20s):
    budget = Budget(20)
    assert steer(budget, range(56), watts_for_20s) == pytest.approx(20, rel=0.1)


def test_a_long_time_over_budget_is_not_repaid_for_ever():
    budget = Budget(20)
    for job in range(20_000):
        budget.count(MONDAY + job * DAY / 100, 150)
    steer(budget, range(200, 320), 20_000)
    assert steer(budget, range(320, 350), 20_000) == pytest.approx(20, rel=0.3)


@pytest.mark.parametrize(("before_s", "after_s"), [(20, 5), (20, 60), (0, 20), (1000, 20)])
def test_an_edited_budget_holds_from_then_on(before_s, after_s):
    budget = Budget(before_s)
    steer(budget, range(30), 20_000)
    assert steer(Budget(after_s, budget.learned()), range(30, 86), 20_000) == pytest.approx(after_s, rel=0.1)


@pytest.mark.parametrize(("jobs", "delay_s"), [(300, 150), (20, 8 * HOUR), (20_000, 150)])
def test_a_burst_or_a_pause_does_not_send_the_price_through_the_roof(jobs, delay_s):
    budget = Budget(20)
    steer(budget, range(30), 20_000)
    before_watts = budget.price_watts
    for job in range(jobs):
        budget.count(MONDAY + 30 * DAY + job * 12 * HOUR / jobs, delay_s)
    assert before_watts < budget.price_watts < 2.5 * before_watts
    assert budget.mean_delay_s > 40


def test_after_a_flood_a_restart_leaves_the_price_alone_and_a_tighter_budget_raises_it_at_once():
    budget = Budget(20)
    steer(budget, range(30), 20_000)
    tighter = Budget(5, budget.learned())
    assert tighter.price_watts > 4 * budget.price_watts
    for job in range(2000):
        budget.count(MONDAY + 30 * DAY + job, 150)
    restarted = Budget(20, budget.learned())
    assert restarted.price_watts == budget.price_watts
    restarted.count(MONDAY + 30 * DAY + HOUR, 150)
    assert budget.price_watts < restarted.price_watts < 1.2 * budget.price_watts


def test_what_an_older_release_learned_opens(learned):
    budget = Budget(20)
    steer(budget, range(3), 20_000)
    of_budget, of_pool = json.loads(budget.learned()), json.loads(learned)
    del of_budget["most_watts"], of_pool["unused_since"]
    opened = Budget(20, json.dumps(of_budget))
    assert opened.mean_delay_s == budget.mean_delay_s
    assert SparePool(opened, json.dumps(of_pool)).is_trained


def test_a_month_without_delay_leaves_a_price_to_come_back_from():
    budget = Budget(20)
    for job in range(3000):
        budget.count(MONDAY + job * DAY / 100, 0)
    assert budget.price_watts > 40


def test_the_wait_through_an_outage_raises_the_price_as_one_boot_would():
    after_boot, after_outage = Budget(20), Budget(20)
    after_boot.count(MONDAY, 150)
    after_outage.count(MONDAY, 12 * HOUR)
    assert after_outage.price_watts == after_boot.price_watts
    assert after_outage.mean_delay_s == 12 * HOUR
