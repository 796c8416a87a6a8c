"""PDUs, thermometers and UPSes against net-snmp's snmpd."""

import socket
import threading

import pytest

from controller.daemon.checks import site as checking
from controller.errors import GridnapError
from controller.model.actions import CYCLE_OUTLETS, Power
from controller.model.measurement import Source, Telemetry
from controller.power import outlets as outlets_module
from controller.power import snmp
from controller.power.checks import check_gauge, check_node
from controller.power.gauges import RealGauges
from controller.settings.wiring import shared_devices
from tests.power import redfish_mock, snmpd
from tests.power.serving import HOST, UdpRelay, serving, silent_port
from tests.power.site import NODE, SOURCE, hardware, settings, telemetry
from tests.support import free_port, require_programs, wait_for

MODEL = "apc-rpdu2"
APC_STATES = {3: True, 1: None, 7: None, 29: None} | dict.fromkeys((2, *range(20, 29)), False)
CUSTOM = {
    **{f"{key}_oid": f".1.3.6.1.4.1.99999.{n}" for n, key in enumerate(("state", "switch", "watts", "label"), 1)},
    **{"state_on": 10, "state_off": [20], "switch_on": 11, "switch_off": 21},
}
LONG_S = 1e6


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    require_programs(snmpd.SNMPD)
    agent = snmpd.Snmpd(tmp_path_factory.mktemp("snmpd"), HOST, free_port(socket.SOCK_DGRAM))
    with serving(agent.argv, agent.port, "udp"):
        yield agent


@pytest.fixture
def agent(running):
    running.clear()
    return running


@pytest.fixture(autouse=True)
def network(monkeypatch):
    """The nodes that answer. On loopback, every address would."""
    heard = set()
    monkeypatch.setattr(outlets_module, "is_responding", lambda host, _: host in heard)
    return heard


@pytest.fixture
def bmc(tmp_path):
    (tmp_path / "password").write_text(redfish_mock.PASSWORD)
    with redfish_mock.RedfishMock() as mock:
        mock.table = {"address": mock.url, "user": redfish_mock.USER, "password_file": tmp_path / "password"}
        yield mock


def pdu(agent, name="a", **more):
    return {"name": name, "address": agent.address, "model": MODEL, "snmp": agent.login(), **more}


def site(*pdus, outlets="a:1", **group):
    group = {"sleep": ["command", "pdu"], "wake": "pdu", "outlet_off": "0", "outlets": {NODE: outlets}, **group}
    return settings({"pdu": list(pdus)}, **group)


def hasty(agent, port):
    return {"address": f"{HOST}:{port}", "snmp": {**agent.login(), "timeout": "0.2s"}}


@pytest.mark.parametrize(
    ("model", "version"),
    [("apc-rpdu", "1"), (MODEL, "2c"), ("raritan", "3"), ("eaton", "1"), ("sentry4", "3"), ("custom", "2c")],
)
def test_each_model_is_read_cut_and_switched_on(agent, model, version):
    is_metered = model != "apc-rpdu"
    outlet, neighbour = (agent.outlet(model, number, 150 if is_metered else None) for number in (7, 8))
    table = pdu(agent, model=model, snmp=agent.login(version), custom=CUSTOM if model == "custom" else None)
    given = site(table, outlets="a:07", outlet_settle="1ms")
    driver = hardware(given)
    assert (driver.power(NODE), driver.veto(NODE)) == (Power.UNKNOWN, "")
    assert (SOURCE in RealGauges(given).sources) == is_metered
    if is_metered:
        assert telemetry(given) == Telemetry(150, "pdu")
        outlet.set(watts=5)
    wait_for(lambda: driver.cut_outlets(NODE, LONG_S))
    assert (driver.power(NODE), outlet.is_on) == (Power.OFF, False)
    driver.switch_on(NODE, CYCLE_OUTLETS)
    assert (outlet.switchings, neighbour.switchings) == (["off", "on"], [])
    outlet.set(label="Rack 2, n2.example.org")
    other = {"names": "n2", "sleep": "command", "wake": "wol", "commands": {"sleep": ["true"]}}
    driver = hardware(site(table, outlets="a:7", others=[other]))
    assert "as that of n2" in driver.veto(NODE)
    with pytest.raises(GridnapError, match="as that of n2"):
        driver.cut_outlets(NODE, LONG_S)


