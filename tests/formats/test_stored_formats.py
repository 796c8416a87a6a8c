"""Files of each format version open whole. The ledgers' turn is in test_ledger.py, which has MariaDB."""

import base64
import contextlib
import json
import sqlite3
import zlib
from types import SimpleNamespace

import pytest
from alembic.script import ScriptDirectory
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from controller.allocator.policy.adaptive import stored
from controller.allocator.policy.adaptive.budget import Budget
from controller.allocator.policy.adaptive.pool import SparePool
from controller.allocator.records import PolicyRecord
from controller.daemon.journal import Journal
from controller.daemon.notify import alerts, report_mail
from controller.daemon.tokens import Tokens
from controller.dispatch.service.storage import WorkStore
from controller.ledger import migrations, outbox, tables
from controller.ledger.database import Ledger
from controller.settings.loading import load_settings
from controller.settings.values import Table
from controller.state.store import FILE_NAME, FORMAT_VERSION, StateStore
from tests import formats

SETTINGS = sorted(path.name for path in formats.FOLDER.glob("settings-*.toml"))
STATE_VERSIONS = range(1, FORMAT_VERSION + 1)
STATES = sorted(path.stem.removeprefix("state-") for path in formats.FOLDER.glob("state-*.sql"))
LEARNED_VERSIONS = range(1, stored.FORMAT + 1)


def part_like(found, kept):
    """`found` without the fields that were added after `kept` was stored."""
    if isinstance(found, dict) and isinstance(kept, dict):
        return {key: part_like(found[key], kept[key]) for key in kept if key in found}
    if isinstance(found, list) and isinstance(kept, list) and len(found) == len(kept):
        return list(map(part_like, found, kept))
    return found


def test_each_version_of_each_format_has_its_fixture():
    assert ScriptDirectory(migrations.__path__[0]).get_heads() == [tables.REVISION]
    needed = [f"ledger-{number}.{kind}.sql" for number in formats.LEDGER_REVISIONS for kind in ("sqlite", "mariadb")]
    needed += [*(f"state-{version}.sql" for version in STATE_VERSIONS), *map(formats.learned_name, LEARNED_VERSIONS)]
    assert [name for name in needed if not (formats.FOLDER / name).exists()] == [], "run `python -m tests.formats`"


@pytest.fixture
def settings(tmp_path):
    return load_settings(formats.FOLDER / SETTINGS[0]).model_copy(update={"state_dir": tmp_path, "database": None})


def as_stored(folder, query):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as database:
        return database.execute(query).fetchall()


def opened_records(store, settings):
    """Each by its own keeper."""
    main = Journal(store, "new").records()["main"]
    work = WorkStore(store).load(settings, {"main": None}, formats.START_S, formats.START_S)
    graph = work.graphs[1]
    return {
        "cluster": [main.cluster],
        "node": [main.nodes[name] for name in sorted(main.nodes)],
        "job": list(main.jobs.values()),
        "policy": [main.policy],
        "token": [Tokens(store).find(formats.TOKEN_SECRET)],
        "alerts": [alerts.Alerts([SimpleNamespace(key="waiting key", name="")], store)._record],
        "mail": [report_mail._stored(store)],
        "board": [work.record],
        "graph": list(work.records.values()),
        "spec": [graph.spec],
        "command": [graph.commands[number] for number in sorted(graph.commands)],
        "run": [run.record for run in work.runs.values()],
        "data": list(work.data.values()),
        "priority": list(work.priorities.values()),
        "raised": list(work.raised.values()),
    }


