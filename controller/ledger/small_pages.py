"""A SQLite ledger has small pages, since each minute's rows change one in some ten tables and indexes."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

from controller.state.store import SHORT_LOG

PAGE_BYTES = 1024
MOST_BYTES_TO_CONVERT = 250_000_000  # reports wait meanwhile
ROOM_FACTOR = 4  # SQLite makes two copies, and the journal on that disk must still find room


def on_connect(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")  # which holds only for a new file
    connection.execute(SHORT_LOG)


def convert(path: Path) -> None:
    """A file that an earlier version made is written anew, all or nothing. It also works as it is."""
    with contextlib.suppress(OSError, sqlite3.Error):
        if path.stat().st_size <= min(MOST_BYTES_TO_CONVERT, shutil.disk_usage(path).free / ROOM_FACTOR):
            with contextlib.closing(sqlite3.connect(path)) as connection:
                if connection.execute("PRAGMA page_size").fetchone() != (PAGE_BYTES,):
                    connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")
                    connection.execute("VACUUM")
