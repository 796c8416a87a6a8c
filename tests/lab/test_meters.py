"""The real daemon and the real drivers, reading ipmi_sim. The engine and the switching are simulated."""

import socket
import threading

import pytest

from controller.clock import Clock
from controller.daemon import ledger_upkeep
from controller.daemon.api import DaemonApi
from controller.daemon.executor import ClusterDrivers
from controller.daemon.runtime import Daemon
from controller.errors import GridnapError
from controller.model.history import GaugeBatch, GaugeSample
from controller.model.orders import Order, Verb
from controller.power.gauges import RealGauges
from controller.replay.cluster import SimulatedCluster
from controller.replay.logs.records import LoggedJob
from controller.reports import formats
from controller.reports.builder import build_report
from controller.reports.request import Request
from controller.settings.loading import load_settings
from controller.webstatus.app import create_app
from tests.lab import bmc
from tests.lab.metered_bmc import set_sensor, start_metered_bmc
from tests.ledger.test_ledger import numbered, select
from tests.support import free_port, require_programs, wait_for

SETTINGS = """
state_dir = "."
meters = {{ every = "200ms", settle = "500ms", spacing = "0s", warn_after = "0s" }}
[[sensor]]
name = "aisle"
address = "127.0.0.1:{silent_port}"
oid = "1.3.6.1.2.1.1.3.0"
snmp = {{ community_file = "password", timeout = "500ms" }}
[[cluster]]
engine = "sge"
poll = "200ms"
idle = "1h"
[[cluster.nodes]]
names = "n1"
sleep = "command"
wake = "command"
commands = {{ sleep = ["false"], wake = ["false"], status = ["false"] }}
bmc = {{ address = "127.0.0.1:{port}", user = "{user}", password_file = "password" }}
"""


@pytest.fixture
def settings(tmp_path):
    require_programs(bmc.IPMI_SIM)
    port = free_port(socket.SOCK_DGRAM)
    with start_metered_bmc(tmp_path / "n1", port) as process, socket.socket(type=socket.SOCK_DGRAM) as silent:
        try:
            silent.bind(("127.0.0.1", 0))
            (tmp_path / "password").write_text(bmc.PASSWORD)
            text = SETTINGS.format(port=port, silent_port=silent.getsockname()[1], user=bmc.USER)
            (tmp_path / "gridnap.toml").write_text(text)
            yield load_settings(tmp_path / "gridnap.toml")
        finally:
            process.kill()


def test_a_metered_node_is_measured_learned_and_logged(settings, tmp_path, monkeypatch):
    def node():
        return daemon.status()["nodes"][0]

    def has_rows(query):
        try:
            return select(daemon.ledger, query)
        except GridnapError:
            return []

    def new_daemon():
        return Daemon(settings, {"main": ClusterDrivers(world, world)}, clock, gauges=RealGauges(settings))

    monkeypatch.setattr(ledger_upkeep, "FIRST_AFTER_S", 0)
    clock = Clock()
    world = SimulatedCluster({"n1": 2}, [], clock.now, boot_s=0.1, halt_s=0.1, unheard_s=0.1)
    daemon = new_daemon()
    old = tuple(GaugeSample("watts", 1000.0 + n, "main", "n1", "ipmi", "measured", 100 + n, "") for n in range(3))
    daemon.ledger.write(numbered([GaugeBatch(0, old)], run="earlier"))
    with daemon.state() as state:
        own = state["main"].cluster.nodes["n1"]
        own.history.wake_tested_with = own.wake_config_hash
    cycles = threading.Thread(target=daemon.run)
    cycles.start()
    try:
        wait_for(lambda: node()["learned_watts"] == {"idle": 120}, what=node)
        assert [node()[key] for key in ("watts", "watts_source", "max_celsius", "min_rpm")] == [
            120,
            "measured",
            42,
            5400,
        ]
        client = create_app(DaemonApi(daemon)).test_client()
        wait_for(lambda: client.get("/api/v1/nodes/n1").json.get("watts_source") == "measured")
        world.waiting.append(LoggedJob("1", "alice", clock.now(), 3600, 2))
        set_sensor(tmp_path / "n1", "watts", 300)
        wait_for(lambda: node()["learned_watts"].get("busy") == pytest.approx(300, abs=30), what=node)
        set_sensor(tmp_path / "n1", "watts", 0)
        wait_for(lambda: node()["meter_problem"] == "it reads 0 W", what=node)
        assert node()["watts_source"] == "learned"
        world.running = dict.fromkeys(world.running, 0.0)
        wait_for(lambda: node()["state"] == "idle", what=node)
        assert daemon.order(Order(Verb.SLEEP, "root", ("n1",))).accepted == ["n1"]
        wait_for(lambda: node()["state"] == "asleep", what=node)
        set_sensor(tmp_path / "n1", "watts", 8)
        wait_for(lambda: node()["learned_watts"].get("off") == 8, what=node)
        wait_for(lambda: any("aisle" in warning for warning in daemon.status()["warnings"]))
        wait_for(lambda: has_rows("SELECT readings, watts FROM watt_samples WHERE period_s = 86400") == [(3, 101)])
    finally:
        daemon.stop()
        cycles.join()

    report = build_report(daemon.ledger, daemon.settings, Request(), daemon.epoch_s)
    assert 0 < report["measured_kwh"] < report["used_kwh"]
    assert 0 < report["measured_saved_kwh"] < report["saved_kwh"]
    by_baseline = {basis: kwh for basis, kwh in report["saved_kwh_by_baseline"].items() if kwh}
    assert by_baseline == {"learned": pytest.approx(report["saved_kwh"], rel=1e-12, abs=0)}  # summed in another order
    text = formats.render(report, "text")
    assert "% measured)" in text
    assert "against learned watts" in text
    assert select(daemon.ledger, "SELECT DISTINCT watts FROM watt_samples WHERE status = 'zero'") == [(None,)]
    assert select(daemon.ledger, "SELECT DISTINCT status FROM temperature_samples WHERE node = ''") == [("gap",)]
    assert ("n1_Fan1", 5400) in select(daemon.ledger, "SELECT fan_id, rpm FROM fan_rpm_logs")
    assert ("n1_CPU Temp", 42) in select(daemon.ledger, "SELECT temp_sensor_id, temperature FROM temperature_logs")
    daemon = new_daemon()
    assert node()["learned_watts"].keys() >= {"idle", "busy", "off"}
