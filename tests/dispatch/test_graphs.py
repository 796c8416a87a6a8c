"""Graphs at work: dependencies, roll-up, attempts, steering, and who may do what."""

import json

import pytest

from controller.errors import ForbiddenError, NotFoundError, UsageError
from controller.model.callers import Caller
from tests.dispatch.workshop import ALICE, BOB, ROOT, Workshop
from tests.simulation import COMMANDS
from tests.support import FIXTURES


def example(name):
    return json.loads((FIXTURES / f"graphs/{name}.json").read_text())


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path, idle='"1h"').run(2)


def test_a_stage_follows_its_frames_and_the_branch_for_errors_is_not_needed(shop):
    graph = shop.hand_in(example("frames_then_encode") | {"user": "bob"})
    assert shop.statuses(graph) == {"render": "ready", "encode": "blocked", "report_failure": "blocked"}
    assert shop.part(graph + 2)["node"]["reason"] == "it runs once render is done (now: ready)"
    assert shop.finish(graph) == "succeeded"
    assert shop.started(graph) == ["render_1_2", "render_3_4", "render_5_5", "encode"]
    assert [shop.graph(graph)[key] for key in ("status", "completion", "user")] == ["blocked", 0.8, "alice"]
    assert shop.hand_in(example("single_task")) == graph + 4


def test_the_nearest_environment_wins_and_requirements_choose_nodes(tmp_path):
    licences = "\n".join(f'[[licence]]\nname = "{name}"\ncount = 1' for name in ("nuke", "mtoa"))
    group = f'{COMMANDS}\n[[cluster.nodes]]\nnames = "fx1"\n{COMMANDS}\ncharacteristics.softs = ["maya", "nuke"]'
    shop = Workshop(tmp_path, licences, 'name = "render"\ncharacteristics.os = "linux"', group=group)
    graph = shop.hand_in(example("nested_groups"))
    assert shop.finish(graph) == "succeeded"
    assert (shop.started(graph)[0], shop.started(graph)[-1]) == ("prepare", "publish")
    for launch in shop.world.launches.values():
        is_beauty = "echo beauty" in launch.script
        assert f"QUALITY='{'draft' if is_beauty else 'final'}'" in launch.script
        assert (launch.shape.only_on, launch.shape.memory_mb) == ((("fx1",), 2048) if is_beauty else (None, 0))


@pytest.mark.parametrize(
    ("asked", "reason"), [("cores = 3", "1 suitable node of 3 cores"), ("nodes = 5", "5 suitable nodes")]
)
def test_work_that_cannot_be_placed_waits_with_its_reason_and_wakes_nothing(tmp_path, asked, reason):
    shop = Workshop(tmp_path, pool='characteristics = { os = "linux", ram = 64 }\nrequests.gpu = ["-l", "gpu={value}"]')
    shop.all_asleep()
    graph = shop.hand_in(f"[odd]\nrun = 'x'\n{asked}")
    assert reason in shop.run(30).graph(graph)["reason"]
    assert (shop.signalled(), shop.world.launches) == ([], {})
    assert shop.finish(shop.hand_in("run = 'x'\nrequirements = { ram = 64, gpu = 2 }")) == "succeeded"
    assert [launch.shape.words for launch in shop.world.launches.values()] == [("-l", "gpu=2")]


def test_a_command_that_awaits_its_retry_does_not_set_the_error_branch_off(shop):
    text = "[work]\nrun = 'exits={}'\nattempts = 2\n[next]\nrun = 'x'\nafter = 'work'\n"
    text += "[alarm]\nrun = 'x'\nafter.work = ['error']"
    lucky, unlucky = shop.hand_in(text.format("3,0")), shop.hand_in(text.format("3,4,0"))
    shop.until(lambda: "attempt 1 of 2 failed: it exited with 3" in shop.command(f"{lucky}.1")["reason"])
    assert (shop.finish(lucky), shop.started(lucky)) == ("succeeded", ["work", "work", "next"])
    assert (shop.finish(unlucky), shop.started(unlucky)) == ("failed", ["work", "work", "alarm"])
    assert shop.graph(unlucky)["reason"] == "work: it exited with 4"
    assert shop.steer("retry", unlucky) == 1
    assert (shop.finish(unlucky), shop.started(unlucky)[3:]) == ("succeeded", ["work", "next"])
    logs = [shop.requests(ALICE).read_log(f"{unlucky}.1", back=back, offset=0)["text"] for back in (0, 2)]
    assert [text.split()[-1] for text in logs] == ["3", "1"]


def test_dependencies_hold_on_and_of_groups_and_do_not_latch(shop):
    graph = shop.hand_in(
        """
        [first.a]
        run = 'takes=40'
        [first.b]
        run = 'takes=80'
        [second]
        after = 'first'
        c.run = 'x'
        [beside]
        run = 'takes=20'
        frames = '1-50'
        max_running = 1
        after.a = ['running']"""
    )
    assert shop.finish(graph) == "stuck"
    assert 1 <= sum(name.startswith("beside") for name in shop.started(graph)) <= 3
    assert (shop.started(graph)[-1], shop.statuses(graph)["beside"]) == ("c", "blocked")


