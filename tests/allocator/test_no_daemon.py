"""Wakes with no daemon, and `pause --all`, under an engine that gives jobs to sleepers."""

import copy
import json
import os
import pwd
import socket
import subprocess
import sys

import pytest

from controller import cycle
from controller.allocator import called_wakes
from controller.allocator.node import observe
from controller.allocator.node.parts import Maintenance
from controller.allocator.node.states import Asleep, PoweringOff
from controller.daemon import client
from controller.daemon.client import WAKE_LIST_NAME
from controller.daemon.wake_list import WakeList, records_of
from controller.errors import GridnapError
from controller.model.measurement import Measurement, Source, Telemetry
from controller.model.snapshot import Reading, Standby
from controller.perform import perform
from controller.state.store import Key, StateStore
from tests.allocator.test_standby import OarLike, SlurmLike
from tests.simulation import BOOT_S, COMMANDS
from tests.support import skip_lab

WATTS = f"{COMMANDS}\nwatts = {{ idle = 60, busy = 100, boot = 200, off = 0 }}"
UPS = '[[ups]]\nname = "room"\naddress = "127.0.0.1"'


class Alone:
    """What gridnap-nudge does, from the wake list of the simulated daemon."""

    def __init__(self, sim, folder):
        self.sim, self.world, self.measurements = sim, sim.world, []
        WakeList(folder).write(records_of(sim.state), pwd.getpwuid(os.geteuid()).pw_name)
        self.state = cycle.start(sim.settings, WakeList(folder).read(), {"main": None}, "head", sim.now)
        self.cluster = self.state["main"].cluster
        self.world.shelved.clear()

    def run(self, seconds, to_drain=()):
        sim, world, cluster = self.sim, self.world, self.cluster
        for _ in range(seconds):
            cluster.now = sim.now = sim.now + 1
            observe.take_reading(cluster, Reading(sim.now, sim.now, world.read()))
            called_wakes.follow_engine(cluster)
            cycle.limits_of_site(self.state).apply(self.measurements, sim.now)
            undrained = [n for n, node in world.nodes.items() if world.standby[n] is not Standby.NO and not node.closed]
            called_wakes.advance(cluster, undrained, to_drain)
            actions, cluster.actions = cluster.actions, []
            for action in actions:
                observe.take_outcome(cluster, perform(action, world, world, lambda: sim.now))
        return sim.signalled()


def keep_off(node, how):
    if how == "maintenance":
        node.intent.maintenance = Maintenance("root")
    else:
        setattr(node.intent if how == "hold" else node.history, how, "root")


def call(sim, *nodes):
    for node in nodes:
        sim.world.request_power_up(node)


def test_only_called_nodes_are_woken_and_the_next_daemon_sends_them_no_signal(tmp_path):
    sim = SlurmLike().all_asleep()
    records = copy.deepcopy(records_of(sim.state))
    call(sim, "n2")
    assert Alone(sim, tmp_path).run(BOOT_S + 20) == ["n2"]
    assert (sim.world.shelved, sim.world.standby["n2"], len(sim.world.switchings)) == (set(), Standby.NO, 1)
    sim.restart()
    assert type(records["main"].nodes["n2"].state) is sim.state_of("n2") is Asleep
    sim.until(lambda: sim.states()["n2"] == "idle", 20)
    assert (len(sim.world.switchings), sim.cluster.nodes["n2"].history.boot_s) == (1, BOOT_S)


@pytest.mark.parametrize("forbid", ["hold", "quarantine", "maintenance", "pause"])
def test_a_called_node_that_must_stay_off_is_drained_and_not_woken(tmp_path, forbid):
    sim = SlurmLike("n1").all_asleep()
    if forbid == "pause":
        sim.cluster.record.pause = "all"
    else:
        keep_off(sim.cluster.nodes["n1"], forbid)
    call(sim, "n1")
    assert (Alone(sim, tmp_path).run(60), sim.world.shelved) == ([], {"n1"})


def test_a_wake_list_with_flat_records_keeps_its_holds(tmp_path):
    nodes = {
        "n1": {"phase": "asleep", "hold": "root", "is_uncut": True},
        "n2": {"phase": "halting", "maintenance": "root"},
    }
    (tmp_path / WAKE_LIST_NAME).write_text(json.dumps({"main": [{}, nodes]}))
    n1, n2 = WakeList(tmp_path).read()["main"].nodes.values()
    assert (type(n1.state), n1.intent.hold, n1.state.sleep.outlets_are_on) == (Asleep, "root", True)
    assert (type(n2.state), n2.intent.maintenance) == (PoweringOff, Maintenance("root"))


