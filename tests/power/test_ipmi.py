"""IPMI's meters against ipmi_sim, and cipher suite 17 and DCMI against pyghmi's BMC."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyipmi import helper

from controller.errors import GridnapError
from controller.model.actions import HARD_OFF, Power
from controller.model.measurement import Telemetry
from controller.power import ipmi
from controller.power.gauges import RealGauges
from controller.power.watt_sensors import whole_node
from tests.lab import bmc
from tests.power import suite17_bmc
from tests.power.serving import UdpRelay, serving, silent_port
from tests.power.site import NODE, SOURCE, hardware, settings, telemetry
from tests.support import free_port, require_programs, wait_for

IPMITOOL = "/usr/bin/ipmitool"
OPEN_REQUEST, OPEN_ANSWER, RAKP_1, RAKP_2, RAKP_4, SIGNED = 0x10, 0x11, 0x12, 0x13, 0x15, 0xC0  # a packet's sixth byte
HEAT = [("Temp", "celsius", 42), ("Temp", "celsius", 51), ("Fan1", "rpm", 5400)]
SUPPLIES = [("PS1 Input Power", "watts", 120), ("PS2 Input Power", "watts", 100), ("CPU Power", "watts", 60)]


def login(folder, address, **more):
    (folder / "password").write_text(bmc.PASSWORD)
    return {"address": address, "user": bmc.USER, "password_file": folder / "password", **more}


@contextlib.contextmanager
def simulator(folder, sensors, switch=":"):
    require_programs(bmc.IPMI_SIM)
    port = free_port(socket.SOCK_DGRAM)
    (folder / "power").write_text("1\n")
    with serving(bmc.prepare_bmc(folder / "bmc", NODE, port, "01" * 16, switch, sensors), port, "udp"):
        yield port


@pytest.mark.parametrize(
    ("sensors", "named", "watts"),
    [
        (SUPPLIES, [], 220),
        ([*SUPPLIES, ("Pwr Consumption", "watts", 200)], [], 200),
        ([*SUPPLIES, ("Total Usage", "watt-hours", 800)], [], 220),
        (SUPPLIES, "cpu power", 60),
        (SUPPLIES, ["PS1 Input Power", "PS3"], None),
        ([SUPPLIES[0], ("PS2 Input Power", "watts", None)], [], None),
    ],
)
def test_without_dcmi_the_watts_are_those_of_the_whole_node_or_none(tmp_path, sensors, named, watts):
    with simulator(tmp_path, HEAT + sensors) as port:
        told = telemetry(settings(bmc=login(tmp_path, f"{NODE}:{port}", watts_sensor=named)))
    assert (told.watts, told.celsius, told.rpm) == (watts, {"Temp": 42, "Temp #2": 51}, {"Fan1": 5400})
    assert (told.watts_from, "bmc.watts_sensor" in told.error) == (("ipmi", False) if watts else ("", True))


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["PSU1 PIN", "PSU1 POUT", "PSU2 PIN", "PSU2 POUT"], [0, 2]),
        (["Power Supply 1", "Power Supply 2", "Power Meter"], [2]),
        (["CPU_Power", "MEM_Power", "Total_Power"], [2]),
        (["CPU0 Power"], []),
        (["PS1 A", "PS1 B"], []),
        (["Power"], [0]),
        (["IO Subsystem Power", "SYS_12V_Power", "PS1 Input Power", "PS2 Input Power"], [2, 3]),
        (["Backplane Power"], []),
        (["Node1 Power", "Node2 Power"], []),
    ],
)
def test_which_sensors_are_the_whole_node(names, chosen):
    assert whole_node(names) == [names[index] for index in chosen]


def test_the_sdr_is_fetched_once_and_a_stuck_meter_holds_up_no_power_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(ipmi, "PACKET_TIMEOUT_S", 600)
    with simulator(tmp_path, HEAT + SUPPLIES) as port, UdpRelay(port) as relay, ThreadPoolExecutor() as pool:
        given = settings(bmc=login(tmp_path, relay.address))
        gauges = RealGauges(given)
        first, packets = gauges.read(SOURCE), len(relay.requests)
        assert gauges.read(SOURCE) == first
        assert len(relay.requests) - packets <= packets - 2 * len(HEAT + SUPPLIES)

        held, release, start = threading.Event(), threading.Event(), len(relay.requests)
        relay.gate = lambda _: len(relay.requests) != start + 8 or held.set() or release.wait()
        reading = pool.submit(gauges.read, SOURCE)
        try:
            wait_for(held.is_set)
            assert hardware(given).power(NODE) is Power.ON
            assert not reading.done()
        finally:
            release.set()
        assert reading.result() == first


def test_a_list_of_sensors_that_leads_in_a_circle_is_given_up(tmp_path, monkeypatch):
    fetch = helper.get_sdr_data_helper
    monkeypatch.setattr(helper, "get_sdr_data_helper", lambda *arguments: (0, fetch(*arguments)[1]))
    with simulator(tmp_path, HEAT) as port:
        assert "in a circle" in telemetry(settings(bmc=login(tmp_path, f"{NODE}:{port}"))).error


def test_a_meter_that_is_slow_silent_or_refused_tells_why(tmp_path, monkeypatch):
    with simulator(tmp_path, HEAT) as port:
        table = login(tmp_path, f"{NODE}:{port}")
        assert "in time" in telemetry(settings(bmc={**table, "timeout": "0.001ms"})).error
        table["password_file"].write_text("hunter2")
        assert "wrong user or password" in telemetry(settings(bmc=table)).error
        table["password_file"].write_text("x" * 17)
        assert "16 for a password" in telemetry(settings(bmc={**table, "protocol": "1.5"})).error
    monkeypatch.setattr(ipmi, "PACKET_TIMEOUT_S", 0.05)
    with silent_port() as port:
        told = telemetry(settings(bmc=login(tmp_path, f"{NODE}:{port}", timeout="0.2s")))
    assert told == Telemetry(error=f"the BMC {NODE}: no answer")


@pytest.fixture
def relayed(tmp_path, monkeypatch):
    """A BMC behind a relay. Gives the relay, and a function that tells which buttons have been pressed."""
    monkeypatch.setattr(ipmi, "PACKET_TIMEOUT_S", 0.02)
    (log := tmp_path / "log").touch()
    with simulator(tmp_path, [], f"echo $1 >>{log}") as port, UdpRelay(port) as relay:
        yield relay, lambda: log.read_text().split()


@pytest.mark.parametrize("protocol", ["1.5", "2.0"])
@pytest.mark.parametrize(("power", "method", "press"), [(1, "ipmi", "soft"), (0, "wake", "on"), (1, HARD_OFF, "hard")])
def test_a_slow_bmc_is_waited_for_and_its_button_pressed_once(relayed, tmp_path, protocol, power, method, press):
    relay, presses = relayed
    (tmp_path / "power").write_text(f"{power}\n")
    relay.alter = lambda answer: time.sleep(4 * ipmi.PACKET_TIMEOUT_S) or answer
    driver = hardware(settings(bmc=login(tmp_path, relay.address, protocol=protocol)))
    driver.switch_on(NODE, "ipmi") if method == "wake" else driver.switch_off(NODE, method)
    assert presses() == [press]


def test_a_shutdown_without_an_answer_counts_as_sent_and_is_not_sent_again(relayed, tmp_path, caplog):
    relay, presses = relayed
    relay.alter = lambda answer: (presses() and time.sleep(5)) or answer
    hardware(settings(bmc=login(tmp_path, relay.address, timeout="1s"))).switch_off(NODE, "ipmi")
    assert presses() == ["soft"]
    assert "the shutdown may have arrived" in caplog.text


@pytest.mark.parametrize("is_lost", [False, True])
@pytest.mark.parametrize("step", range(1, 8))
def test_any_one_packet_of_a_reading_may_be_late_or_lost(relayed, tmp_path, step, is_lost):
    relay, _ = relayed
    answers = itertools.count(1)
    if is_lost:
        relay.gate = lambda _: len(relay.requests) != step
    else:  # and the answers to its repeats come behind it
        in_order = threading.Lock()

        def delay(answer):
            with in_order:
                time.sleep(0.1 * (next(answers) == step))
            return answer

        relay.alter = delay
    assert hardware(settings(bmc=login(tmp_path, relay.address))).power(NODE) is Power.ON


def test_a_stale_answer_of_the_login_does_not_end_the_session(relayed, tmp_path):
    relay, _ = relayed
    answers = []

    def replace_the_first_signed(answer):
        answers.append(answer)
        is_first = answer[5] == SIGNED and [one[5] for one in answers].count(SIGNED) == 1
        return answers[-2] if is_first else answer

    relay.alter = replace_the_first_signed
    assert hardware(settings(bmc=login(tmp_path, relay.address))).power(NODE) is Power.ON


def test_a_slow_bmc_that_a_repeated_challenge_confuses_is_logged_in_to(relayed, tmp_path):
    relay, _ = relayed

    def alter(answer):
        time.sleep(10 * ipmi.PACKET_TIMEOUT_S * (answer[5] == RAKP_2))
        challenges = [request for request in relay.requests if request[5] == RAKP_1]
        is_confused = answer[5] == RAKP_4 and challenges.count(challenges[-1]) > 1
        return with_status(answer, 0x0F) if is_confused else answer

    relay.alter = alter
    assert hardware(settings(bmc=login(tmp_path, relay.address))).power(NODE) is Power.ON


def with_status(answer, status):
    return answer[:17] + bytes([status]) + answer[18:]


@pytest.mark.parametrize("status", [0x01, 0x09, 0x12, None])
def test_cipher_suite_3_follows_however_17_is_refused(relayed, tmp_path, status):
    relay, _ = relayed
    if status is None:
        relay.gate = lambda request: not (request[5] == OPEN_REQUEST and request[28] == 3)  # SHA-256
    else:
        relay.alter = lambda answer: with_status(answer, status) if answer[5] == OPEN_ANSWER and answer[17] else answer
    table = login(tmp_path, relay.address, timeout="1s")
    assert hardware(settings(bmc=table)).power(NODE) is Power.ON
    with pytest.raises(GridnapError, match="opens no session with cipher suite 17: " + ("" if status else "no answer")):
        hardware(settings(bmc={**table, "cipher_suite": 17})).power(NODE)


def test_a_bmc_is_reached_by_ipv6(tmp_path):
    with simulator(tmp_path, []) as port, contextlib.ExitStack() as stack:
        try:
            relay = stack.enter_context(UdpRelay(port, "::1"))
        except OSError:
            pytest.skip("this machine has no IPv6")
        assert hardware(settings(bmc=login(tmp_path, relay.address))).power(NODE) is Power.ON


@pytest.fixture(scope="module")
def suite17(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("bmc"), free_port(socket.SOCK_DGRAM)
    for name, state in {"power": "on", "watts": "317", "acpi": "5"}.items():
        (folder / name).write_text(state)
    with serving([sys.executable, "-P", suite17_bmc.__file__, str(port), folder], port, "udp"):
        yield folder, port


def test_ipmitool_agrees_that_the_simulator_speaks_suite_17_alone_and_dcmi(suite17):
    require_programs(IPMITOOL)
    folder, port = suite17
    (folder / "watts").write_text("317")

    def ask(suite):
        argv = [IPMITOOL, "-I", "lanplus", "-H", NODE, "-p", str(port), "-U", bmc.USER, "-E", "-C", suite, "-R", "2"]
        environment = {**os.environ, "IPMI_PASSWORD": bmc.PASSWORD}
        return subprocess.run([*argv, "dcmi", "power", "reading"], env=environment, capture_output=True, check=False)

    assert b"317 Watts" in ask("17").stdout
    assert b"no matching cipher suite" in ask("3").stderr


@pytest.mark.parametrize("suite", [17, None])
def test_cipher_suite_17_switches_and_dcmi_gives_watts(suite17, suite):
    folder, port = suite17
    given = settings(sleep="ipmi", wake="ipmi", bmc=login(folder, f"{NODE}:{port}", cipher_suite=suite))
    driver = hardware(given)
    driver.switch_off(NODE, "ipmi")
    assert driver.power(NODE) is Power.OFF
    driver.switch_on(NODE, "ipmi")
    assert driver.power(NODE) is Power.ON
    for watts, expected in (("317", Telemetry(317, "ipmi")), ("", Telemetry())):
        (folder / "watts").write_text(watts)
        assert telemetry(given) == expected
    for state in (3, 5, 7, 9):
        (folder / "acpi").write_text(str(state))
        assert driver.bmc(NODE).is_suspended() == (state in (3, 9))
    (folder / "password").write_text("hunter2")
    with pytest.raises(GridnapError, match="wrong user or password"):
        driver.power(NODE)
