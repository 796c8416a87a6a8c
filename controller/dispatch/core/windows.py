"""When patient work should start, and how long it is likely to take."""

import bisect
import itertools
import math
from typing import NamedTuple

from controller.dispatch.core.spec import GraphSpec, NodeSpec
from controller.dispatch.formats.precedence import precedence
from controller.tariffs.rates import Rate

_SHORTEST_S = 1.0
_ROUNDING = 1e-9  # of the largest figure; means that differ by less are equal


class Window(NamedTuple):
    start_s: float
    mean_per_kwh: float
    mean_per_kwh_at_once: float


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
    return work_s + _longest_chain_s(spec.nodes, spans_s)


def _width(task: NodeSpec, slots: int) -> int:
    return min(max(task.cores, task.most_cores) * task.nodes, slots)


def _longest_chain_s(nodes: list[NodeSpec], spans_s: dict[int, float]) -> float:
    followers, order, _ = precedence(nodes)
    times_s = dict.fromkeys(order, 0.0)
    for point in order:
        times_s[point] += spans_s.get(point, 0.0)
        for follower in followers[point]:
            times_s[follower] = max(times_s[follower], times_s[point])
    return max(times_s.values())
