"""One answer for many viewers, made in a thread of its own, so that neither they nor the cycles wait on each other."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from controller.errors import GridnapError

GLANCE_S = 0.1  # how long a new answer is awaited when the last one would do
REST_PER_WORK = 10  # so making an answer takes at most a tenth of the time
LONGEST_REST_S = 300.0

log = logging.getLogger(__name__)
T = TypeVar("T")


class Cached(Generic[T]):
    def __init__(
        self,
        make: Callable[[], T],
        *,
        fresh_s: float,
        usable_s: float,
        patience_s: float,
        on_expiry: Callable[[], object] | None = None,
    ) -> None:
        """Once the last answer is older than `usable_s`, a new one is awaited for `patience_s`."""
        self._on_expiry = on_expiry
        self._make, self._fresh_s, self._usable_s, self._patience_s = make, fresh_s, usable_s, patience_s
        self._changed = threading.Condition()
        self._last: tuple[T] | Exception | None = None
        self._made_at = self._fresh_until = -math.inf
        self._making_since: float | None = None

    def get(self) -> T:
        """Raises rather than let an answer older than `usable_s` pass for new."""
        return self._answer(may_be_old=False)[0]

    def with_age_s(self) -> tuple[T, float]:
        """The last answer, however old."""
        return self._answer(may_be_old=True)

    def _answer(self, *, may_be_old: bool) -> tuple[T, float]:
        with self._changed:
            now = time.monotonic()
            is_too_old = not may_be_old and now - self._made_at >= self._usable_s
            if self._making_since is None and (now >= self._fresh_until or (is_too_old and self._usable_s)):
                threading.Thread(target=self._renew, name="web-answer", daemon=True).start()
                self._making_since = now  # only if the thread has started, or none would ever be tried again
            if (since := self._making_since) is not None:
                would_do = isinstance(self._last, tuple) and now - self._made_at < self._usable_s
                # Counted from its start: one that hangs then keeps nobody waiting.
                left_s = since + (GLANCE_S if would_do else self._patience_s) - now
                self._changed.wait_for(lambda: self._making_since != since, max(left_s, 0))
            if self._last is None or (is_too_old and since is not None and self._making_since == since):
                raise GridnapError("the answer is not ready; ask again in a moment")
            if isinstance(self._last, Exception):
                raise self._last.with_traceback(None)
            return self._last[0], time.monotonic() - self._made_at

    def _renew(self) -> None:
        began_cpu_s = time.thread_time()
        made: tuple[T] | Exception
        try:
            made = (self._make(),)
        except GridnapError as error:
            made = error
        except Exception as error:
            log.exception("a bug keeps the status page from an answer")
            made = GridnapError(f"a bug keeps this from being shown; the log has its traceback: {type(error).__name__}")
        rest_s = min(REST_PER_WORK * (time.thread_time() - began_cpu_s), LONGEST_REST_S)
        with self._changed:
            self._last, self._made_at, self._making_since = made, time.monotonic(), None
            self._fresh_until = self._made_at + (max(self._fresh_s, rest_s) if isinstance(made, tuple) else 1.0)
            self._changed.notify_all()
            expires_at = self._fresh_until
        if self._on_expiry:
            time.sleep(max(expires_at - time.monotonic(), 0))
            if self._making_since is None and self._fresh_until == expires_at:  # or else a later one will call it
                self._on_expiry()
