"""Looks at the daemon's state, so that a cycle never waits long for it, nor it for ever for a cycle."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from controller.cycle import ClusterRun, State
from controller.daemon.runtime import Daemon
from controller.errors import GridnapError

NODES_AT_ONCE = 500  # a cycle may come between them
LOCK_TIMEOUT_S = 60.0  # or each new question would leave a thread behind while a cycle hangs

T = TypeVar("T")


@contextlib.contextmanager
def held_state(daemon: Daemon) -> Iterator[State]:
    with daemon.state(LOCK_TIMEOUT_S) as state:
        if not state:
            raise GridnapError("the daemon's cycle hangs; see its log")
        yield state


def of_all_nodes(daemon: Daemon, describe: Callable[[ClusterRun, Sequence[str]], Iterable[T]]) -> list[T]:
    found: list[T] = []
    for cluster in daemon.settings.clusters:
        names = list(cluster.groups)
        for at in range(0, len(names), NODES_AT_ONCE):
            with held_state(daemon) as state:
                found += describe(state[cluster.name], names[at : at + NODES_AT_ONCE])
    return found
