"""The journal, and the rows that wait for the ledger. Both hold JSON that their owners write and read."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from controller.errors import GridnapError

FILE_NAME = "state.sqlite"
FORMAT_VERSION = 2  # 1 had flat records of nodes, which `daemon/journal.py` still reads
MAX_WAITING_ROWS = 5_000_000
MOST_SENT_ROWS_KEPT = 100
# A short log is soon written over, which costs the file system less than one that grows.
SHORT_LOG = "PRAGMA wal_autocheckpoint = 100"
_SCHEMA = (
    "CREATE TABLE journal (kind TEXT, cluster TEXT, name TEXT, record TEXT, PRIMARY KEY (kind, cluster, name))",
    # A row with a `replaces` key takes the place of an earlier one, so an outage does not pile up its versions.
    "CREATE TABLE outbox (number INTEGER PRIMARY KEY AUTOINCREMENT, replaces TEXT UNIQUE, row TEXT NOT NULL)",
)
# In place: a REPLACE would write the index too.
_PUT_RECORD = (
    "INSERT INTO journal VALUES (?, ?, ?, ?) ON CONFLICT (kind, cluster, name) DO UPDATE SET record = excluded.record"
)
# Before it reads, SQLite makes a file for the index of its log. These say that it could not.
_NO_ROOM = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_WRITE


class Key(NamedTuple):
    kind: str
    cluster: str
    name: str


class StateStore:
    """It opens and reads on a full or read-only disk too, so that a daemon can start there and wake its sleepers."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE_NAME
        self._lock = threading.Lock()
        self._is_open = False
        self._sent_up_to = self._deleted_up_to = 0  # numbers of rows
        self._read("PRAGMA user_version")

    @staticmethod
    def exists(state_dir: Path) -> bool:
        return os.access(state_dir / FILE_NAME, os.F_OK)

    @property
    def _is_read_only(self) -> bool:
        return os.access(self._path.parent, os.X_OK) and not os.access(self._path.parent, os.W_OK)

    def _opened(self) -> sqlite3.Connection:
        if not self._is_open:
            if self._is_read_only:  # SQLite would open it for reading only, and for good
                raise GridnapError(f"cannot use {self._path}: its folder is read-only")
            self._path.touch(mode=0o600)
            with contextlib.ExitStack() as on_failure:
                database = sqlite3.connect(self._path, check_same_thread=False, isolation_level=None)
                on_failure.callback(database.close)
                is_new = not self._version(database)
                database.execute("PRAGMA journal_mode = WAL")
                database.execute("PRAGMA synchronous = FULL")
                database.execute(SHORT_LOG)
                if is_new:
                    self._make_tables(database)
                on_failure.pop_all()
            self._database, self._is_open = database, True
        return self._database

    def _version(self, database: sqlite3.Connection) -> int:
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise GridnapError(f"{self._path} was written by a later gridnap (format {version}); upgrade again")
        return version

    def _make_tables(self, database: sqlite3.Connection) -> None:
        with database:
            database.execute("BEGIN IMMEDIATE")
            if not self._version(database):  # or another has just made them
                for statement in _SCHEMA:
                    database.execute(statement)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            cause = "its disk is full, or failing" if _lacks_room(error) else getattr(error, "strerror", error)
            cause = "its folder is read-only" if self._is_read_only and self._is_open else cause
            raise GridnapError(f"cannot use {self._path}: {cause}") from None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._using(), self._opened() as database:
            database.execute("BEGIN IMMEDIATE")  # one that began by reading would not wait for another writer
            yield database

    def _read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._using():
            if not self._is_open and self._is_read_only:
                return self._read_without_writing(query, parameters)
            try:
                return self._opened().execute(query, parameters).fetchall()
            except sqlite3.Error as error:
                if self._is_open or not _lacks_room(error):
                    raise
            with contextlib.closing(sqlite3.connect(self._path)) as alone:
                alone.execute("PRAGMA locking_mode = EXCLUSIVE")  # which keeps that index in memory
                return alone.execute(query, parameters).fetchall() if self._version(alone) else []

    def _read_without_writing(self, query: str, parameters: Sequence[object]) -> list[Any]:
        """No connection is kept, so writing begins again once the folder allows it."""
        if not self._path.exists():
            return []
        if not os.access(self._path, os.R_OK):
            raise GridnapError(f"cannot open {self._path}: permission denied")
        # SQLite would make a log that is missing, and an immutable file's log is not read.
        has_log = self._path.with_name(f"{FILE_NAME}-wal").exists()
        options = "mode=ro&vfs=unix-none" if has_log else "immutable=1"
        with contextlib.closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?{options}", uri=True)) as alone:
            alone.execute("PRAGMA locking_mode = EXCLUSIVE")
            return alone.execute(query, parameters).fetchall() if self._version(alone) else []

    def records(self, *kinds: str) -> dict[Key, str]:
        query = f"SELECT kind, cluster, name, record FROM journal WHERE kind IN ({', '.join('?' * len(kinds))})"
        return {Key(*row[:3]): row[3] for row in self._read(query, kinds)}

    def records_of(self, kind: str, cluster: str) -> dict[Key, str]:
        rows = self._read("SELECT name, record FROM journal WHERE kind = ? AND cluster = ?", (kind, cluster))
        return {Key(kind, cluster, name): record for name, record in rows}

    def record(self, key: Key) -> str | None:
        rows = self._read("SELECT record FROM journal WHERE kind = ? AND cluster = ? AND name = ?", key)
        return next((record for (record,) in rows), None)

    def write(self, records: Mapping[Key, str | None], rows: Sequence[tuple[str | None, str]]) -> None:
        """All or nothing. A record of None is deleted."""
        with self._transaction() as database:
            # Not when it is opened, or a mere `check` would lock an earlier daemon out.
            if self._version(database) < FORMAT_VERSION:
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for key, record in records.items():
                if record is None:
                    database.execute("DELETE FROM journal WHERE kind = ? AND cluster = ? AND name = ?", key)
                else:
                    database.execute(_PUT_RECORD, (*key, record))
            if (sent_up_to := self._sent_up_to) > self._deleted_up_to:
                database.execute("DELETE FROM outbox WHERE number <= ?", [sent_up_to])
            database.executemany("REPLACE INTO outbox (replaces, row) VALUES (?, ?)", rows)
        self._deleted_up_to = sent_up_to

    def waiting_rows(self, at_most: int) -> list[tuple[int, str]]:
        query = "SELECT number, row FROM outbox WHERE number > ? ORDER BY number LIMIT ?"
        return self._read(query, [self._sent_up_to, at_most])

    def forget_rows(self, up_to_number: int) -> None:
        """A few are left for the next write to delete. If a crash comes first, the ledger knows that it has them."""
        self._sent_up_to = up_to_number
        if up_to_number - self._deleted_up_to > MOST_SENT_ROWS_KEPT:
            self.delete_sent_rows()

    def delete_sent_rows(self) -> None:
        if self._sent_up_to > self._deleted_up_to:
            self.write({}, ())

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
            if self._is_open:
                self._database.close()


def _lacks_room(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", None) in _NO_ROOM
