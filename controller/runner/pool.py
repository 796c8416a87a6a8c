"""Kept connections to one host: opened as the callers need them, shared, and replaced when they fail."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from controller.errors import NoAnswerError
from controller.runner.connection import Connection, Deadline, FullError, LogIn, NotStartedError, StaleError
from controller.runner.route import Hop

MAX_CONNECTIONS = 12  # with 8 sessions each, room for all of a cluster's workers: no command queues behind slow ones
LOGINS_AT_ONCE = 4  # sshd's MaxStartups drops logins past 10
LOGIN_TIMEOUT_S = 15.0
PAUSE_AFTER_FAILED_LOGIN_S = 5.0
STALE_AFTER_S = 5.0
HURRIED_BELOW_S = 1.0  # a silence this short may be mere load, which new logins would add to
IDLE_S = 300.0
MAX_ABANDONED = 2  # sshd counts a session until its command ends, though we have given up on it
MAX_USES = 50_000  # paramiko remembers every channel that a connection has had

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _Member:
    connection: Connection
    free_jump_host: Callable[[], None]
    seats: int
    users: int = 0
    uses: int = 0
    abandoned: int = 0
    retired: bool = False  # takes no new user, and is closed after its last
    used_at_s: float = field(default_factory=time.monotonic)


@dataclass(eq=False, slots=True)
class _Waiter:
    since_s: float = field(default_factory=time.monotonic)
    served: threading.Event = field(default_factory=threading.Event)
    outcome: _Member | NotStartedError | None = None


class Pool:
    """Threads of its own log in and close, so a caller waits for nothing but its turn and its command."""

    def __init__(self, hop: Hop, log_in: LogIn, via: "Pool | None", *, seats: int, keeps_one: bool) -> None:
        self._hop = hop
        self._log_in = log_in
        self._via = via
        self._seats = seats
        self._keeps_one = keeps_one
        self._lock = threading.Condition()
        self._members: list[_Member] = []
        self._queue: deque[_Waiter] = deque()
        self._logins = 0
        self._grow_after_s = 0.0
        self._has_keeper = False
        self._closed = False

    def borrow(self, use: Callable[[Connection, Deadline], T], deadline: Deadline) -> tuple[T, Callable[[], None]]:
        """Calls `use` with a connection and the time by which it must show life. Returns how to give the seat back."""
        is_last_try = False
        while True:
            member = self._take_seat(deadline)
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

    def _take_seat(self, deadline: Deadline) -> _Member:
        waiter = _Waiter()
        with self._lock:
            self._queue.append(waiter)
            self._serve()
        waiter.served.wait(deadline.left_s)
        with self._lock:
            if waiter.outcome is None:
                self._queue.remove(waiter)
            elif isinstance(waiter.outcome, NotStartedError):
                raise NotStartedError(str(waiter.outcome), waiter.outcome.hop)
            elif deadline.left_s:
                return waiter.outcome
            else:
                self._leave(waiter.outcome)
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
            member.seats = min(member.seats, member.users - 1)
            member.retired |= member.seats == 0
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
        """Seats the waiters in their order, on the oldest connections, so that the others fall idle."""
        members = self._in_service()
        for member in members:
            while self._queue and member.users < member.seats:
                member.users += 1
                member.uses += 1
                self._answer(self._queue[0], member)
        while self._closed and self._queue:
            self._answer(self._queue[0], NotStartedError("the connection was closed for good", self._hop))
        wanted = min(math.ceil(len(self._queue) / self._seats), MAX_CONNECTIONS - len(members), LOGINS_AT_ONCE)
        if not members:
            wanted = min(wanted, 1)  # a host that is down, or refuses us, gets one try at a time
        elif time.monotonic() < self._grow_after_s:
            wanted = 0
        while self._logins < wanted:
            self._start(self._add_member, "login")
            self._logins += 1
        if not self._has_keeper and (self._logins or self._members):
            self._start(self._keep, "keeper")
            self._has_keeper = True
        if any(member.retired and not member.users for member in self._members):
            self._lock.notify()

    def _answer(self, waiter: _Waiter, outcome: _Member | NotStartedError) -> None:
        self._queue.remove(waiter)
        waiter.outcome = outcome
        waiter.served.set()

    def _start(self, work: Callable[[], None], role: str) -> None:
        threading.Thread(target=work, name=f"ssh {role} {self._hop}", daemon=True).start()

    def _add_member(self) -> None:
        began_s = time.monotonic()
        outcome: _Member | NotStartedError
        try:
            outcome = self._connect(Deadline(LOGIN_TIMEOUT_S))
        except NotStartedError as error:
            outcome = NotStartedError(str(error), error.hop or self._hop)
        except Exception as error:  # nobody else would tell the waiters
            outcome = NotStartedError(repr(error), self._hop)
        with self._lock:
            self._logins -= 1
            if isinstance(outcome, _Member):
                self._members.append(outcome)
            elif self._in_service():
                self._grow_after_s = time.monotonic() + PAUSE_AFTER_FAILED_LOGIN_S
            else:
                # For those who came later it is old news; they get a try of their own.
                for waiter in [waiter for waiter in self._queue if waiter.since_s <= began_s]:
                    self._answer(waiter, outcome)
            self._serve()
            self._lock.notify()

    def _connect(self, deadline: Deadline) -> _Member:
        if self._via is None:
            return _Member(self._log_in(self._hop, None, deadline, deadline), lambda: None, self._seats)
        connection, free_jump_host = self._via.borrow(
            lambda jump, start_by: self._log_in(self._hop, jump, start_by, deadline), deadline
        )
        return _Member(connection, free_jump_host, self._seats)

    def _keep(self) -> None:
        while spent := self._wait_for_spent():
            with contextlib.suppress(OSError, EOFError):
                spent.connection.close()
            spent.free_jump_host()

    def _wait_for_spent(self) -> _Member | None:
        """None once the pool is empty."""
        with self._lock:
            while True:
                self._serve()
                for member in self._in_service()[self._keeps_one :]:
                    member.retired = not member.users and time.monotonic() - member.used_at_s > IDLE_S
                for member in self._members:
                    if member.retired and not member.users:
                        self._members.remove(member)
                        return member
                if not (self._members or self._logins):
                    self._has_keeper = False
                    return None
                self._lock.wait(1)