def test_boots_are_staged_under_a_circuit(tmp_path):
    sim = SlurmLike("n[1-2]", WATTS, top='[[circuit]]\nname = "a"\nnodes = "n[1-2]"\nwatts = 320').all_asleep()
    call(sim, "n1", "n2")
    alone = Alone(sim, tmp_path)
    assert alone.run(BOOT_S - 10) == ["n1"]
    assert (alone.run(30), sim.world.shelved) == (["n1", "n2"], set())


@pytest.mark.parametrize("trips_later", [False, True])
def test_a_tripped_limit_drains_the_sleepers(tmp_path, trips_later):
    sim = SlurmLike("n[1-2]", top=UPS).all_asleep()
    sim.cluster.record.tripped = {} if trips_later else {"UPS room": "on battery"}
    alone = Alone(sim, tmp_path)
    if trips_later:
        alone.measurements = [Measurement(Source("ups", "room"), sim.now, sim.now, Telemetry(on_battery=True))]
    call(sim, "n1")
    assert (alone.run(60), sim.world.shelved) == ([], {"n1", "n2"})


def test_the_next_method_is_tried_and_a_node_that_never_boots_is_drained(tmp_path):
    both = COMMANDS.replace('wake = "command"', 'wake = ["wol", "command"]')
    sim = SlurmLike("n[1-2]", f'{both}\nmac = {{ n1 = "02:00:00:00:00:01", n2 = "02:00:00:00:00:02" }}').all_asleep()
    sim.world.ignores |= {("n1", "wol"), ("n2", "on")}
    call(sim, "n1", "n2")
    Alone(sim, tmp_path).run(2 * BOOT_S)
    assert (sim.world.standby["n1"], sim.world.shelved) == (Standby.NO, {"n2"})


def test_pause_all_drains_the_sleepers_until_resume():
    sim = SlurmLike("n[1-2]").all_asleep()
    sim.order("pause-all")
    sim.run(10).submit()
    assert (sim.run(600).signalled(), [node.closed for node in sim.world.nodes.values()]) == ([], [True, True])
    sim.order("resume")
    sim.until(lambda: sim.world.running, 2 * BOOT_S)


@pytest.mark.parametrize("is_resumed_by_hand", [False, True])
def test_pause_all_lets_a_node_boot_whose_job_the_engine_would_end(monkeypatch, is_resumed_by_hand):
    sim = SlurmLike("n1").all_asleep()
    if is_resumed_by_hand:
        sim.order("pause-all")
        sim.run(10).world.nodes["n1"].closed = False
    monkeypatch.setattr(sim.world, "exclude_from_scheduling", lambda node, is_final: False)
    sim.submit()
    call(sim, "n1")
    sim.order("pause-all")
    sim.until(lambda: sim.world.running, 2 * BOOT_S)


def test_a_damaged_wake_list_is_named(tmp_path):
    (tmp_path / client.WAKE_LIST_NAME).write_text('{"main": 1}')
    with pytest.raises(GridnapError, match=r"wake-list\.json is damaged"):
        WakeList(tmp_path).read()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can listen as another user")
