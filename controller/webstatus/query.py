"""Reads a request's query string, and builds pages of lists."""

from collections.abc import Collection
from typing import Any
from urllib.parse import urlencode

import flask

from controller.errors import UsageError

DEFAULT_LIMIT, MAX_LIMIT = 100, 1000
MAX_TEXT_CHARACTERS = 255
_LARGEST_NUMBER = 10**15


def allow_only(*known: str) -> None:
    """A misspelled filter would otherwise pass for one that matches everything."""
    if unknown := [name for name in flask.request.args if name not in known]:
        raise UsageError(f"{unknown[0][:40]}: no such parameter; this takes {', '.join(known) or 'none'}")


def text(name: str) -> str:
    value = flask.request.args.get(name, "").strip()
    if len(value) > MAX_TEXT_CHARACTERS or "\0" in value:
        raise UsageError(f"{name}: give plain text of at most {MAX_TEXT_CHARACTERS} characters")
    return value


def choice(name: str, choices: Collection[str], default: str = "") -> str:
    if (value := text(name).lower()) and value not in choices:
        raise UsageError(f"{name}: {value!r} is not one of {', '.join(choices)}")
    return value or default


def flag(name: str) -> bool:
    return choice(name, ("true", "false")) == "true"


def number(name: str, least: int = 0, most: int = _LARGEST_NUMBER) -> int | None:
    if not (value := text(name)):
        return None
    if not (value.isascii() and value.isdecimal() and least <= int(value) <= most):
        raise UsageError(f"{name}: {value!r} is not a whole number from {least} to {most}")
    return int(value)


def limit() -> int:
    return number("limit", 1, MAX_LIMIT) or DEFAULT_LIMIT


def offset() -> int:
    return number("offset") or 0


def link(**changes: int) -> str:
    """Relative, so that it holds behind any proxy."""
    return f"{flask.request.path.rpartition('/')[2]}?{urlencode({**flask.request.args.to_dict(), **changes})}"


def page(items: list[Any], total: int) -> dict[str, Any]:
    end = offset() + limit()
    return {"items": items, "total": total, "next": link(offset=end) if end < total else None}
