"""Job logs of every format, as engines write them and as people pass them on."""

import bz2
import csv
import gzip
import json
import lzma
import os
import threading
from datetime import UTC, timedelta
from pathlib import Path

import pytest

from controller.errors import UsageError
from controller.replay.logs import oar, records, sacct
from controller.replay.logs.reading import read_log
from tests.support import FIXTURES, traces_folder

LOGS = FIXTURES / "logs"
NAMES = sorted(path.name for path in LOGS.iterdir() if path.name != "commands.txt")
T = 1_700_000_000
needs_samples = pytest.mark.skipif(
    "GRIDNAP_SAMPLES" not in os.environ, reason="GRIDNAP_SAMPLES names no folder of other sites' output"
)


def shapes(log):
    return {job.id: (job.run_s, job.slots, job.limit_s, job.node_count) for job in log.jobs}


def counts(log):
    return {reason.partition(",")[0]: skipped.count for reason, skipped in log.skipped.items()}


def swf(job=1, submitted=0, run=60, slots=1):
    return f"{job} {submitted} 0 {run} {slots} -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1"


def sge(job=1, times=(T, T + 10, T + 70), name="job", category="NONE", tail=":0:0"):
    when = ":".join(map(str, times))
    return (
        f"q:n1:g:bob:{name}:{job}:sge:0:{when}:0:0:{'0:' * 18}NONE:d:NONE:2:0:1.0:0.0:0.0:{category}:0.0:NONE:9.0{tail}"
    )


def test_whole_numbers_that_were_saved_with_a_point(read):
    oar_table = "job_id,submission_time,start_time,stop_time,cores", f"1.0,{T}.0,{T}.0,{T + 60}.0,2.0"
    for lines in (oar_table, ("JobID,Submit,Start,End,NCPUS", f"1.0,{T}.0,{T}.0,{T + 60}.0,2.0")):
        assert shapes(read(*lines)) == {"1": (60, 2, None, None)}


def test_swf():
    log = read_log(LOGS / "small.swf")
    assert [job[:6] for job in log.jobs] == [
        ("1", "7", T, 100, 2, 600),
        ("2", "8", T + 30, 50.5, 3, None),
        ("6", "", T + 70, 900, 8, 600),
        ("7", "7", T + 80, 20, 1, 60),
    ]
    assert counts(log) == {"no run time": 2, "no processor count": 1, "part of a preempted job": 1}
    assert log.skipped["no run time"].first_line == 11
    assert (log.format, str(log.zone), log.nodes, log.processors, log.notes) == ("SWF", "Europe/Paris", 4, 8, [])


def test_swf_with_little_or_no_header(read):
    bare = read(swf(-1, 0), swf(-1, 0), swf(-1, 90))
    assert [job.submitted_epoch_s % 86400 for job in bare.jobs] == [0, 0, 90]
    assert bare.zone is UTC and "Monday" in bare.notes[0]
    assert read(swf(1, T)).jobs[0].submitted_epoch_s == T
    odd = read(f"; UnixStartTime: {T}", "; TimeZone: -3600", "; TimeZoneString: Mars/Base", swf())
    assert odd.zone.utcoffset(None) == timedelta(hours=-1) and "Mars/Base" in odd.notes[0]


def test_grid_engine():
    log = read_log(LOGS / "sge-accounting.txt")
    assert [(job.id, job.run_s, job.slots, job.limit_s) for job in log.jobs] == [
        ("1", 2, 1, 5400),
        *((f"2.{task}", 2, 1, 600) for task in (1, 2, 3)),
        ("3", 4, 3, None),
        ("4", 2, 4, 300),
        ("5", 2, 1, None),
        ("8", 2, 1, None),
        ("10", 2, 1, 100),
        ("5#2", 2, 1, None),
    ]
    assert counts(log) == {"task within a parallel job": 3, "never started": 1, "no run time": 1}
    assert (log.format, log.zone) == ("Grid Engine accounting", None)


