"""Measures what a process holds."""

import contextlib
import re
import threading
from pathlib import Path

from tests.soak.judging import Usage

EVERY_S = 0.5


def measure(pid):
    status, targets = Path(f"/proc/{pid}/status").read_text(), []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # closed meanwhile
            targets.append(str(descriptor.readlink()))
    threads, resident_kb, swapped_kb = (
        int(re.search(rf"{key}:\s+(\d+)", status)[1]) for key in ("Threads", "RssAnon", "VmSwap")
    )
    sockets = sum(target.startswith("socket:") for target in targets)
    return Usage(threads, len(targets), sockets, round((resident_kb + swapped_kb) / 1024, 1))


@contextlib.contextmanager
def measuring(pid, samples):
    stopping = threading.Event()

    def keep_measuring():
        while not stopping.wait(EVERY_S):
            samples.append(measure(pid))

    thread = threading.Thread(target=keep_measuring)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
