"""What a daemon meets in years: clocks that are set, full disks, bugs, a lack of threads, and records that pile up."""

import errno
import os
import threading
from types import SimpleNamespace

import pytest

from controller.daemon import api, runtime
from controller.daemon.incidents import Incident
from controller.daemon.notify import alerts
from controller.daemon.notify.alerts import Alerts
from controller.daemon.published import Published
from controller.dispatch.asuser import program
from controller.dispatch.core import archive
from controller.dispatch.service.dispatcher import Dispatcher
from controller.dispatch.service.launcher import RealLauncher
from controller.errors import GridnapError, NotFoundError
from controller.model.launching import RunId, Submitted, Trace
from controller.state.store import StateStore
from tests.daemon.notify import test_report_mail as mail
from tests.dispatch.workshop import BOB, ROOT, Workshop
from tests.support import wait_for
from tests.webstatus.site import ServedSite


def no_thread(_):
    raise RuntimeError("can't start new thread")


def test_the_archive_forgets_a_users_oldest_graphs_wholly_and_across_a_crash(tmp_path, monkeypatch):
    for name, value in {"MOST_GRAPHS_PER_USER": 2, "MOST_COMMANDS_PER_USER": 7, "COMMANDS_AT_ONCE": 2}.items():
        monkeypatch.setattr(archive, name, value)
    shop = Workshop(tmp_path, idle='"1h"')
    bobs = shop.hand_in("run = 'x'", BOB)
    graphs = [shop.hand_in(f"run = 'x'\nframes = '1-{count}'") for count in (5, 1, 1, 7)]
    assert {shop.finish(graph) for graph in (bobs, *graphs)} == {"succeeded"}

    def stored():
        keys = shop.dispatcher.storage._store.records("graph", "spec", "command")
        return {int(key.cluster or key.name) for key in keys}

    for graph in (bobs, *graphs[:3]):
        shop.steer("archive", graph, ROOT)
    shop.run(1)
    assert graphs[0] in stored()  # its commands go a few at a time
    shop.crash()
    shop.run(5)
    assert stored() == {bobs, *graphs[1:]}
    with pytest.raises(NotFoundError):
        shop.part(graphs[0])
    shop.steer("archive", graphs[3])
    shop.run(5)
    assert stored() == {bobs, graphs[3]}
    assert len(shop.part(graphs[3], "done")["commands"]) == 7
    assert shop.hand_in("run = 'x'") > graphs[3]


def test_a_retry_does_not_wait_out_a_clock_that_is_set_back(tmp_path):
    shop = Workshop(tmp_path, idle='"1h"')
    graph = shop.hand_in("run = 'exits=1,0'", attempts=2)
    shop.until(lambda: shop.command(f"{graph}.1")["failures"])
    assert len(shop.run(10).started(graph)) == 1
    shop.dispatcher._clock.calendar_offset_s = lambda: -86400.0
    assert shop.finish(graph, 120) == "succeeded"


def test_work_goes_on_after_the_daemon_was_short_of_threads(tmp_path, monkeypatch):
    shop = Workshop(tmp_path, idle='"1h"')
    graph = shop.hand_in("run = 'x'")
    answer = Published(lambda: 7, patience_s=60)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", no_thread)
        patch.setattr(type(shop.dispatcher), "_begin", Dispatcher._begin)
        shop.until(lambda: "short of threads" in shop.graph(graph)["reason"], 60)
        with pytest.raises(RuntimeError):
            answer.get()
    assert (shop.finish(graph), len(shop.started(graph)), answer.get()) == ("succeeded", 1, 7)


def test_nothing_is_remembered_of_jobs_that_have_gone_or_of_a_sweeps_former_self(tmp_path):
    shop = Workshop(tmp_path, idle='"1h"')
    shop.world.priorities = lambda jobs: {}  # as on OAR
    shop.requests(ROOT).give_priority(str(sweep := shop.sweep("takes=20 {n}", "n=1..2", name="s")), 86400)
    shop.world._start, beyond_us = lambda job, now: False, lambda: shop.dispatcher._priorities._unraisable
    shop.until(beyond_us, 60)
    del shop.world._start
    shop.finish(sweep)
    shop.run(30)
    assert not beyond_us()

    shop.world.refusal_text = "no"
    shop.sweep("x {n}", "n=1..3", name="s")
    shop.until(lambda: shop.dispatcher._work.backoffs, 60)
    shop.world.refusal_text = ""
    shop.sweep("x {n}", "n=1..4", name="s")
    assert (shop.finish(sweep), shop.dispatcher._work.backoffs) == ("succeeded", {})