@pytest.mark.parametrize(
    ("strategy", "order"),
    [("fifo", "aaabbb"), ("as-is", "bbbaaa"), ("priority", "bbbaaa"), ("fair", "ababab"), ("weighted-fair", "bbabaa")],
)
def test_strategies(tmp_path, strategy, order):
    shop = Workshop(tmp_path, pool="slots = 1", idle='"1h"')
    tasks = [
        {
            "type": "Task",
            "name": name,
            "arguments": {"cmd": "x", "start": 1, "end": 3},
            "priority": key,
            "dispatchKey": key,
        }
        for name, key in (("a", 0), ("b", 3))
    ]
    root = {"type": "TaskGroup", "name": "g", "tasks": [2, 1], "strategy": strategy}
    graph = shop.hand_in({"name": "g", "tasks": [root, *tasks]})
    shop.finish(graph)
    assert "".join(name[0] for name in shop.started(graph)) == order


def test_a_pause_takes_queued_jobs_back_and_leaves_running_ones_and_siblings(shop):
    shop.submit(slots=6, run_s=200)
    graph = shop.run(10).hand_in("[a]\nrun = 'takes=60'\nframes = '1-6'\n[b]\nrun = 'x'")
    shop.until(lambda: shop.running(graph) == 2 and len(shop.world.waiting) == 5)
    assert shop.steer("pause", graph + 1) == 4
    shop.run(400)
    assert (shop.statuses(graph), shop.started(graph)) == ({"a": "paused", "b": "done"}, ["a_1_1", "a_2_2", "b"])
    assert (shop.world.jobs(), shop.graph(graph)["outcome"]) == ([], None)
    shop.steer("resume", graph)
    assert (shop.finish(graph), len(shop.started(graph))) == ("succeeded", 7)


def test_a_graph_that_is_submitted_paused_waits(shop):
    graph = shop.hand_in("run = 'x'\npaused = true")
    assert (shop.run(30).graph(graph)["status"], shop.world.launches) == ("paused", {})


def test_cancelling_leaves_no_job_and_a_retry_runs_just_the_rest(shop):
    graph = shop.hand_in("[quick]\nrun = 'x'\n[slow]\nrun = 'takes=500'\nframes = '1-20'")
    shop.until(lambda: shop.statuses(graph)["quick"] == "done" and shop.running(graph) == 8)
    shop.world.is_away = True
    assert shop.steer("cancel", graph) == 20
    shop.run(60).crash()
    shop.world.is_away = False
    assert (shop.finish(graph), shop.world.jobs(), shop.graph(graph)["counts"]["canceled"]) == ("canceled", [], 20)
    assert shop.steer("retry", f"{graph}.21") == 1
    assert (shop.finish(graph), shop.started(graph)[9:]) == ("canceled", ["slow_20_20"])
    assert shop.steer("retry", graph) == 19
    assert (shop.finish(graph), shop.started(graph).count("quick")) == ("succeeded", 1)


def test_a_job_that_a_person_deletes_is_not_submitted_again(shop):
    shop.submit(slots=7, run_s=999)
    graph = shop.run(10).hand_in("run = 'takes=500'\nframes = '1-2'")
    shop.until(lambda: shop.running(graph) == 1 and shop.world.waiting)
    for job_id in reversed(list(shop.world.tags)):
        shop.world.kill(job_id)
    assert (shop.finish(graph), len(shop.world.launches)) == ("failed", 2)
    assert [command["state"] for command in shop.part(graph)["commands"]] == ["error", "canceled"]


def test_a_refused_submission_uses_no_attempt_and_is_tried_ever_more_rarely(shop):
    shop.world.refusal_text = "quota exceeded"
    graph = shop.hand_in("run = 'x'\nframes = '1-5'")
    assert "quota exceeded" in shop.run(1000).graph(graph)["reason"]
    assert len(shop.world.launches) <= 5 + 7
    shop.world.refusal_text = ""
    assert (shop.finish(graph), len(shop.started(graph))) == ("succeeded", 5)


def test_the_archive_keeps_a_graph_and_its_logs_out_of_the_way(tmp_path):
    shop = Workshop(tmp_path, 'dispatch.archive_after = "5m"')
    old, graph = shop.hand_in("run = 'x'"), shop.hand_in("run = 'takes=400'")
    with pytest.raises(UsageError, match="has work left"):
        shop.steer("archive", graph)
    shop.finish(graph)
    shop.steer("archive", graph)
    shop.crash()

    def listed(with_archived):
        found = shop.requests(ROOT).overview(user="", with_archived=with_archived, offset=0, limit=9)
        return [(own["id"], own["outcome"]) for own in found["graphs"]]

    assert (listed(False), listed(True)) == ([], [(graph, "succeeded"), (old, "succeeded")])
    assert "alice" in shop.requests(ALICE).read_log(str(old), back=0, offset=0)["text"]
    with pytest.raises(UsageError, match="archived"):
        shop.steer("retry", old)


