"""The daemon: the threads around the loop."""

import contextlib
import logging
import math
import os
import queue
import socket
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from typing import TypeVar

from controller import __version__, cycle, names
from controller.allocator.cluster import Cluster
from controller.allocator.node.states import LEAVING, Emptying, Reopening
from controller.allocator.policy.learning import Learning
from controller.allocator.records import PolicyRecord, Records
from controller.clock import Clock
from controller.daemon.command_trials import CommandTrials
from controller.daemon.engine_reader import EngineReader
from controller.daemon.executor import ClusterDrivers
from controller.daemon.journal import Journal
from controller.daemon.ledger_upkeep import LedgerWriter, Rollups
from controller.daemon.live_status import LiveStatus
from controller.daemon.loop import Loop, StepError
from controller.daemon.metering import Metering
from controller.daemon.reload_wait import ReloadWait
from controller.daemon.row_log import RowLog
from controller.daemon.tokens import Tokens
from controller.daemon.visibility import Viewer
from controller.daemon.wake_list import WakeList
from controller.dispatch.core.pools import ClusterView
from controller.dispatch.core.step import Advice
from controller.dispatch.service.dispatcher import Dispatcher
from controller.errors import GridnapError, UsageError
from controller.gridengine.resume_program import has_resume_program
from controller.ledger.database import Ledger
from controller.model.api import Document
from controller.model.callers import Caller
from controller.model.history import Checkpoint, Event, Row, Session
from controller.model.launching import Launcher
from controller.model.orders import Order, Reply
from controller.power.protocol import Gauges
from controller.settings.schema import Settings
from controller.state.store import StateStore

TICK_S = 0.5
STOP_TIMEOUT_S = 5.0
LAST_ROWS_TIMEOUT_S = 5.0
ORDER_TIMEOUT_S = 30.0
STALLED_AFTER_S = 30.0
NUDGE_PATIENCE_S = 3.0
READ_PATIENCE_S = 60.0  # or each new question would leave a thread behind while a cycle hangs
_MIDWAY = *LEAVING, Emptying, Reopening

log = logging.getLogger(__name__)
T = TypeVar("T")


