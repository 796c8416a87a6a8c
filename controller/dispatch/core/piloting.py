"""How many pilots a graph needs, and what each is given when it asks."""

import math
from collections import Counter, defaultdict

from controller.dispatch.core import durations, endings
from controller.dispatch.core.board import Board, Run
from controller.dispatch.core.graph import PENDING, Graph, Node
from controller.dispatch.core.placing import Place, place
from controller.dispatch.core.pools import Want, want_of
from controller.dispatch.core.records import RunRecord
from controller.dispatch.core.strategies import headroom, is_due, turns
from controller.model.launching import Trace

WORK_PER_PILOT_S = 60.0
UNTIMED_COMMAND_S, SHORTEST_COMMAND_S = 4.0, 0.6
LONGEST_LIFE_S = 3600.0  # half of OAR's default walltime


class Needs:
    """Worked out once in a pass, for each graph that has pilots or wants them."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._missing: dict[Graph, Counter[Want]] = {}

    def missing(self, graph: Graph, task: Node) -> int:
        return max(self._of(graph)[want_of(task.spec)], 0)

    def count_one(self, graph: Graph, task: Node) -> None:
        self._of(graph)[want_of(task.spec)] -= 1

    def _of(self, graph: Graph) -> Counter[Want]:
        if graph not in self._missing:
            self._missing[graph] = _missing(self._board, graph)
        return self._missing[graph]


def _missing(board: Board, graph: Graph) -> Counter[Want]:
    runs = [run for run in board.active[graph].runs.values() if run.task.spec.pilot]
    longest_s, pilots, most = defaultdict[Want, float](float), Counter[Want](), Counter[Want]()
    for run in runs:
        want = want_of(run.task.spec)
        if run.record.command:
            longest_s[want] = max(longest_s[want], durations.elapsed_s(board, run))
            most[want] += 1
        elif not run.trace.ending:
            pilots[want] += 1
    work_s = defaultdict[Want, float](
        float, {want: most[want] * min(longest_s[want], WORK_PER_PILOT_S) for want in most}
    )
    for task in graph.open_tasks:
        if task.spec.pilot and is_due(graph, task, board.epoch_s):
            want, typical_s = want_of(task.spec), durations.typical_s(board, graph, task)
            each_s = max(UNTIMED_COMMAND_S if typical_s is None else typical_s, longest_s[want], SHORTEST_COMMAND_S)
            work_s[want] += task.offered * each_s
            most[want] += min(headroom(graph, task), board.free_licences(task)[0])
    cap = graph.spec.max_running or graph.root.total
    wanted = {want: min(math.ceil(work_s[want] / WORK_PER_PILOT_S), most[want], cap) for want in work_s}
    return Counter({want: count - pilots[want] for want, count in wanted.items()})


def has_work(pilot: Run, *, for_now: bool) -> bool:
    """For now, or at least for later."""
    graph, want = pilot.graph, want_of(pilot.task.spec)
    if for_now:
        return not pilot.record.is_dismissed and any(
            graph.offers(task) and want_of(task.spec) == want for task in graph.open_tasks
        )
    return bool(graph.root.counts[PENDING] and (graph.root.live or graph.open_tasks))


def pull(board: Board, pilot: Run, finished: tuple[str, Trace] | None) -> Run | None:
    """The command that the pilot is to run."""
    endings.note_start(board, pilot)
    if (run := pilot.working_on) and finished and finished[0] == run.id.tag:
        # Whatever else it says, the script was begun, and must not be handed out for ever.
        run.trace = finished[1]._replace(has_started=finished[1].ending != "fenced")
        endings.conclude(board, run)
    if pilot.working_on or must_leave(board, pilot):
        return pilot.working_on
    graph, record, want = pilot.graph, pilot.record, want_of(pilot.task.spec)
    board.admit_retries(graph)

    def admits(task: Node) -> bool:
        return want_of(task.spec) == want and board.free_licences(task)[0] > _owed_to_others(board, graph, task)

    board.setbacks.pop((graph, record.pool, want), None)  # a pilot has got through
    task = next(turns(graph, board.epoch_s, admits), None)
    if task is None or not isinstance(found := place(board, graph, task, board.pools[record.pool]), Place):
        return None
    command = graph.take(task)
    own = RunRecord(graph.id, task.index, command, graph.commands[command].tries, record.pool, record.cluster, slots=0)
    own.in_pilot, own.directory, own.licences = pilot.id.tag, found.directory, task.spec.licences
    pilot.working_on = board.add_run(graph, own)
    endings.note_start(board, pilot.working_on)
    return pilot.working_on


def _owed_to_others(board: Board, graph: Graph, task: Node) -> int:
    """A pilot frees a licence and asks again in one call, so no pass would ever find it free."""

    def rank(own: Graph, name: str) -> tuple[bool, int, float, int]:
        progress = board.active[own]
        held, last_at = progress.licences_held[name], progress.licensed_at.get(name, -math.inf)
        return board.priority_until(own) is None, held, last_at, own.id

    takers = ((other, name) for name in task.spec.licences for other in board.licence_takers.get(name, ()))
    return int(any(other in board.active and rank(other, name) < rank(graph, name) for other, name in takers))


def must_leave(board: Board, pilot: Run) -> bool:
    if (pool := board.pools.get(pilot.record.pool)) is None or pilot.record.doom or pilot.record.is_dismissed:
        return True
    life_s = min(LONGEST_LIFE_S, (pool.settings.walltime_s or math.inf) / 2)
    return durations.elapsed_s(board, pilot) > life_s or not has_work(pilot, for_now=False)
