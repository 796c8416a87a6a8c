"""An engine's language for submitted work: what all share, and what each must add."""

import contextlib
import dataclasses
import itertools
import os
import re
import shlex
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from controller.errors import GridnapError
from controller.gridengine.commands import EngineCommands, batches
from controller.gridengine.parsing import grouped
from controller.gridengine.time_limits import TimeLimits
from controller.model.jobs import Job
from controller.model.launching import Shape
from controller.model.snapshot import Snapshot
from controller.runner.local import Result
from controller.settings.pools import PoolSettings
from controller.settings.schema import ClusterSettings
from controller.settings.values import SECRET_VARIABLE

SERVICE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
JOBS_IN_ONE_CALL = 500
ANY_NUMBER = 10**9  # of jobs on a node


class Queue(NamedTuple):
    name: str | None  # None leaves the choice to the engine
    slots: Mapping[str, int]  # of every node, since one that is disabled now may be enabled while a job waits
    usable: Mapping[str, int]

    def require_enough_nodes(self, shape: Shape) -> None:
        allowed = self.slots if shape.only_on is None else set(shape.only_on)
        large_enough = (node for node in allowed if self.slots.get(node, 0) >= shape.cores)
        if (found := len(list(itertools.islice(large_enough, shape.nodes)))) < shape.nodes:
            size = f"{shape.nodes} node{'s' * (shape.nodes > 1)} of {shape.cores} core{'s' * (shape.cores > 1)}"
            raise GridnapError(f"it needs {size}, and {self._place} has {found}{_among(shape)}")

    def offering(self, shape: Shape, offers: Mapping[str, Mapping[str, int]]) -> dict[str, int] | None:
        """How many jobs each node holds, by the least of its offers. Raises if too few nodes have them all."""
        allowed = self.slots if shape.only_on is None else shape.only_on
        held = {node: ANY_NUMBER for node in allowed if self.slots.get(node, 0) >= shape.cores} if offers else None
        met = [f"{shape.cores} cores"] if shape.cores > 1 else []
        for request, by_node in offers.items():
            held = {node: min(count, by_node[node]) for node, count in (held or {}).items() if node in by_node}
            met = [*met, request] if len(by_node) >= shape.nodes else [request]
            if len(held) < shape.nodes:
                wanted = f"{shape.nodes} node{'s' * (shape.nodes > 1)} with {' and '.join(met)}"
                raise GridnapError(f"it needs {wanted}, and {self._place} has {len(held) or 'none'}{_among(shape)}")
        return held

    @property
    def _place(self) -> str:
        return f"queue {self.name}" if self.name else "the cluster"

    def split_by_only_on(self, shape: Shape) -> tuple[list[str], list[str]]:
        """The nodes that the job may have, and those that it may not. Both are empty if it may have any."""
        if shape.only_on is None or not (barred := self.slots.keys() - shape.only_on):
            return [], []
        return sorted(self.slots.keys() - barred), sorted(barred)


def _among(shape: Shape) -> str:
    return "" if shape.only_on is None else " among those that it may run on"


def gpus_in_words(shape: Shape) -> str:
    return f"{shape.gpus} GPU{'s' * (shape.gpus > 1)}"


class Question(NamedTuple):
    """Words that make no job, and what refusal their exit status and output mean, if any."""

    words: list[str]
    refusal: Callable[[int, str], str]


def dry_run(words: list[str], lasting_pattern: str) -> Question:
    """The rest of its complaints may come from the nodes' present state."""

    def refusal(status: int, output: str) -> str:
        found = re.search(lasting_pattern, output)
        return f"{words[0]} says: {found[0]}" if status and found else ""

    return Question(words, refusal)


class _Request(NamedTuple):
    options: list[str]
    jobs_per_node: Mapping[str, int] | None


class PriorityChange(NamedTuple):
    field: str  # of the job, by the engine's name for it
    old: int
    new: int

    def __str__(self) -> str:
        """A stored format."""
        return f"{self.field} {self.old} {self.new}"


