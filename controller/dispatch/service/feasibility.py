"""Refuses a submission that could never run. Whatever may only be passing, such as a disabled node, refuses nothing."""

import contextlib
import functools
import itertools
from collections.abc import Callable

from controller.dispatch.core import data_sets
from controller.dispatch.core.pools import Pool, with_least_time
from controller.dispatch.core.spec import GraphSpec, Needs
from controller.dispatch.core.work_queue import WorkQueue
from controller.dispatch.formats.submission import Faults
from controller.dispatch.formats.values import unknown
from controller.dispatch.service.dispatcher import Dispatcher
from controller.errors import GridnapError

MOST_KINDS = 200  # of tasks, since each takes a look at every node; one beyond them waits, with the cause
MOST_VERIFIED = 10  # of those, by a call to the engine

_Verdict = str | Callable[[], str]  # why a pool never takes it, or how to ask its engine


def require_feasible(dispatcher: Dispatcher, owner: str, spec: GraphSpec) -> None:
    faults, kinds = Faults(), dict[Needs, str]()
    for node in spec.nodes:
        if node.commands:
            kinds.setdefault(node.needs, f"task {node.name}" if node.parent is not None else f"the {spec.kind}")
    with dispatcher.locked() as work:
        known = [own.name for own in work.data.values() if own.owner == owner and not own.is_removed]
        for name, place in {needs.data: place for needs, place in kinds.items() if needs.data}.items():
            if not data_sets.find(work, owner, name):
                faults.add(place, f"{unknown('data set', name, known)}; `gridnap data add` registers one")
    may_verify = True
    for count, (needs, place) in enumerate(itertools.islice(kinds.items(), MOST_KINDS)):
        with dispatcher.locked() as work:
            verdicts = {name: _verdict(work, owner, work.pools[name], needs) for name in spec.pools}
        causes = {name: own if isinstance(own, str) else "" for name, own in verdicts.items()}
        for name, verify in verdicts.items():
            if callable(verify) and may_verify and count < MOST_VERIFIED:
                may_verify = False  # an engine that is away refuses nothing, and is not asked again
                with contextlib.suppress(GridnapError):
                    causes[name], may_verify = verify(), True
        if all(causes.values()):
            faults.add(place, "; ".join(f"pool {name} can never run it: {cause}" for name, cause in causes.items()))
    faults.raise_any()


def _verdict(work: WorkQueue, owner: str, pool: Pool, needs: Needs) -> _Verdict:
    if view := work.views.get(pool.cluster.name):
        pool.update(view)
    if not pool.nodes or pool.snapshot is None:
        return ""
    if isinstance(shape := pool.shape_ever_for(needs), str):
        return shape
    verify = work.launchers[pool.cluster.name].verify
    asked = owner, pool.snapshot, pool.settings, with_least_time(shape, needs)
    return "" if pool.engine_error else functools.partial(verify, *asked)
