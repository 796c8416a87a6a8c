"""Runs long tasks side by side, in forked processes that share the log instead of copying it."""

import gc
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

from controller.errors import GridnapError

MOST_PROCESSES = 4  # this may be the cluster's master
PROGRESS_EVERY_S = 0.2

T = TypeVar("T")
Progress = Callable[[float], None]

_inherited: list[Callable[[], Any]] = []  # a worker's tasks, which would be pickled if they were submitted


class Task(NamedTuple):
    cost: float  # a guess, in any unit
    share: float  # that is done
    taken_s: float


def run_all(tasks: Sequence[Callable[[Progress], T]], progress: Progress, costs: Sequence[float] = ()) -> list[T]:
    """The dearest begin first. `progress` gets the share of the whole time that seems to have passed."""
    fork, costs = multiprocessing.get_context("fork"), costs or [1.0] * len(tasks)
    at_once = min(len(os.sched_getaffinity(0)), MOST_PROCESSES, len(tasks))
    shares, taken_s = fork.RawArray("d", len(tasks)), fork.RawArray("d", len(tasks))
    calls = [partial(_timed, task, number, shares, taken_s) for number, task in enumerate(tasks)]
    workers_end, parents_end = fork.Pipe(duplex=False)
    began_s, share = time.monotonic(), 0.0
    try:
        with ProcessPoolExecutor(at_once, fork, _start_worker, (calls, workers_end, parents_end)) as pool, parents_end:
            futures = {at: pool.submit(_run, at) for at in sorted(range(len(tasks)), key=lambda at: -costs[at])}
            results: dict[int, T] = {}
            while len(results) < len(tasks):
                wait(futures.values(), PROGRESS_EVERY_S)
                results = {number: future.result() for number, future in futures.items() if future.done()}
                left_s = time_left_s([Task(*own) for own in zip(costs, shares, taken_s, strict=True)], at_once)
                passed_s = time.monotonic() - began_s
                progress(share := max(share, passed_s / (passed_s + left_s)))
    except BrokenExecutor:
        raise GridnapError("a replay's process has died; if memory ran out, replay one --policy at a time") from None
    return [results[number] for number in range(len(tasks))]


def time_left_s(tasks: Sequence[Task], at_once: int) -> float:
    """A task under way goes on at its own pace, and the others at that of all so far."""
    if not (cost_done := sum(task.cost * task.share for task in tasks)):
        return math.inf
    pace_s = sum(task.taken_s for task in tasks) / cost_done
    lefts_s = [taken_s * (1 - share) / share if share else cost * pace_s for cost, share, taken_s in tasks]
    return max(*lefts_s, sum(lefts_s) / at_once)


def _timed(task: Callable[[Progress], T], number: int, shares: Any, taken_s: Any) -> T:
    began_s = time.monotonic()

    def note(share: float) -> None:
        shares[number], taken_s[number] = share, time.monotonic() - began_s

    result = task(note)
    note(1.0)
    return result


def _start_worker(calls: Sequence[Callable[[], Any]], workers_end: Connection, parents_end: Connection) -> None:
    """It ends as soon as the parent closes its end or dies. The pool would let it finish its task, or wait for ever."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # a collection would write to each inherited object, and so copy it
    _inherited[:] = calls
    parents_end.close()
    threading.Thread(target=lambda: workers_end.poll(None) and os._exit(1), daemon=True).start()


def _run(number: int) -> Any:
    return _inherited[number]()
