"""Keeps a sample graph and a sample sweep running in the demo."""

import contextlib
import itertools
import threading
from collections.abc import Iterator

from controller.daemon.runtime import Daemon
from controller.daemon.work_requests import WorkRequests
from controller.errors import GridnapError
from controller.model.callers import Caller
from controller.model.launching import RunId

GRAPH = """\
name = "shot"

[prepare]
run = "./prepare.sh"

[layers]
after = "prepare"

[layers.beauty]
run = "render beauty --frame {frame}"
frames = "1-200"
packet = 10
cores = 4
licences = ["renderer"]

[layers.shadow]
run = "render shadow --frame {frame}"
frames = "1-200"
packet = 10
max_running = 2

[encode]
run = "./encode.sh"
after = "layers"
"""
SWEEP = """\
run = "./solve --size {size} --solver {solver}"
max_running = 4

[parameters]
size = "1..16"
solver = ["lu", "cg", "gmres"]
"""
FAILURE = 'run = "./flaky.sh"'  # its first try fails, so that there is something to retry
LOOK_EVERY_S = 1.0  # of real time


class Sample:
    """A graph or a sweep, and its renewals."""

    def __init__(self, daemon: Daemon, owner: Caller, name: str, text: str) -> None:
        self.ids: list[int] = []
        self._work, self._text = WorkRequests(daemon, owner), text
        self._names = (f"{name}-{number}" for number in itertools.count(1))
        self._submit()

    def _submit(self) -> None:
        made = self._work.submit(self._text.encode(), {"name": next(self._names)}, is_sweep=self._text is SWEEP)
        self.ids.append(int(made["id"]))

    def renew(self) -> None:
        """Once it has ended. The last two stay listed, and so does the first, which the opening text names."""
        if self._work.detail(str(self.ids[-1]), state="", offset=0, limit=0)["graph"]["outcome"]:
            self._submit()
            if len(self.ids) > 3:
                self._work.steer("archive", str(self.ids[-3]))


class Samples:
    """They are the newcomer's own, who may therefore read their logs."""

    def __init__(self, daemon: Daemon, owner: Caller) -> None:
        self.graph = Sample(daemon, owner, "sample-shot", GRAPH)
        self.sweep = Sample(daemon, owner, "sample-solvers", SWEEP)
        self.failure = Sample(daemon, owner, "sample-failure", FAILURE)

    def fails(self, run: RunId) -> bool:
        return run.graph in self.failure.ids and run.number == 1

    @contextlib.contextmanager
    def renewing(self) -> Iterator[None]:
        stopping = threading.Event()

        def renew() -> None:
            while not stopping.wait(LOOK_EVERY_S):
                for sample in self.graph, self.sweep:
                    with contextlib.suppress(GridnapError):  # the newcomer has retried or archived it meanwhile
                        sample.renew()

        thread = threading.Thread(target=renew, name="samples", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()
