"""The thread that works the board. It has a lock of its own, so no graph can make a power cycle late."""

import contextlib
import logging
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from controller.clock import Clock
from controller.dispatch.asuser import scripts
from controller.dispatch.core import piloting
from controller.dispatch.core.board import Board
from controller.dispatch.core.command_text import text_of
from controller.dispatch.core.deciding import Advice, Decider
from controller.dispatch.core.errands import Errand, Stage, Unstage
from controller.dispatch.core.pools import ClusterView
from controller.dispatch.core.records import ENDING_DOOMS
from controller.dispatch.pilots.listener import PilotListener
from controller.dispatch.pilots.protocol import Assignment
from controller.dispatch.service.errands import carry_out
from controller.dispatch.service.keeping import Keeper
from controller.dispatch.service.turns import turn
from controller.errors import GridnapError
from controller.model.launching import Launcher, Trace
from controller.settings.schema import Settings
from controller.settings.values import Address
from controller.state.store import StateStore
from controller.tariffs.loading import load_rates

TICK_S = 0.5
REST_PER_WORK = 4
ERRANDS_AT_ONCE, STAGINGS_AT_ONCE = 16, 4
LOCK_TIMEOUT_S = 30.0

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self, settings: Settings, launchers: Mapping[str, Launcher], clock: Clock, read_soon: Callable[[str], None]
    ) -> None:
        self.settings, self.launchers = settings, launchers
        self.keeper = Keeper(StateStore(settings.state_dir))
        self.advice = Advice()
        self._clock, self._read_soon = clock, read_soon
        self._board = self.keeper.load(settings, launchers, clock.now(), clock.now() + clock.calendar_offset_s())
        self._decider = Decider(self._board)
        self._views: Mapping[str, ClusterView] = {}
        self._lock, self._poke, self._stopping = threading.Lock(), threading.Event(), threading.Event()
        self._outcomes: queue.SimpleQueue[tuple[Errand, object, str]] = queue.SimpleQueue()
        self._places = {False: threading.Semaphore(ERRANDS_AT_ONCE), True: threading.Semaphore(STAGINGS_AT_ONCE)}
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
                self._poke.set()
                self._thread.join(5)

    def see(self, views: Mapping[str, ClusterView]) -> None:
        is_news = any(
            name not in self._views or view.read_at != self._views[name].read_at for name, view in views.items()
        )
        self._views = views
        if is_news:
            self._poke.set()

    def warnings(self) -> list[str]:
        board = self._board
        pools = [
            f"pool {name}: {pool.fault}" for name, pool in board.pools.items() if pool.fault and pool.has_been_read
        ]
        counts = list(board.licences_elsewhere.items())
        licences = [f"no {name} licence is given out: {why}" for name, why in counts if isinstance(why, str)]
        failures = ((name, board.setbacks.get(("priority", name))) for name in self.launchers)
        priorities = [
            f"{name}: a priority could not be set in the engine: {own.reason}" for name, own in failures if own
        ]
        return [*filter(None, (self._fault, self._listener_fault)), *pools, *licences, *priorities]

    @contextlib.contextmanager
    def board(self, *, changes: bool = False) -> Iterator[Board]:
        """With `changes`, they are stored before this ends."""
        with turn(self._lock, LOCK_TIMEOUT_S, "the dispatch tree is busy"):
            board = self._board
            board.now, board.views = self._clock.now(), self._views
            board.epoch_s = board.now + self._clock.calendar_offset_s()
            yield board
            if changes:
                self.poke()
                try:
                    self.store()
                except GridnapError as error:
                    raise GridnapError(f"{error}; this holds all the same, unless the daemon stops first") from None

    def poke(self) -> None:
        self._poke.set()

    def store(self) -> None:
        self.keeper.write(self._board.changed)
        self._board.changed.clear()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._poke.clear()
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
            self._clock.wait(self._poke, TICK_S)

    def work_once(self) -> None:
        is_patient = any(
            graph.spec.deadline_epoch_s and not graph.record.has_begun for graph in list(self._board.active)
        )
        rates = load_rates(self.settings.energy) if is_patient else None  # its first reading is slow, so not locked
        with self.board() as board:
            for _ in range(self._outcomes.qsize()):
                self._decider.absorb(*self._outcomes.get())
            self.advice = self._decider.decide(rates)
            self.store()
            for errand in self._decider.errands():
                self._begin(errand)
            while board.wants_reading:
                self._read_soon(board.wants_reading.pop())

    def _begin(self, errand: Errand) -> None:
        try:
            threading.Thread(target=self._carry_out, args=[errand], name="errand", daemon=True).start()
        except RuntimeError as error:  # out of threads; with no outcome, its lane would stay taken for good
            self._outcomes.put((errand, None, f"the daemon is short of threads: {error}"))

    def _carry_out(self, errand: Errand) -> None:
        result, error = None, ""
        try:
            with self._places[isinstance(errand, Stage | Unstage)]:
                result = carry_out(errand, self.launchers, self._kit)
        except GridnapError as failure:
            error = str(failure)
        except Exception as failure:
            log.exception("a bug stopped an errand of the dispatch tree")
            error = f"a bug; the daemon's log has its traceback: {type(failure).__name__}"
        self._outcomes.put((errand, result, error))
        self._poke.set()

    def _kit(self, cluster: str, tag: str) -> tuple[str, dict[str, str]]:
        if self._listener is None:
            raise GridnapError(self._listener_fault or "pilots need dispatch.pilot_listen")
        host, port = self._listener.address
        given = self._board.clusters[cluster].dispatch.pilot_address
        address = given or Address(socket.getfqdn() if host in ("0.0.0.0", "::") else host, port)
        return self._listener.kit(tag, address, self.settings.dispatch.pilot_idle_s)

    # The pilots' desk

    def pull(self, pilot: str, finished: tuple[str, Trace] | None) -> Assignment:
        with self.board() as board:
            if (own := board.runs.get(pilot)) is None or own.record.command:
                return Assignment(must_leave=True)
            run = piloting.pull(board, own, finished)
            self.store()
            if run and run.record.command:
                return Assignment(run.id.tag, scripts.command_script(run.id, text_of(run, run.record.command)))
            return Assignment(must_leave=piloting.must_leave(board, own))

    def may_go_on(self, pilot: str, run: str) -> bool:
        with self.board() as board:
            own = board.runs.get(run)
            return bool(own and own.record.in_pilot == pilot and own.record.doom not in ENDING_DOOMS)
