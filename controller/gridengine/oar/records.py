"""Reads a JSON listing one record at a time. Decoded whole, that of a large cluster would take a gigabyte."""

import json
from collections.abc import Callable
from typing import Any, TypedDict, TypeVar

import msgspec
from msgspec import Raw

from controller.errors import GridnapError
from controller.gridengine.parsing import load_json

_UNSOUND = msgspec.DecodeError, UnicodeDecodeError, RecursionError

T = TypeVar("T")


def split(content: bytes, decoder: msgspec.json.Decoder[T], what: str) -> T:
    """Down to the records, which stay text."""
    try:
        return decoder.decode(content)
    except _UNSOUND:  # users' texts need not be sound JSON
        mended = json.dumps(load_json(content), ensure_ascii=False).encode(errors="replace")
    if b"NaN" in mended or b"Infinity" in mended:  # Python writes these, and msgspec makes them null
        mended = msgspec.json.encode(json.loads(mended))
    try:
        return decoder.decode(mended)
    except _UNSOUND as error:
        raise GridnapError(f"cannot understand {what}: {error!s:.200}") from None


def record_reader(*keys: str) -> Callable[[Raw], Any]:
    """If keys are given, it need not decode a record's other values."""
    fields = dict.fromkeys(keys, Any)
    decode = msgspec.json.Decoder(TypedDict("Fields", fields, total=False) if keys else Any).decode  # type: ignore[operator]

    def read(record: Raw) -> Any:
        try:
            return decode(record)
        except _UNSOUND:
            return load_json(bytes(record))

    return read
