"""A researcher mends a graph and a sweep, and gives one a deadline, on each real engine."""

import datetime

import pytest

from tests.lab.bmc import write_script
from tests.lab.test_requests import LABS, once_all_rest, start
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
SAMPLES = """
    name = "samples"
    rows = "samples.csv"
    [align]
    run = "echo align {sample} {lane} >>ran"
    [call]
    run = "own-tool {sample} {lane}"
    after = "align"
"""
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


@pytest.mark.parametrize(("engine", "lab"), LABS, indirect=["lab"], ids=[name for name, _ in LABS])
def test_a_pipeline_gets_its_path_more_rows_and_a_deadline(lab, daemon):
    def submitted(sheet, *flags, status=0):
        (home / "samples.csv").write_text(sheet)
        typed = alice.begin("submit", "-", "--wait", "--gpus", 2, *flags, text=SAMPLES)
        typed.end(status)
        ran = sorted((home / "ran").read_text().splitlines())
        (home / "ran").write_text("")
        return typed.graph, ran

    def log_in(*variables):
        alice._words = [*words[:-1], "env", f"PATH={home}/tools:/usr/bin:/bin", *variables, words[-1]]

    now = datetime.datetime.now(datetime.UTC)
    cheap_from, due, cheap_to = (f"{now + datetime.timedelta(hours=hours):%H:%M}" for hours in (6, 6.5, 9))
    price = f'{{ base = 0.3, hours = {{ from = "{cheap_from}", to = "{cheap_to}", rate = 0.1 }} }}'
    (alice, _), home = start(lab, daemon, f'[energy]\ntimezone = "UTC"\nprice = {price}'), lab.folder / "home"
    words = alice._words
    (home / "tools").mkdir()
    write_script(home / "tools/own-tool", 'echo call "$@" >>ran')
    before = once_all_rest(lab, daemon)

    for flags, runs in ([], ["align a 1"]), (["--changed", "--pilot"], []):
        graph, ran = submitted("sample,lane\na,1\n", *flags, status=1)
        assert (ran, "own-tool was not found on node3; submit with -V" in alice.cli("jobs", graph)) == (runs, True)
    log_in("WT_SESSION=1")
    graph, ran = submitted("sample,lane\na,1\n", "--changed", "-V")
    assert ran == ["call a 1"]
    alice.cli("jobs", "archive", graph)
    log_in("WT_SESSION=2", f"{lab.job_id_variable}=999")
    assert submitted("Lane;Sample\n2;a\n1;a\n", "--changed", "-V", "--pilot")[1] == ["align a 2", "call a 2"]
    assert set(lab.woken_since(before)) == {"node3"}

    graph = alice.begin("submit", "-", "--deadline", due, "--gpus", 2, text=PATIENT).graph
    start_s = wait_for(lambda: daemon.work(graph)["graph"]["window_epoch_s"], what=lambda: daemon.work(graph))
    assert 1.2 * 1.5 < (daemon.work(graph)["graph"]["deadline_epoch_s"] - start_s) / 3600 < 2.5
