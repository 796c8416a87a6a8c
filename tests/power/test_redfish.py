"""Redfish against sushy-tools, over TLS, and against a mock for what that lacks."""

import contextlib
import os
import socket
import ssl
import subprocess
import sys
import types
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bcrypt
import pytest

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import HARD_OFF, Power
from controller.model.measurement import Telemetry
from controller.power import redfish_http
from controller.power.bmc import NodeIds, mismatch
from controller.power.checks import check_node
from controller.power.redfish_http import log_out_of_all
from tests.power.redfish_mock import CHASSIS, PASSWORD, SYSTEM, USER, RedfishMock, link
from tests.power.serving import serving, silent_port
from tests.power.site import NODE, hardware, telemetry
from tests.support import free_port, require_programs, wait_for

OPENSSL = "/usr/bin/openssl"
UUIDS = [str(uuid.UUID(bytes=bytes(range(first, first + 16)))) for first in (1, 101)]
# The emulator would take up to 11 s for each switch.
SUSHY = "import random; random.randint = lambda *_: 0; from sushy_tools.emulator.main import main; main()"


@pytest.fixture(scope="module")
def sushy(tmp_path_factory):
    require_programs(OPENSSL)
    folder, port = tmp_path_factory.mktemp("sushy"), free_port()
    make = f"req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=bmc -addext subjectAltName=IP:{NODE}"
    subprocess.run([OPENSSL, *make.split()], cwd=folder, check=True, capture_output=True)
    (folder / "users").write_text(f"{USER}:{bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()}\n")
    systems = [{"uuid": one, "name": one[:4], "power_state": "On", "nics": []} for one in UUIDS]
    keys = {"FAKE_DRIVER": True, "FAKE_SYSTEMS": systems, "AUTH_FILE": f"{folder}/users", "STATE_DIR": str(folder)}
    (folder / "config").write_text("".join(f"SUSHY_EMULATOR_{key} = {value!r}\n" for key, value in keys.items()))
    options = f"--config config -i {NODE} -p {port} --ssl-certificate cert --ssl-key key".split()
    environment = {**os.environ, "TMPDIR": str(folder)}
    with serving([sys.executable, "-c", SUSHY, *options], port, "tcp", cwd=folder, env=environment):
        yield f"{NODE}:{port}", folder / "cert"


def test_one_of_several_systems_is_switched_identified_and_read(site, sushy):
    address, certificate = sushy
    given, other = (site(f"https://{address}/redfish/v1/Systems/{one}", ca_file=certificate) for one in UUIDS)
    driver = hardware(given)
    for method in ("redfish", HARD_OFF):
        driver.switch_off(NODE, method)
        wait_for(lambda: driver.power(NODE) is Power.OFF)
        assert hardware(other).power(NODE) is Power.ON
        driver.switch_on(NODE, "redfish")
        wait_for(lambda: driver.power(NODE) is Power.ON)
    ids = [NodeIds(uuid.UUID(one).bytes) for one in UUIDS]
    assert [bool(mismatch(driver.guid_to_compare(NODE, own), own)) for own in ids] == [False, True]
    told = telemetry(given)
    assert (told.watts, told.error) == (None, "")
    assert told.celsius
    assert told.rpm


def test_tls_is_verified_and_no_system_is_guessed_and_a_wrong_password_is_named(site, sushy, tmp_path):
    address, _ = sushy
    with pytest.raises(GridnapError, match=r"CERTIFICATE_VERIFY_FAILED.*bmc\.ca_file"):
        hardware(site(address)).power(NODE)
    with pytest.raises(GridnapError, match="no certificate can be read"):
        hardware(site(address, ca_file=tmp_path / "password")).power(NODE)
    driver = hardware(site(address, verify_tls=False))
    with pytest.raises(GridnapError, match=f"it has 2 systems.*{UUIDS[1]}"):
        driver.switch_off(NODE, "redfish")
    (tmp_path / "password").write_text("hunter2")
    with pytest.raises(GridnapError, match=r"login of admin failed: wrong user or password$"):
        driver.power(NODE)


@pytest.mark.parametrize("login", ["token", "auto"])
def test_one_session_serves_all_is_renewed_and_is_ended(site, mock, login, tmp_path):
    mock.takes_basic = login == "token"
    given = site(mock.url, login=login)
    for logins in (1, 2):
        mock.sessions.clear()
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda _: hardware(given).power(NODE), range(8))) == {Power.ON}
        assert (telemetry(given).error, mock.logins) == ("", logins)
    log_out_of_all()
    assert mock.sessions == set()
    (tmp_path / "password").write_text("hunter2")
    assert telemetry(given).error.endswith("wrong user or password")


