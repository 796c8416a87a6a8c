"""When a graph with a deadline should start, and how long it is likely to take."""

import bisect
import itertools
import math
from graphlib import TopologicalSorter
from typing import NamedTuple

from controller.clock import format_duration
from controller.dispatch.core.graph import Graph
from controller.dispatch.core.spec import GraphSpec, NodeSpec, predecessors
from controller.dispatch.core.work_queue import WorkQueue
from controller.garbage import uncollected
from controller.tariffs.rates import Rate, Rates

REPLAN_S = 300.0  # tomorrow's prices may have come
OVERRUN = 1.2
LONGEST_WAIT_S = 14 * 86400.0
_SHORTEST_S = 1.0
_ROUNDING = 1e-9  # of the largest figure; means that differ by less are equal


class Window(NamedTuple):
    start_s: float
    mean_per_kwh: float
    mean_per_kwh_at_once: float


def begin_if_due(work: WorkQueue, graph: Graph, rates: Rates | None) -> None:
    record, progress = graph.record, work.active[graph]
    is_due = graph.spec.deadline_epoch_s is None or (record.start_epoch_s or math.inf) <= work.epoch_s
    may_plan = work.now - progress.planned_at >= REPLAN_S and any(p.has_been_read for p in work.pools_of(graph))
    if rates and may_plan and not is_due:
        progress.planned_at, progress.window_note = work.now, _plan(work, graph, rates)
        is_due = bool(progress.window_note)
        work.save_graph(graph)
    if is_due:
        record.has_begun, progress.moved_at = True, work.now
        work.save_graph(graph)


def _plan(work: WorkQueue, graph: Graph, rates: Rates) -> str:
    """Why it starts at once, if it does."""
    spec, record = graph.spec, graph.record
    record.start_epoch_s = record.saving_share = None
    rate, what = (rates.carbon, "carbon figure") if spec.prefer == "clean" else (rates.price, "price")
    if rate is None:
        return f"the settings have no {what}"
    if (duration_s := expected_duration_s(spec, max(pool.slots for pool in work.pools_of(graph)))) is None:
        return "it has no estimate of its run time"
    if duration_s > 2 * LONGEST_WAIT_S:
        return "it runs too long for any window to matter"
    margin_s = max(view.horizon_s for view in work.views.values())
    earliest_s = max(work.epoch_s, graph.root.spec.timer_epoch_s or 0)
    latest_s = (spec.deadline_epoch_s or 0) - OVERRUN * duration_s - margin_s
    if latest_s <= earliest_s:
        return f"its {format_duration(duration_s)} leave no time to wait"
    if (window := choose_window(rate, earliest_s, min(latest_s, earliest_s + LONGEST_WAIT_S), duration_s)) is None:
        return f"no {what} is known for now"
    if window.start_s <= earliest_s:
        return f"no later window has a lower {what}"
    record.start_epoch_s, at_once = window.start_s, window.mean_per_kwh_at_once
    record.saving_share = (at_once - window.mean_per_kwh) / abs(at_once) if at_once else None
    return ""


def choose_window(rate: Rate, earliest_s: float, latest_start_s: float, duration_s: float) -> Window | None:
    """The earliest of the best starts, or None if nothing is known of some part of a run that starts at once.

    The integral is linear in the start until either end of the run meets a step's edge, so only those starts are tried.
    """
    duration_s, latest_start_s = max(duration_s, _SHORTEST_S), max(latest_start_s, earliest_s)
    steps = rate.steps(earliest_s, latest_start_s + duration_s)
    edges_s = [*(step.start_s for step in steps), steps[-1].end_s]
    figures = [step.per_kwh or 0.0 for step in steps]
    areas = [0.0, *itertools.accumulate((step.per_kwh or 0.0) * (step.end_s - step.start_s) for step in steps)]
    gaps = [0, *itertools.accumulate(int(step.per_kwh is None) for step in steps)]

    def mean(start_s: float, end_s: float) -> float | None:
        first, last = bisect.bisect(edges_s, start_s) - 1, bisect.bisect_left(edges_s, end_s) - 1
        if gaps[last + 1] > gaps[first]:
            return None
        if first == last:
            return figures[first]
        head, tail = figures[first] * (edges_s[first + 1] - start_s), figures[last] * (end_s - edges_s[last])
        return (head + (areas[last] - areas[first + 1]) + tail) / (end_s - start_s)

    if (at_once := mean(earliest_s, earliest_s + duration_s)) is None:
        return None
    runs = [(start_s, start_s + duration_s) for start_s in (*edges_s, latest_start_s)]
    runs += [(end_s - duration_s, end_s) for end_s in edges_s]
    best, margin = Window(earliest_s, at_once, at_once), _ROUNDING * max(map(abs, figures))
    for start_s, end_s in sorted(run for run in runs if earliest_s < run[0] <= latest_start_s):
        if (figure := mean(start_s, end_s)) is not None and figure < best.mean_per_kwh - margin:
            best = Window(start_s, figure, at_once)
    return best


def expected_duration_s(spec: GraphSpec, slots: int) -> float | None:
    """Errs long, as Graham's bound does: the longest chain, plus the time for which other work can keep it waiting.

    It leaves out retries, timers, licences and the engine's queue.
    """
    if spec.estimate_s is not None:
        return spec.estimate_s
    slots = max(slots, 1)
    tasks = {index: node for index, node in enumerate(spec.nodes) if node.commands}
    widest = max((_width(task, slots) for task in tasks.values()), default=1)
    caps: list[float] = []
    for node in spec.nodes:
        above = (spec.max_running or math.inf) if node.parent is None else caps[node.parent]
        caps.append(min(above, node.max_running or math.inf))
    spans_s = {}  # of each task's longest command, less its share of the work, which is counted apart
    work_s = 0.0
    for index, task in tasks.items():
        durations_s = [task.estimate_s or task.walltime_s or command.timeout_s for command in task.commands]
        if not all(durations_s):
            return None
        # While a command waits for room, at least so many slots are busy, or else a cap is reached.
        width = _width(task, slots)
        busy = slots // width * width if len(tasks) == 1 else slots - widest + 1
        share = min(max(width / busy, 1 / caps[index]), 1.0)
        work_s += sum(durations_s) * share
        spans_s[index] = max(durations_s) * (1 - share)
    with uncollected:
        return work_s + _longest_chain_s(spec.nodes, spans_s)


def _width(task: NodeSpec, slots: int) -> int:
    return min(max(task.cores, task.most_cores) * task.nodes, slots)


def _longest_chain_s(nodes: list[NodeSpec], spans_s: dict[int, float]) -> float:
    awaited, ends_s = predecessors(nodes), dict[int, float]()
    for point in TopologicalSorter(awaited).static_order():
        ends_s[point] = max((ends_s[earlier] for earlier in awaited[point]), default=0.0) + spans_s.get(point, 0.0)
    return max(ends_s.values())