def test_another_users_socket_does_not_pass_for_the_daemon_of_a_read_only_folder(tmp_path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{client.spare_name_prefix(tmp_path)}0")
        os.seteuid(65534)
        try:
            listener.listen()
        finally:
            os.seteuid(0)
        with pytest.raises(client.NoDaemonError):
            client.call(tmp_path, "status", 1.0)


@pytest.mark.parametrize("left", ["nothing", "file", "file and log", "file, log and index"])
def test_the_journal_is_read_on_a_read_only_mount_whatever_a_crash_has_left(tmp_path, left):
    if subprocess.run(["unshare", "-m", "true"], check=False).returncode:
        skip_lab("it needs the right to make namespaces")
    folder = tmp_path / "odd?name #1"
    folder.mkdir()
    store = StateStore(tmp_path)
    store.write({Key("node", "main", "n1"): "held"}, ())
    if left == "file":
        store.close()
    for path in sorted(tmp_path.glob("state.sqlite*"), reverse=True) if left != "nothing" else ():
        if "index" in left or not path.name.endswith("-shm"):
            (folder / path.name).write_bytes(path.read_bytes())
    store.close()
    script = """if True:
        import pathlib, sys
        from controller.state import lock, store
        with lock.own_state_dir(folder := pathlib.Path(sys.argv[1])):
            print(*store.StateStore(folder).records("node").values())
            with lock.own_state_dir(folder): pass"""
    mounted = ["unshare", "-m", "sh", "-c", 'mount --bind -o ro "$4" "$4" && exec "$@"', "sh"]
    said = subprocess.run([*mounted, sys.executable, "-c", script, folder], capture_output=True, text=True, check=False)
    assert (said.stdout.strip(), "already running" in said.stderr) == ("" if left == "nothing" else "held", True)


class AloneForPlan(Alone):
    """Under an engine that neither calls nodes up nor notices their boot."""

    def __init__(self, sim, folder):
        super().__init__(sim, folder)
        called_wakes.note_halts(self.cluster)

    def run(self, seconds, needed):
        sim, world, cluster = self.sim, self.world, self.cluster
        for _ in range(seconds):
            cluster.now = sim.now = sim.now + 1
            observe.take_reading(cluster, Reading(sim.now, sim.now, world.read()))
            sleepers = [node for node in world.nodes if world.standby[node] is not Standby.NO]
            called_wakes.call(cluster, sleepers, needed, heeds_limits=False)
            called_wakes.follow_engine(cluster)
            cycle.limits_of_site(self.state).apply([], sim.now)
            called = called_wakes.call(cluster, sleepers, needed, heeds_limits=True)
            called_wakes.advance(cluster, called | {node for node in sleepers if not world.nodes[node].closed}, ())
            actions, cluster.actions = cluster.actions, []
            for action in actions:
                observe.take_outcome(cluster, perform(action, world, world, lambda: sim.now))
        return [node for node in world.nodes if world.standby[node] is Standby.NO]


def test_a_planned_wake_is_finished_though_the_plan_moves_and_a_node_that_never_boots_is_closed(tmp_path):
    sim = OarLike().all_asleep()
    sim.world.ignores.add(("n2", "on"))
    alone = AloneForPlan(sim, tmp_path)
    assert alone.run(10, ["n1", "n2"]) == []
    assert (alone.run(1000, []), sim.world.shelved) == (["n1"], {"n2"})
    signals = len(sim.world.switchings)
    sim.restart()
    sim.until(lambda: sim.states()["n1"] == "idle", 30)
    assert len(sim.world.switchings) == signals


@pytest.mark.parametrize("forbid", ["hold", "quarantine", "maintenance"])
def test_a_planned_node_that_must_stay_off_is_closed(tmp_path, forbid):
    sim = OarLike("n1").all_asleep()
    keep_off(sim.cluster.nodes["n1"], forbid)
    assert (AloneForPlan(sim, tmp_path).run(2 * BOOT_S, ["n1"]), sim.signalled(), sim.world.shelved) == ([], [], {"n1"})


def test_a_circuits_room_goes_to_the_planned_node_and_no_further(tmp_path):
    sim = OarLike("n[1-3]", WATTS, top='[[circuit]]\nname = "a"\nnodes = "n[1-3]"\nwatts = 220').run(3600)
    alone = AloneForPlan(sim, tmp_path)
    assert alone.run(2 * BOOT_S, ["n3"]) == ["n3"]
    assert (alone.run(2 * BOOT_S, ["n1", "n2"]), sim.signalled()) == (["n3"], ["n3"])


def test_a_planned_node_that_still_answers_after_its_halt_is_not_opened(tmp_path):
    sim = OarLike("n1")
    sim.world.ignores.add(("n1", "off"))
    sim.until(lambda: sim.state_of("n1") is PoweringOff, 3600)
    assert AloneForPlan(sim, tmp_path).run(30, ["n1"]) == []


def test_a_planned_node_is_opened_only_once_it_is_healthy(tmp_path, monkeypatch):
    sim = OarLike("n1").all_asleep()
    alone = AloneForPlan(sim, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(sim.world, "health", lambda node: "a disk is missing")
        assert (alone.run(BOOT_S + 30, ["n1"]), sim.world.answers("n1")) == ([], True)
    assert alone.run(10, ["n1"]) == ["n1"]
