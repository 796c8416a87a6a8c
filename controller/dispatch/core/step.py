"""One pass over the submitted work. Like `cycle.step`, it does no I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controller.dispatch.core import archive, forecast, job_priority, job_submission, job_tracking, windows
from controller.dispatch.core.run_time import Planner
from controller.dispatch.core.work_queue import WorkQueue
from controller.model.expectation import Expectation
from controller.tariffs.rates import Rates


class Advice(NamedTuple):
    """For the allocator."""

    expected: Mapping[str, Sequence[Expectation]] = {}
    favoured: frozenset[tuple[str, str]] = frozenset()


def step(work: WorkQueue, rates: Rates | None) -> Advice:
    """The rates are needed only while a graph with a deadline has not begun."""
    job_tracking.update(work)
    for graph in work.active:
        windows.report_if_missed(work, graph)
    archive.update(work)
    for pool in work.pools.values():
        if view := work.views.get(pool.cluster.name):
            pool.update(view)
    planner = Planner(work)
    for graph in work.active:
        work.admit_retries(graph)
        if not graph.record.has_begun:
            windows.begin_if_due(work, graph, rates, planner)
    usage = job_submission.release(work)
    return Advice(forecast.expectations(work, usage), job_priority.favoured(work))
