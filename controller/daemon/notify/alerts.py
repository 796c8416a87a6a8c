"""Tells of each incident once, and once of its end, across restarts and while a destination is away."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from controller.clock import backoff_s, format_time
from controller.daemon.incidents import Incident, in_words
from controller.daemon.notify.destinations import Destination, Message
from controller.errors import GridnapError
from controller.state.store import Key, StateStore

KEY = Key("alerts", "", "")
STOPPED = "stopped"
LOOK_EVERY_S = 1.0
GATHER_S = 2.0  # nodes that fail together are told together
FIRST_RETRY_S, LONGEST_RETRY_S = 2.0, 300.0
MOST_WAITING = 100  # for each destination; then the oldest go
LAST_WORDS_S = 10.0

Find = Callable[[Mapping[str, Incident]], dict[str, Incident] | None]

log = logging.getLogger(__name__)


@dataclass
class AlertRecord:
    """A stored format."""

    is_running: bool = False
    told: dict[str, Incident] = field(default_factory=dict)
    waiting: dict[str, list[Message]] = field(default_factory=dict)  # by destination


_FORMAT = TypeAdapter(AlertRecord)


def stop_incident(how: str) -> dict[str, Incident]:
    return {STOPPED: Incident("the daemon is not running", f"{how}, so no sleeper is woken for a job")}


class Alerts:
    def __init__(self, destinations: Sequence[Destination], store: StateStore) -> None:
        self._destinations, self._store = destinations, store
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._errors: dict[str, str] = {}
        self._bug = ""
        self._record = AlertRecord()
        with contextlib.suppress(ValidationError):
            self._record = _FORMAT.validate_json(store.record(KEY) or "{}")
        self._record.waiting = {own.key: self._record.waiting.get(own.key, []) for own in destinations}
        self._threads = [
            threading.Thread(target=self._deliver, args=[own], name=own.name, daemon=True) for own in destinations
        ]

    @property
    def told(self) -> Mapping[str, Incident]:
        return self._record.told

    def errors(self) -> list[str]:
        return [error for error in (self._bug, *self._errors.values()) if error]

    def watch(self, find: Find, *, is_reloaded: bool = False) -> None:
        """In the background. `find` gets what has been told, and returns None if it cannot tell."""
        if self._record.is_running and not is_reloaded:
            self.tell(self._record.told | stop_incident("it ended without notice"))
        with self._changed:
            self._record.is_running = True
            self._save()
        threading.Thread(target=self._watch, args=[find], name="alerts", daemon=True).start()
        for thread in self._threads:
            thread.start()

    def _watch(self, find: Find) -> None:
        while not self._stopping.wait(LOOK_EVERY_S):
            try:
                self._look(find)
                self._bug = ""
            except Exception as error:
                if not self._bug:
                    log.exception("a bug stopped the search for incidents")
                self._bug = f"a bug keeps alerts from being raised; the log has its traceback: {type(error).__name__}"

    def _look(self, find: Find) -> None:
        found = find(self.told)
        is_news = found is not None and found.keys() != self.told.keys()
        if is_news and not self._stopping.wait(GATHER_S) and (found := find(self.told)) is not None:
            with self._changed:
                if not self._stopping.is_set():
                    self.tell(found)

    def tell(self, found: Mapping[str, Incident]) -> None:
        with self._changed:
            told = self._record.told
            begun = [incident for key, incident in found.items() if key not in told]
            over = [incident for key, incident in told.items() if key not in found]
            self._record.told = {key: told.get(key, incident) for key, incident in found.items()}
            for incidents, is_over in (over, True), (begun, False):
                if incidents:
                    title, body = in_words(incidents, is_over=is_over)
                    log.info("alert: %s", title)
                    for waiting in self._record.waiting.values():
                        waiting.append(Message(title, f"{body}\n\nAt {format_time(time.time())}.", is_over))
                        del waiting[:-MOST_WAITING]
            self._save()
            self._changed.notify_all()

    def tell_of_stop(self, how: str) -> list[str]:
        """Waits a while for the alerts to go out. Returns why some have not; those are kept."""
        with self._changed:
            self._stopping.set()
            self._record.is_running = False
            self.tell(stop_incident(how) | self._record.told)
        for thread in self._threads:
            if thread.ident is None:
                thread.start()
        deadline_s = time.monotonic() + LAST_WORDS_S
        for thread in self._threads:
            thread.join(max(deadline_s - time.monotonic(), 0))
        late = (own for own in self._destinations if self._record.waiting[own.key])
        return [self._errors.get(own.key) or f"{own.name} has not answered" for own in late]

    def _deliver(self, destination: Destination) -> None:
        waiting, failures = self._record.waiting[destination.key], 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: waiting or self._stopping.is_set())
                if not waiting:
                    return
                message, is_last_try = waiting[0], self._stopping.is_set()
            try:
                _send(destination, message)
            except GridnapError as error:
                if not self._errors.get(destination.key):
                    log.warning("%s; it is tried again", error)
                self._errors[destination.key] = str(error)
                if is_last_try:
                    return
                self._stopping.wait(backoff_s(failures, FIRST_RETRY_S, LONGEST_RETRY_S))
                failures += 1
                continue
            with self._changed:
                self._errors[destination.key], failures = "", 0
                waiting[:] = [other for other in waiting if other is not message]
                self._save()

    def _save(self) -> None:
        with contextlib.suppress(GridnapError):  # a full disk is itself worth an alert
            self._store.write({KEY: _FORMAT.dump_json(self._record).decode()}, ())


def _send(destination: Destination, message: Message) -> None:
    try:
        destination.send(message)
    except GridnapError:
        raise
    except Exception as error:  # its words may hold the URL's secret
        raise GridnapError(f"{destination.name} takes no alert: an unexpected {type(error).__name__}") from None
