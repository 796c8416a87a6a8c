"""Published answers. Each is made only when asked for, in a thread of its own, and all who ask share it.

So an unwatched daemon pays nothing, many viewers cost no more than one, and a hung cycle leaves them the last answer.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from controller.errors import GridnapError

GLANCE_S = 0.1  # how long a new answer is awaited when the last one would do
REST_PER_WORK = 10  # so making an answer takes at most a tenth of the time
LONGEST_REST_S = 300.0
ERROR_FRESH_S = 1.0

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass
class _Answer(Generic[T]):
    value: T | GridnapError | None = None
    made_at: float = -math.inf
    fresh_until: float = -math.inf
    maker: threading.Thread | None = None  # while a new one is being made
    maker_started_at: float = -math.inf


@dataclass
class Published(Generic[T]):
    """What `make` gives, for each of the last arguments that were asked for."""

    make: Callable[..., T]
    patience_s: float  # how long a new answer is awaited when the last one would not do
    fresh_s: float = 0.5
    usable_s: float = 0.0  # up to this age, a stale answer will do
    oldest_s: float = 0.0  # up to this age, it is still better than none
    most_kept: int = 64
    drops_stale: bool = False

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: dict[tuple[Hashable, ...], _Answer[T]] = {}

    def get(self, *arguments: Hashable) -> T:
        """Raises rather than let an answer that is too old pass for new."""
        with self._lock:
            now = time.monotonic()
            answer = self._answers[arguments] = self._answers.pop(arguments, _Answer())
            if len(self._answers) > self.most_kept:
                del self._answers[next(iter(self._answers))]  # the one that was asked for longest ago
            if answer.maker is None and now >= answer.fresh_until:
                thread = threading.Thread(target=self._renew, args=[answer, arguments], name="publish", daemon=True)
                thread.start()  # first: if it fails, the next call must try again
                answer.maker, answer.maker_started_at = thread, now
        if maker := answer.maker:
            would_do = not isinstance(answer.value, GridnapError) and now - answer.made_at < self.usable_s
            # Counted from its start: one that hangs then keeps nobody waiting.
            maker.join(answer.maker_started_at + (GLANCE_S if would_do else self.patience_s) - now)
        with self._lock:
            is_too_old = now >= max(answer.fresh_until, answer.made_at + self.usable_s, answer.made_at + self.oldest_s)
            if answer.value is None or is_too_old:
                raise GridnapError("the answer is not ready; ask again in a moment")
            if isinstance(answer.value, GridnapError):
                raise answer.value.with_traceback(None)
            return answer.value

    def _drop(self, arguments: tuple[Hashable, ...]) -> None:
        with self._lock:
            self._answers.pop(arguments, None)

    def _renew(self, answer: _Answer[T], arguments: tuple[Hashable, ...]) -> None:
        began_cpu_s = time.thread_time()
        made: T | GridnapError
        try:
            made = self.make(*arguments)
        except GridnapError as error:
            made = error
        except Exception as error:
            log.exception("a bug keeps the status page from an answer")
            made = GridnapError(f"a bug keeps this from being shown; the log has its traceback: {type(error).__name__}")
        rest_s = min(REST_PER_WORK * (time.thread_time() - began_cpu_s), LONGEST_REST_S, self.usable_s or math.inf)
        fresh_s = ERROR_FRESH_S if isinstance(made, GridnapError) else max(self.fresh_s, rest_s)
        with self._lock:
            now = time.monotonic()
            answer.value, answer.made_at, answer.fresh_until, answer.maker = made, now, now + fresh_s, None
        if self.drops_stale:
            threading.Timer(fresh_s, self._drop, [arguments]).start()
