"""When a graph with a deadline should start, and whether it has missed that."""

import bisect
import itertools
import math
from typing import NamedTuple

from controller.clock import format_duration, format_time
from controller.dispatch.core.descriptions import has_missed_deadline
from controller.dispatch.core.graph import Graph
from controller.dispatch.core.run_time import Planner
from controller.dispatch.core.work_queue import WorkQueue
from controller.tariffs.rates import Rate, Rates

REPLAN_S = 300.0  # tomorrow's prices may have come
REPLAN_FOR_NEW_WORK_S = 30.0
OVERRUN = 1.2
LONGEST_WAIT_S = 14 * 86400.0
_SHORTEST_S = 1.0
_ROUNDING = 1e-9  # of the largest figure; means that differ by less are equal


class Window(NamedTuple):
    start_s: float
    mean_per_kwh: float
    mean_per_kwh_at_once: float


def report_if_missed(work: WorkQueue, graph: Graph) -> None:
    record, deadline_s = graph.record, graph.spec.deadline_epoch_s
    if deadline_s and deadline_s != record.missed_epoch_s and has_missed_deadline(work, graph):
        record.missed_epoch_s = deadline_s
        work.save_graph(graph)
        what = f"{graph.id} ({graph.spec.name}) of {record.owner}"
        done = f"{graph.root.finished:,} of {graph.root.total:,} commands are done"
        work.events.append(("graph-late", f"{what} has missed its deadline of {format_time(deadline_s)}; {done}"))


def _may_plan(work: WorkQueue, graph: Graph) -> bool:
    progress = work.active[graph]
    every_s = REPLAN_S if progress.planned_with == work.record.next_id else REPLAN_FOR_NEW_WORK_S
    if work.now - progress.planned_at < every_s or not any(pool.has_been_read for pool in work.pools_of(graph)):
        return False
    uncounted = {name for name, own in work.licences.items() if own.used_elsewhere_command}
    uncounted -= work.licences_elsewhere.keys()
    return not (uncounted and any(uncounted.intersection(node.licences) for node in graph.spec.nodes))


def begin_if_due(work: WorkQueue, graph: Graph, rates: Rates | None, planner: Planner) -> None:
    record, progress = graph.record, work.active[graph]
    is_due = graph.spec.deadline_epoch_s is None or (record.start_epoch_s or math.inf) <= work.epoch_s
    if rates and not is_due and planner.plans_left and _may_plan(work, graph):
        planner.plans_left -= 1
        progress.planned_at, progress.planned_with = work.now, work.record.next_id
        progress.window_note = _plan(work, graph, rates, planner)
        is_due = bool(progress.window_note)
        work.save_graph(graph)
    if is_due:
        record.has_begun, progress.moved_at = True, work.now
        work.save_graph(graph)


def _plan(work: WorkQueue, graph: Graph, rates: Rates, planner: Planner) -> str:
    """Why it starts at once, if it does."""
    spec, record = graph.spec, graph.record
    record.start_epoch_s = record.saving_share = None
    rate, what = (rates.carbon, "carbon figure") if spec.prefer == "clean" else (rates.price, "price")
    if rate is None:
        return f"the settings have no {what}"
    if isinstance(duration_s := planner.duration_s(graph), str):
        return duration_s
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
