"""Turns a file or a pipe, compressed or not, into numbered lines as it is read."""

import functools
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

from controller.errors import UsageError
from controller.text import ENCODING, UNPACKING_ERRORS, unpacked

Lines = Iterator[tuple[int, str]]  # none is blank

MAX_TEXT_BYTES = 256 << 30
MAX_LINE_CHARACTERS = 256 << 20  # JSON may be all on one line
MAX_BLANK_LINES = 1_000_000  # in a row
MAX_PACKING_RATIO = 500  # real logs reach a tenth of it
_ALWAYS_UNPACKED_BYTES = 16 << 20
_HEAD_BYTES = 512
_MOST_STRAY_NULS = 2
_PROGRESS_LINES = 8192
# Joined files have a byte-order mark in the middle, and a crash leaves NULs. A tab may end an empty field.
_PADDING = " \n\ufeff\0\x1a"


class _CountedStream(io.RawIOBase):
    """Holds a stream to the limits. A fault ends it, so that what came before can still be used."""

    def __init__(self, read: Callable[[int], bytes], packed: "_CountedStream | None" = None) -> None:
        self._read, self._packed = read, packed
        self.fault: Exception | None = None
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            content = b"" if self.fault else self._read(len(buffer))
        except UNPACKING_ERRORS as error:
            self.fault, content = error, b""
        buffer[: len(content)] = content
        self.bytes_read += len(content)
        if self.bytes_read > MAX_TEXT_BYTES:
            raise UsageError(f"it is over the limit of {MAX_TEXT_BYTES >> 30} GiB; replay a part of it")
        if self._packed and self.bytes_read > max(MAX_PACKING_RATIO * self._packed.bytes_read, _ALWAYS_UNPACKED_BYTES):
            raise UsageError(f"it unpacks to over {MAX_PACKING_RATIO} times its size; if it is a log, unpack it first")
        return len(content)


class Source:
    def __init__(self, file: io.BufferedReader, progress: Callable[[float], None]) -> None:
        self._size_bytes = os.fstat(file.fileno()).st_size  # 0 for a pipe
        self._progress = progress
        self._packed = _CountedStream(file.read)  # `read1` may give too little of a pipe to tell how it is packed
        packed = io.BufferedReader(self._packed)
        self._plain = _CountedStream(unpacked(packed, packed.peek()).read1, self._packed)
        self.unended_line: int | None = None  # the last, if it has no line end

    @property
    def fault(self) -> str:
        """Why the reading stopped short, if it did."""
        error = self._packed.fault or self._plain.fault
        if isinstance(error, EOFError):
            return "the compressed file is cut off"
        return f"the file is damaged ({error})" if error else ""

    def lines(self) -> Lines:
        plain = io.BufferedReader(self._plain)
        if plain.peek()[:_HEAD_BYTES].count(0) > _MOST_STRAY_NULS:
            mends = "if it is an archive, unpack it; if it is UTF-16, convert it with `iconv -f UTF-16 -t UTF-8`"
            raise UsageError(f"it is neither text nor text packed by gzip, bzip2 or xz; {mends}")
        # All that we use is ASCII, so a legacy encoding can spoil only names.
        text = io.TextIOWrapper(plain, ENCODING, errors="replace")
        last_filled = 0
        for number, raw in enumerate(iter(functools.partial(text.readline, MAX_LINE_CHARACTERS), ""), start=1):
            if len(raw) == MAX_LINE_CHARACTERS:
                raise UsageError(f"line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
            if number % _PROGRESS_LINES == 0 and self._size_bytes:
                self._progress(min(self._packed.bytes_read / self._size_bytes, 1.0))
            line = raw.strip(_PADDING)
            if not line or line.isspace():
                if number - last_filled > MAX_BLANK_LINES:
                    raise UsageError(f"over {MAX_BLANK_LINES:,} blank lines follow line {last_filled}")
                continue
            last_filled = number
            if raw[-1] != "\n":
                self.unended_line = number
                if self.fault:  # half a number would pass for a whole one
                    return
            yield number, line
