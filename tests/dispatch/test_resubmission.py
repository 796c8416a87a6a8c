"""Graphs and sweeps that are submitted again, and ids that stand for several commands."""

import dataclasses

import pytest

from controller.cli.jobs import submitted_lines
from controller.dispatch.core.resubmission import node_digests
from controller.dispatch.core.spec import GraphSpec, NodeSpec
from controller.errors import NotFoundError, UsageError
from tests.dispatch.workshop import ALICE, BOB, Workshop

PIPELINE = """
name = "p"
[fetch]
run = "fetch"
[rows.a.align]
run = "align a"
after = "fetch"
[rows.a.call]
run = "call a"
after = "align"
[rows.b.align]
run = "align b"
frames = "1-2"
after = "fetch"
[merge]
run = "merge"
after = "rows"
[alarm]
run = "alarm"
after.merge = ["error"]
"""
ALL = ["align", "align_1_1", "align_2_2", "call", "fetch", "merge"]


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


def submit(shop, text, **options):
    reply = shop.requests(ALICE).submit(text.encode(), options, is_sweep="run" in options)
    return reply["id"], " ".join(submitted_lines(reply))


def log_of(shop, subject):
    return shop.requests(ALICE).read_log(str(subject), back=0, offset=0)


@pytest.mark.parametrize(
    ("old", "new", "runs"),
    [
        ("", "", []),
        ('"call a"', '"call a --deep"', ["call", "merge"]),
        ('"align a"', '"align a"\ncores = 2', ["align", "call", "merge"]),
        ('"fetch"\n[rows.a.a', '"fetch 2"\n[rows.a.a', ALL),
        ('"1-2"', '"1-3"', ["align_3_3", "merge"]),
        ('"1-2"', '"1"', ["merge"]),
        ("[merge]", '[rows.c.new]\nrun = "x"\n[merge]', ["merge", "new"]),
        ('after = "align"', 'after = "fetch"', ["call", "merge"]),
        ('name = "p"', 'name = "p"\nenvironment.DEPTH = "2"', ALL),
        ('name = "p"', 'name = "p"\ntimeout = "1h"\nattempts = 3\nmemory = "1G"\npriority = 2', []),
    ],
)
def test_only_what_has_changed_runs_and_what_depends_on_it(shop, old, new, runs):
    assert shop.finish(shop.hand_in(PIPELINE)) == "succeeded"
    graph, said = submit(shop, PIPELINE.replace(old, new), changed=True)
    shop.crash()
    assert (shop.finish(graph), sorted(shop.started(graph))) == ("succeeded", runs)
    assert ("nothing runs" in said) == (not runs)


def test_a_failed_graph_goes_on_from_its_failure_and_keeps_its_logs(shop):
    first = shop.hand_in(PIPELINE.replace("call a", "exits=1"))
    with pytest.raises(UsageError, match="still at work"):
        submit(shop, PIPELINE, changed=True)
    assert shop.finish(first) == "failed"
    for user, folder in (BOB, ""), (ALICE, "/elsewhere"):
        assert shop.graph(shop.hand_in(PIPELINE, user, changed=True, directory=folder))["counts"]["done"] == 0
    second, said = submit(shop, PIPELINE, changed=True)
    assert f"keeps the 4 commands done in graph {first}" in said
    assert (shop.finish(second), shop.started(second)) == ("succeeded", ["call", "merge"])
    third, _ = submit(shop, PIPELINE, changed=True)
    assert log_of(shop, f"{third}.1")["path"] == log_of(shop, f"{first}.1")["path"]
    shop.finish(third)
    plain, said = submit(shop, PIPELINE)
    assert "--changed would have left out the 6 commands" in said
    assert (shop.finish(plain), sorted(shop.started(plain))) == ("succeeded", ALL)


def test_a_field_that_tasks_gain_counts_as_a_change():
    wider = dataclasses.make_dataclass("Wider", [("novelty", int, 0)], bases=(NodeSpec,))
    digests = [node_digests(GraphSpec("g", [node])) for node in (NodeSpec("t"), wider("t"), wider("t", novelty=1))]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("variables", "runs", "is_told"),
    [
        ({"SSH_TTY": "2", "SLURM_JOB_ID": "9", "PWD": "/b", "TMPDIR": "/b"}, [], False),
        ({"PATH": "/b", "WT_SESSION": "2"}, [], True),
        ({"DEPTH": "2"}, ["call", "merge"], True),
    ],
)
def test_a_variable_of_the_shell_counts_only_where_a_line_names_it(shop, variables, runs, is_told):
    text, shell = PIPELINE.replace("call a", "call ${DEPTH} $PWD $TMPDIR"), {"PATH": "/a", "DEPTH": "1", "PWD": "/a"}
    shop.finish(shop.hand_in(text, environment=shell))
    graph, said = submit(shop, text, changed=True, environment=shell | variables)
    assert (shop.finish(graph), shop.started(graph), "variables differ" in said) == ("succeeded", runs, is_told)