def test_a_full_spool_that_takes_no_fence_hides_no_other_outcome(tmp_path, monkeypatch):
    begun, unbegun = RunId("abc", 1, "1", 1), RunId("abc", 1, "2", 1)
    (tmp_path / "abc-1/1/1/claim").mkdir(parents=True)
    make_folder = os.mkdir

    def over_quota(path, *arguments, dir_fd=None):
        if not os.access(path, os.F_OK, dir_fd=dir_fd):
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        make_folder(path, *arguments, dir_fd=dir_fd)

    def call(user, op, kind, timeout_s, **fields):
        return kind.validate_python(program._OPERATIONS[op](str(tmp_path), fields))

    launcher = SimpleNamespace(_helper=SimpleNamespace(call=call), _timeout_s=1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "mkdir", over_quota)
        assert RealLauncher.look(launcher, "alice", [begun], [unbegun]) == {begun: Trace(has_started=True)}
    assert RealLauncher.look(launcher, "alice", [], [unbegun]) == {unbegun: Trace(ending="fenced")}


def test_a_run_that_cannot_be_fenced_says_why_and_is_not_tried_again_before_it_is(tmp_path):
    shop = Workshop(tmp_path, idle='"1h"')
    shop.world.refusal_text, shop.world.look = "no room", lambda *_: {}
    graph = shop.hand_in("run = 'x'")
    assert "quota is full" in shop.run(120).graph(graph)["reason"]
    assert len(shop.world.launches) == 1
    shop.world.refusal_text = ""
    del shop.world.look
    assert shop.finish(graph) == "succeeded"


def test_alerts_outlive_a_bug_in_their_search_and_one_in_a_destination(tmp_path, monkeypatch):
    for name in ("LOOK_EVERY_S", "GATHER_S", "FIRST_RETRY_S"):
        monkeypatch.setattr(alerts, name, 0.01)
    broken, sent = {"find", "send"}, []

    def find(_):
        return 1 / 0 if "find" in broken else {"hot": Incident("heat", "35 °C")}

    def send(message):
        sent.append({}["secret"] if "send" in broken else message.title)

    own = Alerts([SimpleNamespace(name="alert URL 1", key="1", send=send)], StateStore(tmp_path))
    own.watch(find)
    assert "ZeroDivisionError" in wait_for(own.errors)[0]
    broken.remove("find")
    wait_for(lambda: own.errors() == ["alert URL 1 takes no alert: an unexpected KeyError"])
    broken.remove("send")
    wait_for(lambda: sent == ["heat"])
    assert own.tell_of_stop("it was stopped") == []


def test_reports_are_mailed_again_once_a_clock_far_ahead_is_set_right(tmp_path):
    with mail.Box().serving() as box:
        own = mail.site(tmp_path, box)
        mail.started(*own, "2024-10-01 08:00")
        mail.started(*own, "2001-01-01 08:00", "2024-10-02 08:00")  # a clock far behind repeats nothing
        mail.started(*own, "2024-03-26 08:00", "2024-04-02 08:00")
    assert box.periods() == ["2024-09-23 to 2024-09-29", "2024-03-18 to 2024-03-24", "2024-03-25 to 2024-03-31"]


def test_a_look_at_all_nodes_lets_cycles_in_between_and_gives_up_on_one_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "NODES_AT_ONCE", 4)
    monkeypatch.setattr(runtime, "READ_PATIENCE_S", 0.01)
    daemon = ServedSite(tmp_path).daemon
    assert api.DaemonApi(daemon)._of_all_nodes(lambda run, names: [len(names)]) == [4, 2]
    with daemon.state(), pytest.raises(GridnapError, match="hangs"):
        api.DaemonApi(daemon)._of_all_nodes(lambda run, names: names)


def test_a_cycle_that_is_due_goes_before_the_readers_in_line(tmp_path):
    daemon, order = ServedSite(tmp_path).daemon, []
    daemon._cycle = lambda: order.append("cycle")

    def read():
        with daemon.state():
            order.append("reader")

    threads = [threading.Thread(target=work) for work in (*[read] * 8, daemon._cycle_and_rest)]
    with daemon.state():
        for thread in threads:
            thread.start()
        wait_for(lambda: not daemon._no_cycle_waits.is_set())
    for thread in threads:
        thread.join()
    assert order == ["cycle", *["reader"] * 8]


def test_a_user_that_we_cannot_become_holds_no_slot_and_is_told_why(tmp_path, monkeypatch):
    shop, refusal = Workshop(tmp_path, idle='"1h"'), "sudo: a password is required"
    shop.world.spool_error = refusal
    monkeypatch.setattr(shop.world, "submit", lambda *asked: [Submitted(error=refusal, is_unsent=True)] * len(asked[2]))
    graph = shop.hand_in("run = 'x'")
    shop.run(5).until(lambda: not shop.dispatcher._work.runs, 5)
    assert [refusal in backoff.reason for backoff in shop.dispatcher._work.backoffs.values()] == [True]
    monkeypatch.undo()
    shop.world.spool_error = ""
    assert shop.finish(graph) == "succeeded"
