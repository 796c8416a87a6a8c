"""Jobs that come by the clock, as from cron. Too few logs have them for a fitted forecast to time them."""

import math
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from controller.allocator.policy.adaptive import stored

WEEK_S = 7 * 86400.0
SESSION_PAUSE_S = 600.0
OPENING_S = 300.0  # what a session takes later would be woken too early
SESSIONS_KEPT = 24  # over three weeks of working days
MOST_USERS = 64
GAPS_TO_TRUST = 3  # equal ones in a row
MARGIN_S = 30.0
SHARE_MEMORY_JOBS = 20


@dataclass(slots=True)
class Session:
    began_at: float
    last_at: float
    nodes: int = 0
    jobs: int = 0  # that took those nodes
    was_expected: bool = False


class ExpectedSession(NamedTuple):
    user: str
    at: float
    slack_s: float
    like: Session


class PeriodicJobs:
    """Its times are the calendar's, which is what timers follow."""

    def __init__(self) -> None:
        self._sessions: dict[str, deque[Session]] = {}  # the user seen last stands last
        self._expected: list[ExpectedSession] = []
        self._expected_share = 0.0  # of the last jobs that took empty nodes

    def submitted(self, now: float, user: str) -> None:
        sessions = self._sessions[user] = self._sessions.pop(user, deque(maxlen=SESSIONS_KEPT))
        if len(self._sessions) > MOST_USERS:
            del self._sessions[next(iter(self._sessions))]
        if sessions and abs(now - sessions[-1].last_at) < SESSION_PAUSE_S:
            sessions[-1].last_at = now
        else:
            was_expected = any(e.user == user and abs(now - e.at) <= e.slack_s + MARGIN_S for e in self._expected)
            sessions.append(Session(now, now, was_expected=was_expected))
            self._expect(user, sessions)

    def placed(self, now: float, user: str, depth: int) -> None:
        if not depth:
            return
        self._expected_share *= 1 - 1 / SHARE_MEMORY_JOBS
        if (sessions := self._sessions.get(user)) and now - sessions[-1].began_at <= OPENING_S:
            sessions[-1].nodes += depth
            sessions[-1].jobs += 1
            self._expected_share += sessions[-1].was_expected / SHARE_MEMORY_JOBS

    @property
    def forecast_worth(self) -> float:
        """Below 1 where most jobs come by the clock. Nodes are woken for those, so none need stay on for them."""
        return min(2 * (1 - self._expected_share), 1.0)

    def due(self, now: float, boot_s: float) -> tuple[list[ExpectedSession], float]:
        """The sessions that nodes must be up or booting for now, and when that next changes."""
        due, changes_at = [], math.inf
        for session in self._expected:
            wake_at, over_at = session.at - session.slack_s - boot_s - MARGIN_S, session.at + session.slack_s + MARGIN_S
            if now < over_at and session.like.nodes:
                due += [session] if now >= wake_at else []
                changes_at = min(changes_at, over_at if now >= wake_at else wake_at)
        return due, changes_at

    def _expect(self, user: str, sessions: deque[Session]) -> None:
        """By its shortest period, and by the week's, which knows of weekends."""
        now, times = sessions[-1].began_at, sorted(session.began_at for session in sessions)
        self._expected = [
            e for e in self._expected if e.at + e.slack_s > now and (e.user != user or e.at > now + OPENING_S)
        ]
        for periods_s in [now - at for at in reversed(times[:-1]) if at < now], [WEEK_S]:
            guesses = (_next_session(user, sessions[-1], times, period_s) for period_s in periods_s)
            if found := next(filter(None, guesses), None):
                others = (e for e in self._expected if e.user != user or abs(e.at - found.at) > SESSION_PAUSE_S)
                self._expected = [*others, found]

    def learned(self) -> dict[str, Any]:
        return {user: [(round(s.began_at), s.nodes, s.jobs) for s in own] for user, own in self._sessions.items()}

    def restore(self, users: dict[str, Any]) -> None:
        rows = sorted((stored.numbers(row, 3).tolist(), user) for user, own in users.items() for row in own)
        for (began_at, nodes, jobs), user in rows:
            self.submitted(began_at, user)
            self._sessions[user][-1].nodes, self._sessions[user][-1].jobs = int(nodes), int(jobs)


def _next_session(user: str, last: Session, times: list[float], period_s: float) -> ExpectedSession | None:
    tolerance_s, at, gaps_s = min(MARGIN_S + 0.02 * period_s, OPENING_S), last.began_at, []
    for _ in range(GAPS_TO_TRUST):
        place = bisect_left(times, at - period_s - tolerance_s)  # sessions lie further apart than two tolerances
        earlier = times[place] if place < len(times) else math.inf
        if abs(at - earlier - period_s) > tolerance_s:
            return None
        gaps_s.append(at - earlier)
        at = earlier
    return ExpectedSession(user, last.began_at + sum(gaps_s) / len(gaps_s), max(gaps_s) - min(gaps_s), last)