def test_a_sweep_that_gets_its_path_runs_what_failed(shop):
    sweep = shop.sweep("exits={e},0", "e=0,127")
    assert shop.finish(sweep) == "failed"
    shop.sweep("exits={e},0", "e=0,127", environment={"PATH": "/a"})
    assert (shop.finish(sweep), sorted(shop.started(sweep))) == ("succeeded", ["e=0", "e=127", "e=127"])


@pytest.mark.parametrize(
    ("sheet", "runs"),
    [
        ("Reads;Organ\nb.fq;lung\na.fq;liver", []),
        ("organ,reads\nliver,a.fq\nlung,c.fq", ["align.lung", "call.lung", "merge"]),
        ("organ,reads\nliver,a.fq", ["merge"]),
        ("organ,reads\nlung,c.fq\nliver,a.fq\nlung,b.fq", ["align.lung#1", "call.lung#1", "merge"]),
    ],
)
def test_only_new_and_mended_rows_run(shop, sheet, runs):
    text = "[s]\nrows = 's'\nalign.run = 'x {reads}'\ncall = { run = 'y', after = 'align' }\n"
    text += "[merge]\nrun = 'z'\nafter = 'call'"
    shop.finish(shop.hand_in(text, files={"s": "organ,reads\nliver,a.fq\nlung,b.fq"}))
    graph, _ = submit(shop, text, changed=True, files={"s": sheet})
    assert (shop.finish(graph), shop.started(graph)) == ("succeeded", runs)


def test_the_last_graph_that_ran_counts_even_in_the_archive(shop):
    shop.finish(shop.hand_in(PIPELINE))
    shop.finish(last := shop.hand_in(PIPELINE.replace("call a", "call b")))
    shop.finish(elsewhere := shop.hand_in(PIPELINE, directory="/elsewhere"))
    shop.steer("cancel", unbegun := shop.hand_in(PIPELINE))
    shop.finish(unbegun)
    for graph in last, elsewhere:
        shop.steer("archive", graph)
    graph, said = submit(shop, PIPELINE, changed=True)
    assert (shop.finish(graph), shop.started(graph)) == ("succeeded", ["call", "merge"])
    assert f"done in graph {last}." in said
    assert log_of(shop, f"{graph}.1")["path"] == log_of(shop, f"{last}.1")["path"]


def test_a_mended_sweep_runs_what_failed_and_offers_the_rest(shop):
    def again(run, **options):
        return submit(shop, "", run=run, parameters=["e=0,1"], name="s", **options)[1]

    sweep = shop.sweep("exits={e}", "e=0,1", name="s")
    assert shop.finish(sweep) == "failed"
    said = again("exits={e}")
    assert (said.startswith("Nothing new is queued"), "--retry runs the 1 command" in said) == (True, True)
    said = again("mended {e}")
    assert (said.startswith("Resumed"), "--changed runs the 1 command" in said) == (True, True)
    assert (shop.finish(sweep), sorted(shop.started(sweep))) == ("succeeded", ["e=0", "e=1", "e=1"])
    shop.crash()
    assert again("mended {e}", changed=True).startswith("Resumed")
    assert (shop.finish(sweep), sorted(shop.started(sweep))) == ("succeeded", ["e=0", "e=0", "e=1", "e=1"])
    assert again("mended {e}", changed=True).startswith("Nothing new is queued")


def test_a_sweep_that_is_mended_midway_ends_well(tmp_path):
    shop = Workshop(tmp_path, pool="slots = 20")
    sweep = shop.sweep("takes=60 exits=1 {n}", "n=1..12", name="s")
    shop.until(lambda: shop.running(sweep) == 8)
    shop.sweep("mended {n}", "n=1..12", name="s")
    assert (shop.finish(sweep), len(shop.started(sweep))) == ("succeeded", 20)


def test_an_id_of_several_commands_gives_the_only_log_or_lists_them(shop):
    graph = shop.hand_in("[a]\nrun = 'x'\n[b]\nrun = 'takes=30'\nframes = '1-3'\nmax_running = 1\nafter = 'a'")
    task = graph + 2
    with pytest.raises(NotFoundError, match="has not started"):
        log_of(shop, task)
    shop.until(lambda: shop.running(task))
    assert log_of(shop, task)["id"] == f"{graph}.2"
    with pytest.raises(UsageError, match=rf"name one:\n  {graph}.1  done +a\n  {graph}.2  running +b_1_1$"):
        log_of(shop, graph)
    with pytest.raises(NotFoundError, match=rf"{task} has these:\n  {graph}.2 "):
        log_of(shop, f"{task}.1")
    with pytest.raises(UsageError, match=rf"name one of these:\n  {graph}.2 "):
        shop.steer("skip", graph)
    with pytest.raises(UsageError, match=f"name its task, {task}, or its graph, {graph}"):
        shop.steer("pause", f"{graph}.2")
    lone = shop.hand_in("run = 'x'\npaused = true")
    assert (shop.steer("skip", lone), shop.command(lone)["state"]) == (1, "skipped")
