"""What a dry run would have saved. The replay runs in a process of its own, so that no cycle waits for it."""

import copy
import hashlib
import json
import pickle
import subprocess
import sys
import threading
import time
from typing import Any

import sqlalchemy as sa

from controller.errors import GridnapError
from controller.ledger.database import Ledger
from controller.ledger.seen_jobs import seen_jobs, seen_nodes
from controller.ledger.tables import node_spans, sessions
from controller.settings.schema import Settings
from controller.tariffs.loading import load_rates

DEADLINE_S = 40.0  # the control socket's client waits 60 s for the whole report
FIGURES = (
    *("jobs", "saved_kwh", "used_kwh", "always_on_kwh", "mean_boot_delay_s"),
    *("sleeps", "watched_s", "saved_money", "saved_co2_kg"),
)
_TOO_SLOW = "it takes too long; ask for a shorter period, or give the engine's job log to `gridnap replay`"

_one_at_a_time = threading.Lock()
_answers: dict[str, dict[str, Any]] = {}
_MOST_ANSWERS = 32


def would_have_saved(ledger: Ledger, settings: Settings, start_s: float, end_s: float) -> dict[str, Any] | None:
    """None if no dry run overlaps the period. The figures are None if the replay fails, and `method` says why."""
    if (extent := _extent(ledger, start_s, end_s)) is None:
        return None
    rates = load_rates(settings.energy)
    steps = [rate.steps(*extent) if rate else [] for rate in (rates.price, rates.carbon)]
    question = settings, *extent, *steps
    try:
        return copy.deepcopy(_answer(hashlib.sha256(repr((ledger.name, question)).encode()).hexdigest(), question))
    except GridnapError as error:
        return {**dict.fromkeys(FIGURES), "method": [f"The dry run's jobs could not be replayed: {error}."]}


def _extent(ledger: Ledger, start_s: float, end_s: float) -> tuple[float, float] | None:
    """From the first to the last moment of a dry run in the period."""
    spans = node_spans.c
    with ledger.reading() as connection:
        if not sa.inspect(connection).has_table(seen_jobs.name):
            return None
        # Dry runs of earlier versions noted no jobs, and must not pass for idle ones.
        noted = sa.select(sessions.c.id).where(
            sessions.c.dry_run, sessions.c.id.in_(sa.select(seen_nodes.c.session_id))
        )
        if not (runs := connection.execute(noted).scalars().all()):
            return None
        query = sa.select(sa.func.min(spans.start_s), sa.func.max(spans.end_s))
        overlaps = spans.session_id.in_(runs), spans.end_s > start_s, spans.start_s < end_s
        first_s, last_s = connection.execute(query.where(*overlaps)).one()
    return None if first_s is None or first_s >= last_s else (max(first_s, start_s), min(last_s, end_s))


def _answer(key: str, question: tuple[Any, ...]) -> dict[str, Any]:
    if known := _answers.get(key):
        return known
    give_up_at = time.monotonic() + DEADLINE_S
    if not _one_at_a_time.acquire(timeout=DEADLINE_S):
        raise GridnapError("other replays are under way; ask again in a minute")
    try:
        if key not in _answers:
            _answers[key] = _ask_child(question, give_up_at - time.monotonic())
        if len(_answers) > _MOST_ANSWERS:
            del _answers[next(iter(_answers))]
        return _answers[key]
    finally:
        _one_at_a_time.release()


def _ask_child(question: tuple[Any, ...], timeout_s: float) -> dict[str, Any]:
    # Not a fork, which would copy the locks that the daemon's threads hold. -P keeps the working folder off the path.
    command = [sys.executable, "-P", "-m", "controller.reports.dry_run_replay"]
    try:
        child = subprocess.run(
            command, input=pickle.dumps(question), capture_output=True, timeout=timeout_s, check=False
        )
    except subprocess.TimeoutExpired:
        raise GridnapError(_TOO_SLOW) from None
    except OSError as error:
        raise GridnapError(f"its process did not start ({error})") from None
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GridnapError(last_words or f"its process ended with status {child.returncode}")
    return dict(json.loads(child.stdout))