def test_every_generation_of_grid_engine_in_one_file(read):
    times = T, T + 10, T + 70
    entry = dict(zip(("submission_time", "start_time", "end_time"), (time * 10**6 for time in times), strict=True))
    entry |= {"job_number": 5, "owner": "bob", "slots": 2, "category": "-scope global -hard -l h_rt=5400"}
    lines = [
        sge(1, category="-l h_rt=5400", tail=""),
        sge(2, name="a:1:b\xe9", category="-l h_rt=1:30:00,s_rt=60,x=a:b -pe smp 2"),
        sge(3, category="-U staff -l h_rt=1:30:0"),
        sge(
            4, [time * 1000 for time in times], category="-l h_rt=5400", tail=":0:0:NONE:NONE:0:0:h:/w:qsub a\xffb:60.1"
        ),
        json.dumps(entry),
        json.dumps(entry | {"pe_taskid": "1.n2"}),
    ]
    log = read("\n".join(lines).encode("latin-1"))
    assert [job[:6] for job in log.jobs] == [(job, "bob", T, 60, 2, 5400) for job in "12345"]
    assert counts(log) == {"task within a parallel job": 1}


def test_a_second_run_follows_the_first_and_a_wrapped_number_is_another_job(read):
    runs = [sge(times=(T, T + 10, T + 70)), sge(times=(T, T + 90, T + 99)), sge(times=(T + 500, T + 500, T + 501))]
    log = read(*runs)
    assert [(job.id, job.submitted_epoch_s - T) for job in log.jobs] == [("1", 0), ("1#2", 70), ("1#3", 500)]
    assert read(*reversed(runs), *runs).jobs == log.jobs


def test_sacct():
    jobs, steps = read_log(LOGS / "sacct-jobs.txt"), read_log(LOGS / "sacct-steps.txt")
    assert list(shapes(jobs)) == ["1", "2", "7+0", "7+1", "9", "3_1", "3_2", "3_3", "4", "9#2"]
    assert jobs.jobs[1] == ("2", "alice", 1798226367, 2, 4, 93600, 2)
    assert jobs.jobs[8].submitted_epoch_s == 1798226375  # when it became eligible
    assert [job[1:] for job in jobs.jobs] == [job[1:] for job in steps.jobs]
    assert counts(jobs) == {"never started": 2, "no run time": 1, "still running": 1}
    assert counts(steps) == counts(jobs) | {"step of a job": 12}
    assert (jobs.zone, steps.zone) == (None, UTC)


@pytest.mark.parametrize(
    ("header", "row", "shape"),
    [
        ("JobID|Submit|Start|End|ReqCPUS", f"1|{T}|{T}|{T + 60}|2", (60, 2, None, None)),
        ("jobid|eligible|elapsed|ncpus|nnodes", f"1|{T}|1-00:00:01|1.50K|1K", (86401, 1536, None, 1024)),
        ("JobID|Submit|Eligible|Elapsed|NCPUS|Timelimit", f"1|{T}|Unknown|01:00|2|UNLIMITED", (60, 2, None, None)),
        ("JobID|Submit|ElapsedRaw|AllocTRES|Timelimit", f"1|{T}|60|gres/cpu=9,cpu=4,node=2|90", (60, 4, 5400, 2)),
        ("JobID|JobName|Submit|NCPUS|Constraints|Elapsed", f"1|a|7|{T}|2|x|y|z|00:01:00", (60, 2, None, None)),
        ("JobID,Submit,Elapsed,AllocTRES", '1,2024-01-01 09:00:00,0:01:00,"cpu=2,node=1"', (60, 2, None, 1)),
        ('"JobID"|"Submit"|"Elapsed"|"NCPUS"', f'"1"|"{T}"|"01:00"|"2"', (60, 2, None, None)),
        ("JobName|JobID|Submit|Elapsed|NCPUS", f'"a|1|{T}|01:00|2', (60, 2, None, None)),
        # The clocks went back during this one.
        (
            "JobID|Submit|Start|End|Elapsed|NCPUS",
            "1|{0}|{0}|{0}|01:00:00|1".format("2024-10-27T02:30:00"),
            (3600, 1, None, None),
        ),
    ],
)
def test_sacct_columns(read, header, row, shape):
    assert shapes(read(header, row)) == {"1": shape}


