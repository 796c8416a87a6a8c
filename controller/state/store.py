"""The journal, and the rows that wait for the ledger. Both hold JSON that their owners write and read."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from controller.errors import GridnapError

FILE_NAME = "state.sqlite"
FORMAT_VERSION = 1
MAX_WAITING_ROWS = 5_000_000
_SCHEMA = (
    "CREATE TABLE journal (kind TEXT, cluster TEXT, name TEXT, record TEXT, PRIMARY KEY (kind, cluster, name))",
    # A row with a `replaces` key takes the place of an earlier one, so an outage does not pile up its versions.
    "CREATE TABLE outbox (number INTEGER PRIMARY KEY AUTOINCREMENT, replaces TEXT UNIQUE, row TEXT NOT NULL)",
)


class Key(NamedTuple):
    kind: str
    cluster: str
    name: str


class StateStore:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE_NAME
        self._lock = threading.Lock()
        try:
            self._path.touch(mode=0o600)
            self._database = sqlite3.connect(self._path, check_same_thread=False, isolation_level=None)
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
        except (OSError, sqlite3.Error) as error:
            raise GridnapError(f"cannot open {self._path}: {error}") from None
        with self._transaction() as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise GridnapError(f"{self._path} was written by a later gridnap (format {version}); upgrade again")
            if version == 0:
                for statement in _SCHEMA:
                    database.execute(statement)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    @staticmethod
    def exists(state_dir: Path) -> bool:
        return os.access(state_dir / FILE_NAME, os.F_OK)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                self._database.execute("BEGIN")
                yield self._database
        except sqlite3.Error as error:
            raise GridnapError(f"cannot use {self._path}: {error}") from None

    def records(self, *kinds: str) -> dict[Key, str]:
        query = f"SELECT kind, cluster, name, record FROM journal WHERE kind IN ({', '.join('?' * len(kinds))})"
        with self._transaction() as database:
            return {Key(*row[:3]): row[3] for row in database.execute(query, kinds)}

    def records_of(self, kind: str, cluster: str) -> dict[Key, str]:
        with self._transaction() as database:
            rows = database.execute("SELECT name, record FROM journal WHERE kind = ? AND cluster = ?", (kind, cluster))
            return {Key(kind, cluster, name): record for name, record in rows}

    def record(self, key: Key) -> str | None:
        with self._transaction() as database:
            query = "SELECT record FROM journal WHERE kind = ? AND cluster = ? AND name = ?"
            return next((record for (record,) in database.execute(query, key)), None)

    def write(self, records: Mapping[Key, str | None], rows: Sequence[tuple[str | None, str]]) -> None:
        """All or nothing. A record of None is deleted."""
        with self._transaction() as database:
            for key, record in records.items():
                if record is None:
                    database.execute("DELETE FROM journal WHERE kind = ? AND cluster = ? AND name = ?", key)
                else:
                    database.execute("REPLACE INTO journal VALUES (?, ?, ?, ?)", (*key, record))
            database.executemany("REPLACE INTO outbox (replaces, row) VALUES (?, ?)", rows)

    def waiting_rows(self, at_most: int) -> list[tuple[int, str]]:
        with self._transaction() as database:
            return database.execute("SELECT number, row FROM outbox ORDER BY number LIMIT ?", [at_most]).fetchall()

    def forget_rows(self, up_to_number: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM outbox WHERE number <= ?", [up_to_number])

    def drop_excess_rows(self) -> int:
        """Keeps a ledger that is away for months from filling the disk. Returns how many rows were lost."""
        with self._transaction() as database:
            excess = database.execute("SELECT count(*) FROM outbox").fetchone()[0] - MAX_WAITING_ROWS
            if excess <= 0:
                return 0
            oldest = "SELECT number FROM outbox ORDER BY number LIMIT ?"
            return database.execute(f"DELETE FROM outbox WHERE number IN ({oldest})", [excess]).rowcount

    def close(self) -> None:
        with self._lock:
            self._database.close()