def test_a_meter_that_says_it_has_no_reading_is_no_sign_of_a_shutdown(agent):
    outlet = agent.outlet("raritan", 1, 0)
    agent["1.3.6.1.4.1.13742.6.5.4.3.1.2.1.1.5"] = 2
    driver = hardware(site(pdu(agent, model="raritan")))
    assert (driver.cut_outlets(NODE, LONG_S), outlet.switchings) == (False, [])
    agent["1.3.6.1.4.1.13742.6.5.4.3.1.2.1.1.5"] = 1
    assert driver.cut_outlets(NODE, LONG_S)


def test_a_reply_that_is_too_big_is_fetched_in_parts_and_one_out_of_order_is_refused(agent, monkeypatch):
    async def small(login, family, place, timeout_s, oids, value):
        return ("", 1, 0, []) if len(oids) > 1 else await request(login, family, place, timeout_s, oids, value)

    async def jumbled(*arguments):
        *start, pairs = await request(*arguments)
        return *start, pairs[1:] + pairs[:1]

    request, given = snmp._request, site(pdu(agent))
    agent.outlet(MODEL, 1, 150)
    monkeypatch.setattr(snmp, "_request", small)
    assert telemetry(given) == Telemetry(150, "pdu")
    monkeypatch.setattr(snmp, "_request", jumbled)
    assert "other objects" in telemetry(given).error


def test_with_a_bmc_only_its_off_allows_the_cut_and_its_death_after_is_no_error(agent, bmc, network):
    outlet = agent.outlet(MODEL, 1)
    given = site(pdu(agent, snmp=agent.login("1")), bmc=bmc.table, outlet_settle="0.001ms")
    driver = hardware(given)
    for bmc.system["PowerState"] in ("On", "PoweringOff", "Paused"):
        assert (driver.cut_outlets(NODE, LONG_S), driver.power(NODE)) == (False, Power.ON)
    bmc.system["PowerState"] = None
    with pytest.raises(GridnapError, match="neither on nor off"):
        driver.cut_outlets(NODE, LONG_S)
    bmc.system["PowerState"] = "Off"
    network.add(NODE)
    assert (driver.cut_outlets(NODE, LONG_S), outlet.switchings) == (False, [])
    network.clear()
    assert driver.cut_outlets(NODE, 0)
    bmc.pages.clear()
    assert (driver.power(NODE), telemetry(given)) == (Power.OFF, Telemetry())
    assert list(check_node(driver, NODE, given.clusters[0].nodes[0], uses_ssh=False, is_up=False)) == []


def test_silence_alone_must_last_and_never_cuts_a_node_that_may_be_booting(agent, network):
    outlet = agent.outlet(MODEL, 1)
    assert not hardware(site(pdu(agent))).cut_outlets(NODE, LONG_S), "the engine's silence is not the network's"
    driver = hardware(site(pdu(agent), outlet_settle="0.001ms"))
    assert not any(driver.cut_outlets(NODE, 0) for _ in range(2))
    network.add(NODE)
    assert not driver.cut_outlets(NODE, LONG_S)
    network.clear()
    wait_for(lambda: driver.cut_outlets(NODE, LONG_S))
    driver.switch_on(NODE, CYCLE_OUTLETS)
    for _ in range(3):
        with pytest.raises(GridnapError, match="may be booting"):
            driver.switch_on(NODE, CYCLE_OUTLETS)
    assert outlet.switchings == ["off", "on"]
    driver.switch_off(NODE, "command")
    wait_for(lambda: driver.cut_outlets(NODE, LONG_S))


def test_a_kernel_that_refuses_a_connection_is_heard(monkeypatch):
    monkeypatch.undo()
    with socket.socket() as port:
        port.bind((HOST, 0))
        assert outlets_module.is_responding(*port.getsockname())
        port.listen(0)
        assert outlets_module.is_responding(*port.getsockname())
        monkeypatch.setattr(outlets_module, "CONNECT_TIMEOUT_S", 0.1)
        assert not outlets_module.is_responding(*port.getsockname()), "with its backlog full, the port drops what comes"


def test_an_outlet_that_feeds_another_machine_is_not_cut(agent):
    outlets = agent.outlet(MODEL, 1, 4), agent.outlet(MODEL, 2, 3)
    given = site(pdu(agent), outlets=["a:1", "a:2"], commands={"status": ["false"]}, outlet_settle="0.001ms")
    driver = hardware(given)
    assert "draw 7 W while it runs" in driver.veto(NODE)
    outlets[1].set(watts=140)
    assert not driver.cut_outlets(NODE, 0)
    with pytest.raises(GridnapError, match=r"144 W.*another machine"):
        driver.cut_outlets(NODE, LONG_S)
    outlets[0].set(is_on=False)
    assert "a:1 is off while the node runs" in driver.veto(NODE)
    findings = check_node(driver, NODE, given.clusters[0].nodes[0], uses_ssh=False, is_up=True)
    assert "a:1 is off while the node runs" in next(findings).problem
    assert agent.writes == []