@pytest.mark.parametrize("name", STATES)
def test_a_state_file_of_each_version_opens_whole(tmp_path, settings, name):
    formats.load_sqlite(f"state-{name}.sql", tmp_path / FILE_NAME)
    version = int(name.partition("-")[0])
    assert as_stored(tmp_path, "PRAGMA user_version") == [(version,)]
    kept = {}
    for kind, text in as_stored(tmp_path, "SELECT kind, record FROM journal ORDER BY kind, name"):
        kept.setdefault(kind, []).append(
            json.loads(zlib.decompress(base64.b64decode(text)) if kind == "spec" else text)
        )
    found = to_jsonable_python(opened_records(StateStore(tmp_path), settings))
    assert found.keys() == kept.keys()
    if version == 1:  # its nodes had another shape, which test_nodes_of_version_1.py follows
        assert len(found.pop("node")) == len(kept.pop("node"))
    assert part_like(found, kept) == kept


@pytest.mark.parametrize("version", STATE_VERSIONS)
def test_the_rows_that_wait_in_a_state_file_of_each_version_reach_the_ledger_whole(tmp_path, settings, version):
    formats.load_sqlite(f"state-{version}.sql", tmp_path / FILE_NAME)
    waiting, ledger = StateStore(tmp_path).waiting_rows(100), Ledger(settings)
    ledger.write(waiting)
    with ledger.reading() as connection:
        found = {
            name: [dict(row) for row in connection.execute(table.select()).mappings()]
            for name, table in tables.metadata.tables.items()
        }
    assert [name for name, rows in found.items() if not rows] == ["steady_spans", "checkpoints", "report_sums"]
    for row in (outbox.decode(text) for _, text in waiting):
        expected = [(row.table, row.values)]
        if row.table == outbox.GAUGE_BATCH:
            keys = "time_s", "cluster", "node", "sensor", "status"
            expected = [
                (tables.gauge_tables[unit].name, {**dict(zip(keys, rest, strict=True)), unit: value, "detail": detail})
                for unit, *rest, value, detail in row.values["samples"]
            ]
        elif row.table == "sessions":
            lasted = found["sessions"][0]["end_time"] - found["sessions"][0]["start_time"]
            assert lasted.total_seconds() == row.values.pop("end_s") - row.values.pop("start_s")
        for table, values in expected:
            assert values in [part_like(own, values) for own in found[table]]


@pytest.mark.parametrize("version", LEARNED_VERSIONS)
def test_what_the_policy_learned_in_each_format_opens_whole(version):
    record = TypeAdapter(PolicyRecord).validate_json((formats.FOLDER / formats.learned_name(version)).read_text())
    [pool_record] = record.pools
    budget = Budget(20.0, record.budget)
    pool = SparePool(budget, pool_record.learned)
    assert pool.is_trained
    for text, opened in (record.budget, budget), (pool_record.learned, pool):
        kept = json.loads(text)
        assert kept.pop("format") == version
        found, forecast = json.loads(opened.learned()), kept.get("forecast")
        if forecast and forecast["network"] != found["forecast"]["network"]:
            del kept["forecast"]  # corrections to an earlier network, which are meant to be learned again
        elif forecast:  # each saving pads the evidence a little, so it is compared as it was read
            evidence = pool._forecast._evidence.trace(axis1=1, axis2=2).sum()
            assert evidence == pytest.approx(sum(root**2 for root in forecast.pop("evidence_roots")))
        assert part_like(found, kept) == kept


@pytest.mark.parametrize("name", SETTINGS)
def test_earlier_settings_mean_what_they_did(name):
    path = formats.FOLDER / name
    kept = json.loads(path.with_suffix(".json").read_text())
    assert part_like(formats.settings_values(load_settings(path)), kept) == kept


def tables_in(value):
    if isinstance(value, Table):
        yield value
        value = tuple(formats.given_keys(value).values())
    for part in value if isinstance(value, tuple) else ():
        yield from tables_in(part)


def test_every_setting_is_in_a_fixture():
    given = [table for name in SETTINGS for table in tables_in(load_settings(formats.FOLDER / name))]
    used = {(type(table).__name__, name) for table in given for name in table.model_fields_set}
    known = {(type(table).__name__, name) for table in given for name in type(table).model_fields}
    assert known - used == set(), "add each to a settings fixture, as tests/fixtures/README.md says"
