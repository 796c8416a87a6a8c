"""Makes values fit their columns, and words an upsert for SQLite or MySQL."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, sqlite

MAX_TEXT_CHARACTERS = 16_000  # MySQL's TEXT holds 65,535 bytes, and a character takes up to four


class Clash(NamedTuple):
    """A new row whose key is taken, with the dialect's words for choosing between two values."""

    new: Any
    least: Any
    greatest: Any


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[Mapping[str, Any]],
    changes: Callable[[Clash], Mapping[str, Any]],
) -> None:
    """MySQL makes the changes in their order, and lets each see those before it."""
    statement: sa.Insert
    if connection.dialect.name == "sqlite":
        insert = sqlite.insert(table)
        changed = changes(Clash(insert.excluded, sa.func.min, sa.func.max))
        statement = insert.on_conflict_do_update(list(table.primary_key), set_=dict(changed))
    else:
        added = mysql.insert(table)
        changed = changes(Clash(added.inserted, sa.func.least, sa.func.greatest))
        statement = added.on_duplicate_key_update(list(changed.items()))
    connection.execute(statement, rows)


def fitted(table: sa.Table, values: Mapping[str, Any]) -> dict[str, Any]:
    """Users, engines and devices choose these values. Both databases get the same, and neither has cause to refuse."""
    lengths, row = _text_lengths(table), dict(values)
    for name, value in values.items():
        if isinstance(value, str) and name in lengths:
            row[name] = value[: lengths[name]].encode(errors="replace").decode().replace("\0", "")
        elif isinstance(value, float) and not math.isfinite(value):
            row[name] = None  # MySQL has no such number, and in SQLite it would spoil every sum
    return row


@functools.cache
def _text_lengths(table: sa.Table) -> dict[str, int]:
    return {own.name: own.type.length or MAX_TEXT_CHARACTERS for own in table.c if isinstance(own.type, sa.String)}