def test_users_steer_and_read_only_their_own(shop):
    graph = shop.hand_in("run = 'takes=99 s3cret'\nenvironment.KEY = 's3cret'")
    shop.until(lambda: shop.running(graph))
    admin = BOB._replace(is_admin=True)
    for stranger in (BOB, admin, ALICE._replace(uid=62009)):
        with pytest.raises(ForbiddenError):
            shop.requests(stranger).read_log(str(graph), back=0, offset=0)
    for verb in ("pause", "resume", "cancel", "retry", "skip", "archive"):
        with pytest.raises(ForbiddenError, match="alice's work"):
            shop.steer(verb, graph, BOB)
    with pytest.raises(ForbiddenError):
        shop.requests(ALICE).give_priority(str(graph), 60)
    for account in (ROOT, Caller("mail", 8, False), Caller("nobody", 65534, False), Caller("uid 70000", 70000, False)):
        with pytest.raises(ForbiddenError, match="system account"):
            shop.hand_in("run = 'x'", account)
    for subject in ("0", "2", "1.2", "1.0"):
        with pytest.raises(NotFoundError):
            shop.part(subject)
    assert "s3cret" not in json.dumps([shop.part(graph), shop.notes])
    assert shop.steer("cancel", graph, admin) == 1
    assert shop.notes[-1] == ("graph-cancel", "by bob: 1 of alice")


def test_a_sweep_resumes_where_it_stopped(shop):
    def states():
        return {command["name"]: command["combination_state"] for command in shop.part(sweep)["commands"]}

    sweep = shop.sweep("exits={e} takes={t}", "e=0,1,77", "t=1,900", exclude=["e=1,t=900"], name="s")
    shop.until(lambda: shop.graph(sweep)["combinations"]["running"] == 2 and shop.running(sweep) == 2)
    assert shop.graph(sweep)["combinations"] == {"to do": 0, "running": 2, "done": 1, "skipped": 1, "failed": 1}
    shop.steer("cancel", sweep)
    assert shop.sweep("exits={e} takes={t}", "e=0,1", "t=1,2,900", exclude=["e=1,t=900"], name="s") == sweep
    shop.run(20).crash()
    assert shop.finish(sweep) == "failed"
    assert [name for name, state in states().items() if state == "skipped"] == ["e=77 t=1", "e=77 t=900"]
    assert [shop.started(sweep).count(name) for name in ("e=0 t=1", "e=1 t=1", "e=0 t=900", "e=0 t=2")] == [1, 1, 2, 1]
    shop.sweep("fixed {e} {t}", "e=0,1", "t=1,2", name="s", retry=True)
    assert (shop.finish(sweep), shop.started(sweep).count("e=0 t=1")) == ("succeeded", 1)
    assert shop.sweep("x {e}", "e=0", name="s", user=BOB) != sweep


def test_best_effort_work_that_is_killed_keeps_its_attempts(shop):
    sweep = shop.sweep("takes=50 {n}", "n=1", best_effort=True)
    for _ in range(3):
        shop.until(lambda: shop.world.running)
        shop.run(3).world.kill(shop.world.jobs()[0].id)
        shop.run(2)
    assert (shop.finish(sweep), shop.command(sweep)["kills"], shop.command(sweep)["failures"]) == ("succeeded", 3, 0)


def test_a_sweep_in_another_folder_is_not_taken_for_the_first(shop):
    one, other = (shop.sweep("KEY=hunter2 solve {n}", "n=1", directory=folder) for folder in ("/a", "/b"))
    assert (one != other, "hunter" in shop.graph(one)["name"]) == (True, False)
    shop.sweep("solve {n}", "n=1", directory="/a", name="s")
    with pytest.raises(UsageError, match="another folder"):
        shop.sweep("solve {n}", "n=1", directory="/b", name="s")


def test_a_skip_outlasts_a_cancel_and_a_retry(shop):
    graph = shop.hand_in("run = 'takes=50'\nframes = '1-2'")
    shop.until(lambda: shop.running(graph) == 2)
    for verb, subject in ("skip", f"{graph}.1"), ("cancel", graph), ("retry", graph):
        shop.steer(verb, subject)
    assert shop.finish(graph) == "succeeded"
    assert [command["state"] for command in shop.part(graph)["commands"]] == ["skipped", "done"]


def test_many_tasks_go_in_their_order_though_early_ones_come_again(tmp_path):
    shop = Workshop(tmp_path, 'dispatch.retry_after = "0s"', idle='"1h"')
    graph = shop.hand_in("attempts = 2\n" + "".join(f"t{n}.run = 'exits={int(n == 3)},0'\n" for n in range(130)))
    assert shop.finish(graph) == "succeeded"
    started = shop.started(graph)
    assert (list(dict.fromkeys(started)), "t3" in started[4:20]) == ([f"t{n}" for n in range(130)], True)