def test_joined_sacct_exports_may_differ_in_columns(read):
    log = read("JobID|Submit|Elapsed|NCPUS", f"1|{T}|01:00|2", "NCPUS|ElapsedRaw|Submit|JobID", f"4|9|{T}|2")
    assert (shapes(log), log.skipped) == ({"1": (60, 2, None, None), "2": (9, 4, None, None)}, {})


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("oar")])
def test_oar(name):
    log = read_log(LOGS / name)
    assert [job[:6] for job in log.jobs] == [
        ("1", "alice", 1798226341, 2, 1, 5400),
        ("2", "alice", 1798226342, 3, 4, 600),
        ("3", "alice", 1798226342, 2, 1, 300),
        ("4", "alice", 1798226342, 1, 6, 600),
        ("6", "alice", 1798226350, 3, 1, 600),
    ]
    assert [job.node_count for job in log.jobs] == ([None] * 5 if "jobs" in name else [1, 2, 1, 3, 1])
    assert counts(log)["still running"] == 1
    assert (log.nodes, log.processors) == ((3, 6) if "gantt" in name else (None, None))


def test_oar_3_and_odd_kinds_of_job(read):
    plain = {"user": "bob", "state": "Terminated", "submission_time": T, "start_time": T + 9, "stop_time": T + 69}
    jobs = {
        1: plain | {"id": 1, "message": "R=4,W=7200,J=P,Q=default"},
        2: plain | {"resource_id": [1, 1, 2, 2, 9, 9], "network_address": ["a"] * 4 + [""] * 2},
        3: plain | {"message": "R=1", "reservation": "Scheduled"},
        4: plain | {"message": "R=1", "types": ["inner=1"]},
        5: plain | {"message": "Job killed"},
        6: None,
    }
    log = read("perl: warning: Setting locale failed.", json.dumps(jobs))
    assert shapes(log) == {"1": (60, 4, 7200, None), "2": (60, 2, None, 1), "3": (60, 1, None, None)}
    assert log.jobs[2].submitted_epoch_s == T + 9
    assert counts(log) == {"ran inside a container job": 1, "no processor count": 1, records.UNREADABLE: 2}


def test_long_json_keeps_its_line_numbers_and_survives_a_cut(read):
    entry = {"submission_time": T, "start_time": T, "stop_time": T + 1, "message": "R=1"}
    jobs = {job: entry | {"start_time": 0 if job == 3000 else T} for job in range(1, 4001)}
    text = json.dumps({"jobs": jobs}, indent=1).replace("},\n", "},\n\n")
    log = read(text)
    assert len(log.jobs) == 3999
    assert '"3000"' in text.splitlines()[log.skipped["never started"].first_line - 1]
    cut = read(text[: text.index('"2001"') + 40].encode())
    assert len(cut.jobs) == 2000 and "cut off" in cut.notes[-1]


@pytest.mark.parametrize("indent", [None, 1])
def test_json_may_have_raw_control_characters_and_is_read_up_to_a_fault(read, indent):
    entry = {"submission_time": T, "start_time": T, "stop_time": T + 1, "message": "R=1", "command": "a\tb"}
    text = json.dumps(dict.fromkeys((1, 2, 3), entry), indent=indent).replace("\\t", "\t")
    assert list(shapes(read(text))) == ["1", "2", "3"]
    broken = read(text.replace('"3": {', '"3": {?'))
    assert (list(shapes(broken)), counts(broken)) == (["1", "2"], {records.BROKEN_JSON: 1})


