"""The stored formats' fixtures, which every later version must open whole. `python -m tests.formats` adds to them."""

import contextlib
import sqlite3
from pathlib import Path
from zoneinfo import ZoneInfo

from controller.allocator.policy.adaptive import stored
from controller.ledger import tables
from controller.settings.values import Table
from tests.support import FIXTURES

FOLDER = FIXTURES / "formats"
LEDGER_REVISIONS = range(1, int(tables.REVISION) + 1)
RUN_KEY = "0123456789abcdef0123456789abcdef"
START_S = 1_799_064_000.0
TOKEN_SECRET = "only-for-the-fixture"


def learned_name(version=stored.FORMAT):
    return f"learned-{version}.json"


def load_sqlite(name, path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript((FOLDER / name).read_text())


def dump_sqlite(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        [(version,)] = database.execute("PRAGMA user_version")
        return "\n".join([f"PRAGMA user_version = {version};", *database.iterdump(), ""])


def given_keys(table):
    """By their names in the file, with their values."""
    fields = type(table).model_fields.items()
    return {field.alias or name: getattr(table, name) for name, field in fields if name in table.model_fields_set}


def settings_values(value):
    """What each key of the file was taken to mean, as JSON has it."""
    if isinstance(value, Table | dict):
        inner = given_keys(value) if isinstance(value, Table) else value
        return {key: settings_values(own) for key, own in inner.items()}
    if isinstance(value, tuple | frozenset):
        return [settings_values(own) for own in (sorted(value) if isinstance(value, frozenset) else value)]
    return str(value) if isinstance(value, Path | ZoneInfo) else value
