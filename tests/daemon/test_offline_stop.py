"""A stop wakes the nodes of Grid Engine's reservations: our own, within holds, and no others."""

import dataclasses
import math

import pytest

from controller import cycle
from controller.allocator.node.states import Asleep
from controller.clock import Clock
from controller.daemon.executor import ClusterDrivers
from controller.daemon.journal import Journal
from controller.daemon.offline import stop
from controller.model.snapshot import Reservation
from controller.settings.loading import load_settings
from controller.state.store import StateStore
from tests.simulation import COMMANDS, FaultyCluster

SETTINGS = f"""state_dir = "."
[[cluster]]
name = "main"
engine = "sge"
[[cluster.nodes]]
names = "n[1-3]"
{COMMANDS}
[[cluster]]
name = "other"
engine = "sge"
[[cluster.nodes]]
names = "m1"
{COMMANDS}
"""


class SleepingCluster(FaultyCluster):
    def __init__(self, nodes, clock):
        super().__init__(dict.fromkeys(nodes, 4), [], clock.now, boot_s=2.0)
        self.reserved, self.readings = [], 0
        for node in self.nodes.values():
            node.closed, node.up_at = True, math.inf

    def read(self):
        self.readings += 1
        next_week_s = self._now() + 7 * 86400
        reservation = Reservation("1", frozenset(self.reserved), next_week_s, next_week_s + 600)
        return dataclasses.replace(super().read(), reservations=(reservation,))


class LostDaemon:
    """It has left all its nodes asleep, and n2 held. n4 is another daemon's."""

    def __init__(self, folder, monkeypatch):
        (folder / "gridnap.toml").write_text(SETTINGS)
        self.settings, clock = load_settings(folder / "gridnap.toml"), Clock(10)
        self.main, self.other = SleepingCluster(["n1", "n2", "n3", "n4"], clock), SleepingCluster(["m1"], clock)
        self.claimed = {}
        worlds = {"main": self.main, "other": self.other}
        state = cycle.start(self.settings, {}, dict.fromkeys(worlds), "master", clock.now())
        for node in (node for run in state.values() for node in run.cluster.nodes.values()):
            node.state, node.intent.hold = Asleep(), "root" * (node.name == "n2")
        Journal(StateStore(folder), "test").write(state, [])
        monkeypatch.setattr(stop, "Clock", lambda: clock)
        monkeypatch.setattr(stop, "open_engine", lambda cluster, _: worlds[cluster.name])
        monkeypatch.setattr(stop, "real_drivers", lambda _: {n: ClusterDrivers(w, w) for n, w in worlds.items()})
        monkeypatch.setattr(stop, "nodes_of_other_daemons", lambda *_: self.claimed)


@pytest.fixture
def site(tmp_path, monkeypatch):
    return LostDaemon(tmp_path, monkeypatch)


def test_it_wakes_only_our_own_reserved_nodes_that_are_not_held(site, caplog):
    site.main.reserved = ["n1", "n2", "n4"]
    stop.after_lost_daemon(site.settings)
    assert site.main.switchings == [("on", "n1", "command")]
    assert [name for name, node in site.main.nodes.items() if not node.closed] == ["n1"]
    assert "n2: reserved, but held" in caplog.text
    assert site.other.readings == 1  # for its reservations; no cycle has run there


@pytest.mark.parametrize("case", ["not ours", "claimed", "dry run"])
def test_it_starts_no_daemon_where_the_nodes_are_not_ours_to_wake(site, case):
    site.main.reserved = ["n4"] if case == "not ours" else ["n1"]
    site.claimed = {"n3": "another daemon"} if case == "claimed" else {}
    stop.after_lost_daemon(site.settings.model_copy(update={"dry_run": case == "dry run"}))
    assert (site.main.switchings, site.main.readings) == ([], 1)