def test_an_outlet_given_to_two_nodes_is_neither_cut_nor_metered(agent):
    agent.outlet(MODEL, 1, 4)
    other = {
        "names": "n2",
        "sleep": "command",
        "wake": "wol",
        "commands": {"sleep": ["true"]},
        "outlets": {"n2": "b:1"},
    }
    given = site(pdu(agent), pdu(agent, "b"), others=[other])
    assert [finding.nodes for finding in shared_devices(given)] == [(NODE, "n2")]
    with pytest.raises(GridnapError, match="more than one node"):
        hardware(given).cut_outlets(NODE, LONG_S)
    assert (agent.writes, RealGauges(given).sources) == ([], {})


@pytest.mark.parametrize("is_half_cut", [False, True])
def test_a_wake_before_the_cut_waits_for_the_shutdown_and_then_cycles_once(agent, is_half_cut):
    first, second = agent.outlet(MODEL, 1, 90), agent.outlet("eaton", 1, 2)
    second.set(is_on=not is_half_cut)
    driver = hardware(site(pdu(agent), pdu(agent, "b", model="eaton"), outlets=["a:1", "b:1"]))
    with pytest.raises(GridnapError, match=r"waits.*92 W"):
        driver.switch_on(NODE, CYCLE_OUTLETS)
    assert (first.switchings, second.is_on) == ([], True)
    first.set(watts=3)
    for _ in range(2):
        driver.switch_on(NODE, CYCLE_OUTLETS)
    assert not driver.cut_outlets(NODE, LONG_S)
    assert (first.switchings, second.switchings) == (["off", "on"], ["on"] * is_half_cut + ["off", "on"])
    assert [write.split()[-1] for write in agent.writes[-4:]] == ["2", "0", "1", "0"], "both off, then both on"


def test_with_one_of_two_pdus_silent_nothing_is_cut_or_summed_but_the_node_gets_power(agent):
    outlet = agent.outlet(MODEL, 1, 4)
    with silent_port() as port:
        given = site(pdu(agent, "b", **hasty(agent, port)), pdu(agent), outlets=["b:1", "a:1"])
        assert telemetry(given) == Telemetry(error="the PDU b: no answer, or a wrong community")
        with pytest.raises(GridnapError, match="no answer"):
            hardware(given).cut_outlets(NODE, LONG_S)
        outlet.set(is_on=False)
        with pytest.raises(GridnapError, match="the PDU b: no answer"):
            hardware(given).switch_on(NODE, CYCLE_OUTLETS)
    assert outlet.switchings == ["on"]


def test_a_pdus_watts_are_summed_and_come_before_the_bmcs(agent, bmc):
    bmc.add(redfish_mock.CHASSIS, "EnvironmentMetrics", {"PowerWatts": {"Reading": 180}})
    agent.outlet(MODEL, 1, 110)
    second = agent.outlet(MODEL, 2, 90)
    given = site(pdu(agent), outlets=["a:1", "a:2"], bmc=bmc.table)
    assert telemetry(given) == Telemetry(200, "pdu")
    second.set(watts=-1)
    assert telemetry(given) == Telemetry(180, "redfish")
    told = telemetry(site(pdu(agent), outlets=["a:1", "a:2"]))
    assert (told.watts, "gives no watts" in told.error) == (None, True)
    assert RealGauges(settings({"meters": {"enabled": False}}, bmc=bmc.table)).sources == {}


def test_a_switch_is_read_back_and_a_refusal_or_a_missing_outlet_is_told(agent):
    agent.outlet(MODEL, 1, 4).stick()
    with pytest.raises(GridnapError, match="a:1 does not read off"):
        hardware(site(pdu(agent, switch_timeout="1ms"))).cut_outlets(NODE, LONG_S)
    with pytest.raises(GridnapError, match="refuses a write"):
        hardware(site(pdu(agent, snmp={"community_file": agent.folder / "read"}))).cut_outlets(NODE, LONG_S)
    with pytest.raises(GridnapError, match="has no outlet 9"):
        hardware(site(pdu(agent), outlets="a:9")).power(NODE)


