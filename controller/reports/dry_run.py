"""What a dry run would have saved. The replay runs in a process of its own, so that no cycle waits for it."""

import copy
import hashlib
import json
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from typing import Any

import sqlalchemy as sa

from controller.errors import GridnapError
from controller.ledger.database import Ledger
from controller.ledger.steady_spans import whole_spans
from controller.ledger.tables import seen_jobs, seen_nodes, sessions
from controller.model.history import NodeState
from controller.settings.schema import Settings
from controller.tariffs.loading import load_rates

PATIENCE_S = 40.0  # a viewer is then told to ask again
DEADLINE_S = 3600.0
MAX_UNDER_WAY = 3
LEAST_SHOWN_KWH = 0.0005  # less is printed as 0.000
FIGURES = (
    *("jobs", "saved_kwh", "used_kwh", "always_on_kwh", "mean_boot_delay_s"),
    *("sleeps", "watched_s", "saved_money", "saved_co2_kg"),
)
_TOO_SLOW = "it takes too long; ask for a shorter period, or give the engine's job log to `gridnap replay`"

_one_at_a_time = threading.Lock()
_asking = threading.Lock()
_answers: dict[str, Future[dict[str, Any]]] = {}
_MAX_ANSWERS = 32


def would_have_saved(ledger: Ledger, settings: Settings, start_s: float, end_s: float) -> dict[str, Any] | None:
    """None if no dry run saw anything in the period. The figures are None if the replay fails; `method` says why."""
    if (extent := _extent(ledger, settings, start_s, end_s)) is None:
        return None
    if extent[1] < end_s and extent[1] - extent[0] > 86400 and extent[1] > time.time() - 3600:
        # So that whoever asks again, after a replay that outlasted their patience, asks the same.
        extent = extent[0], extent[1] // 3600 * 3600
    rates = load_rates(settings.energy)
    steps = [rate.steps(*extent) if rate else [] for rate in (rates.price, rates.carbon)]
    question = settings, *extent, *steps
    try:
        answer = _answer(hashlib.sha256(repr((ledger.name, question)).encode()).hexdigest(), question)
    except GridnapError as error:
        return {**dict.fromkeys(FIGURES), "method": [f"The dry run's jobs have not been replayed: {error}."]}
    return copy.deepcopy(answer) if answer["jobs"] or abs(answer["saved_kwh"]) >= LEAST_SHOWN_KWH else None


def _extent(ledger: Ledger, settings: Settings, start_s: float, end_s: float) -> tuple[float, float] | None:
    """From the first to the last moment in the period at which a dry run saw a node of these clusters in use."""
    with ledger.reading() as connection:
        if not sa.inspect(connection).has_table(seen_jobs.name):
            return None
        # Dry runs of earlier versions noted no jobs, and must not pass for idle ones.
        noted = sa.select(sessions.c.id).where(
            sessions.c.dry_run, sessions.c.id.in_(sa.select(seen_nodes.c.session_id))
        )
        if not (runs := connection.execute(noted).scalars().all()):
            return None
        spans = whole_spans(connection).c
        query = sa.select(sa.func.min(spans.start_s), sa.func.max(spans.end_s))
        overlaps = spans.session_id.in_(runs), spans.end_s > start_s, spans.start_s < end_s
        is_ours = spans.cluster.in_([cluster.name for cluster in settings.clusters])
        is_in_use = spans.state.in_([NodeState.IDLE.value, NodeState.BUSY.value])
        first_s, last_s = connection.execute(query.where(*overlaps, is_ours, is_in_use)).one()
    return None if first_s is None or first_s >= last_s else (max(first_s, start_s), min(last_s, end_s))


def _answer(key: str, question: tuple[Any, ...]) -> dict[str, Any]:
    with _asking:
        if key not in _answers:
            if sum(not answer.done() for answer in _answers.values()) >= MAX_UNDER_WAY:
                raise GridnapError("other replays are under way; ask again later")
            for old in [old for old, answer in _answers.items() if answer.done()][:-_MAX_ANSWERS]:
                del _answers[old]
            coming: Future[dict[str, Any]] = Future()
            threading.Thread(target=_work_out, args=[coming, question], name="replay", daemon=True).start()
            _answers[key] = coming
        answer = _answers[key]
    try:
        # A command with no daemon has nobody to leave the replay to.
        return answer.result(None if threading.current_thread() is threading.main_thread() else PATIENCE_S)
    except TimeoutError:
        raise GridnapError("that is still under way; ask again in a few minutes") from None
    except Exception:
        with _asking:
            _answers.pop(key, None)
        raise


def _work_out(answer: Future[dict[str, Any]], question: tuple[Any, ...]) -> None:
    try:
        with _one_at_a_time:
            answer.set_result(_ask_child(pickle.dumps(question)))
    except Exception as error:
        answer.set_exception(error)


def _ask_child(pickled: bytes) -> dict[str, Any]:
    # Not a fork, which would copy the locks that the daemon's threads hold. -P keeps the working folder off the path.
    command = [sys.executable, "-P", "-m", "controller.reports.dry_run_replay"]
    try:
        child = subprocess.run(command, input=pickled, capture_output=True, timeout=DEADLINE_S, check=False)
    except subprocess.TimeoutExpired:
        raise GridnapError(_TOO_SLOW) from None
    except OSError as error:
        raise GridnapError(f"its process did not start ({error})") from None
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GridnapError(last_words or f"its process ended with status {child.returncode}")
    return dict(json.loads(child.stdout))
