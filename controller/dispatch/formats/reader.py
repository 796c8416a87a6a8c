"""From the bytes that a user submits to a validated graph. Every fault is a UsageError that names its place."""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic_core

from controller.dispatch.core.spec import GraphSpec
from controller.dispatch.formats import limits
from controller.dispatch.formats.puli import PuliReader
from controller.dispatch.formats.short_form import ShortFormReader
from controller.dispatch.formats.submission import Submission
from controller.dispatch.formats.sweeps import sweep_from
from controller.errors import UsageError
from controller.garbage import uncollected
from controller.settings.schema import Settings
from controller.text import decode, parse_toml

_JSON_START = re.compile(r"\s*(\{|/[/*]|\[\s*[{\]])")


def read_graph(content: bytes, settings: Settings, options: Mapping[str, Any], now_epoch_s: float) -> GraphSpec:
    """An option that is None or empty is absent; False is a choice, and wins over the file."""
    with _reading():
        document, is_json = _read_document(content)
        return (PuliReader if is_json else ShortFormReader)(document, Submission(settings, options, now_epoch_s)).read()


def read_sweep(content: bytes, settings: Settings, options: Mapping[str, Any], now_epoch_s: float) -> GraphSpec:
    with _reading():
        return sweep_from(_read_document(content)[0], Submission(settings, options, now_epoch_s))


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        with uncollected:
            yield
    except RecursionError:
        raise UsageError(f"its lists and tables are nested too deeply; the limit is {limits.DEPTH} levels") from None


def _read_document(content: bytes) -> tuple[dict[str, Any], bool]:
    """The table, and whether it was JSON."""
    if len(content) > limits.CONTENT_BYTES:
        raise limits.TooLargeError(limits.CONTENT_BYTES, "bytes in one submission")
    text = decode(content)
    is_json = bool(_JSON_START.match(text))
    try:
        return _json(text) if is_json else _toml(text), is_json
    except ValueError as error:
        raise UsageError(f"not valid {'JSON' if is_json else 'TOML'}: {error}") from None


def _json(text: str) -> dict[str, Any]:
    # pydantic's parser is the quicker; the standard one words a fault better, and lets us find its place.
    with contextlib.suppress(ValueError):
        if isinstance(document := pydantic_core.from_json(text, allow_inf_nan=False), dict):
            return document
    constants = []

    def note(word: str) -> float:
        constants.append(word)
        return math.nan

    # The hook lets other threads run, which the parser alone would keep waiting to the end.
    document = json.loads(text, parse_constant=note, object_hook=lambda table: table)
    if not isinstance(document, dict):
        raise UsageError('the JSON should be an object, such as {"name": ..., "tasks": [...]}')
    if constants:
        raise UsageError(f"{_place_of_nan(document)}: NaN and Infinity are not numbers in JSON")
    return document


def _place_of_nan(document: dict[str, Any]) -> str:
    def search(value: Any) -> str | None:
        if not isinstance(value, dict | list):
            return "" if isinstance(value, float) and math.isnan(value) else None
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if (rest := search(inner)) is not None:
                return (f"[{key}]" if isinstance(key, int) else f".{ascii(key[:60])[1:-1]}") + rest
        return None

    return (search(document) or "a repeated key").lstrip(".")


def _toml(text: str) -> dict[str, Any]:
    if len(text) > limits.TOML_BYTES:
        raise limits.TooLargeError(limits.TOML_BYTES, "characters of TOML; JSON may be larger")
    return parse_toml(text)
