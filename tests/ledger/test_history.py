"""The page's charts and event log, on SQLite and on a real MariaDB."""

from controller.ledger import history
from controller.model.history import Event, GaugeBatch, GaugeSample, Sample
from tests.ledger.test_ledger import SESSION, START_S, ledger, mariadb, mariadb_server, numbered, span  # noqa: F401


def sample(minute, cluster, watts):
    return Sample(START_S + 60 * minute, cluster, 2, 1, 3, 5, 4, watts, 0, 0, saved_watts=85)


def test_curves_sum_the_clusters_and_leave_a_gap_where_nobody_watched(ledger):  # noqa: F811
    rows = [sample(minute, "main", 200) for minute in (0.9, 2.01, 3, 7)] + [
        sample(m, "other", 50) for m in (0, 1, 2, 3)
    ]
    ledger.write(numbered([SESSION, *rows]))
    hour = history.site_curves(ledger, history.Grid.over(START_S, START_S + 7 * 60), "")
    assert hour["watts"] == [250, 250, 250, 250, 250, None, None, 200]
    assert (hour["always_on_watts"][0], hour["slots_wasted"][0], len(hour["time_s"])) == (420, 10, 8)
    year = history.site_curves(ledger, history.Grid.over(START_S - 366 * 86400, START_S + 600), "other")
    assert ({*year["watts"]}, len(year["watts"]) <= history.POINTS + 1) == ({50, None}, True)


def test_a_nodes_history(ledger):  # noqa: F811
    spans = [
        ("idle", 0, 1, 100),
        ("idle", 1, 2, 110),
        ("asleep", 2, 3, 10),
        ("waking", 3, 3.25, 150),
        ("busy", 3.25, 4, 200),
    ]
    fans = [
        GaugeSample("rpm", START_S + at_s, "main", "n1", "Fan 1", "measured", rpm, "")
        for at_s, rpm in ((5, 1), (55, 3))
    ]
    wrong = GaugeSample("rpm", START_S + 9, "main", "n1", "Fan 1", "absurd", None, "1e9")
    rows = [span(number, *own, 0) for number, own in enumerate(spans)]
    ledger.write(numbered([SESSION, *rows, GaugeBatch(1, (*fans, wrong))]))
    found = history.node_history(ledger, history.Grid(START_S, START_S + 4.5 * 3600, 3600), "n1")
    assert [stay["state"] for stay in found["timeline"]] == ["idle", "asleep", "waking", "busy"]
    assert found["watts"] == [100, 110, 10, 187.5, None]
    assert found["boots"] == [{"start_s": START_S + 3 * 3600, "seconds": 900, "then": "busy"}]
    assert found["sensors"]["rpm"] == [{"sensor": "Fan 1", "values": [2, None, None, None, None]}]


def test_events_by_kind_and_by_text(ledger):  # noqa: F811
    said = {"asleep": "100% idle", "wake-failed": "no_answer", "order-hold": "by Zoë", "repaired": "it answers"}
    ledger.write(numbered([SESSION, *(Event(START_S, "main", "n1", *pair) for pair in said.items())]))

    def actions(**filters):
        wanted = {"cluster": "", "node": "n1", "kind": "", "search": "", "before": None, "limit": 9} | filters
        return [event["action"] for event in history.list_events(ledger, **wanted)]

    by_kind = {kind: actions(kind=kind) for kind in history.EVENT_KINDS}
    assert by_kind == {
        "trouble": ["wake-failed"],
        "order": ["order-hold"],
        "power": ["wake-failed", "asleep"],
        "repair": ["repaired"],
    }
    assert [actions(search=text) for text in ("%", "_", "zoë")] == [["asleep"], ["wake-failed"], ["order-hold"]]
    assert actions(before=4, limit=2) == ["order-hold", "wake-failed"]
