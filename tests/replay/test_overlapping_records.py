"""Records that are not independent jobs: Grid Engine's daily ones, and OAR's that share cores."""

import itertools
import json
import random

import pytest

from controller.replay.logs import oar_sharing, records
from controller.replay.logs.reading import read_log
from tests.replay.test_job_logs import T, counts, sge, shapes
from tests.support import FIXTURES

LOGS = FIXTURES / "overlapping-logs"
DAY_S = 86400


def runs(log):
    return [(job.id, job.submitted_epoch_s - T, job.run_s, job.slots) for job in log.jobs]


def lacks(log):
    words = ("advance reservations", "inner jobs", "which cores")
    return [word for word in words if any(word in note for note in log.notes)]


def colon(start_s, end_s, exit_status=-1, job=1):
    times = f":{T}:{T + start_s}:{T + end_s}:0:"
    return f"{T + end_s}:acct:" + sge(job, (T, T + start_s, T + end_s)).replace(f"{times}0:", f"{times}{exit_status}:")


def json_line(start_s, end_s, exit_status=-1, **more):
    times = {"time": end_s, "submission_time": 0, "start_time": start_s, "end_time": end_s}
    entry = {name: round((T + at_s) * 1e6) for name, at_s in times.items()}
    entry |= {"type": "acct", "job_number": 1, "task_number": 0, "slots": 2, "pe_taskid": "NONE", "failed": 0}
    return json.dumps(entry | {"exit_status": exit_status} | more)


@pytest.mark.parametrize(
    ("name", "long_s", "short_s"), [("sge-{}.txt", 145, 2), ("ocs-{}.jsonl", 188.036363, 2.044534)]
)
def test_a_real_reporting_file_gives_the_jobs_of_the_accounting_file(read, name, long_s, short_s):
    paths = LOGS / name.format("reporting"), LOGS / name.format("accounting")
    reporting, accounting = map(read_log, paths)
    assert shapes(reporting) == {"1": (long_s, 1, 3600, None), "2": (short_s, 1, None, None)}
    assert reporting.jobs == accounting.jobs == read(*(path.read_text() for path in paths)).jobs
    assert counts(reporting) == {"reporting record of another kind than acct": 14}


@pytest.mark.parametrize(
    "lines",
    [
        [colon(10, 500), colon(500, 500 + DAY_S), colon(500 + DAY_S, 100_010, 0)],
        [colon(10, 500, 2**32 - 1), colon(500, 100_010, 137)],
        [colon(10, 100_010), colon(100_010, 100_010, 0)],
        [colon(10, 100_011), colon(100_011, 100_010, 0)],
        [colon(10, 500), colon(500 + DAY_S, 100_010, 0)],
        [colon(10, 500), colon(500, 100_010, 0), sge(1, (T, T + 11, T + 100_010))],
        [colon(10, 500), colon(500, 100_010, 0)] * 2,
        [json_line(9.75, 500), json_line(500, 500 + DAY_S), json_line(10, 100_010, 0)],
        [json_line(10, 500), json_line(500, 100_010, 0), json_line(10, 500, pe_taskid="1.n2")],
    ],
    ids=["plain", "unsigned", "at midnight", "late clock", "lost day", "both files", "twice", "JSON", "JSON in parts"],
)
def test_daily_records_make_one_job_in_any_order(read, lines):
    for order in itertools.permutations(lines):
        log = read(*order)
        assert runs(log) == [("1", 0, 100_000, 2)] and records.STILL_RUNNING not in log.skipped


def test_daily_records_of_two_runs_and_of_a_job_that_has_not_ended(read):
    log = read(colon(0, 50), colon(50, 80, 99), colon(80, 200), colon(200, 300, 0), colon(0, 50, job=2))
    assert (runs(log), counts(log)) == ([("1", 0, 80, 2), ("1#2", 80, 220, 2)], {records.STILL_RUNNING: 1})


@pytest.mark.parametrize(
    ("other", "own"),
    [(f"{T}:host:n1:{T}:X:cpu=1.0", colon(0, 60, 0)), (json.dumps({"time": T, "type": "host"}), json_line(0, 60, 0))],
)
def test_a_reporting_file_may_begin_with_many_records_of_other_kinds(read, other, own):
    assert runs(read(*[other] * 2500, own)) == [("1", 0, 60, 2)]


