"""A pool that has threads only while it has work."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class OnDemandPool(ThreadPoolExecutor):
    """The standard pool keeps every thread of its largest burst. It is the base only since asyncio takes no other."""

    def __init__(self, most_threads: int, name: str, *, delays_exit: bool = True) -> None:
        super().__init__(most_threads, name)
        self._most_threads, self._name, self._delays_exit = most_threads, name, delays_exit
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Future[Any], Callable[[], object]]] = deque()
        self._running = 0
        self._is_shut_down = False

    def submit(self, call: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> Future[T]:
        """Raises RuntimeError if the pool has no thread and can start none. The call is then never made."""
        future: Future[T] = Future()
        with self._changed:
            if self._is_shut_down:
                raise RuntimeError(f"the pool {self._name} is shut down")
            if self._running < self._most_threads:
                self._add_thread()
            self._waiting.append((future, partial(call, *arguments, **options)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._is_shut_down = True
            while cancel_futures and self._waiting:
                self._waiting.popleft()[0].cancel()
            self._changed.wait_for(lambda: not (wait and self._running))

    def _add_thread(self) -> None:
        try:
            threading.Thread(target=self._work, name=self._name, daemon=not self._delays_exit).start()
            self._running += 1
        except RuntimeError:
            if not self._running:
                raise

    def _work(self) -> None:
        while work := self._take_or_leave():
            future, call = work
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)

    def _take_or_leave(self) -> tuple[Future[Any], Callable[[], object]] | None:
        with self._changed:
            if self._waiting:
                return self._waiting.popleft()
            self._running -= 1
            self._changed.notify_all()
            return None
