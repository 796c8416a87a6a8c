"""All that the adaptive policy is told about one class of like nodes, and what it answers."""

from collections.abc import Sequence
from typing import NamedTuple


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
