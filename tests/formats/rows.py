"""A day of one node, with a row for each table of the ledger."""

from controller.ledger import outbox
from controller.model import history
from controller.model.history import GaugeSample, Span
from tests.formats import RUN_KEY, START_S

_WOKEN_S = START_S + 12 * 3600
_SAMPLES = (
    GaugeSample("watts", START_S + 0.5, "main", "n1", "ipmi", "measured", 101.5, ""),
    GaugeSample("watts", START_S + 60, "main", "n1", "ipmi", "absurd", None, "65535"),
    GaugeSample("celsius", START_S, "", "", "aisle", "measured", 22.25, ""),
    GaugeSample("rpm", START_S, "main", "n1", "Fan 1", "measured", 5400.0, ""),
)
ROWS = (
    Span(1, "main", "n1", "idle", START_S, START_S + 3600, 100.0, 0.0, False, True, "default", ""),
    Span(2, "main", "n1", "asleep", START_S + 3600, _WOKEN_S - 3600, 10.0, 90.0, True, False, *["configured"] * 2),
    Span(3, "main", "n1", "waking", _WOKEN_S - 3600, _WOKEN_S, 150.0, -50.0, False, False, *["configured"] * 2, True),
    history.Checkpoint("main", _WOKEN_S),
    history.Event(START_S + 3600, "main", "n1", "asleep", "💤 it's 100% off"),
    history.BootDelay(_WOKEN_S, "main", "7", "zoë", 3600.25, "requeued"),
    history.Sample(START_S + 60, "main", 1, 2, 3, 4, 5, 100.5, 0.25, 0.125, 50.5, 0.0625, 180.0, 6, 7),
    history.GaugeBatch(0, _SAMPLES),
    history.SeenTasks(START_S, "main", 1, "6", "zoë", 2, 4, START_S - 30, 7200.0, START_S - 5, START_S + 100),
    history.SeenNode(START_S, "main", "n1", 8, 95.5),
    history.Session(START_S, _WOKEN_S, "0.1.0", "head", 42, 1, False, False),
)


def encoded():
    return [outbox.encode(RUN_KEY, row) for row in ROWS]
