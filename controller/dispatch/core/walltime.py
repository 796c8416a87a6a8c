"""The walltime that a job asks for. It is never less than its command's own walltime or timeout.

Some limits show only once a job has met them: those of an account in Slurm, and OAR's admission rules. The graph's like
jobs then do without their margin, and where that is still too long, their commands fail.
"""

import dataclasses
import math
import re
from collections.abc import Hashable

from controller.clock import format_duration
from controller.dispatch.core.graph import PENDING, Graph, Node
from controller.dispatch.core.pools import Pool
from controller.dispatch.core.records import CommandState
from controller.dispatch.core.spec import Needs
from controller.dispatch.core.work_queue import Run, WorkQueue
from controller.model.launching import Shape

MARGIN_S = 120.0  # so that the timeout ends the command, and not the engine
LONGEST_PILOT_LIFE_S = 3600.0  # half of OAR's default walltime
SHORTEST_PILOT_LIFE_S = 60.0  # in which to ask for its first command
_TIME = r"(wall[ _-]?time|h_rt)"
_OVER = r"(too (big|long|large|high)|exceed|max|limit|allow|(longer|more|greater) than)"
_REFUSAL = re.compile(rf"MaxWall|time limit is invalid|{_TIME}[^.\[]*{_OVER}|{_OVER}[^.\[]*{_TIME}", re.IGNORECASE)


def fitted(work: WorkQueue, run: Run, pool: Pool, shape: Shape) -> Shape:
    if shape.walltime_s or not (asked_s := _asked_s(run)):
        return shape
    run.walltime_step = work.active[run.graph].walltime_steps.get(_likeness(run), 0)
    return dataclasses.replace(shape, walltime_s=_steps_s(run, pool)[run.walltime_step], least_walltime_s=asked_s)


def _asked_s(run: Run) -> float:
    task, number = run.task.spec, run.record.command
    return task.walltime_s or (run.graph.command(number).timeout_s if number else task.longest_timeout_s)


def _steps_s(run: Run, pool: Pool) -> list[float]:
    """What to ask for, the most first."""
    asked_s = _asked_s(run)
    if run.record.command:
        return [asked_s] if run.task.spec.walltime_s else [asked_s + MARGIN_S, asked_s]
    whole_life_s = max(pool.settings.walltime_s or 0.0, _usual_life_s(pool) + asked_s + MARGIN_S)
    return [whole_life_s, asked_s + MARGIN_S + _usual_life_s(pool) / 6, asked_s + MARGIN_S, asked_s]


def _usual_life_s(pool: Pool) -> float:
    return min(LONGEST_PILOT_LIFE_S, (pool.settings.walltime_s or math.inf) / 2)


def pilot_life_s(pool: Pool, pilot: Run) -> float:
    """For how long it takes commands. Its job must have time left for the last."""
    limit_s = (pilot.job and pilot.job.limit_s) or math.inf
    return min(_usual_life_s(pool), max(limit_s - _asked_s(pilot), SHORTEST_PILOT_LIFE_S))


def is_refusal_of_it(error: str) -> bool:
    return bool(_REFUSAL.search(error))


def take_refusal(work: WorkQueue, run: Run, cause: str) -> bool:
    """The engine has found the job too long. False if its command asked for no time, so that nothing can be done."""
    if not (asked_s := _asked_s(run)) or (pool := work.pools.get(run.record.pool)) is None:
        return False
    progress, last = work.active[run.graph], len(_steps_s(run, pool)) - 1
    if not last or run.walltime_step == last:
        what = "walltime" if run.task.spec.walltime_s else "timeout"
        note = f"its {what} of {format_duration(asked_s)} is more than the engine allows: {cause}"
        progress.refused_times[pool.name, run.task.spec.needs] = asked_s, note
    elif run.walltime_step is not None:  # else an earlier daemon has submitted it, and we begin anew
        steps, like = progress.walltime_steps, _likeness(run)
        steps[like] = max(steps.get(like, 0), run.walltime_step + 1)
    return True


def refusal(work: WorkQueue, graph: Graph, pool: Pool, needs: Needs) -> str:
    refused = work.active[graph].refused_times.get((pool.name, needs)) if graph in work.active else None
    return refused[1] if refused else ""


def fail_refused(work: WorkQueue) -> None:
    """Fails the commands that no pool has the time for. The refusal is then forgotten, so that a retry asks anew."""
    for graph, progress in work.active.items():
        refused = progress.refused_times
        for needs in {needs for _, needs in refused}:
            able = (own for own in work.pools_of(graph) if own.fault or isinstance(own.shape_ever_for(needs), Shape))
            if any((pool.name, needs) not in refused for pool in able):
                continue
            keys = [key for key in refused if key[1] == needs]
            for task in [task for task in graph.open_tasks if task.spec.needs == needs]:
                _fail(work, graph, task, *max(refused[key] for key in keys))
            runs = progress.runs.values()
            if not any(run.record.stage != "running" and run.task.spec.needs == needs for run in runs):
                progress.refused_times = refused = {key: own for key, own in refused.items() if key not in keys}
                work.drop_backoffs(graph)


def _fail(work: WorkQueue, graph: Graph, task: Node, refused_s: float, note: str) -> None:
    for number in task.numbers:
        asked_s = task.spec.walltime_s or graph.command(number).timeout_s
        if graph.state_of(task, number) is PENDING and asked_s >= refused_s:
            work.set_state(graph, number, CommandState.ERROR, note)


def _likeness(run: Run) -> Hashable:
    return run.record.pool, run.task.spec.needs, _asked_s(run)
