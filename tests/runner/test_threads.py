"""The pool that has threads only while it has work."""

import threading

import pytest

from controller.runner.threads import OnDemandPool
from tests.support import wait_for


def threads_named(name):
    return sum(thread.name == name for thread in threading.enumerate())


def no_thread(_):
    raise RuntimeError("can't start new thread")


def test_each_burst_runs_as_wide_as_allowed_and_leaves_no_thread():
    pool = OnDemandPool(8, "burst")
    for _ in range(2):
        together = threading.Barrier(8 + 1)
        futures = [pool.submit(together.wait, 60) for _ in range(16)]
        assert threads_named("burst") == 8
        for _ in range(2):
            together.wait(60)
        assert not any(future.exception(60) for future in futures)
        wait_for(lambda: not threads_named("burst"))


def test_a_failed_or_cancelled_call_costs_only_itself_and_a_shutdown_drops_what_waits():
    pool, gates = OnDemandPool(1, "one"), [threading.Event(), threading.Event()]
    calls = gates[0].wait, lambda: 1 / 0, pytest.fail, gates[1].wait, pytest.fail
    _, failed, cancelled, last, dropped = map(pool.submit, calls)
    assert cancelled.cancel()
    gates[0].set()
    wait_for(last.running)
    pool.shutdown(wait=False, cancel_futures=True)
    gates[1].set()
    pool.shutdown()
    assert (type(failed.exception()), last.result(0), dropped.cancelled()) == (ZeroDivisionError, True, True)


def test_short_of_threads_it_uses_those_that_it_has_or_else_refuses(monkeypatch):
    pool, gate, made = OnDemandPool(4, "short"), threading.Event(), []
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(threading.Thread, "start", no_thread)
        pool.submit(made.append, "refused")
    pool.submit(gate.wait)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", no_thread)
        pool.submit(made.append, "queued")
    gate.set()
    pool.shutdown()
    assert made == ["queued"]
