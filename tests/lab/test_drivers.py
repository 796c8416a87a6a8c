"""Drivers against real peers on loopback: ipmi_sim and a shell."""

import hashlib
import hmac
import socket

import pytest
from pyipmi.interfaces import rmcpplus

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import HARD_OFF, Power
from controller.power import ipmi
from controller.power.bmc import NodeIds, mismatch
from controller.power.hardware import RealHardware
from controller.runner.local import LocalRunner
from controller.settings.schema import Settings
from tests.lab import bmc
from tests.power.serving import serving
from tests.support import free_port, require_programs

NODE = "127.0.0.1"
GUID = "00112233445566778899aabbccddeeff"


def hardware(ssh=None, **group):
    group = {"names": NODE, "sleep": "ssh", "sleep_command": "true", "wake": "wol", **group}
    settings = Settings.model_validate({"cluster": {"engine": "sge", "nodes": [group]}, "ssh": {}})
    return RealHardware(settings.clusters[0], ssh, settings)


@pytest.fixture
def bmc_settings(tmp_path):
    require_programs(bmc.IPMI_SIM)
    port = free_port(socket.SOCK_DGRAM)
    (tmp_path / "power").write_text("1\n")
    (tmp_path / "password").write_text(bmc.PASSWORD + "\r\n")
    switch = f"echo $1 >>{tmp_path}/log; [ $1 = on ] && echo 1 >{tmp_path}/power || echo 0 >{tmp_path}/power"
    with serving(bmc.prepare_bmc(tmp_path / "bmc", NODE, port, GUID, switch), port, "udp"):
        yield {"address": f"{NODE}:{port}", "user": bmc.USER, "password_file": tmp_path / "password"}


@pytest.mark.parametrize("protocol", ["1.5", "2.0"])
def test_ipmi_switches_softly_unless_told_otherwise_and_leaks_no_session(bmc_settings, tmp_path, protocol):
    driver = hardware(bmc={**bmc_settings, "protocol": protocol})
    for _ in range(2):  # the second must not press the button of a node that is off
        driver.switch_off(NODE, "ipmi")
    assert {driver.power(NODE) for _ in range(70)} == {Power.OFF}
    driver.switch_on(NODE, "ipmi")
    assert driver.power(NODE) is Power.ON
    driver.switch_off(NODE, HARD_OFF)
    assert (tmp_path / "log").read_text().split() == ["soft", "on", "hard"]


@pytest.mark.parametrize("protocol", ["1.5", "2.0"])
def test_ipmi_names_a_wrong_password_without_showing_it(bmc_settings, protocol):
    bmc_settings["password_file"].write_text("hunter2")
    with pytest.raises(GridnapError, match=r"wrong.* password") as raised:
        hardware(bmc={**bmc_settings, "protocol": protocol, "timeout": "2s"}).power(NODE)
    assert "hunter2" not in str(raised.value)


def test_a_silent_bmc_is_an_error_and_gets_no_ping(bmc_settings, monkeypatch):
    monkeypatch.setattr(ipmi, "PACKET_TIMEOUT_S", 0.05)
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind((NODE, 0))
        with pytest.raises(GridnapError, match="no answer"):
            hardware(bmc={**bmc_settings, "address": f"{NODE}:{silent.getsockname()[1]}", "timeout": "0.2s"}).power(
                NODE
            )
        assert silent.recv(100)[3] == 7, "the RMCP class of IPMI; a ping has 6"


def test_cipher_suite_17_derives_its_keys_from_20_byte_constants():
    keys = rmcpplus.SessionKeys(rmcpplus.CIPHER_SUITES[17], b"k" * 32)
    assert keys.k2 == hmac.new(b"k" * 32, b"\x02" * 20, hashlib.sha256).digest()


def test_a_bmcs_identity_is_compared_in_any_byte_order(bmc_settings):
    driver, guid = hardware(bmc=bmc_settings), bytes.fromhex(GUID)
    ids = map(NodeIds, (guid[::-1], None, bytes(16), b"\x01" + guid[1:]))
    assert [bool(mismatch(driver.guid_to_compare(NODE, own), own)) for own in ids] == [False] * 3 + [True]


@pytest.mark.parametrize("stream", ["1", "2"])
def test_a_site_command_that_prints_without_end_is_ended(stream):
    flood = ["sh", "-c", f"head -c 17M /dev/zero >&{stream}; sleep 600"]
    with pytest.raises(GridnapError, match="sh printed more than 16 MiB"):
        hardware(commands={"status": flood, "timeout": "5m"}).power(NODE)


def test_site_commands_have_a_deadline_and_may_leave_children_behind(tmp_path):
    with pytest.raises(NoAnswerError):
        LocalRunner().run(["sleep", "60"], 0.1)
    fifo = tmp_path / "fifo"
    assert LocalRunner().run(["sh", "-c", f"mkfifo {fifo}; cat {fifo} & echo started"], 60).text == "started\n"
    fifo.write_text("")
    status = [hardware(commands={"status": ["sh", "-c", f"exit {code}"]}) for code in range(3)]
    assert [driver.power(NODE) for driver in status[:2]] == [Power.ON, Power.OFF]
    with pytest.raises(GridnapError, match="exit 2"):
        status[2].power(NODE)
