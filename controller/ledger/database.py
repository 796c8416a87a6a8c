"""Opens the ledger, migrates it, and writes each waiting row exactly once."""

import contextlib
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from controller.errors import GridnapError, UsageError
from controller.ledger import gauge_samples, outbox, row_writer, small_pages, tables
from controller.ledger.write_ahead_log import WriteAheadLog
from controller.model.history import Event
from controller.settings.file import read_secret
from controller.settings.schema import Settings

CONNECT_TIMEOUT_S = 5
QUERY_TIMEOUT_S = 30
MIGRATION_TIMEOUT_S = 3600  # a new index on years of spans takes minutes
# Whatever the server's defaults. If the network parts in mid-write, the server would keep our locks for hours.
_MYSQL_SESSION = {
    "charset": "utf8mb4",
    "init_command": "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', wait_timeout = 600",
}

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._is_migrated = False
        self._writing = threading.Lock()
        try:
            default = sa.URL.create("sqlite", database=str(settings.state_dir / "ledger.sqlite"))
            self._url = sa.make_url(settings.database or default)
        except (sa.exc.ArgumentError, ValueError):
            raise UsageError('database: not a URL such as "mysql+pymysql://user@host:3306/database"') from None
        self._log = WriteAheadLog(Path(self._url.database or "")) if self._is_sqlite else None
        self._engine = self._new_engine(QUERY_TIMEOUT_S)

    def _new_engine(self, timeout_s: int) -> sa.Engine:
        if self._is_sqlite:
            engine = sa.create_engine(self._url, poolclass=sa.NullPool, connect_args={"timeout": QUERY_TIMEOUT_S})
            sa.event.listen(engine, "do_connect", self._prepare_file)
            sa.event.listen(engine, "connect", small_pages.on_connect)
            return engine
        limits = {"connect_timeout": CONNECT_TIMEOUT_S, "read_timeout": timeout_s, "write_timeout": QUERY_TIMEOUT_S}
        engine = sa.create_engine(self._url, pool_pre_ping=True, connect_args={**limits, **_MYSQL_SESSION})
        sa.event.listen(engine, "do_connect", self._add_password)
        return engine

    @property
    def _is_sqlite(self) -> bool:
        return self._url.get_backend_name() == "sqlite"

    @property
    def name(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    def _prepare_file(self, *_: object) -> None:
        if self._log:
            self._log.drop_if_orphaned()
        with contextlib.suppress(OSError):  # SQLite would make a missing one readable by all
            Path(self._url.database or "").touch(mode=0o600, exist_ok=False)

    def _add_password(self, _dialect: object, _record: object, _args: object, parameters: dict[str, Any]) -> None:
        if self._settings.database_password_file:
            parameters["password"] = read_secret(self._settings.database_password_file).encode()

    @contextlib.contextmanager
    def _transaction(self, engine: sa.Engine | None = None) -> Iterator[sa.Connection]:
        try:
            with (engine or self._engine).begin() as connection:
                yield connection
        except (sa.exc.SQLAlchemyError, OSError, RuntimeError, TypeError) as error:
            # The driver's own message: SQLAlchemy's would add the statement and its values.
            raise GridnapError(f"the ledger {self.name}: {getattr(error, 'orig', None) or error}") from None

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        if self._is_sqlite and not Path(self._url.database or "").exists():
            raise GridnapError(f"there is no ledger at {self._url.database} yet; `gridnap run` makes it")
        with self._transaction() as connection:
            if not sa.inspect(connection).has_table(tables.samples.name):
                raise GridnapError(f"the ledger {self.name} has no tables yet; `gridnap run` makes them")
            yield connection

    @contextlib.contextmanager
    def between_writes(self) -> Iterator[sa.Connection]:
        """A transaction that no `write` overlaps, whatever the database's isolation level."""
        with self._writing, self._transaction() as connection:
            yield connection

    def keep_open(self) -> None:
        """For one who writes again and again, until `close`."""
        if self._log:
            self._log.keep()

    def close(self) -> None:
        if self._log:
            self._log.end()

    def check_login(self) -> None:
        if not self._is_sqlite:
            with self._transaction() as connection:
                connection.execute(sa.select(1))

    def migrate(self) -> None:
        if self._revision() != tables.REVISION:  # asked under the short deadline, which finds out a server that hangs
            self._upgrade()
            if self._is_sqlite:
                small_pages.convert(Path(self._url.database or ""))
        self._is_migrated = True

    def _revision(self) -> str | None:
        with self._transaction() as connection:
            if not sa.inspect(connection).has_table(tables.VERSION_TABLE):
                return None
            return connection.scalar(sa.select(sa.table(tables.VERSION_TABLE, sa.column("version_num", sa.String))))

    def _upgrade(self) -> None:
        from alembic import command, config, util

        patient = self._new_engine(MIGRATION_TIMEOUT_S)
        with contextlib.ExitStack() as stack:
            stack.callback(patient.dispose)
            connection = stack.enter_context(self._transaction(patient))
            alembic = config.Config(attributes={"connection": connection})
            alembic.set_main_option("script_location", "controller.ledger:migrations")
            try:
                command.upgrade(alembic, "head")
            except util.CommandError as error:
                raise GridnapError(f"the ledger {self.name} was written by a later gridnap: {error}") from None

    def write(self, numbered_rows: Sequence[tuple[int, str]]) -> None:
        """Sending rows twice does no harm."""
        if not self._is_migrated:
            self.migrate()
        self._is_migrated = False  # after a failure, the database may be a restored or an empty one
        self._write_around_refusals(numbered_rows)
        self._is_migrated = True

    def _write_around_refusals(self, numbered_rows: Sequence[tuple[int, str]]) -> None:
        """Halving finds a row that is refused for good. An entry in the event log takes its place, and quotes it."""
        try:
            self._write_together(numbered_rows)
        except row_writer.RefusedError as refusal:
            if half := len(numbered_rows) // 2:
                self._write_around_refusals(numbered_rows[:half])
                self._write_around_refusals(numbered_rows[half:])
            elif row := outbox.decode(text := numbered_rows[0][1]):
                entry = Event(time.time(), "", "", "ledger-error", f"a row was refused: {refusal}: {text}")
                self._write_together([(numbered_rows[0][0], outbox.encode(row.run_key, entry)[1])])
                log.error("the ledger refused a row of %s, and has it in its event log: %s", row.table, refusal)

    def _write_together(self, numbered_rows: Sequence[tuple[int, str]]) -> None:
        by_run: dict[str, dict[int, outbox.Waiting]] = defaultdict(dict)
        for number, text in numbered_rows:
            if row := outbox.decode(text):
                by_run[row.run_key][number] = row
            else:
                log.error("a row that waited for the ledger is damaged, and is left out: %.1000r", text)
        with self.between_writes() as connection:
            for run_key, rows in by_run.items():
                row_writer.write_run(connection, run_key, rows)

    def roll_up(self, now_s: float, keep_raw_s: float, keep_hourly_s: float) -> bool:
        """One bounded batch, all or nothing. False once nothing is left to do."""
        with self._transaction() as connection:
            return gauge_samples.roll_up(connection, now_s - keep_raw_s, now_s - keep_hourly_s)
