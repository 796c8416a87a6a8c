"""The walltime of a command that has only a timeout.

Some limits show only once a job has met them: those of an account in Slurm, and OAR's admission rules. The graph's like
commands then ask for less.
"""

import dataclasses
import re
from collections.abc import Hashable

from controller.dispatch.core.work_queue import Run, WorkQueue
from controller.model.launching import Shape

MARGIN_S = 120.0  # so that the timeout ends the command, and not the engine
_LAST_STEP = 3
_REFUSAL = re.compile(r"wall[ _-]?time|MaxWall|time limit is invalid|h_rt", re.IGNORECASE)


def from_timeout(work: WorkQueue, run: Run, shape: Shape, timeout_s: float) -> Shape:
    """With the margin; without it; as much of the timeout as the queue allows; and last the default."""
    steps = (timeout_s + MARGIN_S, timeout_s), (timeout_s, timeout_s), (timeout_s, 0.0), (None, None)
    run.walltime_step = work.active[run.graph].walltime_steps.get(_likeness(run), 0)
    walltime_s, least_s = steps[run.walltime_step]
    return dataclasses.replace(shape, walltime_s=walltime_s, least_walltime_s=least_s)


def is_refusal_of_it(error: str) -> bool:
    return bool(_REFUSAL.search(error))


def ask_for_less(work: WorkQueue, run: Run) -> bool:
    """False if there is no less to ask for, or the walltime is the user's own."""
    number = run.record.command
    if not number or not run.graph.command(number).timeout_s or run.task.spec.walltime_s:
        return False
    if run.walltime_step == _LAST_STEP:
        return False
    if run.walltime_step is not None:  # else an earlier daemon has submitted it, and we begin anew
        steps, like = work.active[run.graph].walltime_steps, _likeness(run)
        steps[like] = max(steps.get(like, 0), run.walltime_step + 1)
    return True


def _likeness(run: Run) -> Hashable:
    return run.record.pool, run.task.spec.needs, run.graph.command(run.record.command or 0).timeout_s
