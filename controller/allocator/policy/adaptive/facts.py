"""All that the adaptive policy is told about one class of like nodes, what it answers, and how it keeps time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

LONGEST_STEP_S = 6 * 3600.0
JITTER_S = 60.0


class JobFacts(NamedTuple):
    id: str
    user: str
    size: float  # in nodes of this class; a fraction on shared nodes
    limit_s: float | None
    submitted_at: float


class Traits(NamedTuple):
    nodes: int
    boot_s: float
    spare_watts: float  # what an idle node draws above a sleeping one
    cycle_joules: float  # what a halt and a boot take above sleeping through them


class Situation(NamedTuple):
    now: float  # epoch seconds
    week_s: float  # since Monday began, in local time
    traits: Traits
    ready: int  # empty nodes that no job has claimed, up or booting
    asleep: int  # the same, but halting or off
    leftover: float  # the free room on partly used nodes, in nodes
    blocked: Sequence[JobFacts]  # the first jobs that wait for others to end, in the engine's order


class Advice(NamedTuple):
    wake_to: int  # with fewer nodes ready, wake sleepers
    keep: int  # with more nodes ready, the others sleep, longest idle first
    idle_s: float  # but none before it has idled so long
    holds_until: float  # unless a job comes, starts or ends before


@dataclass
class SteadyTime:
    """The policy's own time, which never steps back and leaves out most of a stop of the daemon."""

    now_s: float = 0.0
    epoch_s: float = 0.0

    def advance(self, epoch_s: float) -> float:
        step_s = epoch_s - self.epoch_s
        if step_s > 0:
            self.now_s += min(step_s, LONGEST_STEP_S)
            self.epoch_s = epoch_s
        elif step_s < -JITTER_S:  # events told a little out of order must not make time run fast
            self.epoch_s = epoch_s
        return self.now_s