@pytest.mark.parametrize("by_action_info", [False, True])
@pytest.mark.parametrize(
    ("state", "allowed", "method", "sent"),
    [
        ("On", ["ForceOff", "PushPowerButton", "GracefulShutdown"], "redfish", ["GracefulShutdown"]),
        ("On", ["ForceOff", "PushPowerButton"], "redfish", ["PushPowerButton"]),
        ("On", ["On", "ForceOff"], "redfish", "does not allow GracefulShutdown"),
        ("On", ["ForceOff", "On", "Off"], "redfish", ["Off"]),
        ("On", ["On", "Off"], "redfish", "does not allow GracefulShutdown"),
        ("PoweringOn", ["PushPowerButton"], "redfish", "does not allow GracefulShutdown"),
        ("On", ["On", "ForceOff"], HARD_OFF, ["ForceOff"]),
        ("PoweringOff", ["PushPowerButton"], "redfish", []),
        ("Off", ["PushPowerButton"], "redfish", []),
        ("Off", ["ForceOn", "ForceOff"], "wake", ["ForceOn"]),
        ("Off", [], "wake", ["On"]),
        ("PoweringOn", ["PushPowerButton"], "wake", []),
        ("PoweringOff", ["On"], "wake", "waits"),
        ("Paused", ["On", "Resume"], "wake", ["Resume"]),
        (None, ["PushPowerButton"], "wake", "neither on nor off"),
    ],
)
def test_only_a_reset_that_is_allowed_and_fits_is_sent(site, mock, by_action_info, state, allowed, method, sent):
    mock.system["PowerState"] = state
    if by_action_info:
        parameters = [{"Name": "ResetType", "AllowableValues": allowed}]
        mock.action["@Redfish.ActionInfo"] = mock.add(SYSTEM, "Info", {"Parameters": parameters})
    else:
        mock.action["ResetType@Redfish.AllowableValues"] = allowed
    driver = hardware(site(mock.url))
    switch, method = (driver.switch_on, "redfish") if method == "wake" else (driver.switch_off, method)
    if isinstance(sent, str):
        with pytest.raises(GridnapError, match=sent):
            switch(NODE, method)
    else:
        switch(NODE, method)
    assert mock.resets == ([] if isinstance(sent, str) else sent)
    assert state is None or driver.power(NODE) is (Power.OFF if state == "Off" else Power.ON)


def test_check_finds_a_bmc_without_a_graceful_shutdown_and_switches_nothing(site, mock):
    mock.action["ResetType@Redfish.AllowableValues"] = ["On", "ForceOff"]
    given = site(mock.url)
    (finding,) = check_node(hardware(given), NODE, given.clusters[0].nodes[0], uses_ssh=False, is_up=True)
    assert "does not allow GracefulShutdown" in finding.problem
    assert {method for method, _ in mock.requests} == {"GET"}


def test_a_collection_is_all_its_pages_and_has_an_end(site, mock):
    systems = mock.pages["/redfish/v1/Systems"]
    systems["Members@odata.nextLink"] = "/more?$skip=1"
    with pytest.raises(GridnapError, match="it has no /more"):
        hardware(site(mock.url)).switch_off(NODE, "redfish")
    for page, problem in [
        ({"Members": [link(SYSTEM + "b")]}, "it has 2 systems"),
        ({"Members": [link(f"/{number}") for number in range(1000)]}, "more than 1000 members"),
        ({"Members": [], "Members@odata.nextLink": "/more?$skip=1"}, "100 pages"),
    ]:
        mock.pages["/more?$skip=1"] = page
        with pytest.raises(GridnapError, match=problem):
            hardware(site(mock.url)).switch_off(NODE, "redfish")
    assert mock.resets == []


def test_a_busy_service_is_read_again_but_no_reset_is_sent_twice(site, mock):
    driver = hardware(site(mock.url + SYSTEM))
    busy, system = (503, None, {"Retry_After": "0"}), (200, mock.system, {})
    mock.interruptions = [busy, (429, None, {"Retry_After": "0"})]
    assert driver.power(NODE) is Power.ON
    for mock.interruptions, problem in [
        ([busy] * 3, "HTTP 503"),
        ([(503, None, {"Retry_After": "3600"})], "HTTP 503"),
        ([(202, {"PowerState": "Off"}, {})], "not ready"),
        ([(200, {"PowerState": "Off", "Padding": "x" * (4 << 20)}, {})], "longer than 4 MiB"),
    ]:
        with pytest.raises(GridnapError, match=problem):
            driver.power(NODE)
    mock.interruptions = [system, busy]
    with pytest.raises(GridnapError, match="HTTP 503"):
        driver.switch_off(NODE, "redfish")
    mock.interruptions = [system, (202, {"TaskState": "New"}, {})]
    driver.switch_off(NODE, "redfish")
    assert (mock.resets, mock.requests.count(("POST", SYSTEM + "/Reset"))) == ([], 2)


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_shutdown_without_an_answer_counts_as_sent_and_is_not_sent_again(site, mock, hangs_up, caplog):
    mock.action["ResetType@Redfish.AllowableValues"] = ["PushPowerButton"]
    mock.answers = lambda method, _: method == "GET" or (not hangs_up and mock.closed.wait() and False)
    hardware(site(mock.url + SYSTEM, timeout="1s")).switch_off(NODE, "redfish")
    assert mock.requests == [("GET", SYSTEM), ("POST", SYSTEM + "/Reset")]
    assert "the shutdown may have arrived" in caplog.text


