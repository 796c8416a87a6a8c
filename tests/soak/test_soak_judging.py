"""The soak itself is too long for CI. This shows that each of its judgements can fail."""

import itertools

import pytest

from tests.soak import judging, plan

NODES = ["n1", "n2"]
FAULTS = dict.fromkeys([plan.KILL, *plan.OUTAGES], 1)
CALM = judging.Usage(threads=80, descriptors=17, sockets=3, memory_mb=96)


def spans(*ends):
    return [{"node": "n1", "session_id": run, "start_s": start_s, "end_s": end_s} for run, start_s, end_s in ends]


def test_a_good_record_passes():
    warming_up, a_burst = [CALM._replace(memory_mb=50)] * 10, [CALM._replace(threads=200)]
    assert not [
        *judging.jobs(["a", "b"], ["b", "a"], ["a", "b"]),
        *judging.waits({"a": 90}),
        *judging.nodes({"n1": "asleep"}, [], []),
        *judging.repeated_rows("actions", [(1, "halt"), (2, "halt")]),
        *judging.spans(spans((1, 0, 4), (1, 5, 6), (2, 9, 10), (2, 10, 10), (2, 10, 12))),
        *judging.lost_rows(["n1"], ["n1", "n1"], 0),
        *judging.log("n1: asleep"),
        *judging.coverage(FAULTS, NODES * 3, NODES),
        *judging.level([*warming_up, *[CALM] * 29, *a_burst]),
    ]


BAD = {
    "a started 0 times": (judging.jobs, ["a"], [], []),
    "a started 2 times": (judging.jobs, ["a"], ["a", "a"], ["a"]),
    "ended 0 times": (judging.jobs, ["a"], ["a"], []),
    "b started 1 times": (judging.jobs, [], ["b"], ["b"]),
    "b waited 700 s": (judging.waits, {"a": 90, "b": 700}),
    "ended up quarantined": (judging.nodes, {"n1": "quarantined"}, [], []),
    "still off": (judging.nodes, {}, ["n1"], []),
    "not as it began": (judging.nodes, {}, [], ["n1"]),
    "this row 2 times": (judging.repeated_rows, "actions", [(1, "halt")] * 2),
    "overlap by 1.000 s": (judging.spans, spans((1, 0, 5), (2, 4, 6))),
    "lack 2.000 s": (judging.spans, spans((1, 0, 5), (1, 7, 8))),
    "no spans": (judging.spans, []),
    "lacks 1 halts": (judging.lost_rows, ["n1", "n1"], ["n1", "n2"], 0),
    "3 rows still wait": (judging.lost_rows, [], [], 3),
    "1 tracebacks": (judging.log, "Traceback (most recent call last):"),
    "never had this fault: node cut off": (judging.coverage, FAULTS | {plan.CUT: 0}, NODES * 3, NODES),
    "n2 hardly slept": (judging.coverage, FAULTS, ["n1"] * 3 + ["n2"], NODES),
    "measured only 2 times": (judging.level, [CALM] * 2),
} | {
    f"{name} grew": (judging.level, [CALM._replace(**{name: 100 + step}) for step in range(40)])
    for name in judging.Usage._fields
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_record_fails(words):
    judge, *record = BAD[words]
    [problem] = judge(*record)
    assert words in problem


def test_a_seed_repeats_its_rounds_and_the_first_four_have_every_outage():
    first, again, other = (list(itertools.islice(plan.rounds(seed, NODES), 4)) for seed in (1, 1, 2))
    assert first == again != other
    assert {own.outage for own in first} == set(plan.OUTAGES)