def test_a_stray_byte_that_json_has_escaped_costs_only_that_letter(read):
    entry = {"submission_time": T, "start_time": T, "stop_time": T + 1, "message": "R=1"}
    users = "zo\udce9", "\\udce9", "\U0001f600"
    log = read(json.dumps({number: entry | {"owner": user} for number, user in enumerate(users, 1)}))
    assert [job.user for job in log.jobs] == ["zo?", *users[1:]]


SPELLINGS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blanks": lambda text: ("\n" + text.replace("\n", "  \r\n \t\n")).encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("name", NAMES)
def test_spelling_changes_nothing(read, name, spelling):
    clean, log = read_log(LOGS / name), read(SPELLINGS[spelling]((LOGS / name).read_text()))
    assert (log.jobs, counts(log), log.notes, log.nodes) == (clean.jobs, counts(clean), clean.notes, clean.nodes)


@pytest.mark.parametrize("name", NAMES)
def test_overlapping_exports_count_each_job_once(read, name):
    clean, log = read_log(LOGS / name), read((LOGS / name).read_text().encode("utf-8-sig") * 2)
    assert (log.jobs, log.processors) == (clean.jobs, clean.processors)
    assert counts(log) == {why: 2 * n for why, n in counts(clean).items()} | {records.REPEATED: len(clean.jobs)}


@pytest.mark.parametrize("name", NAMES)
def test_a_file_cut_anywhere_gives_some_of_its_jobs_or_a_reason(read, name):
    packed, whole = gzip.compress((LOGS / name).read_bytes()), {job[1:] for job in read_log(LOGS / name).jobs}
    for size in range(2, len(packed), 7):
        try:
            log = read(packed[:size])
        except UsageError as error:
            assert "cut off" in str(error)
        else:
            assert {job[1:] for job in log.jobs} <= whole and "cut off" in log.notes[-1]


def test_a_cut_last_line_is_told_from_other_damage(read):
    log = read(f"{sge(1)}\nnonsense\n{sge(2)[:50]}".encode())
    assert {why: s.first_line for why, s in log.skipped.items()} == {records.UNREADABLE: 2, records.CUT_OFF: 3}
    assert "last line is cut off" in log.notes[-1]


def test_a_pipe_that_gives_a_byte_at_a_time(tmp_path):
    os.mkfifo(tmp_path / "pipe")

    def trickle():
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            for byte in gzip.compress((LOGS / "small.swf").read_bytes()):
                pipe.write(bytes([byte]))

    writer = threading.Thread(target=trickle)
    writer.start()
    assert read_log(tmp_path / "pipe") == read_log(LOGS / "small.swf")
    writer.join()


def test_progress_rises_to_one(read):
    shares = []
    read(*(swf(job, job) for job in range(30_000)), progress=shares.append)
    assert len(shares) > 2 and shares == sorted(shares) and 0 < shares[0] < 0.5 and shares[-1] == 1


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (sge(99, (0, T, T + 1)), records.IMPOSSIBLE_DATE),
        (sge(99, (4102444800, 4102444800, 4102444801)), records.IMPOSSIBLE_DATE),
        (sge(99, (2**31 - 9, 2**31 - 9, 2**31 - 1)), records.STRAY),
        (sge(99, (T - 200 * 86400, T, T + 1)), records.STRAY),
        (sge(99, (T, T, T + 100 * 365 * 86400)), records.IMPOSSIBLE_RUN),
        (sge(99, (T, T, T + 200 * 86400)), records.IMPOSSIBLE_RUN),
        (sge(99, (T, T, 0)), records.IMPOSSIBLE_RUN),
        (swf(99, "nan"), records.IMPOSSIBLE_DATE),
        (swf(99, T, run="nan"), records.IMPOSSIBLE_RUN),
        (swf(99, T, slots="inf"), records.UNREADABLE),
        (swf(99, T, slots=2**32 - 2), records.IMPOSSIBLE_SIZE),
    ],
)
def test_one_absurd_record_is_left_out(read, odd, reason):
    times = range(T, T + 9 * 3600, 3600)
    log = read(odd, *(sge(at, (at, at, at + 60)) if ":" in odd else swf(at, at) for at in times))
    assert [job.submitted_epoch_s for job in log.jobs] == list(times)
    assert {why: (s.count, s.first_line) for why, s in log.skipped.items()} == {reason: (1, 1)}


