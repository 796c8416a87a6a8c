"""GPUs, projects, resources and environments: how they are read, and what becomes of them in the dispatcher."""

import pytest

from controller.errors import GridnapError, UsageError
from controller.model.callers import Caller
from controller.model.launching import Launch, Trace, job_title
from tests.dispatch.spooling import SpoolingCluster
from tests.dispatch.test_as_user import run
from tests.dispatch.test_graph_formats import graph, puli, refusal, sweep, task
from tests.dispatch.workshop import ALICE, BOB, Workshop


class GpuCluster(SpoolingCluster):
    """n3 and n4 have a GPU each, and physics is the only project."""

    def refusal(self, snapshot, pool, shape):
        return "no node has so many" if shape.gpus > 1 else ""

    def jobs_per_node(self, snapshot, pool, shape):
        return {"n3": 1, "n4": 1} if shape.gpus else None

    def verify(self, user, snapshot, pool, shape):
        if shape.project == "unheard":
            raise GridnapError("the master gave no answer")
        return "" if shape.project in ("", "physics") else "no such project"


class GpuWorkshop(Workshop):
    world_kind = GpuCluster


@pytest.fixture
def shop(tmp_path):
    top = '[dispatch]\npilot_listen = "127.0.0.1"'
    return GpuWorkshop(tmp_path, top, 'characteristics.ram = 64\nrequests.gpu = ["-l", "gpu={value}"]').run(5)


def asked(node):
    return node.gpus, node.project, dict(node.resources)


def test_every_form_asks_alike_and_options_win():
    text = "gpus = 2\naccount = 'physics'\nresources.arch = 'lx*'\n[a]\nrun = 'x'\nresources.scratch = 20"
    wanted = 2, "physics", {"arch": "lx*", "scratch": "20"}
    tags = {"gpus": 2, "engine_project": "physics", "engine_resources": ["arch=lx*", "scratch=20"], "project": "film"}
    flags = {"gpus": 2, "project": "physics", "resources": ["arch=lx*", "scratch=20"], "memory": "2G", "walltime": "1h"}
    [swept] = sweep(run="x {n}", parameters=["n=1"], **flags).nodes
    assert [asked(own) for own in (graph(text).nodes[1], graph(puli(task(tags=tags))).nodes[0], swept)] == [wanted] * 3
    assert (swept.memory_mb, swept.walltime_s) == (2048, 3600)
    assert asked(graph(text, gpus=0, resources=["arch=arm"]).nodes[1]) == (0, "physics", wanted[2] | {"arch": "arm"})
    assert [node.name for node in graph("[resources]\nrun = 'x'").nodes] == ["graph", "resources"]


@pytest.mark.parametrize("odd", ["-V", "a,h_rt=1", "a' OR '1", 'a"', "a\\", "a\nb", "$(id)", "a;b", "a=b", "{a}", "é"])
def test_nothing_that_could_mean_more_is_taken(odd):
    assert "cannot name a project" in refusal(graph, "run = 'x'", project=odd)
    assert "cannot be a resource's value" in refusal(graph, "run = 'x'", resources=[f"a={odd}"])
    assert "cannot name a resource" in refusal(graph, "run = 'x'", resources={odd: "1"})


@pytest.mark.parametrize("frames", ["1-200001", "1-2000000000", "1-9999999999", "1-99999999999999999999999"])
def test_too_many_frames_are_refused_as_that(frames):
    for content in (f"run = 'x'\nframes = '{frames}'", puli(task(arguments={"cmd": "x", "end": frames[2:]}))):
        assert "frame" in (said := refusal(graph, content).rpartition(": ")[2]) and "over the limit of" in said


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gpus = 2", "task odd: pool default can never run it: no node has so many"),
        ("project = 'x'", "no such project"),
        ("requirements.os = 'vms'", 'no node has os = "vms"'),
        ("requirements.ram = 65", "no node has ram = 65"),
        ("requirements.ram = [64, 99]", r"no node has ram = \[64"),
        ("requirements.gpu = '1 -V'", "one plain word"),
        ("data = 'maps'", "unknown data set 'maps'"),
    ],
)
def test_what_could_never_run_is_refused_whole(shop, line, cause):
    with pytest.raises(UsageError, match=cause):
        shop.hand_in(f"[fine]\nrun = 'x'\n[odd]\nrun = 'x'\n{line}")
    assert shop.hand_in("run = 'x'\nproject = 'unheard'") == 1


def test_a_user_whose_name_cannot_be_used_is_told_so(shop):
    with pytest.raises(UsageError, match="'ann lee' cannot be a user's name"):
        shop.hand_in("run = 'x'", Caller("ann lee", 62003, False))