@pytest.mark.parametrize(
    ("name", "missing"),
    [("oar-query.tsv", []), ("oar-full.json", []), ("oar-gantt.json", ["advance reservations"])],
)
def test_real_exports_of_a_reservation_a_container_and_time_sharing(name, missing):
    log = read_log(LOGS / name)
    assert shapes(log) == {"1": (6, 2, 295, 1), "2": (41, 2, 600, 1), "3": (43, 2, 600, 1)}
    assert counts(log) == {"shared its cores with another job": 2, "ran inside a container job": 1}
    assert lacks(log) == missing
    assert [job.submitted_epoch_s for job in log.jobs if job.id == "1"] == [1798749042 if missing else 1798749091]


@pytest.mark.parametrize(
    ("name", "missing", "count"),
    [("oar-old-query.tsv", ["advance reservations", "inner jobs"], 6), ("oar-jobs.tsv", ["which cores"], 5)],
)
def test_an_older_export_says_what_it_cannot_tell(name, missing, count):
    log = read_log(LOGS / name)
    assert (lacks(log), len(log.jobs)) == (missing, count)


def test_real_exports_of_oar_3():
    query, gantt = read_log(LOGS / "oar3-query.csv"), read_log(LOGS / "oar3-gantt.json")
    assert (lacks(query), lacks(gantt)) == ([], ["inner jobs"])
    # Job 4 outlasted its container by 12 s, and job 5 outlasted job 3, whose core it shared, by 22 s.
    assert {job.id: job.run_s for job in query.jobs} == {"1": 24, "2": 64, "3": 54, "4": 12, "5": 22, "6": 53}
    assert {job.id: job.slots for job in query.jobs} == {job.id: job.slots for job in gantt.jobs}
    assert [job.submitted_epoch_s for job in (*query.jobs, *gantt.jobs) if job.id == "1"] == [1798749509] * 2


def table(*jobs, kind="timesharing=*,*"):
    """Each is its start, its stop and its resources."""
    yield "job_id\tsubmission_time\tstart_time\tstop_time\ttypes\tassigned_resources"
    for number, (start_s, stop_s, resources) in enumerate(jobs, start=1):
        yield f"{number}\t{T}\t{T + start_s}\t{T + stop_s}\t{kind}\t{','.join(map(str, resources))}"


@pytest.mark.parametrize("kind", ["timesharing=user,*", "besteffort,timesharing=*,name", "placeholder=a", "allowed=a"])
@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ([(0, 100, [1, 2]), (10, 50, [1])], [("1", 0, 100, 2)]),
        ([(0, 100, [1, 2]), (10, 150, [1, 2]), (120, 300, [2, 1])], [("1", 0, 300, 2)]),
        ([(0, 100, [1, 2]), (10, 150, [1])], [("1", 0, 100, 2), ("2", 100, 50, 1)]),
        ([(0, 100, [1]), (10, 50, [1, 2, 3])], [("1", 0, 100, 1), ("2", 0, 40, 2)]),
        ([(0, 100, [1]), (10, 50, [2]), (100, 130, [1])], [("1", 0, 100, 1), ("2", 0, 40, 1), ("3", 0, 30, 1)]),
    ],
    ids=["within", "chain", "outlasts", "wider", "apart"],
)
def test_shared_cores_count_once(read, jobs, expected, kind):
    assert runs(read(*table(*jobs, kind=kind))) == expected
    assert runs(read(*table(*jobs, kind=kind), *table(*jobs, kind=kind))) == expected


def test_the_core_time_is_that_in_which_each_resource_was_in_use(read):
    chance = random.Random(15)
    for _ in range(100):
        starts_s = [chance.randrange(60) for _ in range(8)]
        jobs = [(at, at + chance.randint(1, 30), chance.sample(range(5), chance.randint(1, 3))) for at in starts_s]
        used = {(second, one) for start_s, stop_s, own in jobs for second in range(start_s, stop_s) for one in own}
        log = read(*table(*jobs))
        assert sum(job.run_s * job.slots for job in log.jobs) == len(used)
        assert log.skipped.keys() <= {oar_sharing.SHARED}


def test_an_inner_job_counts_where_its_container_does_not(read):
    assert runs(read(*table((0, 60, [1]), kind="inner=77"))) == [("1", 0, 60, 1)]
    jobs = (0, 60, [1, 2]), (10, 100, [1])
    container, inner = list(table(*jobs, kind="container")), list(table(*jobs, kind="inner=1"))
    assert runs(read(*container[:2], inner[2])) == [("1", 0, 60, 2), ("2", 60, 40, 1)]