class Daemon:
    """`run` belongs to one thread; the other public methods may be called from any."""

    def __init__(
        self,
        settings: Settings,
        drivers: Mapping[str, ClusterDrivers],
        clock: Clock,
        *,
        simulated: bool = False,
        is_reloaded: bool = False,
        gauges: Gauges | None = None,
        launchers: Mapping[str, Launcher] | None = None,
        records: Mapping[str, Records] | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        """`records` stand in for the journal's. With `only`, other clusters are not read, so nothing moves there."""
        self.settings = settings
        self.simulated = simulated
        self.node_count = sum(len(own.groups) for own in settings.clusters)
        self.ledger = Ledger(settings)
        self.row_log = RowLog(own.name for own in settings.clusters)
        self._clock = clock
        self._drivers = drivers
        self._store = StateStore(settings.state_dir)
        self.tokens = Tokens(StateStore(settings.state_dir), settings.admin_group)
        self._journal = Journal(self._store, run_key=uuid.uuid4().hex)
        matchers = {name: parts.engine.matcher for name, parts in drivers.items()}
        journalled = self._journal.records()
        self._state = cycle.start(settings, records or journalled, matchers, socket.gethostname(), clock.now())
        self._wake_list, self._trials = WakeList(settings.state_dir), CommandTrials(self._store)
        self._lock = threading.Lock()  # round the state
        self._no_cycle_waits = threading.Event()
        self._no_cycle_waits.set()
        self._poke = threading.Event()
        self._orders: queue.SimpleQueue[tuple[Order, Future[Reply]]] = queue.SimpleQueue()
        self._notes: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._loop = Loop(
            self._state,
            self._journal,
            drivers,
            clock.now,
            self._publish,
            is_dry_run=settings.dry_run,
            on_outcome=self._poke.set,
            after_journal=lambda: None if settings.dry_run else self._wake_list.keep_up(self._state),
        )
        self._writer = LedgerWriter(self._store, self.ledger)
        meters = settings.meters.for_site(self.node_count)
        self._rollups = Rollups(self.ledger, settings, meters)
        self._metering = Metering(settings, meters, gauges, clock)
        self._readers = {
            own.name: EngineReader(own.name, drivers[own.name].engine, own.poll_s, clock, self._poke.set)
            for own in settings.clusters
            if only is None or own.name in only
        }
        self.dispatcher: Dispatcher | None = None
        if launchers:
            self.dispatcher = Dispatcher(settings, StateStore(settings.state_dir), launchers, clock, self._read_soon)
            self.dispatcher.note = self.note
        self._started_epoch_s = clock.now()
        self._stepped_monotonic_s = time.monotonic()
        self._stop_by_monotonic_s = math.inf
        self._stop_is_for = ""
        self._has_ended = False
        self.reload_wait = ReloadWait(is_reloaded=is_reloaded)
        self._bug = ""
        owned = [(key.cluster, key.name) for key in self._journal.owned_nodes()]
        self._status = LiveStatus(settings, self._state, owned, simulated=simulated)
        self.more_warnings = self._status.sources
        self.more_warnings += [lambda: [self._bug], self._writer.warnings, self._metering.warnings]
        self.more_warnings += [self._rollups.warnings, self.dispatcher.warnings if self.dispatcher else list]
        self.has_work_left: Callable[[], bool] = lambda: False  # for which a stop waits
        self.after_cycle: Callable[[], None] = lambda: None  # called only for one that ran to its end
        self.answer_reload: Callable[[Caller, Document], Document] = _refuse_reload

    @property
    def strays(self) -> list[str]:
        """Our sleepers that the settings no longer name."""
        return self._status.strays

    def _read_soon(self, cluster: str) -> None:
        self._readers[cluster].read_soon()

    def owned_nodes(self) -> list[str]:
        return [key.name for key in self._journal.owned_nodes()]

    def means(self) -> tuple[Journal, Mapping[str, ClusterDrivers], Callable[[], float]]:
        """For `gridnap forget`, which uses the journal only while it holds the state."""
        return self._journal, self._drivers, self._clock.now

    def note_forgotten(self, nodes: Collection[str]) -> None:
        with self.read_state():
            self._status.forget(nodes)

    def run(self) -> None:
        for warning in self._status.warnings():
            log.warning("%s", warning)
        for thread in (*self._readers.values(), self._writer):
            thread.start()
        self._metering.start()
        self._rollups.start()
        try:
            with self.dispatcher.running() if self.dispatcher else contextlib.nullcontext():
                while not self._may_stop():
                    self._cycle_and_rest()
        finally:
            self._shut_down()

    def _cycle_and_rest(self) -> None:
        self._poke.clear()
        self._no_cycle_waits.clear()
        with self._lock:
            self._no_cycle_waits.set()
            began_s = time.monotonic()
            self._cycle()
        # On a large cluster, outcomes are gathered rather than each given a step.
        time.sleep(max(time.monotonic() - began_s, 0.02))
        self._clock.wait(self._poke, TICK_S)

    def stop(self, within_s: float = STOP_TIMEOUT_S, is_for: str = "stopping") -> None:
        """Cycles go on for so long at most, to roll back drains. Safe in a signal handler."""
        self._stop_is_for = is_for
        self._stop_by_monotonic_s = min(self._stop_by_monotonic_s, time.monotonic() + within_s)

    @property
    def _is_stopping(self) -> bool:
        return self._stop_by_monotonic_s < math.inf

    def _may_stop(self) -> bool:
        if not self._is_stopping:
            return False
        is_done = not (self._midway_nodes() or self.has_work_left())
        return is_done or bool(self._bug) or time.monotonic() > self._stop_by_monotonic_s

    def _midway_nodes(self) -> list[str]:
        clusters = (self._state[name].cluster for name in self._readers)
        nodes = (node for cluster in clusters for node in cluster.nodes.values() if not node.is_held)
        return [node.name for node in nodes if node.is_acting or isinstance(node.state, _MIDWAY)]

    def _shut_down(self) -> None:
        self._has_ended = True
        self.reload_wait.end()
        self._turn_orders_away()
        if midway := self._midway_nodes():
            log.warning("%s: left in mid-change, which the next start takes up", names.fold(midway))
        for reader in self._readers.values():
            reader.stop()
        self._loop.executor.stop()
        self._metering.stop()
        self._rollups.stop()
        self._write([*_drain(self._notes), *self._metering.flush()])
        for run in self._state.values():
            if run.learning:
                run.learning.save()
        self._write([*(span for run in self._state.values() for span in run.meter.open_spans()), self._session()])
        self._writer.finish(LAST_ROWS_TIMEOUT_S)

    def _cycle(self) -> None:
        orders, advice = _drain(self._orders), self.dispatcher.advice if self.dispatcher else Advice()
        inputs = cycle.Inputs(
            readings={name: reading for name, reader in self._readers.items() if (reading := reader.latest)},
            orders=[order for order, _ in orders],
            expected=advice.expected,
            favoured=advice.favoured,
            measurements=self._metering.take(),
            calendar_offset_s=self._clock.calendar_offset_s(),
            sleep_brake=f"the daemon is {self._stop_is_for}" if self._is_stopping else "",
        )
        self._status.outdate()
        try:
            decisions = self._loop.run_cycle(inputs, self._more_rows)
        except StepError as error:
            if not self._bug:
                log.exception("a bug stopped this cycle")
            self._bug = str(error)
            for _, future in orders:
                future.set_exception(GridnapError(self._bug))
            return
        for (_, future), reply in zip(orders, decisions.replies, strict=True):
            future.set_result(reply)
        self.after_cycle()

    def _more_rows(self, decisions: cycle.Decisions) -> list[Row]:
        """Those that come with time alone share the checkpoint's write."""
        is_checkpoint = any(isinstance(row, Checkpoint) for row in decisions.rows)
        samples = self._metering.rows_due(decisions.gauge_samples, is_checkpoint=is_checkpoint)
        return [*([self._session()] if is_checkpoint else []), *_drain(self._notes), *samples]

    def _publish(self, inputs: cycle.Inputs, decisions: cycle.Decisions) -> None:
        self._bug, self._stepped_monotonic_s = "", time.monotonic()
        if len(inputs.readings) == len(self._readers):
            self.reload_wait.end()
        self.row_log.add(decisions.rows)
        for name in decisions.read_soon:
            self._read_soon(name)
        self._trials.repeat_wakes(self._state, inputs.outcomes)
        if self.dispatcher:
            self.dispatcher.see({name: view_of(run.cluster) for name, run in self._state.items()})

    def _write(self, rows: list[Row]) -> None:
        self.row_log.add(rows)
        self._loop.write(rows)

    def _session(self) -> Session:
        return Session(
            start_s=self._started_epoch_s,
            end_s=self.epoch_s,
            program_version=__version__,
            machine_name=socket.gethostname(),
            pid=os.getpid(),
            num_controlled_machines=self.node_count,
            dry_run=self.settings.dry_run,
            simulated=self.simulated,
        )

    def queue_order(self, order: Order) -> Future[Reply]:
        future: Future[Reply] = Future()
        self._orders.put((order, future))
        self._poke.set()
        if self._has_ended:
            self._turn_orders_away()
        return future

    def _turn_orders_away(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                _, future = self._orders.get_nowait()
                future.set_exception(GridnapError("the daemon is stopping or reloading; give the order again"))

    def note(self, action: str, reason: str) -> None:
        """Adds to the event log."""
        self._notes.put(Event(self.epoch_s, "", "", action, reason))

    def nudge(self, nodes: Collection[str], user: str, *, is_admin: bool, waited_s: float) -> tuple[list[str], bool]:
        """Reads the clusters of these nodes soon, or else all. Raises if the caller had better wake them itself.

        Returns their names, and whether an engine with a wake program is unread since the caller first asked.
        """
        by_cluster = {own.name: own.groups.keys() & nodes for own in self.settings.clusters}
        nudged = [name for name, own in by_cluster.items() if own or not nodes]
        for name in nudged:
            self._drivers[name].engine.take_hint(by_cluster[name], user, is_admin=is_admin)
            self._readers[name].read_soon()
        with self.state(NUDGE_PATIENCE_S) as state:
            if cause := self._bug or ("" if state and self.is_healthy else "its cycles have stalled"):
                raise GridnapError(f"the daemon wakes nothing now: {cause}")
            relied_on = [state[name].cluster for name in nudged if not self.settings.dry_run]
            relied_on = [cluster for cluster in relied_on if has_resume_program(cluster.settings)]
            if blind := [cluster.name for cluster in relied_on if cluster.reading and cluster.engine_error]:
                raise GridnapError(f"the daemon wakes nothing now: it cannot read the engine of {blind[0]}")
            asked_at = self._clock.now() - waited_s
            return nudged, any(not own.good_reading or own.good_reading.started_at < asked_at for own in relied_on)

    def engine_users(self) -> set[str]:
        """The accounts that the engines run as, where they have said so. It waits for no cycle."""
        snapshots = (run.cluster.snapshot for run in self._state.values())
        return {user for snapshot in snapshots if snapshot and (user := snapshot.privacy.exempt_user)}

    def order(self, order: Order) -> Reply:
        try:
            return self.queue_order(order).result(ORDER_TIMEOUT_S)
        except TimeoutError:
            raise GridnapError("the daemon has not got to this order yet; see its log") from None

    def prime(self, cluster: str, record: PolicyRecord) -> None:
        if cluster not in self._state:
            raise UsageError(f"the running daemon has no cluster {cluster}; reload it with the present settings")
        with self.state():
            run = self._state[cluster]
            self._journal.replace_policy(cluster, record)
            run.learning = run.learning and Learning(run.cluster, record)

    @contextlib.contextmanager
    def state(self, timeout_s: float = math.inf) -> Iterator[cycle.State]:
        """Between two cycles, or empty after the timeout. A cycle waits for one holder at most, however many queue."""
        give_up_at = time.monotonic() + timeout_s
        while self._no_cycle_waits.wait(_left_s(give_up_at)) and self._lock.acquire(timeout=_left_s(give_up_at)):
            try:
                if self._no_cycle_waits.is_set():
                    yield self._state
                    return
            finally:
                self._lock.release()
        yield {}

    @contextlib.contextmanager
    def read_state(self) -> Iterator[cycle.State]:
        with self.state(READ_PATIENCE_S) as state:
            if not state:
                raise GridnapError("the daemon's cycle hangs; see its log")
            yield state

    @property
    def journal_error(self) -> str:
        return self._loop.journal_error

    def why_stopped(self) -> str:
        return self._bug or self._loop.journal_error or ("" if self.is_healthy else "its cycles have stalled")

    def status(self) -> Document:
        with self.read_state():
            return self._status.whole()

    def viewer(self, caller: Caller) -> Viewer:
        """It waits for no cycle."""
        return Viewer.of(self.settings, caller, {name: run.cluster.snapshot for name, run in self._state.items()})

    def summary(self) -> Document:
        with self.state():
            return self._status.summary()

    @property
    def epoch_s(self) -> float:
        return self._clock.now() + self._clock.calendar_offset_s()

    @property
    def cycle_age_s(self) -> float:
        return time.monotonic() - self._stepped_monotonic_s

    @property
    def is_healthy(self) -> bool:
        return self.cycle_age_s < STALLED_AFTER_S


def _refuse_reload(caller: Caller, request: Document) -> Document:
    raise GridnapError("what runs there is the demo or a `gridnap release`, and neither reloads its settings")


def view_of(cluster: Cluster) -> ClusterView:
    read_at = cluster.good_reading.started_at if cluster.good_reading else 0.0
    closed = frozenset(cluster.index.in_state[Emptying])
    return ClusterView(cluster.snapshot, read_at, cluster.engine_error, cluster.horizon_s, closed)


def _left_s(monotonic_s: float) -> float:
    return min(max(monotonic_s - time.monotonic(), 0), threading.TIMEOUT_MAX)


def _drain(source: queue.SimpleQueue[T]) -> list[T]:
    return [source.get() for _ in range(source.qsize())]
