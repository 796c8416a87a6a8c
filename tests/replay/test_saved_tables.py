"""Tables of jobs whose values hold the separator or a line break, or whose numbers a spreadsheet has grouped."""

import csv
import io

import pytest

from controller.errors import UsageError
from controller.replay.logs import numbers, records, sacct, table
from tests.replay.test_job_logs import T, counts, shapes

PLAIN = {"JobID": "1", "User": "bob", "Submit": T, "ElapsedRaw": 60, "NCPUS": 4, "NNodes": 2, "State": "COMPLETED"}
SHAPE = 60, 4, None, 2
SEPARATORS = ["|", ",", ";", "\t", "@", "^|^", ";|;", "|||"]
MARKS = [".", ",", " ", "'", "\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}", "\N{RIGHT SINGLE QUOTATION MARK}"]


def three_jobs(place, more):
    """With further columns in that place, whose values only the second job has."""
    names = [*list(PLAIN)[:place], *more, *list(PLAIN)[place:]]
    jobs = [PLAIN | dict.fromkeys(more, "") | {"JobID": number} | (more if number == 2 else {}) for number in (1, 2, 3)]
    return [names, *([str(job[name]) for name in names] for job in jobs)]


def assert_whole(log):
    assert (shapes(log), {job.user for job in log.jobs}, log.skipped) == (dict.fromkeys("123", SHAPE), {"bob"}, {})


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize(
    "text",
    ["a{0}b", "{0}", "a{0}7{0}{0}", "a\r", "\ra", "a\r\nb", "a\n\n-- \nb\nc", "a{0}b\nc{0}d", '"a', 'a "b{0}c" d'],
)
def test_a_text_may_hold_the_separator_or_a_line_break(read, separator, text):
    for place in range(len(PLAIN) + 1):
        rows = three_jobs(place, {"JobName": text.format(separator)})
        for end in ("", separator):  # -P and -p
            assert_whole(read(*(separator.join(row) + end for row in rows)))
        if len(separator) == 1:
            csv.writer(saved := io.StringIO(), delimiter=separator).writerows(rows)
            assert_whole(read(saved.getvalue()))


@pytest.mark.parametrize(
    "more",
    [
        {"NodeList": "n[1,3-5],gpu2,m[7,9]"},
        {"NodeList": f"n[{','.join(map(str, range(0, 2000, 2)))}]"},
        {"Partition": "short,long"},
        {"Flags": "SchedMain,StartReceived", "OfALaterRelease": "x,y"},
        {"JobName": "a,b", "NodeList": "n1,m2", "AllocTRES": "cpu=4,node=2", "TRESUsageInTot": "cpu=00:01:00,mem=1K"},
    ],
)
def test_lists_among_commas(read, more):
    for place in range(len(PLAIN) + 1):
        assert_whole(read(*map(",".join, three_jobs(place, more))))


def test_two_lists_of_resources_side_by_side(read):
    log = read("JobID,ReqTRES,AllocTRES,Submit,Elapsed", f"1,billing=1,cpu=1,node=1,billing=4,cpu=4,node=2,{T},01:00")
    assert shapes(log) == {"1": SHAPE}


def test_line_breaks_in_two_texts_of_every_record(read):
    lines = (f"lab|a\r|{job}|{T}|01:00|4|2|bob|sbatch --wrap 'x |\ny\nz'" for job in "123")
    assert_whole(read("Account|JobName|JobID|Submit|Elapsed|NCPUS|NNodes|User|SubmitLine", *lines))


def test_a_record_that_fits_in_two_ways_is_not_guessed(read):
    log = read("JobID,Submit,Elapsed,JobName,NCPUS,Comment", f"1,{T},01:00,a,4,8,b", f"2,{T},01:00,a,b,4,c")
    assert (shapes(log), list(log.skipped)) == ({"2": (60, 4, None, None)}, [table.AMBIGUOUS])


