"""One graph at work: the state of each command, and the statuses that roll up from them.

A change costs only the nodes that it reaches, so a large graph is as quick as a small one.
"""

import bisect
import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from controller.dispatch.core.records import CommandRecord, CommandState, GraphRecord
from controller.dispatch.core.spec import CommandSpec, GraphSpec, NodeSpec, Status

PENDING, QUEUED, RUNNING = CommandState.PENDING, CommandState.QUEUED, CommandState.RUNNING
CANCELED = CommandState.CANCELED
FAILED_STATES = CommandState.ERROR, CommandState.TIMEOUT
_GROUP_ORDER = Status.PAUSED, Status.ERROR, Status.RUNNING, Status.READY, Status.BLOCKED, Status.CANCELED


class Node:
    """A task or a group."""

    __slots__ = (
        *("assignments", "child_statuses", "children", "counts", "dependants", "first", "index", "is_blocked"),
        *("first_offer", "line", "place", "size"),
        *("offering", "parent", "queue", "spec", "status", "timed", "total", "unmet"),
    )

    def __init__(self, index: int, spec: NodeSpec, parent: "Node | None", first: int) -> None:
        self.index, self.spec, self.parent = index, spec, parent
        self.first = first  # the number of its first command
        self.children: list[Node] = []
        self.dependants: list[tuple[Node, tuple[Status, ...]]] = []
        self.status: Status | None = None
        self.counts: dict[CommandState, int] = defaultdict(int)  # of all the commands beneath it
        self.child_statuses: dict[Status | None, int] = defaultdict(int)
        self.total = self.assignments = 0
        self.unmet = len(spec.dependencies)
        self.is_blocked: bool = bool(self.unmet or (parent and parent.is_blocked))
        self.queue: list[int] = []  # a heap of the commands that may be taken
        self.offering: dict[Node, None] = {}  # the children that have such commands
        self.line: list[Node] = []  # its children, by its strategy's fixed part
        self.place = self.first_offer = 0  # in its parent's line; in its own, before which none offers
        self.size = 1  # itself and all beneath it
        self.timed = 0, 0.0  # how many commands are done, and the seconds that they took

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + len(self.spec.commands))

    @property
    def offered(self) -> int:
        """The heap may still hold some that a person has skipped."""
        return min(len(self.queue), self.counts[PENDING])

    @property
    def live(self) -> int:
        return self.counts[QUEUED] + self.counts[RUNNING]

    @property
    def finished(self) -> int:
        return self.counts[CommandState.DONE] + self.counts[CommandState.SKIPPED]

    @property
    def is_capped(self) -> bool:
        return 0 < self.spec.max_running <= self.live

    @property
    def has_failures(self) -> bool:
        return any(map(self.counts.get, FAILED_STATES))

    def lineage(self) -> Iterator["Node"]:
        """Itself first."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def beneath(self) -> Iterator["Node"]:
        """Itself and all below, depth first."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.children)

    def tasks(self) -> Iterator["Node"]:
        return (node for node in self.beneath() if not node.spec.is_group)


_FIXED_RANKS: dict[str, Callable[[Node], tuple[int, int]]] = {
    "fifo": lambda child: (0, child.spec.listed_at),
    "as-is": lambda child: (0, child.index),
    "priority": lambda child: (-child.spec.priority, child.spec.listed_at),
}