class Submitter(ABC):
    """Only the calls on priority do I/O, with the daemon's rights."""

    submit_program: ClassVar[str]
    last_words: ClassVar[Sequence[str]]  # which no option of a pool may undo; {name} is the job's
    job_id_line: ClassVar[str]  # a pattern, with the id as its one group
    cancel_program: ClassVar[str]
    harmless_cancel_line: ClassVar[str]  # a pattern for a job that is cancelled, or had gone already
    job_variable_pattern: ClassVar[str] = ""  # for the names of the variables that tell a job of itself
    plainly_named_variables: ClassVar[Sequence[str]] = ()  # others that it sets, which a user may have too
    passes_on_limits = False  # a job inherits the limits, umask and niceness of the process that submits it

    def __init__(self, commands: EngineCommands, cluster: ClusterSettings, inherited: Sequence[str]) -> None:
        self._commands = commands
        self._queues: WeakKeyDictionary[Snapshot, dict[str | None, Queue]] = WeakKeyDictionary()
        self._requests: WeakKeyDictionary[Snapshot, dict[tuple[str, Shape], _Request]] = WeakKeyDictionary()
        self.variables = self._user_variables(cluster, inherited)

    def _user_variables(self, cluster: ClusterSettings, inherited: Sequence[str]) -> dict[str, str]:
        """What the engine's programs need in an otherwise clean environment. Jobs may inherit it."""
        variables = {"PATH": SERVICE_PATH, **cluster.environment}
        if self._commands.is_local:
            variables = {name: os.environ[name] for name in inherited if name in os.environ} | variables
            # The rest of the daemon's PATH is its own affair. Of a missing program, the first submission will tell.
            with contextlib.suppress(GridnapError):
                program = self._commands.locate(self.submit_program)
                if program != shutil.which(self.submit_program, path=variables["PATH"]):
                    variables["PATH"] = f"{Path(program).parent}:{variables['PATH']}"
        return {name: value for name, value in variables.items() if not SECRET_VARIABLE.search(name)}

    @abstractmethod
    def _read_queue(self, snapshot: Snapshot, name: str | None) -> Queue: ...

    @abstractmethod
    def _options(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> list[str]: ...

    @abstractmethod
    def _offers(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> dict[str, dict[str, int]]:
        """For each request but cores, in words: the nodes that may meet it, and for how many jobs they surely do."""

    def questions(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> Iterator[Question]:
        """Whether the engine would ever take this from its user, as far as a reading does not tell."""
        yield from ()

    def _time_limits(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> TimeLimits:
        return TimeLimits()

    def limit_prefix(self, words: Sequence[str]) -> str:
        """How the variables begin that carry a limit, such as NOFILE, into the job of these words. Empty if none do."""
        return ""

    def queue_nodes(self, snapshot: Snapshot, pool: PoolSettings) -> Mapping[str, int]:
        """The slots that each node has for the pool, asleep or not. Raises if there is no such queue."""
        return self._queue(snapshot, pool.queue).usable

    def refusal(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str:
        """Why this cannot even be asked of the engine, or nothing."""
        try:
            self.submit_words(snapshot, pool, shape, "gn")
        except GridnapError as error:
            return str(error)
        return ""

    def submit_words(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, name: str) -> list[str]:
        """All but the last word, which `script_word` gives. Raises the refusal, if there is one."""
        options = self._request(snapshot, pool, shape).options
        return [self.submit_program, *options, *(word.format(name=self._job_name(name)) for word in self.last_words)]

    def _job_name(self, name: str) -> str:
        return name

    def jobs_per_node(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> Mapping[str, int] | None:
        return self._request(snapshot, pool, shape).jobs_per_node

    def _request(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> _Request:
        known, key = self._requests.setdefault(snapshot, {}), (repr(pool), shape)
        if key not in known:  # it may take a look at every node
            queue = self._queue_for(snapshot, pool, shape)
            queue.require_enough_nodes(shape)
            if shape.walltime_s or pool.walltime_s:
                walltime_s = self._time_limits(snapshot, pool, shape, queue).walltime_s(shape, pool)
                shape = dataclasses.replace(shape, walltime_s=walltime_s)
            options = self._options(snapshot, pool, shape, queue)
            known[key] = _Request(options, queue.offering(shape, self._offers(snapshot, pool, shape, queue)))
        return known[key]

    def _queue_for(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> Queue:
        return self._queue(snapshot, (pool.best_effort_queue if shape.best_effort else None) or pool.queue)

    def _queue(self, snapshot: Snapshot, name: str | None) -> Queue:
        known = self._queues.setdefault(snapshot, {})
        if name not in known:
            known[name] = self._read_queue(snapshot, name)
        return known[name]

    def script_word(self, path: str) -> str:
        """For the absolute path of an sh script. Any login shell reads it; csh reads a ! even between quotes."""
        return "exec /bin/sh " + "\\!".join(map(shlex.quote, path.split("!")))

    def job_id(self, output: str) -> str:
        """Empty if the submit program names no job. A site's filters have their say before the engine has."""
        found = re.findall(rf"^[ \t]*{self.job_id_line}[ \t\r]*$", output, re.MULTILINE)
        return found[-1] if found else ""

    def cancel_words(self, job_ids: Sequence[str]) -> list[str]:
        return [self.cancel_program, *job_ids]

    def cancel_error(self, status: int, output: str) -> str:
        """From both outputs of those words. Empty if each job is cancelled, or had gone already."""
        lines = [line.strip() for line in output.splitlines() if line.strip()]
        others = [line for line in lines if not re.search(self.harmless_cancel_line, line)]
        if status == 0 or (lines and not others):
            return ""
        return f"exit {status}" + (f": {' '.join(others)[:300]}" if others else "")

    def priorities(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        """A PriorityChange for each waiting job that the engine can favour. One that offers any has the next two."""
        return {}

    def _current_priorities(self, field: str) -> Mapping[str, int]:
        return {}

    def _set_priority(self, field: str, job_ids: Sequence[str], value: int) -> Result:
        raise GridnapError("this engine's jobs have no priority")

    def raise_priority(self, changes: Mapping[str, str]) -> None:
        """May be repeated."""
        self._change_priorities({job: _parse_change(text) for job, text in changes.items()})

    def restore_priority(self, changes: Mapping[str, str]) -> None:
        """Leaves alone a job that has gone, or whose priority is no longer the one that we set."""
        raised = {job: _parse_change(text) for job, text in changes.items()}
        self._change_priorities({job: PriorityChange(field, new, old) for job, (field, old, new) in raised.items()})

    def _change_priorities(self, changes: Mapping[str, PriorityChange]) -> None:
        alike = grouped(self._unchanged(changes), lambda job: (changes[job].field, changes[job].new))
        results = [
            self._set_priority(field, batch, value)
            for (field, value), jobs in alike.items()
            for batch in batches(jobs, JOBS_IN_ONE_CALL)
        ]
        failures = [result for result in results if result.status != 0]
        # A job that has just ended fails the call too.
        if failures and (left := self._unchanged(changes)):
            raise GridnapError(f"cannot change the priority of job {', '.join(left[:5])}: {failures[0].complaint}")

    def _unchanged(self, changes: Mapping[str, PriorityChange]) -> list[str]:
        current = {field: self._current_priorities(field) for field in {change.field for change in changes.values()}}
        return [job for job, change in changes.items() if current[change.field].get(job) == change.old]


def _parse_change(text: str) -> PriorityChange:
    try:
        field, old, new = text.split()
        return PriorityChange(field, int(old), int(new))
    except ValueError:
        raise GridnapError(f"{text[:40]!r} is not a priority that gridnap has noted") from None


def within_limit(node_list: str, most_characters: int) -> str:
    if len(node_list) > most_characters:
        raise GridnapError(
            f"the list of the nodes that it may run on takes {len(node_list)} characters, and the limit is "
            f"{most_characters}; give those nodes a queue and a pool of their own"
        )
    return node_list


def no_such_queue(name: str, known: Sequence[str]) -> GridnapError:
    return GridnapError(f"the engine has no queue {name}; it has {', '.join(sorted(known)) or 'none'}")