@pytest.mark.parametrize(
    ("version", "key"), [("1", "community"), ("2c", "community"), ("3", "auth_password"), ("3", "privacy_password")]
)
def test_a_wrong_secret_is_not_shown_and_does_not_spoil_the_right_one(agent, tmp_path, caplog, version, key):
    agent.outlet(MODEL, 1, 150)
    (tmp_path / "wrong").write_text("hunter2-hunter2")
    caplog.set_level("DEBUG")
    wrong = {**agent.login(version), f"{key}_file": tmp_path / "wrong", "timeout": "0.3s"}
    error = telemetry(site(pdu(agent, snmp=wrong))).error
    assert ("community" if key == "community" else "password") in error
    assert "hunter2" not in error + caplog.text
    assert telemetry(site(pdu(agent, snmp=agent.login(version)))).watts == 150


def test_a_slow_pdu_is_asked_again_and_holds_up_no_other(agent):
    agent.outlet(MODEL, 1, 150)
    with UdpRelay(agent.port) as relay:
        relay.gate = lambda _: len(relay.requests) > 1
        assert telemetry(site(pdu(agent, address=relay.address))).watts == 150
        release, told = threading.Event(), []
        relay.gate = lambda _: release.wait()
        slow = site(pdu(agent, address=relay.address, snmp={**agent.login(), "timeout": "10m"}))
        asked = len(relay.requests)
        threading.Thread(target=lambda: told.append(telemetry(slow)), daemon=True).start()
        wait_for(lambda: len(relay.requests) > asked)
        assert (telemetry(site(pdu(agent))).watts, told) == (150, [])
        release.set()
        assert wait_for(lambda: told)[0].watts == 150


def test_check_covers_every_device_switches_nothing_and_leaves_no_session(agent, bmc, tmp_path, monkeypatch):
    class NoEngine:
        def read(self):
            raise GridnapError("there is none")

    monkeypatch.setattr(checking, "open_engine", lambda *_: NoEngine())
    agent.outlet(MODEL, 1, 150)
    device = {"name": "room", "address": agent.address, "snmp": agent.login()}
    top = {"state_dir": tmp_path, "pdu": pdu(agent), "sensor": {**device, "oid": snmpd.THERMOMETER}, "ups": device}
    group = {"sleep": ["redfish", "pdu"], "wake": "pdu", "bmc": {**bmc.table, "login": "token"}}
    findings = checking.run_checks(settings(top, outlets={NODE: ["a:1", "a:2"]}, **group))
    problems = " ".join(finding.problem for finding in findings)
    assert [text for text in ("has no outlet 2", snmpd.THERMOMETER, snmpd.UPS_SOURCE) if text not in problems] == []
    assert (agent.writes, bmc.resets, bmc.logins, bmc.sessions) == ([], [], 1, set())


def room(agent, kind, **keys):
    table = {"name": "room", "address": agent.address, "snmp": agent.login(), **keys}
    gauges, source = RealGauges(settings({kind: table})), Source(kind, "room")
    return gauges.read(source), " ".join(finding.problem for finding in check_gauge(gauges, source))


@pytest.mark.parametrize(
    ("value", "keys", "celsius", "found"),
    [
        (235, {"scale": 0.1}, 23.5, ""),
        ("23.5 C", {}, 23.5, ""),
        (77, {"unit": "Fahrenheit"}, 25, ""),
        (235, {}, 235, "reads 235 °C"),
        ("n/a", {}, None, "not a number"),
        (None, {}, None, "has no object"),
    ],
)
def test_a_thermometer(agent, value, keys, celsius, found):
    agent[snmpd.THERMOMETER] = value
    told, problems = room(agent, "sensor", oid=snmpd.THERMOMETER, **keys)
    assert (told.celsius.get("room"), bool(problems), found in problems) == (celsius, bool(found), True)


@pytest.mark.parametrize(
    ("keys", "oid", "states"),
    [
        ({}, snmpd.UPS_SOURCE, {3: False, 5: True, 1: None}),
        ({"model": "apc"}, "1.3.6.1.4.1.318.1.1.1.4.1.1.0", APC_STATES),
        ({"oid": "1.3.6.1.4.1.9.0", "on_battery": 1}, "1.3.6.1.4.1.9.0", {2: False, 1: True, None: None}),
    ],
)
def test_a_ups_in_an_unknown_state_is_not_on_mains(agent, keys, oid, states):
    for agent[oid], on_battery in states.items():
        told, problems = room(agent, "ups", **keys)
        assert (told.on_battery, bool(told.error), bool(problems)) == (
            on_battery,
            on_battery is None,
            on_battery is not False,
        )


def test_a_silent_ups(agent):
    with silent_port() as port:
        assert room(agent, "ups", **hasty(agent, port))[0] == Telemetry(
            error="the UPS room: no answer, or a wrong community"
        )
