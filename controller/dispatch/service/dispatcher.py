"""The thread that runs the work queue. It has a lock of its own, so no graph can make a power cycle late."""

import contextlib
import logging
import math
import queue
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from controller.clock import Clock
from controller.dispatch.asuser import lease, scripts
from controller.dispatch.core import data_sets, job_tracking, pilot_jobs
from controller.dispatch.core.job_priority import EnginePriorities
from controller.dispatch.core.pools import ClusterView
from controller.dispatch.core.records import ABORT_REASONS
from controller.dispatch.core.step import Advice, step
from controller.dispatch.core.work_queue import DispatchAction, Lane, WorkQueue
from controller.dispatch.pilots.listener import PilotListener
from controller.dispatch.pilots.protocol import Assignment
from controller.dispatch.service.storage import WorkStore
from controller.dispatch.service.turns import turn
from controller.errors import GridnapError
from controller.model.launching import Launcher, Trace
from controller.runner.local import MAX_BRIEF_OUTPUT_BYTES, LocalRunner
from controller.settings.schema import Settings
from controller.settings.values import Address
from controller.state.store import StateStore
from controller.tariffs.loading import load_rates

TICK_S = 0.5
REST_PER_WORK = 4
ACTIONS_AT_ONCE, STAGINGS_AT_ONCE = 16, 4
LOCK_TIMEOUT_S = LICENCE_TIMEOUT_S = 30.0

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        store: StateStore,
        launchers: Mapping[str, Launcher],
        clock: Clock,
        read_soon: Callable[[str], None],
    ) -> None:
        self.note: Callable[[str, str], None] = partial(log.info, "%s: %s")  # adds to the event log
        self.settings, self.launchers = settings, launchers
        self.storage = WorkStore(store)
        self.advice = Advice()
        self._clock, self._read_soon = clock, read_soon
        self._work = self.storage.load(settings, launchers, clock.now(), clock.now() + clock.calendar_offset_s())
        self._priorities = EnginePriorities(self._work)
        self._licences_counted_at: dict[str, float] = {}
        self._views: Mapping[str, ClusterView] = {}
        self._lock, self.poke, self._stopping = threading.Lock(), threading.Event(), threading.Event()
        self._outcomes: queue.SimpleQueue[tuple[Lane, Callable[[], object]]] = queue.SimpleQueue()
        self._places, self._staging_places = threading.Semaphore(ACTIONS_AT_ONCE), threading.Semaphore(STAGINGS_AT_ONCE)
        self._thread = threading.Thread(target=self._run, name="dispatch", daemon=True)
        self._listener: PilotListener | None = None
        self._fault = self._listener_fault = ""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Jobs go on when this ends, and the next daemon takes them up."""
        with contextlib.ExitStack() as stack:
            try:
                if address := self.settings.dispatch.pilot_listen:
                    self._listener = stack.enter_context(PilotListener(address, self.settings.state_dir, self))
            except GridnapError as error:
                self._listener_fault = str(error)
            self._thread.start()
            try:
                yield
            finally:
                self._stopping.set()
                self.poke.set()
                self._thread.join(5)

    def see(self, views: Mapping[str, ClusterView]) -> None:
        is_news = any(
            name not in self._views or view.read_at != self._views[name].read_at for name, view in views.items()
        )
        self._views = views
        if is_news:
            self.poke.set()

    def warnings(self) -> list[str]:
        work = self._work
        pools = [f"pool {name}: {pool.fault}" for name, pool in work.pools.items() if pool.fault and pool.has_been_read]
        counts = list(work.licences_elsewhere.items())
        licences = [f"no {name} licence is given out: {why}" for name, why in counts if isinstance(why, str)]
        failures = ((name, work.backoffs.get(Lane("priority", name))) for name in self.launchers)
        priorities = [
            f"{name}: a priority could not be set in the engine: {own.reason}" for name, own in failures if own
        ]
        return [*filter(None, (self._fault, self._listener_fault)), *pools, *licences, *priorities]

    @contextlib.contextmanager
    def locked(self, *, changes: bool = False) -> Iterator[WorkQueue]:
        """With `changes`, they are stored before this ends."""
        with turn(self._lock, LOCK_TIMEOUT_S, "the dispatch tree is busy"):
            work = self._work
            work.now, work.views = self._clock.now(), self._views
            work.epoch_s = work.now + self._clock.calendar_offset_s()
            yield work
            if changes:
                self.poke.set()
                try:
                    self.store()
                except GridnapError as error:
                    raise GridnapError(f"{error}; this holds all the same, unless the daemon stops first") from None

    def store(self) -> None:
        self.storage.write(self._work.changed)
        self._work.changed.clear()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self.poke.clear()
            began_s = time.thread_time()
            try:
                self.work_once()
                self._fault = ""
            except Exception as error:
                fault = f"no submitted work is dispatched: {error if isinstance(error, GridnapError) else repr(error)}"
                if not self._fault:
                    log.error("%s", fault, exc_info=not isinstance(error, GridnapError))
                self._fault, self.advice = fault, Advice()
            self._stopping.wait(min(max(REST_PER_WORK * (time.thread_time() - began_s), 0.05), 5.0))
            self._clock.wait(self.poke, TICK_S)

    def work_once(self) -> None:
        is_patient = any(
            graph.spec.deadline_epoch_s and not graph.record.has_begun for graph in list(self._work.active)
        )
        rates = load_rates(self.settings.energy) if is_patient else None  # its first reading is slow, so not locked
        with self.locked() as work:
            for _ in range(self._outcomes.qsize()):
                lane, take_outcome = self._outcomes.get()
                work.busy_lanes.discard(lane)
                take_outcome()
            self.advice = step(work, rates)
            self.store()  # before anything is done outside
            for action in self._actions(work):
                work.busy_lanes.add(action.lane)
                self._begin(action)
            while work.events:
                self.note(*work.events.pop(0))
            while work.wants_reading:
                self._read_soon(work.wants_reading.pop())

    def _actions(self, work: WorkQueue) -> Iterator[DispatchAction]:
        yield from job_tracking.actions(work, self._pilot_job)
        yield from data_sets.actions(work)
        yield from self._priorities.actions()
        for name, own in work.licences.items():
            lane = Lane("licence", "", name)
            is_due = work.now - self._licences_counted_at.get(name, -math.inf) >= own.every_s
            if not work.active and is_due:  # nobody needs the count, and an old one must not pass for new
                work.licences_elsewhere.pop(name, None)
            elif own.used_elsewhere_command and is_due and lane not in work.busy_lanes:
                self._licences_counted_at[name] = work.now
                words = [word.replace("{name}", name) for word in own.used_elsewhere_command]
                note = partial(work.licences_elsewhere.__setitem__, name)
                yield DispatchAction(lane, partial(_count_licences, words), note, note)

    def _begin(self, action: DispatchAction) -> None:
        try:
            threading.Thread(target=self._carry_out, args=[action], name="dispatch action", daemon=True).start()
        except RuntimeError as error:  # out of threads; with no outcome, its lane would stay taken for good
            self._outcomes.put((action.lane, partial(action.on_error, f"the daemon is short of threads: {error}")))

    def _carry_out(self, action: DispatchAction) -> None:
        try:
            with self._staging_places if action.lane.kind == "stage" else self._places:
                outcome = partial(action.on_result, action.call())
        except GridnapError as error:
            outcome = partial(action.on_error, str(error))
        except Exception as error:
            log.exception("a bug stopped an action of the dispatch tree")
            outcome = partial(action.on_error, f"a bug; the daemon's log has its traceback: {type(error).__name__}")
        self._outcomes.put((action.lane, outcome))
        self.poke.set()

    def _pilot_job(self, cluster: str, tag: str) -> tuple[str, dict[str, str]]:
        if self._listener is None:
            raise GridnapError(self._listener_fault or "pilots need dispatch.pilot_listen")
        host, port = self._listener.address
        given = self._work.clusters[cluster].dispatch.pilot_address
        address = given or Address(socket.getfqdn() if host in ("0.0.0.0", "::") else host, port)
        return self._listener.pilot_job(tag, address, self.settings.dispatch.pilot_idle_s)

    # For the pilots' listener

    def pull(self, pilot: str, finished: tuple[str, Trace] | None) -> Assignment:
        with self.locked() as work:
            if (own := work.runs.get(pilot)) is None or own.record.command:
                return Assignment(must_leave=True)
            run = pilot_jobs.pull(work, own, finished)
            self.store()
            if run and run.record.command:
                script = scripts.command_script(run.id, run.command_text(run.record.command))
                lag_s = work.clusters[run.record.cluster].dispatch.spool_lag_s
                return Assignment(run.id.tag, lease.heading(lag_s) + script)
            return Assignment(must_leave=pilot_jobs.must_leave(work, own))

    def may_go_on(self, pilot: str, run: str) -> bool:
        with self.locked() as work:
            own = work.runs.get(run)
            return bool(own and own.record.in_pilot == pilot and own.cancel_reason not in ABORT_REASONS)


def _count_licences(words: list[str]) -> int:
    result = LocalRunner(max_output_bytes=MAX_BRIEF_OUTPUT_BYTES).run(words, LICENCE_TIMEOUT_S)
    if result.status:
        raise GridnapError(f"used_elsewhere_command failed with exit {result.status}")
    if not re.fullmatch(r"[0-9]{1,9}", result.text.strip()):
        raise GridnapError("used_elsewhere_command printed something other than one whole number")
    return int(result.text)