@pytest.mark.parametrize(("frames", "woken"), [("1", 1), ("1-2", 2), ("1-6", 2)])
def test_only_nodes_with_gpus_are_woken_ahead_and_enough_of_them(shop, frames, woken):
    shop.all_asleep()
    shop.hand_in(f"run = 'x'\ngpus = 1\nframes = '{frames}'\ntimer = '10m'")
    shop.run(595)
    assert (len(shop.signalled()), set(shop.signalled()) <= {"n3", "n4"}, shop.world.launches) == (woken, True, {})


def test_a_pilot_serves_only_commands_that_ask_for_the_same(shop):
    keys = {"a": "", "b": "gpus = 1", "c": "project = 'physics'", "d": "resources.x = 1", "e": "gpus = 1"}
    shop.finish(shop.hand_in("\n".join(f"[{name}]\nrun = 'x'\n{own}" for name, own in keys.items()), pilot=True))
    shapes = [(own.shape.gpus, own.shape.project, own.shape.resources) for own in shop.world.launches.values()]
    assert sorted(shapes) == [(0, "", ()), (0, "", (("x", "1"),)), (0, "physics", ()), (1, "", ())]


def test_a_job_under_the_name_that_earlier_releases_gave_is_still_followed(shop):
    graph_id = shop.hand_in("name = 'shot 7'\n[a]\nrun = 'takes=200'")
    shop.until(lambda: shop.running(graph_id))
    [(tag, launch)] = shop.world.launches.items()
    assert launch.job_name == f"shot_7.a.{tag}"
    shop.world.launches[tag] = Launch(*launch[:-1])
    shop.crash()
    assert [job.name for job in shop.world.read().jobs] == [tag]
    assert (shop.finish(graph_id), shop.started(graph_id)) == ("succeeded", ["a"])


def test_a_jobs_title_fits_every_engine():
    assert job_title("-été: a/b@c", "x" * 200) == "_ete_a_b_c." + "x" * 30
    assert job_title("solve", "solve") == "solve"


def test_an_environment_outlives_the_daemon_and_shows_nowhere(shop):
    graph_id = shop.hand_in("run = 'x'\ntimer = '1m'", environment={"TOKEN": "s3cret", "BASH_FUNC_a%%": "() {"})
    shop.crash()
    shop.finish(graph_id)
    [launch] = shop.world.launches.values()
    assert "TOKEN='s3cret'" in launch.script
    assert "s3cret" not in repr([shop.part(graph_id), shop.notes, launch.shape, launch.job_name])
    assert "s3cret" not in refusal(graph, "run = 'x'", environment={"TOKEN": "s3cret\udcff"})


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_the_jobs_own_variables_and_the_graphs_win_over_the_shells(tmp_path, shell):
    names = "PATH", "OWN", "QUEUE", "TMPDIR", "SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES", "SGE_TASK_ID", "PULI_LOG", "UID"
    fields = {"carried_environment": dict.fromkeys(names, "shell"), "environment": {"OWN": "graph"}}
    line = "echo " + " ".join(f"${{{name}-unset}}" for name in names[:-2])
    _, log = run(tmp_path, line, shell, {"TMPDIR": "job", "SLURM_JOB_ID": "7"}, **fields)
    assert log == "shell graph shell job 7 unset unset\n"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("no-such --flag", "no-such"),
        ("true && ./no/such", "./no/such"),
        ("bash -c 'echo a; no-such'", "no-such"),
        ("bash -c ./no-such", "./no-such"),
        ("LC_ALL=C.UTF-8 env no-such", "no-such"),
        ("cd / && A='b; c' no-such >/dev/null 2>&1", "no-such"),
        ("'no \"such'", ""),
        ("exit 127", ""),
    ],
)
def test_a_missing_command_is_named(tmp_path, line, name):
    trace, _ = run(tmp_path, line)
    assert (trace.exit_status, trace.missing_command) == (127, name)


def test_only_those_who_may_see_a_command_line_learn_what_was_missing(shop):
    graph_id = shop.hand_in("run = 'takes=30'")
    shop.until(lambda: shop.world.claims)
    [claim] = shop.world.claims.values()
    claim.trace = Trace(True, "n1", 0, "exit", 127, 1.0, "own-tool")
    shop.finish(graph_id)
    page = {"offset": 0, "limit": 10}
    for caller, words in (ALICE, "the command own-tool was not found on n1"), (BOB, "a command was not found on n1"):
        requests = shop.requests(caller)
        for answer in requests.detail("1", state="", **page), requests.overview(user="", with_archived=True, **page):
            assert (words in str(answer), "own-tool" in str(answer)) == (True, caller is ALICE)
