"""A graph's own course: the window that it waits for, its end, and its place in the archive."""

from controller.clock import format_duration
from controller.dispatch.core import describing, durations
from controller.dispatch.core.board import Board
from controller.dispatch.core.graph import Graph
from controller.dispatch.core.placing import pools_of
from controller.dispatch.core.windows import choose_window, expected_duration_s
from controller.tariffs.rates import Rates

REPLAN_S = 300.0  # tomorrow's prices may have come
OVERRUN = 1.2
LONGEST_WAIT_S = 14 * 86400.0


def begin_if_due(board: Board, graph: Graph, rates: Rates | None) -> None:
    record, progress = graph.record, board.active[graph]
    is_due = graph.spec.deadline_epoch_s is None or (record.start_epoch_s or float("inf")) <= board.epoch_s
    may_plan = board.now - progress.planned_at >= REPLAN_S and any(p.has_been_read for p in pools_of(board, graph))
    if rates and may_plan and not is_due:
        progress.planned_at, progress.window_note = board.now, _plan(board, graph, rates)
        is_due = bool(progress.window_note)
        board.save_graph(graph)
    if is_due:
        record.has_begun, progress.moved_at = True, board.now
        board.save_graph(graph)


def _plan(board: Board, graph: Graph, rates: Rates) -> str:
    """Why it starts at once, if it does."""
    spec, record = graph.spec, graph.record
    record.start_epoch_s = record.saving_share = None
    rate, what = (rates.carbon, "carbon figure") if spec.prefer == "clean" else (rates.price, "price")
    if rate is None:
        return f"the settings have no {what}"
    if (duration_s := expected_duration_s(spec, max(pool.slots for pool in pools_of(board, graph)))) is None:
        return "it has no estimate of its run time"
    if duration_s > 2 * LONGEST_WAIT_S:
        return "it runs too long for any window to matter"
    margin_s = max(view.horizon_s for view in board.views.values())
    earliest_s = max(board.epoch_s, graph.root.spec.timer_epoch_s or 0)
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


def end_if_over(board: Board, graph: Graph) -> None:
    if not (graph.open_tasks or board.active[graph].runs):
        del board.active[graph]
        graph.record.over_epoch_s = board.epoch_s
        board.save_graph(graph)
        durations.remember(board, graph)
        board.drop_setbacks(graph)


def archive(board: Board, graph: Graph) -> None:
    graph.record.archived = describing.summary(board, graph) | {"archived": True}
    board.save_graph(graph)
    del board.graphs[graph.id]
    board.archives_grown.add(graph.record.owner)
