"""Keeps a SQLite ledger in WAL mode while the daemon runs, which halves what a write costs, and lets reports read on.

At a clean stop it is one file again, which can be copied, and read on a full or read-only disk.
"""

import contextlib
import sqlite3
import threading
from pathlib import Path


class WriteAheadLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._holder: sqlite3.Connection | None = None  # the last connection to close would write the log back
        self._inode: int | None = None

    def keep(self) -> None:
        """If it cannot be had just now, as while a report reads, the ledger is written without."""
        self.drop_if_orphaned()
        with self._lock, contextlib.suppress(sqlite3.Error), contextlib.ExitStack() as on_failure:
            if self._holder is None and (inode := self._present_inode()):
                holder = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
                on_failure.callback(holder.close)
                holder.execute("PRAGMA journal_mode = WAL").fetchall()
                holder.execute("PRAGMA user_version").fetchall()  # which opens the log
                self._holder, self._inode = holder, inode
                on_failure.pop_all()

    def drop_if_orphaned(self) -> None:
        """Someone has removed or replaced the ledger. The old file's log would damage the new one."""
        with self._lock:
            if self._holder and self._present_inode() != self._inode:
                with contextlib.suppress(sqlite3.Error), contextlib.closing(self._holder) as holder:
                    holder.execute("PRAGMA wal_checkpoint")  # so that a file that was moved away is whole
                self._holder = None
                for ending in ("-wal", "-shm"):
                    Path(f"{self._path}{ending}").unlink(missing_ok=True)

    def end(self) -> None:
        self.drop_if_orphaned()
        with self._lock:
            if self._holder:
                with contextlib.suppress(sqlite3.Error), contextlib.closing(self._holder) as holder:
                    holder.execute("PRAGMA journal_mode = DELETE")
                self._holder = None

    def _present_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None
        except OSError:  # which does not show that it is gone, so its log must stay
            return self._inode
