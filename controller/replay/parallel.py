"""Runs long tasks side by side, each in a forked process that shares the log instead of copying it."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

from controller.errors import GridnapError

MOST_PROCESSES = 4  # this may be the cluster's master

T = TypeVar("T")
Progress = Callable[[float], None]


def run_all(tasks: Sequence[Callable[[Progress], T]], progress: Progress) -> list[T]:
    at_once = min(len(os.sched_getaffinity(0)), MOST_PROCESSES)
    shares, results = [0.0] * len(tasks), dict[int, T]()
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    try:
        while len(results) < len(tasks):
            while len(running) < at_once and (number := len(results) + len(running)) < len(tasks):
                receiver, sender = multiprocessing.Pipe(duplex=False)
                arguments = tasks[number], sender, [receiver, *running]
                process = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
                process.start()
                sender.close()
                running[receiver] = number, process
            for ready in cast(list[Connection], wait(running)):
                number = running[ready][0]
                shares[number], result = _receive(ready)
                if result is not None:
                    results[number] = cast(T, result)
                    running.pop(ready)[1].join()
                    ready.close()
                progress(sum(shares) / len(tasks))
    finally:
        for _, left in running.values():
            left.kill()
            left.join()
    return [results[number] for number in range(len(tasks))]


def _receive(receiver: Connection) -> tuple[float, object]:
    try:
        share, result = receiver.recv()
    except EOFError:
        raise GridnapError("a replay's process has died; if memory ran out, replay one --policy at a time") from None
    if isinstance(result, GridnapError):
        raise result
    return share, result


def _work(task: Callable[[Progress], object], sender: Connection, receivers: Sequence[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for receiver in receivers:
        receiver.close()  # so that the next message ends this process if the parent has gone
    with contextlib.suppress(BrokenPipeError):
        try:
            sender.send((1.0, task(lambda share: sender.send((share, None)))))
        except GridnapError as error:
            sender.send((1.0, error))