def test_a_shutdown_that_got_no_connection_has_failed(site, mock):
    def take_no_more_connections(*_):
        mock.shutdown()
        mock.socket.listen(0)
        waiting.connect(mock.server_address)  # which fills the queue
        return True

    mock.answers = take_no_more_connections
    with socket.socket() as waiting, pytest.raises(GridnapError, match="no answer in 2 s"):
        hardware(site(mock.url + SYSTEM, timeout="2s")).switch_off(NODE, "redfish")
    assert mock.requests == [("GET", SYSTEM)]


def test_a_reset_has_a_whole_timeout_of_its_own(site, mock, monkeypatch):
    now_s = [0.0]
    monkeypatch.setattr(redfish_http, "time", types.SimpleNamespace(monotonic=lambda: now_s[0]))
    mock.answers = lambda *_: now_s.insert(0, now_s[0] + 20) or True
    hardware(site(mock.url + SYSTEM)).switch_off(NODE, "redfish")
    assert mock.resets == ["GracefulShutdown"]


@pytest.mark.parametrize(
    ("cipher", "bits"), [("ECDHE-RSA-AES256-SHA", 2048), ("AES256-GCM-SHA384", 2048), ("AES128-SHA", 1024)]
)
def test_a_bmc_with_one_old_cipher_is_reached(site, tmp_path, monkeypatch, cipher, bits):
    require_programs(OPENSSL)
    make = f"req -x509 -newkey rsa:{bits} -nodes -keyout key -out cert -subj /CN=bmc -addext subjectAltName=IP:{NODE}"
    subprocess.run([OPENSSL, *make.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers(f"{cipher}:@SECLEVEL=1")
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    create = ssl.create_default_context

    def strict_context(**options):  # Debian's Python has a longer list than other builds
        context = create(**options)
        context.set_ciphers("@SECLEVEL=2:ECDH+AESGCM")
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    redfish_http._tls.cache_clear()
    with RedfishMock(tls) as mock:
        assert hardware(site(mock.url, verify_tls=False)).power(NODE) is Power.ON
        verifying = hardware(site(mock.url, ca_file=tmp_path / "cert"))
        with pytest.raises(GridnapError, match="too weak") if bits < 2048 else contextlib.nullcontext():
            assert verifying.power(NODE) is Power.ON


def test_a_session_may_be_refused_or_have_a_broken_address(site, mock):
    driver, root = hardware(site(mock.url + SYSTEM, login="token")), (200, {}, {})
    mock.interruptions = [root, (503, None, {})]
    with pytest.raises(GridnapError, match="no session free"):
        driver.power(NODE)
    mock.sessions.add("known")
    mock.interruptions = [root, (201, None, {"X_Auth_Token": "known", "Location": "http://[bmc"})]
    assert driver.power(NODE) is Power.ON


def test_sensors_are_limited_in_number_and_their_names_are_plain(site, mock):
    sensor = {"Name": "\ud800\n" + "x" * 200, "ReadingCelsius": 20}
    path = mock.add(CHASSIS, "Thermal", {"Temperatures": [sensor]})
    assert telemetry(site(mock.url)).celsius == {"??" + "x" * 98: 20}
    mock.pages[path]["Temperatures"] = [{**sensor, "Name": str(number)} for number in range(1001)]
    assert "more than 1000 sensors" in telemetry(site(mock.url)).error


def old_resources(mock):
    mock.add(CHASSIS, "Power", {"PowerControl": [{"PowerConsumedWatts": 210}, {"PowerConsumedWatts": 70}]})
    absent = {"Name": "CPU2", "ReadingCelsius": 0, "Status": {"State": "Absent"}}
    fans = [{"FanName": "Fan", "Reading": 4200}, {"Name": "B", "Reading": 30, "ReadingUnits": "Percent"}, None]
    mock.add(CHASSIS, "Thermal", {"Temperatures": [{"Name": "Inlet", "ReadingCelsius": 21}, absent], "Fans": fans})


def new_resources(mock):
    mock.add(CHASSIS, "EnvironmentMetrics", {"PowerWatts": {"Reading": 210}})
    thermal = mock.add(CHASSIS, "ThermalSubsystem", {})
    mock.add(thermal, "ThermalMetrics", {"TemperatureReadingsCelsius": [{"DeviceName": "Inlet", "Reading": 21}]})
    mock.add(thermal, "Fans", [{"Name": "Fan", "SpeedPercent": {"Reading": 30, "SpeedRPM": 4200}}])


def sensors_alone(mock):
    rows = ("Inlet", "Temperature", 21), ("Fan", "Rotational", 4200), ("CPU", "Power", 9), ("Total", "Power", 210)
    mock.add(CHASSIS, "Sensors", [{"Name": name, "ReadingType": kind, "Reading": value} for name, kind, value in rows])


def supplies(mock):
    new_resources(mock)
    mock.add(CHASSIS, "EnvironmentMetrics", {"PowerWatts": {"Reading": None}})
    bays = mock.add(mock.add(CHASSIS, "PowerSubsystem", {}), "PowerSupplies", [{}, {}, {"Status": {"State": "Absent"}}])
    for number, watts in enumerate((110, 100)):
        mock.add(f"{bays}/{number}", "Metrics", {"InputPowerWatts": {"Reading": watts}})


@pytest.mark.parametrize("furnish", [old_resources, new_resources, sensors_alone, supplies])
def test_watts_and_heat_come_from_any_resource_but_an_enclosures_watts_are_not_the_nodes(site, mock, furnish):
    furnish(mock)
    assert telemetry(site(mock.url)) == Telemetry(210, "redfish", {"Inlet": 21}, {"Fan": 4200})
    mock.pages[CHASSIS]["Links"] = {"ComputerSystems": [link(SYSTEM), link(SYSTEM + "b")]}
    assert telemetry(site(mock.url)) == Telemetry(None, "", {"Inlet": 21}, {"Fan": 4200})


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nSlow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_server_that_drips_meets_the_deadline(site, mock, start):
    mock.drips = start
    with pytest.raises(NoAnswerError, match=r"no answer in 0\.3 s"):
        hardware(site(mock.url, timeout="0.3s")).power(NODE)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_silent_server_meets_the_deadline(site, scheme):
    with silent_port(socket.SOCK_STREAM) as port:
        assert "no answer" in telemetry(site(f"{scheme}://{NODE}:{port}", timeout="0.2s")).error


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_deadline_leaves_no_socket_open(site, scheme):
    with socket.create_server((NODE, 0)) as server:
        assert "no answer" in telemetry(site(f"{scheme}://{NODE}:{server.getsockname()[1]}", timeout="1s")).error
        with server.accept()[0] as connection:
            connection.settimeout(10)
            while connection.recv(1 << 16):
                pass


def test_a_call_that_waits_holds_one_descriptor(site):
    def descriptors():
        return len(list(Path("/proc/self/fd").iterdir()))

    with socket.create_server((NODE, 0), backlog=64) as server, ThreadPoolExecutor(20) as pool:
        server.settimeout(60)
        own = site(f"http://{NODE}:{server.getsockname()[1]}", timeout="60s")
        before, calls = descriptors(), [pool.submit(telemetry, own) for _ in range(20)]
        accepted = [server.accept()[0] for _ in calls]
        held = descriptors() - before - len(accepted)
        server.close()
        for connection in accepted:
            connection.close()
    assert len(calls) <= held < 2 * len(calls)


def test_a_refused_connection_is_named(site):
    with socket.socket() as closed:
        closed.bind((NODE, 0))
        error = telemetry(site(f"{NODE}:{closed.getsockname()[1]}")).error
    assert error == f"the BMC {NODE}: cannot connect: [Errno 111] Connection refused"


def test_nothing_goes_to_another_server_by_proxy_redirect_or_link(site, mock, monkeypatch):
    with RedfishMock() as other:
        for name in ("http_proxy", "all_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "" if name.lower() == "no_proxy" else other.url)
        driver = hardware(site(mock.url))
        mock.pages["/moved"], mock.redirects[SYSTEM] = mock.system, "/moved"
        assert driver.power(NODE) is Power.ON
        mock.action["target"] = other.url + SYSTEM
        with pytest.raises(GridnapError, match="does not name"):
            driver.switch_off(NODE, "redfish")
        mock.redirects[SYSTEM] = other.url + SYSTEM
        with pytest.raises(GridnapError, match="does not name"):
            driver.power(NODE)
        assert other.requests == []
