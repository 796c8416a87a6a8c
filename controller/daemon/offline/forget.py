"""`gridnap forget` with no daemon. No cycle runs, so no other node is touched."""

import contextlib
import getpass
import socket
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from controller import cycle
from controller.allocator.node import observe
from controller.clock import Clock
from controller.daemon.drivers import real_drivers
from controller.daemon.forgetting import Forgetter
from controller.daemon.journal import Journal
from controller.errors import GridnapError
from controller.model.api import Document
from controller.model.snapshot import Reading
from controller.settings.loading import load_settings
from controller.state.lock import own_state_dir
from controller.state.store import StateStore


def forget_without_daemon(config: Path | None, ranges: str) -> Document:
    # A dry run does not start beside an earlier run's sleepers, so its settings must not stand in the way.
    settings = load_settings(config).model_copy(update={"dry_run": False})
    with own_state_dir(settings.state_dir), contextlib.closing(StateStore(settings.state_dir)) as store:
        journal, drivers, now = Journal(store, uuid.uuid4().hex), real_drivers(settings), Clock().now
        matchers = {name: own.engine.matcher for name, own in drivers.items()}
        state = cycle.start(settings, journal.records(), matchers, socket.gethostname(), now())
        for name, run in state.items():
            began_at, snapshot, failure = now(), None, ""
            try:
                snapshot = drivers[name].engine.read()
            except GridnapError as error:
                failure = str(error)
            observe.take_reading(run.cluster, Reading(began_at, now(), snapshot, failure))
        lock = threading.Lock()

        @contextlib.contextmanager
        def read_state() -> Iterator[cycle.State]:
            with lock:
                yield state

        return Forgetter(settings, read_state, journal, drivers, now).forget(ranges, getpass.getuser())