def test_a_damaged_record_does_not_swallow_its_neighbours(read):
    lines = "1|cut", f"2|b|{T}|01:00|2", "3|cut", "4|d", f"|{T}|01:00|4", "Welcome", "5|e", f"|{T}|01:00|5"
    log = read("JobID|JobName|Submit|Elapsed|NCPUS", *lines)
    assert ({job.id: job.slots for job in log.jobs}, counts(log)) == ({"2": 2, "4": 4, "5": 5}, {records.UNREADABLE: 3})


@pytest.mark.parametrize("separator", [" ", ":"])
def test_a_separator_that_times_have_is_refused(read, separator):
    with pytest.raises(UsageError, match="spaces or colons") as raised:
        read(*map(separator.join, three_jobs(0, {})))
    assert sacct.COMMAND in str(raised.value)


@pytest.mark.parametrize("separator", ["|", ",", "\t"])
def test_oar_commands_with_the_separator_and_line_breaks(read, separator):
    rows = [
        ["job_id", "command", "submission_time", "start_time", "stop_time", "cores"],
        ["1", f"a {separator} b\r\nc", T, T, T + 60, 4],
    ]
    log = read(*(separator.join(map(str, row)) for row in rows))
    assert (shapes(log), log.skipped) == ({"1": (60, 4, None, None)}, {})


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("has_decimals", [False, True])
def test_grouped_numbers_in_every_kind_of_table(read, mark, has_decimals):
    def line(separator, job, *values):
        decimals = (",00" if mark == "." else ".00") * has_decimals
        cells = (f"{value:,}".replace(",", mark) + decimals * (value > 0) for value in values)
        return separator.join([f"{job:,}".replace(",", mark), *cells])

    jobs = {999: (36_000, 2000), 1000: (7200, 1280), 12_345: (59, 64), 1_234_567: (1_000_000, 1)}
    logs = [
        ["JobID;Submit;ElapsedRaw;NCPUS;TimelimitRaw", *(line(";", job, T, *own, 1440) for job, own in jobs.items())],
        [
            "job_id;submission_time;start_time;stop_time;cores;moldable_walltime",
            *(line(";", job, T, T, T + run_s, cores, 86400) for job, (run_s, cores) in jobs.items()),
        ],
        [line("\t", job, T, 0, *own, -1, -1, -1, 86400, *[-1] * 9) for job, own in jobs.items()],
    ]
    for lines in logs:
        log = read(*lines)
        assert shapes(log) == {str(job): (*own, 86400, None) for job, own in jobs.items()}
        assert {job.submitted_epoch_s for job in log.jobs} == {T}


@pytest.mark.parametrize(
    ("cells", "expected", "reason"),
    [
        (["1.280"], [1280], None),
        (["2.000", "64"], [2000, 64], None),
        (["2.000", "1.280"], [2000, 1280], None),
        (["2.000", "1280.000"], [2, 1280], None),
        (["64,0", "1,28,000"], [64, 128_000], None),
        (["2.000", "1K"], [1024], numbers.TWO_WAYS),
        (["1.28", "64"], [64], numbers.NOT_WHOLE),
        (["1e99999999999999999999", "64"], [64], records.UNREADABLE),
        (["1,23457E+06", "64"], [64], numbers.NOT_WHOLE),
    ],
)
def test_a_count_is_right_or_its_trouble_is_named(read, cells, expected, reason):
    log = read("JobID;Submit;Elapsed;NCPUS", *(f"{job};{T};01:00;{cell}" for job, cell in enumerate(cells, start=1)))
    assert ([job.slots for job in log.jobs], list(log.skipped)) == (expected, [reason] if reason else [])


def test_a_step_is_told_from_a_grouped_id(read):
    log = read("JobID|Submit|Elapsed|NCPUS", *(f"{job}|{T}|01:00|1" for job in ("12", "12.0", "12.345", "13.345")))
    assert (list(shapes(log)), counts(log)) == (["12", "13345"], {"step of a job": 2})


def test_swf_may_have_three_decimals_in_its_times(read):
    log = read(*(f"{job} 0 0 {run} 1{' -1' * 13}" for job, run in enumerate(["7.215", "60", "1234.5"], start=1)))
    assert [job.run_s for job in log.jobs] == [7.215, 60, 1234.5]
