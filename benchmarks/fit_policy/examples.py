"""What the policy would have seen at each moment of a stretch, and what came next."""

import math
from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks.fit_policy.schedule import Schedule
from benchmarks.fit_policy.stretches import Stretch
from controller.allocator.policy.adaptive import pacing
from controller.allocator.policy.adaptive.demand import FIRST_BLOCKED, FLOORS, LATER_S, SOON_S, STREAM_S, Demand
from controller.allocator.policy.adaptive.depths import edges_up_to
from controller.allocator.policy.adaptive.facts import Situation
from controller.allocator.policy.adaptive.forecast import Starts
from controller.allocator.policy.adaptive.networks import Network, log_scaled
from controller.allocator.policy.adaptive.running import may_start_soon
from controller.allocator.policy.adaptive.users import USER_FLOORS, USER_SIGNALS

MOST_STREAM_JOBS = 20
USERS_LOOK_SHARE = 0.25
INPUT_STEP = np.float32(1 / 14)  # inputs are kept as bytes, which a log scale allows


class UserExamples(NamedTuple):
    inputs: np.ndarray
    outcomes: np.ndarray
    worth: np.ndarray


class Looks(NamedTuple):
    """The moments at which the policy gives advice. Each has a row for each bin of its empty nodes."""

    at: np.ndarray
    empty: np.ndarray
    first_row: np.ndarray  # and one more, for the end
    first_start: np.ndarray  # likewise: the starts since the look before
    starts: np.ndarray  # the empty nodes left, the nodes taken, the jobs
    edges: np.ndarray  # of each row, the lower and the upper
    inputs: np.ndarray  # of each row, in INPUT_STEP
    outcomes: np.ndarray  # of each row, as `Starts.outcome` has them


def user_examples(stretch: Stretch) -> UserExamples:
    """Each user's signals, and what that user submitted next."""
    rng, demand = np.random.default_rng(0), Demand(Network([[[0.0]]]))
    submits, inputs, outcomes, worth = defaultdict(list), [], [], []
    for job in stretch.jobs:
        submits[job.facts.user].append((job.facts.submitted_at, job.slots))

    def look(situation: Situation, quiet_s: float) -> float:
        if rng.random() < USERS_LOOK_SHARE:
            signals = demand.users.signals(situation.now, situation.week_s, demand.week.activity(situation.week_s))
            # Most users are away most of the time, so fewer of those examples stand for all.
            shares = np.clip(3600 / (signals[:, list(USER_SIGNALS).index("since_event_s")] + 1), 0.04, 1)
            rows = np.flatnonzero(rng.random(len(shares)) < shares)
            names = {row: user for user, row in demand.users.rows.items()}
            inputs.append(signals[rows])
            outcomes.extend(_next_submits(situation.now, submits[names[row]]) for row in rows.tolist())
            worth.append(1 / shares[rows])
        return pacing.hold_s(quiet_s)

    Schedule(stretch, demand).run(look)
    scaled = log_scaled(np.concatenate(inputs), USER_FLOORS)
    return UserExamples(scaled, np.array(outcomes, np.float32), np.concatenate(worth))


def _next_submits(now: float, submits: list[tuple[float, int]]) -> list[float]:
    place = bisect_left(submits, (now, math.inf))
    at, slots = submits[place] if place < len(submits) else (math.inf, 0)
    is_same = slots == submits[place - 1][1]
    jobs = min(bisect_left(submits, (now + STREAM_S,)) - place, MOST_STREAM_JOBS)
    return [jobs, *(at < now + span_s and is_same == same for span_s in (SOON_S, LATER_S) for same in (True, False))]


def looks_of(stretch: Stretch, users: Network) -> Looks:
    demand, moments, signals = Demand(users), [], []
    schedule, allowance = Schedule(stretch, demand), pacing.Allowance()

    def look(situation: Situation, quiet_s: float) -> float:
        if situation.ready and not allowance.take(situation.now):
            return pacing.SHORTEST_HOLD_S
        moments.append((situation.now, situation.ready))
        if not situation.ready:
            return math.inf
        signals.append(demand.signals(situation.now, situation, edges_up_to(situation.ready)))
        return pacing.hold_s(0 if situation.blocked and may_start_soon(signals[-1][:, FIRST_BLOCKED:]) else quiet_s)

    schedule.run(look)
    starts = Starts()
    for start in schedule.starts:
        starts.add(start.at, start.left_empty)
    at, empty = np.array([at for at, _ in moments]), np.array([empty for _, empty in moments])
    edges = [edges_up_to(count) if count else np.zeros(1) for _, count in moments]
    return Looks(
        at,
        empty,
        first_row=np.cumsum([0, *(len(own) - 1 for own in edges)]),
        first_start=np.searchsorted([start.at for start in schedule.starts], [*at, math.inf]),
        starts=np.array([(start.left_empty, start.nodes, start.jobs) for start in schedule.starts]),
        edges=np.stack([np.concatenate([own[part] for own in edges]) for part in np.s_[:-1, 1:]], 1).astype(np.int16),
        inputs=(log_scaled(np.concatenate(signals), FLOORS) / INPUT_STEP).round().clip(0, 255).astype(np.uint8, "C"),
        outcomes=np.concatenate([starts.outcome(*moment) for moment in moments if moment[1]], dtype=np.float16),
    )
