"""From bytes to a table, in JSON or in TOML."""

import contextlib
import json
import math
import re
from typing import Any

import pydantic_core

from controller.dispatch.formats import limits
from controller.errors import UsageError
from controller.text import decode, parse_toml

_JSON_START = re.compile(r"\s*(\{|/[/*]|\[\s*[{\]])")


def read_document(content: bytes) -> tuple[dict[str, Any], bool]:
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
