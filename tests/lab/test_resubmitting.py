"""A researcher mends a graph and a sweep, and gives one a deadline, on each real engine."""

import datetime

import pytest

from tests.support import IS_THOROUGH, wait_for

pytestmark = pytest.mark.skipif(not IS_THOROUGH, reason="it takes minutes; GRIDNAP_THOROUGH runs it")

GRAPH = """
    name = "pipeline"
    [fetch]
    run = "echo fetch >>ran; echo fetched"
    [solve]
    run = "{} && echo solve >>ran"
    after = "fetch"
"""
PATIENT = 'name = "patient"\nrun = "true"\nestimate = "15m"\nframes = "1-6"\n'
QUOTA = "{\nname few\ndescription NONE\nenabled TRUE\nlimit users {bob} to slots=1\n}"


@pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
def test_work_is_mended_and_planned(lab, daemon):
    now = datetime.datetime.now(datetime.UTC)

    def in_hours(hours):
        return f"{now + datetime.timedelta(hours=hours):%H:%M}"

    def hours_ahead_of_deadline(user, text):
        graph = user.begin("submit", "-", "--deadline", in_hours(6.5), text=text).graph
        wait_for(lambda: daemon.work(graph)["graph"]["window_epoch_s"], what=lambda: daemon.work(graph))
        found = daemon.work(graph)["graph"]
        user.cli("jobs", graph)
        user.cli("jobs", "cancel", graph, "--wait")
        return (found["deadline_epoch_s"] - found["window_epoch_s"]) / 3600

    if lab.engine == "sge":
        lab.load("-Arqs", QUOTA)
    price = f'{{ base = 0.3, hours = {{ from = "{in_hours(6)}", to = "{in_hours(9)}", rate = 0.1 }} }}'
    daemon.configure().add_settings(f'[energy]\ntimezone = "UTC"\nprice = {price}')
    daemon.add_settings('[[pool]]\n[[licence]]\nname = "solver"\ncount = 1')
    alice, bob = daemon.users("alice", "bob")
    daemon.skip_proofs().start()

    alice.submit(GRAPH.format("false")).end(status=1)
    mended = alice.begin("submit", "-", "--changed", "--wait", text=GRAPH.format("true"))
    assert "It keeps the 1 command done in graph 1" in mended.end()
    assert (lab.folder / "home/ran").read_text().split() == ["fetch", "solve"]
    assert f"{mended.graph}.2  done" in alice.cli("jobs", "log", mended.graph, status=2)
    assert alice.cli("jobs", "log", mended.graph + 1) == "fetched\n"
    assert "is alice's work" in bob.cli("jobs", "log", mended.graph, status=1)
    assert "--changed would have left out" in alice.submit(GRAPH.format("true")).end()

    sweep = "sweep", "--name", "s", "-p", "n=1,2", "--wait", "--run"
    alice.cli(*sweep, "ecko {n}", status=1)
    assert "Nothing new is queued" in alice.cli(*sweep, "ecko {n}", status=1)
    assert "Resumed sweep" in alice.cli(*sweep, "echo {n}")

    assert hours_ahead_of_deadline(alice, PATIENT) < 1
    assert hours_ahead_of_deadline(alice, f'{PATIENT}licences = "solver"') > 1.2 * 1.5
    if lab.engine == "sge":
        assert hours_ahead_of_deadline(bob, PATIENT) > 1.2 * 1.5

    soon = f"{datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=30):%Y-%m-%d %H:%M:%S}"
    late = alice.begin("submit", "-", "--deadline", soon, text='run = "true"\npaused = true').graph
    wait_for(lambda: f"graph-late: {late} " in daemon.log.read_text(), what=daemon.log.read_text)
    assert "it has missed its deadline" in alice.cli("jobs")
