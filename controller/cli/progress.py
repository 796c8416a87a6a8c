"""A progress line on standard error: redrawn on a terminal, and now and then in a file."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def showing_progress(what: str) -> Iterator[Callable[[float], None]]:
    is_terminal = sys.stderr.isatty()
    began_s = shown_s = time.monotonic()

    def show(text: str) -> None:
        with contextlib.suppress(OSError):  # nobody watches any more
            print(f"\r{text}\x1b[K" if is_terminal else f"{text}\n", end="", file=sys.stderr, flush=True)

    def note(share: float) -> None:
        nonlocal shown_s
        if (now_s := time.monotonic()) - shown_s >= (0.2 if is_terminal else max(3.0, (now_s - began_s) / 5)):
            shown_s = now_s
            show(f"{what}: {share:.0%}")

    show(f"{what}: 0%")
    try:
        yield note
    finally:
        if is_terminal:
            show("")
