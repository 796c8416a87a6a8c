"""`nudge` runs inside the engine's scheduler, so it must never keep that waiting."""

import os
import select
import sys
import time

TIMEOUT_S = 5.0
INPUT_TIMEOUT_S = 1.0
MAX_INPUT_BYTES = 1 << 19


def nodes_on_standard_input() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    deadline_s, read = time.monotonic() + INPUT_TIMEOUT_S, b""
    while len(read) < MAX_INPUT_BYTES and select.select([sys.stdin], [], [], max(deadline_s - time.monotonic(), 0))[0]:
        if not (more := os.read(sys.stdin.fileno(), 1 << 16)):
            return read.decode(errors="replace")
        read += more
    return read.rpartition(b"\n")[0].decode(errors="replace")  # half a name could be another node's