def test_a_long_shutdown_is_not_absurd(read):
    assert not read(*(swf(job, T + job + (job > 5) * 200 * 86400) for job in range(10))).skipped


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "empty"),
        (gzip.compress(b"\n\n", mtime=0), "empty"),
        (b"# Version: 8.1.9\n", "only comments"),
        (b"Dear admin,\n", oar.COMMAND),
        (b'{"nodes": []}', oar.COMMAND),
        (swf().encode("utf-16"), "iconv -f UTF-16"),
        (b"PK\3\4\0\0\0\0", "unpack it"),
        (swf().encode("utf-16"), "iconv -f UTF-16"),
        (gzip.compress(swf().encode("utf-16-be"), mtime=0), "iconv -f UTF-16"),
        (b"\x1f\x8bnot gzip at all", "damaged"),
        (swf(run=0).encode(), "1 skipped, first on line 1: no run time"),
        (
            b"JobID|JobName|AllocCPUS|State\n1|a|1|COMPLETED\n",
            f"no Submit, no Elapsed column; export with: {sacct.COMMAND}",
        ),
        (b"JobID           JobName  Partition\n", sacct.COMMAND),
        (b"JobID|Submit|Elapsed|NCPUS\n1|Ystday 12:00|01:00|1\n", "SLURM_TIME_FORMAT"),
        (b'{"jobs": [{"association": {}, "time": {}}]}', sacct.COMMAND),
        (b'{"1": {"submissionTime": 1700000000, "startTime": 1700000001, "state": "Terminated"}}', "add -f"),
        (b'{"1": {"id": 1, "submission_time": 1700000000, "state": "Terminated"}}', "add -f"),
        (b"job_id,submission_time,start_time\n", "no stop_time"),
    ],
)
def test_what_cannot_be_replayed_says_why(read, tmp_path, content, said):
    with pytest.raises(UsageError) as raised:
        read(content)
    assert str(raised.value).startswith(f"{tmp_path}/log: ") and said in str(raised.value)


def test_the_manual_gives_the_commands_that_the_errors_give():
    manual = " ".join((Path(__file__).parents[2] / "docs/job-logs.md").read_text().replace("\\\n", "").split())
    assert sacct.COMMAND in manual and oar.COMMAND in manual


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(UsageError, match="cannot read the job log"):
            read_log(path)


@needs_samples
def test_other_sites_accounting():
    samples = Path(os.environ["GRIDNAP_SAMPLES"])
    log = read_log(samples / "sge-wynton.accounting.gz")
    assert (len(shapes(log)), counts(log)) == (938, {"no run time": 61, "never started": 1})
    assert shapes(log)["160"] == (12, 24, 1209600, None)
    [job] = read_log(samples / "ocs90_accounting.jsonl").jobs
    assert (job.submitted_epoch_s, job.run_s) == (1730532912.874519, 0.549601)


def test_the_archives_logs_give_the_jobs_of_the_reference():
    traces = traces_folder()
    rows = csv.DictReader((traces / "reference.tsv").read_text().splitlines(), delimiter="\t")
    for name, (nodes, jobs) in {row["trace"]: (int(row["nodes"]), int(row["jobs"])) for row in rows}.items():
        log = read_log(traces / name)
        assert (log.processors, sum(job.slots <= nodes for job in log.jobs)) == (nodes, jobs)