class Graph:
    def __init__(self, record: GraphRecord, spec: GraphSpec, commands: dict[int, CommandRecord]) -> None:
        self.record, self.spec, self.commands = record, spec, commands
        self.nodes: list[Node] = []
        self.open_tasks: dict[Node, None] = {}  # those with commands that will run unless a person objects
        self.tasks_with_data: dict[str, list[Node]] = {}
        self._delayed: list[tuple[float, int]] = []
        first = 1
        for index, own in enumerate(spec.nodes):
            node = Node(index, own, None if own.parent is None else self.nodes[own.parent], first)
            self.nodes.append(node)
            first += len(own.commands)
            if node.parent:
                node.parent.children.append(node)
        self._firsts = [node.first for node in self.nodes]
        self.root = self.nodes[0]
        for node in reversed(self.nodes):
            for target, statuses in node.spec.dependencies:
                self.nodes[target].dependants.append((node, statuses))
            self._count_commands(node)
        self._update_statuses(reversed(self.nodes))

    def _count_commands(self, node: Node) -> None:
        for number in node.numbers:
            node.counts[self.state_of(node, number)] += 1
            record = self.commands.get(number)
            if record is None:
                node.queue.append(number)
                continue
            node.assignments += record.tries
            if record.state is PENDING:
                heapq.heappush(self._delayed, (record.not_before_epoch_s, number))
            elif record.state is CommandState.DONE:
                note_seconds(node, record.seconds)
        node.total += len(node.spec.commands)
        if node.spec.data:
            self.tasks_with_data.setdefault(node.spec.data, []).append(node)
        if node.children:
            node.line = sorted(node.children, key=_FIXED_RANKS.get(node.spec.strategy, _FIXED_RANKS["fifo"]))
            for place, child in enumerate(node.line):
                child.place = place
        if parent := node.parent:
            parent.size += node.size
            parent.total, parent.assignments = parent.total + node.total, parent.assignments + node.assignments
            for state, count in node.counts.items():
                parent.counts[state] += count

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def is_capped(self) -> bool:
        return 0 < self.spec.max_running <= self.root.live

    def likeness(self, task: Node) -> tuple[str, str, str]:
        """The same task of the same user is likely to come again, and to take as long."""
        return self.record.owner, self.spec.name, task.spec.name

    def task_of(self, number: int) -> Node:
        return self.nodes[bisect.bisect(self._firsts, number) - 1]

    def command(self, number: int) -> CommandSpec:
        task = self.task_of(number)
        return task.spec.commands[number - task.first]

    def state_of(self, task: Node, number: int) -> CommandState:
        state = record.state if (record := self.commands.get(number)) else PENDING
        return CANCELED if state is PENDING and task.index in self.record.canceled else state

    def is_held(self, task: Node) -> bool:
        return task.is_blocked or task.index in self.record.paused or task.index in self.record.canceled

    def take(self, task: Node) -> int:
        """The next command of a task that offers one."""
        number = task.queue[0]
        record = self.set_state(number, QUEUED)
        record.tries, record.logs = record.tries + 1, () if record.origin else record.logs
        record.origin, record.ran_as = None, ""
        for node in task.lineage():
            node.assignments += 1
        return number

    def set_state(self, number: int, state: CommandState, not_before_epoch_s: float = 0.0) -> CommandRecord:
        task = self.task_of(number)
        before, record = self.state_of(task, number), self.commands.setdefault(number, CommandRecord())
        record.state, record.not_before_epoch_s = state, not_before_epoch_s
        if state is PENDING:
            heapq.heappush(self._delayed, (not_before_epoch_s, number))
        _move(task, before, self.state_of(task, number), 1)
        self._update_statuses([task])
        return record

    def admit_delayed(self, epoch_s: float, longest_wait_s: float = math.inf) -> None:
        """Commands that are to be tried again join their queues here. A longer wait means a clock that was set back."""
        tasks: dict[Node, None] = {}
        while self._delayed and not 0 < self._delayed[0][0] - epoch_s <= longest_wait_s:
            number = heapq.heappop(self._delayed)[1]
            tasks[task := self.task_of(number)] = None
            heapq.heappush(task.queue, number)
        self._update_statuses(tasks)

    def set_paused(self, tasks: list[Node], *, is_paused: bool) -> None:
        indexes, paused = {task.index for task in tasks}, self.record.paused
        self.record.paused = paused | indexes if is_paused else paused - indexes
        self._update_statuses(tasks)

    def set_canceled(self, tasks: list[Node], *, is_canceled: bool) -> None:
        """Of their pending commands, without a record for each."""
        changing = [task for task in tasks if (task.index in self.record.canceled) != is_canceled]
        self.record.canceled ^= {task.index for task in changing}
        states = (PENDING, CANCELED) if is_canceled else (CANCELED, PENDING)
        for task in changing:
            records = (self.commands.get(number) for number in task.numbers)
            _move(task, *states, sum(record is None or record.state is PENDING for record in records))
        self._update_statuses(changing)

    def _update_statuses(self, changed: Iterable[Node]) -> None:
        """Ends, since dependencies have no cycles."""
        work = deque(changed)
        while work:
            node = work.popleft()
            is_blocked = bool(node.unmet or (node.parent and node.parent.is_blocked))
            if is_blocked != node.is_blocked:
                node.is_blocked = is_blocked
                work += node.children
            if node.spec.is_group:
                status = next((own for own in _GROUP_ORDER if node.child_statuses[own]), Status.DONE)
            else:
                status = self._task_status(node)
                self._update_offers(node)
            if status is node.status:
                continue
            before, node.status = node.status, status
            if node.parent:
                node.parent.child_statuses[before] -= 1
                node.parent.child_statuses[status] += 1
                if not work or work[-1] is not node.parent:  # once for a whole row of siblings
                    work.append(node.parent)
            for dependant, statuses in node.dependants:
                if change := (before in statuses) - (status in statuses):
                    dependant.unmet += change
                    work.append(dependant)

    def _task_status(self, task: Node) -> Status:
        count = task.counts.get  # indexing would add each state to every task
        if count(CANCELED):
            return Status.CANCELED
        if task.index in self.record.paused and (count(PENDING) or task.live):
            return Status.PAUSED
        if task.has_failures:
            return Status.ERROR
        if count(RUNNING):
            return Status.RUNNING
        if count(QUEUED) or count(PENDING):
            return Status.BLOCKED if task.is_blocked and not count(QUEUED) else Status.READY
        return Status.DONE

    def _update_offers(self, task: Node) -> None:
        queue = task.queue
        while queue and (record := self.commands.get(queue[0])) and record.state is not PENDING:
            heapq.heappop(queue)
        if task.counts[PENDING] and (not task.is_blocked or task.index in self.record.paused):
            self.open_tasks[task] = None
        else:
            self.open_tasks.pop(task, None)
        node, offers = task, bool(queue) and not self.is_held(task)
        while (parent := node.parent) and offers != (node in parent.offering):
            if offers:
                parent.offering[node], parent.first_offer = None, min(parent.first_offer, node.place)
            else:
                del parent.offering[node]
            node, offers = parent, bool(parent.offering)

    def offers(self, node: Node) -> bool:
        return bool(node.offering) if node.spec.is_group else bool(node.queue) and not self.is_held(node)

    def headroom(self, task: Node) -> int:
        """How many of its commands the caps would let go now."""
        caps = [(node.spec.max_running, node.live) for node in task.lineage()]
        caps.append((self.spec.max_running, self.root.live))
        return max(min([task.offered, *(cap - live for cap, live in caps if cap)]), 0)

    def timer_of(self, task: Node) -> float:
        """Its earliest start, by its own and its ancestors' timers and by the graph's window."""
        window_epoch_s = 0.0 if self.record.has_begun else self.record.start_epoch_s or 0.0
        return max(window_epoch_s, *(node.spec.timer_epoch_s or 0.0 for node in task.lineage()))

    def due_tasks(self, epoch_s: float) -> Iterator[Node]:
        return (task for task in self.open_tasks if self.offers(task) and self.timer_of(task) <= epoch_s)


def note_seconds(task: Node, seconds: float | None) -> None:
    if seconds is not None:
        task.timed = task.timed[0] + 1, task.timed[1] + seconds


def _move(task: Node, before: CommandState, after: CommandState, count: int) -> None:
    for node in task.lineage():
        node.counts[before] -= count
        node.counts[after] += count
