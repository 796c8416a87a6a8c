"""How many pilots a graph needs, and what each is given when it asks."""

import math
from collections import Counter, defaultdict

from controller.dispatch.core import job_tracking, walltime
from controller.dispatch.core.graph import PENDING, Graph, Node
from controller.dispatch.core.placement import Place, place
from controller.dispatch.core.records import RunRecord
from controller.dispatch.core.spec import Needs
from controller.dispatch.core.strategies import turns
from controller.dispatch.core.work_queue import Run, WorkQueue
from controller.model.launching import Trace

WORK_PER_PILOT_S = 60.0
UNTIMED_COMMAND_S, SHORTEST_COMMAND_S = 4.0, 0.6


def missing(work: WorkQueue, graph: Graph) -> Counter[Needs]:
    runs = [run for run in work.active[graph].runs.values() if run.task.spec.pilot]
    longest_s, pilots, most = defaultdict[Needs, float](float), Counter[Needs](), Counter[Needs]()
    for run in runs:
        needs = run.task.spec.needs
        if run.record.command:
            longest_s[needs] = max(longest_s[needs], work.elapsed_s(run))
            most[needs] += 1
        elif not (run.trace.ending or run.is_silent):
            pilots[needs] += 1
    work_s = defaultdict[Needs, float](
        float, {needs: most[needs] * min(longest_s[needs], WORK_PER_PILOT_S) for needs in most}
    )
    for task in graph.due_tasks(work.epoch_s):
        if task.spec.pilot:
            needs, typical_s = task.spec.needs, work.typical_s(graph, task)
            each_s = max(UNTIMED_COMMAND_S if typical_s is None else typical_s, longest_s[needs], SHORTEST_COMMAND_S)
            work_s[needs] += task.offered * each_s
            most[needs] += work.startable(graph, task)
    cap = graph.spec.max_running or graph.root.total
    wanted = {needs: min(math.ceil(work_s[needs] / WORK_PER_PILOT_S), most[needs], cap) for needs in work_s}
    return Counter(wanted) - pilots


def pull(work: WorkQueue, pilot: Run, finished: tuple[str, Trace] | None) -> Run | None:
    """The command that the pilot is to run."""
    job_tracking.note_start(work, pilot)
    if (run := pilot.working_on) and finished and finished[0] == run.id.tag:
        # Whatever else it says, the script was begun, and must not be handed out for ever.
        run.trace = finished[1]._replace(has_started=finished[1].ending != "fenced")
        job_tracking.conclude(work, run)
    if pilot.working_on or must_leave(work, pilot):
        return pilot.working_on
    graph, record, needs = pilot.graph, pilot.record, pilot.task.spec.needs
    work.admit_retries(graph)

    def admits(task: Node) -> bool:
        return task.spec.needs == needs and work.free_licences(task)[0] > _owed_to_others(work, graph, task)

    work.backoffs.pop(pilot.backoff_key, None)  # a pilot has got through
    task = next(turns(graph, work.epoch_s, admits), None)
    if task is None or not isinstance(found := place(work, graph, task, work.pools[record.pool]), Place):
        return None
    command = graph.take(task)
    own = RunRecord(graph.id, task.index, command, graph.commands[command].tries, record.pool, record.cluster, slots=0)
    own.in_pilot, own.directory, own.licences = pilot.id.tag, found.directory, task.spec.licences
    pilot.working_on = work.add_run(graph, own)
    job_tracking.note_start(work, pilot.working_on)
    return pilot.working_on


def _owed_to_others(work: WorkQueue, graph: Graph, task: Node) -> int:
    """A pilot frees a licence and asks again in one call, so no pass would ever find it free."""

    def rank(own: Graph, name: str) -> tuple[bool, int, float, int]:
        progress = work.active[own]
        held, last_at = progress.licences_held[name], progress.licensed_at.get(name, -math.inf)
        return work.priority_until(own) is None, held, last_at, own.id

    takers = ((other, name) for name in task.spec.licences for other in work.licence_takers.get(name, ()))
    return int(any(other in work.active and rank(other, name) < rank(graph, name) for other, name in takers))


def must_leave(work: WorkQueue, pilot: Run) -> bool:
    if (pool := work.pools.get(pilot.record.pool)) is None or pilot.cancel_reason or pilot.record.is_dismissed:
        return True
    life_s = walltime.pilot_life_s(pool, pilot)
    graph = pilot.graph
    has_work_to_come = graph.root.counts[PENDING] and (graph.root.live or graph.open_tasks)
    return work.elapsed_s(pilot) > life_s or not has_work_to_come
