"""Times a year's report. The ledger is made up in SQL on the first run, and is used again on later ones.

python benchmarks/report.py FOLDER [--nodes 1000] [--days 365] [--thin] [--database URL [--password-file FILE]]
"""

import argparse
import datetime
import math
import statistics
import time
from pathlib import Path

import sqlalchemy as sa

from controller.ledger.database import Ledger
from controller.ledger.sum_cache import keep_sums
from controller.reports.builder import build_report
from controller.reports.formats import render
from controller.reports.request import GROUPINGS, Request
from controller.settings.schema import Settings

START_S = 1_735_686_000  # 2025 begins in Berlin
DAY_S = 86400
# Each node goes through this four times a day: 24 spans, 4 sleeps and 2 jobs. State, from, to, watts, watts saved.
ROUND = [
    ("busy", 0, 9000, 190, 0),
    ("idle", 9000, 9600, 95, 0),
    ("draining", 9600, 9620, 95, 0),
    ("halting", 9620, 9660, 110, -15),
    ("asleep", 9660, 21450, 10, 85),
    ("waking", 21450, 21600, 150, -55),
]
ROUND_S = 21600


def settings_for(arguments):
    series = arguments.folder / "prices.csv"
    if not series.exists():
        quarters = range(-96, (arguments.days + 2) * 96)
        stamps = (datetime.datetime.fromtimestamp(START_S + 900 * n, datetime.UTC).isoformat() for n in quarters)
        prices = (f"{80 + 100 * math.sin(n / 15.3):.2f}" for n in quarters)
        series.write_text("time,price EUR/MWh\n" + "".join(f"{t},{p}\n" for t, p in zip(stamps, prices, strict=True)))
    groups = [
        {"names": f"n[{first}-{min(first + 99, arguments.nodes - 1)}]", "sleep": "ssh", "wake": "wol"}
        for first in range(0, arguments.nodes, 100)
    ]
    database = {"database": arguments.database, "database_password_file": arguments.password_file}
    energy = {"timezone": "Europe/Berlin", "price": {"file": series}, "carbon": 350, "pue": 1.4}
    return Settings.model_validate(
        {"state_dir": arguments.folder, "ssh": {}, "cluster": {"engine": "sge", "nodes": groups}, "energy": energy}
        | {key: value for key, value in database.items() if value}
    )


def fill(ledger, nodes, days, is_thin):
    with ledger.reading() as connection:
        if connection.scalar(sa.text("SELECT COUNT(*) FROM sessions")):
            return
        run = connection.exec_driver_sql
        run("INSERT INTO sessions VALUES (1, 'made up', 0, '2025-01-01', '2026-01-01', '', '', 0, 0, 0, 1)")
        run(
            "CREATE TEMPORARY TABLE pattern (place INT, node VARCHAR(16), state VARCHAR(16), "
            "from_s DOUBLE, to_s DOUBLE, watts DOUBLE, saved DOUBLE)"
        )
        stays = [
            {"node": f"n{node}", "state": state, "a": a + shift_s, "b": b + shift_s, "watts": watts, "saved": saved}
            for node in range(nodes)
            for shift_s in [node * 59.0 % 3600]
            for state, a, b, watts, saved in ROUND
        ]
        connection.execute(
            sa.text("INSERT INTO pattern VALUES (:place, :node, :state, :a, :b, :watts, :saved)"),
            [stay | {"place": place} for place, stay in enumerate(stays)],
        )
        for number in range(days * DAY_S // ROUND_S):
            at_s = START_S + number * ROUND_S
            is_left_thin = is_thin and START_S + 2 * DAY_S <= at_s < START_S + (days - 2) * DAY_S
            kept = f"state = 'asleep' AND {number % 4} = 0" if is_left_thin else "1"
            for statement in (
                "INSERT INTO node_spans (session_id, cluster, number, node, state, start_s, end_s, watts, saved_watts, "
                "used_kwh, saved_kwh, unconfirmed, default_watts, source, baseline) "
                f"SELECT 1, 'main', {number * len(stays)} + place, node, state, {at_s} + from_s, {at_s} + to_s, watts, "
                "saved, watts * (to_s - from_s) / 3.6e6, saved * (to_s - from_s) / 3.6e6, 0, 0, 'configured', "
                f"CASE WHEN saved = 0 THEN '' ELSE 'configured' END FROM pattern WHERE {kept}",
                "INSERT INTO actions (session_id, time_s, cluster, node, action, reason) "
                f"SELECT 1, {at_s} + from_s, 'main', node, state, 'it is idle' FROM pattern "
                f"WHERE state = 'asleep' AND {kept}",
                "INSERT INTO boot_delays (session_id, time_s, cluster, job_id, user_name, delay_s) "
                f"SELECT 1, {at_s} + from_s, 'main', place, place % 199, CASE WHEN place % 5 = 0 THEN "
                f"(place + {number}) % 181 ELSE 0 END FROM pattern WHERE place % 12 = 0",
            ):
                connection.execute(sa.text(statement))
        run("INSERT INTO known_nodes SELECT cluster, node, MIN(start_s), MAX(end_s) FROM node_spans GROUP BY 1, 2")


def timed(what, work, times=1):
    took_s = []
    for _ in range(times):
        began_s = time.perf_counter()
        result = work()
        took_s.append(time.perf_counter() - began_s)
    print(f"{what:<32} median {statistics.median(took_s):7.2f} s, longest {max(took_s):7.2f} s", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--thin", action="store_true", help="One span for each node and day, but for the outer days.")
    parser.add_argument("--database", help="An empty MariaDB database; else SQLite in the folder.")
    parser.add_argument("--password-file")
    arguments = parser.parse_args()
    arguments.folder = arguments.folder.resolve()
    arguments.folder.mkdir(exist_ok=True)
    settings = settings_for(arguments)
    ledger, now_s = Ledger(settings), START_S + arguments.days * DAY_S + 3600
    ledger.migrate()
    timed("making the ledger", lambda: fill(ledger, arguments.nodes, arguments.days, arguments.thin))
    timed("summing what is not summed", lambda: list(keep_sums(ledger, settings)))

    def report(request):
        document = build_report(ledger, settings, request, now_s)
        render(document, "html")
        return document

    # Both ends fall within a day, so raw spans are read there.
    for by in (None, *GROUPINGS):
        whole = timed(f"the period by {by}", lambda by=by: report(Request(START_S + 30_000, now_s - 30_000, by)), 3)
    timed("all time", lambda: report(Request()), 3)
    timed("the last 30 days", lambda: report(Request(now_s - 30 * DAY_S)), 3)
    print({key: whole[key] for key in ("nodes", "jobs", "sleeps", "saved_kwh", "saved_money", "caveats")})


if __name__ == "__main__":
    main()
