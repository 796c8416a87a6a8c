"""What the engines' submitters share: a user's environment, a queue's nodes, and what no queue could run."""

import itertools
import os
import re
import shlex
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from controller.errors import GridnapError
from controller.model.launching import Shape
from controller.model.snapshot import Snapshot
from controller.settings.pools import PoolSettings
from controller.settings.schema import ClusterSettings
from controller.settings.values import SECRET_VARIABLE

SERVICE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Queue(NamedTuple):
    name: str | None  # None leaves the choice to the engine
    slots: Mapping[str, int]  # of every node, since one that is disabled now may be enabled while a job waits
    usable: Mapping[str, int]


class BaseSubmitter(ABC):
    passes_on_limits = False

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self._queues: WeakKeyDictionary[Snapshot, dict[str | None, Queue]] = WeakKeyDictionary()
        self._requests: WeakKeyDictionary[Snapshot, dict[tuple[str, Shape], list[str]]] = WeakKeyDictionary()

    @abstractmethod
    def _read_queue(self, snapshot: Snapshot, name: str | None) -> Queue: ...

    @abstractmethod
    def _words(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> list[str]: ...

    @abstractmethod
    def _last_words(self, tag: str) -> list[str]:
        """Those that no option of a pool may undo."""

    def limit_prefix(self, words: Sequence[str]) -> str:
        return ""

    def queue_nodes(self, snapshot: Snapshot, pool: PoolSettings) -> Mapping[str, int]:
        return self._queue(snapshot, pool.queue).usable

    def refusal(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str:
        try:
            self.submit_words(snapshot, pool, shape, "gn")
        except GridnapError as error:
            return str(error)
        return ""

    def submit_words(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, tag: str) -> list[str]:
        known, key = self._requests.setdefault(snapshot, {}), (repr(pool), shape)
        if key not in known:  # it may take a look at every node
            known[key] = self._request(snapshot, pool, shape)
        return [*known[key], *self._last_words(tag)]

    def _request(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> list[str]:
        queue = self._queue(snapshot, (pool.best_effort_queue if shape.best_effort else None) or pool.queue)
        allowed = queue.slots if shape.only_on is None else set(shape.only_on)
        large_enough = (node for node in allowed if queue.slots.get(node, 0) >= shape.cores)
        if (found := len(list(itertools.islice(large_enough, shape.nodes)))) < shape.nodes:
            among = "" if shape.only_on is None else " among those that it may run on"
            raise GridnapError(
                f"it needs {shape.nodes} node{'s' * (shape.nodes > 1)} of {shape.cores} core{'s' * (shape.cores > 1)}, "
                f"and {f'queue {queue.name}' if queue.name else 'the cluster'} has {found}{among}"
            )
        return self._words(snapshot, pool, shape, queue)

    def _queue(self, snapshot: Snapshot, name: str | None) -> Queue:
        known = self._queues.setdefault(snapshot, {})
        if name not in known:
            known[name] = self._read_queue(snapshot, name)
        return known[name]


def user_variables(cluster: ClusterSettings, inherited: Sequence[str], program: str | None) -> dict[str, str]:
    """The rest of the daemon's PATH is its own affair: only the folder of the submit program is taken from it."""
    variables = {"PATH": SERVICE_PATH, **{name: os.environ[name] for name in inherited if name in os.environ}}
    variables |= cluster.environment
    if program and program != shutil.which(Path(program).name, path=variables["PATH"]):
        variables["PATH"] = f"{Path(program).parent}:{variables['PATH']}"
    return {name: value for name, value in variables.items() if not SECRET_VARIABLE.search(name)}


def split_by_only_on(queue: Queue, shape: Shape) -> tuple[list[str], list[str]]:
    """The queue's nodes that the job may have, and those that it may not. Both are empty if it may have any."""
    if shape.only_on is None or not (barred := queue.slots.keys() - shape.only_on):
        return [], []
    return sorted(queue.slots.keys() - barred), sorted(barred)


def within_limit(node_list: str, most_characters: int) -> str:
    if len(node_list) > most_characters:
        raise GridnapError(
            f"the list of the nodes that it may run on takes {len(node_list)} characters, and the limit is "
            f"{most_characters}; give those nodes a queue and a pool of their own"
        )
    return node_list


def no_such_queue(name: str, known: Sequence[str]) -> GridnapError:
    return GridnapError(f"the engine has no queue {name}; it has {', '.join(sorted(known)) or 'none'}")


def shell_line(path: str) -> str:
    """In any login shell; csh reads a ! even between quotes."""
    return "exec /bin/sh " + "\\!".join(map(shlex.quote, path.split("!")))


def last_match(pattern: str, output: str) -> str:
    """Of whole lines. A site's filters have their say before the engine has."""
    found = re.findall(rf"^[ \t]*{pattern}[ \t\r]*$", output, re.MULTILINE)
    return found[-1] if found else ""


def other_complaints(status: int, output: str, harmless: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    others = [line for line in lines if not re.search(harmless, line)]
    if status == 0 or (lines and not others):
        return ""
    return f"exit {status}" + (f": {' '.join(others)[:300]}" if others else "")
