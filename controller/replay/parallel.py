"""Runs long tasks side by side, in forked processes that share the log instead of copying it."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from controller.errors import GridnapError

MOST_PROCESSES = 4  # this may be the cluster's master
PROGRESS_EVERY_S = 0.2

T = TypeVar("T")
Progress = Callable[[float], None]

_inherited: list[Callable[[], Any]] = []  # a worker's tasks, which would be pickled if they were submitted


def run_all(tasks: Sequence[Callable[[Progress], T]], progress: Progress) -> list[T]:
    fork = multiprocessing.get_context("fork")
    at_once = min(len(os.sched_getaffinity(0)), MOST_PROCESSES, len(tasks))
    shares = fork.RawArray("d", len(tasks))
    calls = [partial(task, partial(shares.__setitem__, number)) for number, task in enumerate(tasks)]
    workers_end, parents_end = fork.Pipe(duplex=False)
    try:
        with ProcessPoolExecutor(at_once, fork, _start_worker, (calls, workers_end, parents_end)) as pool, parents_end:
            futures = [pool.submit(_run, number) for number in range(len(tasks))]
            results: dict[int, T] = {}
            while len(results) < len(tasks):
                wait(futures, PROGRESS_EVERY_S)
                results = {number: future.result() for number, future in enumerate(futures) if future.done()}
                progress(sum(1.0 if number in results else share for number, share in enumerate(shares)) / len(tasks))
    except BrokenExecutor:
        raise GridnapError("a replay's process has died; if memory ran out, replay one --policy at a time") from None
    return list(results.values())


def _start_worker(calls: Sequence[Callable[[], Any]], workers_end: Connection, parents_end: Connection) -> None:
    """It ends as soon as the parent closes its end or dies. The pool would let it finish its task, or wait for ever."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _inherited[:] = calls
    parents_end.close()
    threading.Thread(target=lambda: workers_end.poll(None) and os._exit(1), daemon=True).start()


def _run(number: int) -> Any:
    return _inherited[number]()
