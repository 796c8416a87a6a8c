"""Text that others have chosen or saved: how it is read within bounds, and how it is shown."""

import errno
import io
import json
import queue
import re
import stat
import threading
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

PIPE_PATIENCE_S = 5.0
# tomllib's time and memory grow with the square of a key's parts.
_ENDLESS_KEY = re.compile(r"""\.(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){100}""")


def printable(text: str) -> str:
    """Users choose job names and their own; those bytes must not steer a terminal or turn a line around."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else "?" for letter in text)


def quoted(text: str) -> str:
    """For a message, which must stay short whatever it quotes."""
    return repr(text if len(text) <= 60 else text[:60] + "...")


def open_saved(path: Path, *, may_be_pipe: bool = True) -> io.BufferedReader:
    """Raises OSError, with a `strerror` that is fit to show. A pipe that has a writer may take its time."""
    mode = path.stat().st_mode
    if not (may_be_pipe or stat.S_ISREG(mode)):
        raise OSError(errno.EINVAL, "it is not a plain file")
    return _open_pipe(path) if stat.S_ISFIFO(mode) else path.open("rb")


def _open_pipe(path: Path) -> io.BufferedReader:
    """Opening it waits for a writer, for ever if there is none."""
    outcomes: queue.SimpleQueue[io.BufferedReader | OSError] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            outcomes.put(path.open("rb"))
        except OSError as error:
            outcomes.put(error)

    threading.Thread(target=attempt, name="pipe", daemon=True).start()
    try:
        outcome = outcomes.get(timeout=PIPE_PATIENCE_S)
    except queue.Empty:
        raise OSError(errno.EPIPE, "it is a pipe that nothing writes to") from None
    if isinstance(outcome, OSError):
        raise outcome
    return outcome


def read_bounded(file: io.BufferedIOBase, most_bytes: int) -> bytes:
    content = bytearray()
    while more := file.read(1 << 20):
        content += more
        if len(content) > most_bytes:
            limit = f"{most_bytes >> 20} MiB" if most_bytes >= 1 << 20 else f"{most_bytes:,} bytes"
            raise OSError(errno.EFBIG, f"it is over the limit of {limit}")
    return bytes(content)


def read_saved(path: Path, most_bytes: int, *, may_be_pipe: bool = True) -> bytes:
    with open_saved(path, may_be_pipe=may_be_pipe) as file:
        return read_bounded(file, most_bytes)


def encoding_of(head: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with a byte-order mark or without."""
    return json.detect_encoding(head)


def decode(content: bytes, errors: str = "strict") -> str:
    return content.decode(encoding_of(content), errors)


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError, with words fit to show; or RecursionError if it is nested too deeply."""
    if _ENDLESS_KEY.search(text):
        raise RecursionError("a dotted name has too many parts")
    text = with_plain_line_ends(text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{error!s:.300}. {_likely_mend(text, str(error))}") from None
    except ValueError:
        raise ValueError("a number has thousands of digits") from None


def _likely_mend(text: str, error: str) -> str:
    """Web pages and word processors swap in quotes and spaces that look right."""
    place = re.search(r"line (\d+), column (\d+)\)$", error)
    culprit = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if not culprit.isascii():
        return f"Type the {unicodedata.name(culprit, 'character').lower()} there again as plain text."
    return 'Each line is a [table] or a key = value, with text and durations in quotes, as in key = "10m".'
