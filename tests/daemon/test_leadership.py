"""The rules of a claim."""

import os
import subprocess
from unittest import mock

import pytest

from controller.daemon import leadership
from controller.daemon.leadership import ClaimedError, ClusterClaim, DaemonId, this_process
from controller.settings.schema import ClusterSettings

ANN, BEN = DaemonId("ann.example.org", 7, 100), DaemonId("ben", 7, 100)


def cluster(nodes="n[1-2]", **more):
    group = {"names": nodes, "sleep": ["command"], "wake": ["command"]}
    group["commands"] = {"sleep": ["true"], "wake": ["true"]}
    return ClusterSettings.model_validate({"engine": "sge", "nodes": [group], **more})


class Lists(dict):
    """Like Grid Engine's access lists, it can show two claims on one node."""

    def claims(self):
        return dict(self)

    def acquire(self, holder, nodes):
        self[holder] = list(nodes)

    def withdraw(self, holder):
        self.pop(holder, None)


def renew(own):
    own.renew(is_released=lambda: False)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(leadership, "ANSWER_WITHIN_S", 0)
    monkeypatch.setattr(leadership, "CHALLENGE_POLL_S", 0)


def test_a_daemon_that_was_taken_for_dead_gives_way():
    engine = Lists()
    ann, ben = ClusterClaim(cluster(), engine, ANN), ClusterClaim(cluster("N2.example.org,n3"), engine, BEN)
    renew(ann)
    renew(ben)
    assert list(engine) == [BEN.word]
    with pytest.raises(ClaimedError, match=r"gridnap on ben \(process 7\) is running, and controls n2 of"):
        renew(ann)


def test_a_challenge_that_is_cut_short_leaves_the_claim_to_its_holder():
    engine = Lists()
    ann, ben = ClusterClaim(cluster(), engine, ANN), ClusterClaim(cluster(), engine, BEN)
    renew(ann)
    with mock.patch.object(leadership.time, "sleep", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        renew(ben)
    with (
        mock.patch.object(leadership.time, "sleep", lambda _: renew(ann)),
        pytest.raises(ClaimedError, match="on ann"),
    ):
        renew(ben)
    assert list(engine) == [ANN.word]


@pytest.mark.parametrize("first", [ANN, BEN], ids=["ann", "ben"])
def test_of_two_that_acquired_at_once_just_one_goes_on(first):
    engine, claims, stopped = Lists(), {}, []
    for holder in ANN, BEN:
        engine.clear()
        claims[holder] = ClusterClaim(cluster(), engine, holder)
        renew(claims[holder])
    engine.acquire(ANN.word, ["n1", "n2"])
    for holder in sorted(claims, key=first.__ne__) * 2:
        try:
            if holder not in stopped:
                renew(claims[holder])
        except ClaimedError:
            stopped.append(holder)
    assert (stopped, list(engine)) == ([BEN], [ANN.word])


def test_a_released_daemon_acquires_nothing_and_other_words_are_left_alone():
    engine = Lists({"staff": ["n1"], "h.0.1": ["n1"], "h.99999999999.1": ["n1"]})
    before, own = dict(engine), ClusterClaim(cluster(), engine, ANN)
    own.renew(is_released=lambda: True)
    assert engine == before
    renew(own)
    assert engine == before | {ANN.word: ["n1", "n2"]}


def test_after_an_exec_the_claim_follows_the_new_settings():
    engine = Lists({this_process().word: ["n1", "n2"]})
    renew(ClusterClaim(cluster("n2"), engine, this_process()))
    assert engine == {this_process().word: ["n2"]}


def test_a_process_is_told_from_its_remains_and_from_a_later_one_with_its_number():
    me = this_process()
    assert DaemonId.parse(me.word) == me
    assert (me.is_alive(), me._replace(birth=me.birth + 1).is_alive(), ANN.is_alive()) == (True, False, None)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        holder = DaemonId(me.host, child.pid, leadership._birth(child.pid))
        assert holder.is_alive()
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert holder.is_alive() is False
    assert holder.is_alive() is False
