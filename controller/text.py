"""Text that others have chosen or saved: how it is read within bounds, and how it is shown."""

import bz2
import csv
import errno
import gzip
import io
import lzma
import os
import re
import select
import stat
import tomllib
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from controller.errors import UsageError

ENCODING = "utf-8-sig"  # UTF-8, with a byte-order mark or without
PIPE_PATIENCE_S = 5.0
UNPACKING_ERRORS = EOFError, OSError, zlib.error, lzma.LZMAError
_UNPACKERS: dict[bytes, Callable[[Any], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# A limit that tomllib lacks. Its time and memory grow with the square of a key's parts, and any user may submit TOML.
_KEY_OF_OVER_100_PARTS = re.compile(r"""\.(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){100}""")


class NotUtf8Error(UsageError):
    """The caller adds the file's name."""

    def __init__(self, text_before: bytes) -> None:
        line = text_before.count(b"\n") + 1
        commands = "`iconv -f WINDOWS-1252 -t UTF-8` for a spreadsheet's plain CSV, or `iconv -f UTF-16 -t UTF-8`"
        mend = f"save the file as UTF-8, or convert it from the encoding that it has, as by {commands}"
        super().__init__(f"line {line} is not text in UTF-8; {mend}")


class LineError(Exception):
    """A fault in a file, at that line if there is one. The caller adds the file's name."""

    def __init__(self, line: int | None, problem: str, setting: str = "") -> None:
        super().__init__(problem)
        self.line = line
        self.setting = setting  # what to add to the settings to mend it, if that would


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
    """A plain `open` would wait for a writer, for ever if there is none."""
    pipe: io.BufferedReader = io.BufferedReader(io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK)))
    os.set_blocking(pipe.fileno(), True)
    waiting = select.poll()
    waiting.register(pipe, select.POLLIN)
    # `peek` waits on for a writer that is slow, and gives nothing at once if there is none.
    if not (waiting.poll(PIPE_PATIENCE_S * 1000) or pipe.peek(1)):
        pipe.close()
        raise OSError(errno.EPIPE, "it is a pipe that nothing writes to")
    return pipe


def unpacked(file: io.BufferedIOBase, head: bytes) -> io.BufferedIOBase:
    """The file itself, unless its first bytes tell of gzip, bzip2 or xz. Reading may raise `UNPACKING_ERRORS`."""
    return next((unpack(file) for magic, unpack in _UNPACKERS.items() if head.startswith(magic)), file)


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


def decode(content: bytes) -> str:
    if b"\0" in content:  # valid UTF-8, but UTF-16 without its mark must not pass for text
        raise NotUtf8Error(content.partition(b"\0")[0])
    try:
        return content.decode(ENCODING)
    except UnicodeDecodeError as error:
        raise NotUtf8Error(error.object[: error.start]) from None


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def csv_rows(text: str, separator: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line that it begins on. Unless strict, one stray quote swallows the rows below it unseen."""
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text, newline=None))
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise LineError(line, f"not valid CSV: {error}; mend the quotes there") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError, with words fit to show; or RecursionError if it is nested too deeply."""
    if _KEY_OF_OVER_100_PARTS.search(text):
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


def other(count: int) -> str:
    """The end of a tally of nodes or slots, for those that are neither on nor asleep."""
    return f", {count} other" if count else ""
