"""Kept connections to one host: opened as the callers need them, shared, and replaced when they fail."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import TypeVar

from controller.errors import NoAnswerError
from controller.runner.connection import Connection, Deadline, FullError, Hop, LogIn, NotStartedError, StaleError

MAX_CONNECTIONS = 12  # with 8 sessions each, room for all of a cluster's workers: no command queues behind slow ones
LOGINS_AT_ONCE = 4  # sshd's MaxStartups drops logins past 10
LOGIN_TIMEOUT_S = 15.0
PAUSE_AFTER_FAILED_LOGIN_S = 5.0
STALE_AFTER_S = 5.0
HURRIED_BELOW_S = 1.0  # a silence this short may be mere load, which new logins would add to
IDLE_S = 300.0
SURPLUS_IDLE_S = 20.0  # for those that a burst has added: each costs a thread, or a process
MAX_ABANDONED = 2  # sshd counts a session until its command ends, though we have given up on it
MAX_USES = 50_000  # paramiko remembers every channel that a connection has had

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _Member:
    connection: Connection
    free_jump_host: Callable[[], None]
    slots: int
    users: int = 0
    uses: int = 0
    abandoned: int = 0
    retired: bool = False  # takes no new user, and is closed after its last
    used_at_s: float = field(default_factory=time.monotonic)


class Pool:
    """Threads of its own log in and close, so a caller waits for nothing but its turn and its command."""

    def __init__(self, hop: Hop, log_in: LogIn, via: "Pool | None", *, slots: int, keeps_one: bool) -> None:
        self._hop = hop
        self._log_in = log_in
        self._via = via
        self._slots = slots
        self._keeps_one = keeps_one
        self._lock = threading.Condition()
        self._members: list[_Member] = []
        self._queue: list[Future[_Member]] = []  # the callers that wait for a slot, in their order
        self._logins = 0
        self._grow_after_s = 0.0
        self._has_closer = False
        self._closed = False

    def borrow(self, use: Callable[[Connection, Deadline], T], deadline: Deadline) -> tuple[T, Callable[[], None]]:
        """Calls `use` with a connection and the time by which it must show life. Returns how to free the slot."""
        is_last_try = False
        while True:
            member = self._take_slot(deadline)
            start_by = deadline if is_last_try else Deadline(min(STALE_AFTER_S, deadline.left_s))
            is_hurried = start_by.left_s < HURRIED_BELOW_S
            try:
                value = use(member.connection, start_by)
                break
            except BaseException as error:
                with self._lock:
                    is_crowded = isinstance(error, FullError) and member.users > 1
                    self._learn_from(error, member, is_hurried=is_hurried)
                    self._leave(member)
                if not isinstance(error, StaleError | FullError):
                    raise
                if not deadline.left_s or (is_last_try and not is_crowded):
                    raise NotStartedError(str(error), self._hop) from None
                is_last_try = is_last_try or not is_crowded
        return value, lambda: self._leave(member)

    def close(self) -> None:
        """Commands in flight may finish. It changes no list, as the garbage collector may call it in any thread."""
        with self._lock:
            self._closed = True
            self._lock.notify()

    def _take_slot(self, deadline: Deadline) -> _Member:
        turn: Future[_Member] = Future()
        with self._lock:
            self._queue.append(turn)
            self._serve()
        wait([turn], deadline.left_s)
        with self._lock:
            if not turn.done():
                self._queue.remove(turn)
            elif deadline.left_s or turn.exception():
                return turn.result()
            else:
                self._leave(turn.result())
        raise self._reason_for_delay()

    def _reason_for_delay(self) -> NotStartedError:
        with self._lock:
            if self._in_service():
                return NotStartedError("no session was free in time", self._hop)
        if self._via is None:
            return NotStartedError("no answer in time", self._hop)
        with self._via._lock:
            if self._via._in_service():
                return NotStartedError(f"no answer in time, by way of {self._via._hop}", self._hop)
        return self._via._reason_for_delay()

    def _learn_from(self, error: BaseException, member: _Member, *, is_hurried: bool) -> None:
        if isinstance(error, FullError):
            member.slots = min(member.slots, member.users - 1)
            member.retired |= member.slots == 0
        elif isinstance(error, NoAnswerError) or (isinstance(error, StaleError) and is_hurried):
            member.abandoned += 1
            member.retired |= member.abandoned >= MAX_ABANDONED
        elif isinstance(error, StaleError) and not member.retired:
            # What befell one has most likely befallen all, and to try each in turn would use up the deadline.
            for other in self._members:
                other.retired = True

    def _leave(self, member: _Member) -> None:
        with self._lock:
            member.users -= 1
            member.used_at_s = time.monotonic()
            self._serve()

    def _in_service(self) -> list[_Member]:
        for member in self._members:
            if self._closed or member.uses >= MAX_USES or not member.connection.is_alive:
                member.retired = True
        return [member for member in self._members if not member.retired]

    def _serve(self) -> None:
        """Gives the waiters slots in their order, on the oldest connections, so that the others fall idle."""
        members = self._in_service()
        for member in members:
            while self._queue and member.users < member.slots:
                member.users += 1
                member.uses += 1
                self._queue.pop(0).set_result(member)
        while self._closed and self._queue:
            self._queue.pop(0).set_exception(NotStartedError("the connection was closed for good", self._hop))
        wanted = min(math.ceil(len(self._queue) / self._slots), MAX_CONNECTIONS - len(members), LOGINS_AT_ONCE)
        if not members:
            wanted = min(wanted, 1)  # a host that is down, or refuses us, gets one try at a time
        elif time.monotonic() < self._grow_after_s:
            wanted = 0
        while self._logins < wanted:
            self._start(self._add_member, "login")
            self._logins += 1
        if not self._has_closer and (self._logins or self._members):
            self._start(self._close_retired, "closer")
            self._has_closer = True
        if any(member.retired and not member.users for member in self._members):
            self._lock.notify()

    def _start(self, work: Callable[[], None], role: str) -> None:
        threading.Thread(target=work, name=f"ssh {role} {self._hop}", daemon=True).start()

    def _add_member(self) -> None:
        with self._lock:
            waiting = set(self._queue)
        try:
            member = self._connect(Deadline(LOGIN_TIMEOUT_S))
        except NotStartedError as error:
            member, problem, hop = None, str(error), error.hop or self._hop
        except Exception as error:  # nobody else would tell the waiters
            member, problem, hop = None, repr(error), self._hop
        with self._lock:
            self._logins -= 1
            if member:
                self._members.append(member)
            elif self._in_service():
                self._grow_after_s = time.monotonic() + PAUSE_AFTER_FAILED_LOGIN_S
            else:
                # For those who came later it is old news; they get a try of their own.
                for turn in waiting.intersection(self._queue):
                    self._queue.remove(turn)
                    turn.set_exception(NotStartedError(problem, hop))
            self._serve()
            self._lock.notify()

    def _connect(self, deadline: Deadline) -> _Member:
        if self._via is None:
            return _Member(self._log_in(self._hop, None, deadline, deadline), lambda: None, self._slots)
        connection, free_jump_host = self._via.borrow(
            lambda jump, start_by: self._log_in(self._hop, jump, start_by, deadline), deadline
        )
        return _Member(connection, free_jump_host, self._slots)

    def _close_retired(self) -> None:
        while retired := self._wait_for_retired():
            with contextlib.suppress(OSError, EOFError):
                retired.connection.close()
            retired.free_jump_host()

    def _wait_for_retired(self) -> _Member | None:
        """None once the pool is empty."""
        with self._lock:
            while True:
                self._serve()
                for place, member in list(enumerate(self._in_service()))[self._keeps_one :]:
                    idle_s = 0.0 if member.users else time.monotonic() - member.used_at_s
                    member.retired = idle_s > (min(IDLE_S, SURPLUS_IDLE_S) if place else IDLE_S)
                for member in self._members:
                    if member.retired and not member.users:
                        self._members.remove(member)
                        return member
                if not (self._members or self._logins):
                    self._has_closer = False
                    return None
                self._lock.wait(1)
