"""Opens the ledger, migrates it, and writes each waiting row exactly once."""

import contextlib
import datetime
import json
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, sqlite

from controller.errors import GridnapError, UsageError
from controller.ledger import gauge_samples, outbox, tables, upkeep
from controller.model.history import JOULES_PER_KWH, GaugeSample
from controller.settings.file import read_secret
from controller.settings.schema import Settings

CONNECT_TIMEOUT_S = 5
QUERY_TIMEOUT_S = 30
MIGRATION_TIMEOUT_S = 3600  # a new index on years of spans takes minutes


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
        self._engine = self._new_engine(QUERY_TIMEOUT_S)

    def _new_engine(self, timeout_s: int) -> sa.Engine:
        if self._is_sqlite:
            return sa.create_engine(self._url, poolclass=sa.NullPool, connect_args={"timeout": QUERY_TIMEOUT_S})
        limits = {"connect_timeout": CONNECT_TIMEOUT_S, "read_timeout": timeout_s, "write_timeout": QUERY_TIMEOUT_S}
        engine = sa.create_engine(self._url, pool_pre_ping=True, connect_args=limits)
        sa.event.listen(engine, "do_connect", self._add_password)
        return engine

    @property
    def _is_sqlite(self) -> bool:
        return self._url.get_backend_name() == "sqlite"

    @property
    def name(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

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

    def check_login(self) -> None:
        if not self._is_sqlite:
            with self._transaction() as connection:
                connection.execute(sa.select(1))

    def migrate(self) -> None:
        from alembic import command, config, util

        with contextlib.suppress(OSError):
            if self._is_sqlite and not Path(self._url.database or "").exists():
                Path(self._url.database or "").touch(mode=0o600)
        self.check_login()  # a server that hangs is found out under the short deadline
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
        self._is_migrated = True

    def write(self, numbered_rows: Sequence[tuple[int, str]]) -> None:
        """Each run's last row number is stored with its rows, so sending them twice does no harm."""
        if not self._is_migrated:
            self.migrate()
        self._is_migrated = False  # after a failure, the database may be a restored or an empty one
        by_run: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        for number, text in numbered_rows:
            row = json.loads(text)
            by_run[row["run"]][number] = row
        with self.between_writes() as connection:
            for run_key, rows in by_run.items():
                self._write_run(connection, run_key, rows)
        self._is_migrated = True

    def roll_up(self, now_s: float, keep_raw_s: float, keep_hourly_s: float) -> bool:
        """One bounded batch, all or nothing. False once nothing is left to do."""
        with self._transaction() as connection:
            return gauge_samples.roll_up(connection, now_s - keep_raw_s, now_s - keep_hourly_s)

    def _write_run(self, connection: sa.Connection, run_key: str, rows: dict[int, dict[str, Any]]) -> None:
        session_id, last_row = _find_or_add_session(connection, run_key)
        by_table: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for number, row in rows.items():
            if number > last_row:
                by_table[row["table"]].append(row["values"])
        session: dict[str, Any] = {"last_row": max(last_row, *rows)}
        for values in by_table.pop(tables.sessions.name, []):
            session.update(values, start_time=_utc(values["start_s"]), end_time=_utc(values["end_s"]))
            del session["start_s"], session["end_s"]
        connection.execute(tables.sessions.update().where(tables.sessions.c.id == session_id).values(session))
        upkeep.before_writing(connection, session_id, by_table)
        if spans := by_table.pop(tables.node_spans.name, None):
            connection.execute(self._span_upsert(), [_with_energy(span) | {"session_id": session_id} for span in spans])
        batches = by_table.pop(outbox.GAUGE_BATCH, [])
        gauge_samples.add(connection, [GaugeSample(*sample) for batch in batches for sample in batch["samples"]])
        for name, listed in by_table.items():
            connection.execute(tables.metadata.tables[name].insert(), [v | {"session_id": session_id} for v in listed])

    def _span_upsert(self) -> sa.Insert:
        growing = "end_s", "watts", "saved_watts", "used_kwh", "saved_kwh"
        if self._is_sqlite:
            insert = sqlite.insert(tables.node_spans)
            keys = list(tables.node_spans.primary_key)
            return insert.on_conflict_do_update(keys, set_={name: insert.excluded[name] for name in growing})
        added = mysql.insert(tables.node_spans)
        return added.on_duplicate_key_update({name: added.inserted[name] for name in growing})


def _find_or_add_session(connection: sa.Connection, run_key: str) -> tuple[int, int]:
    table = tables.sessions
    query = sa.select(table.c.id, table.c.last_row).where(table.c.run_key == run_key)
    if connection.execute(query).first() is None:
        # Blank until the run's own row comes, which after an outage stands behind the others.
        texts, now = dict.fromkeys(["program_version", "machine_name"], ""), _utc(time.time())
        zeros = dict.fromkeys(["last_row", "pid", "num_controlled_machines", "dry_run", "simulated"], 0)
        connection.execute(table.insert().values(run_key=run_key, start_time=now, end_time=now, **texts, **zeros))
    session_id, last_row = connection.execute(query.with_for_update()).one()
    return session_id, last_row


def _with_energy(span: dict[str, Any]) -> dict[str, Any]:
    kwh_per_watt = (span["end_s"] - span["start_s"]) / JOULES_PER_KWH
    if "source" not in span:  # it has waited since before there were meters
        basis = "default" if span["default_watts"] else "configured"
        span = {**span, "source": basis if span["watts"] else "", "baseline": basis if span["saved_watts"] else ""}
    return {**span, "used_kwh": span["watts"] * kwh_per_watt, "saved_kwh": span["saved_watts"] * kwh_per_watt}


def _utc(epoch_s: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(int(epoch_s), datetime.UTC).replace(tzinfo=None)
