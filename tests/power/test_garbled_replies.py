"""Whatever a device or a node sends, our parsers raise nothing unexpected, and never read it as off or as consent."""

import contextlib
import functools
import json
from unittest import mock

import httpx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from controller.errors import GridnapError
from controller.model.actions import Power
from controller.power import ipmi
from controller.power.node_program import parse_survey
from controller.power.pdu import MODELS, Pdu
from controller.power.redfish import RedfishBmc
from controller.runner.local import Result
from controller.settings.devices import BmcSettings, Outlet, PduSettings, RedfishAddress

KEYS = """PowerState UUID Links Chassis Members Members@odata.nextLink Actions #ComputerSystem.Reset target Power
    Sensors PowerControl PowerConsumedWatts Temperatures Fans Name Reading ReadingCelsius ReadingType Status State error
    Thermal message @Message.ExtendedInfo @odata.id""".split()  # noqa: SIM905
WORDS = ["On", "Off", "Of", "", "/x", "//[", "Power", "\ud800"]
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.just({"@odata.id": "/x"})
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner), max_leaves=6
)
SYSTEMS = st.fixed_dictionaries({"PowerState": VALUES}, optional=dict.fromkeys(KEYS[1:], LEAVES | VALUES))


@pytest.fixture(scope="module")
def login(tmp_path_factory):
    (password := tmp_path_factory.mktemp("bmc") / "password").write_text("secret")
    return BmcSettings(address="127.0.0.1", user="admin", password_file=password, login="basic", timeout="1h")


@given(st.sampled_from([200, 200, 200, 202, 204, 302, 400, 404, 500]), SYSTEMS, st.none() | st.integers(0, 40))
@example(200, {"PowerState": "Off"}, None)
@example(200, {"PowerState": "Off"}, 20)
@example(500, {"PowerState": "Off"}, None)
def test_redfish_reads_off_only_from_a_whole_reply_that_says_so(login, status, system, cut):
    whole = json.dumps(system | {"Links": {"Chassis": [{"@odata.id": "/x"}]}}).encode()
    transport = httpx.MockTransport(lambda _: httpx.Response(status, content=whole[:cut]))
    bmc, power = RedfishBmc(RedfishAddress("127.0.0.1", 443, "https", "/x"), login), None
    with mock.patch("httpx.AsyncClient", functools.partial(httpx.AsyncClient, transport=transport)):
        with contextlib.suppress(GridnapError):
            power = bmc.power()
        for call in (bmc.telemetry, bmc.system_guid, bmc.soft_off):
            with contextlib.suppress(GridnapError):
                call()
    assert (power is Power.OFF) == (status in (200, 204) and cut is None and system["PowerState"] == "Off")


@given(st.sampled_from([0, 0xC1, 0xCC]) | st.integers(0, 255), st.binary(max_size=24))
def test_ipmi_takes_data_only_from_a_reply_that_is_whole_and_no_error(code, data):
    reply = bytes([code]) + data
    sizes = {
        ipmi.parse_system_guid: 16,
        ipmi.parse_suspended: 2,
        ipmi.parse_dcmi_watts: 18,
        ipmi.parse_sensor_reading: 2,
    }
    for parse, size in sizes.items():
        with contextlib.suppress(GridnapError):
            told = parse(reply)
            assert told is None or told is False or (code == 0 and len(data) >= size)


@pytest.mark.parametrize("reply", [b"", b"\x00", b"\x00\x05", b"\xc0", b"\xc3", b"\xd2"], ids=bytes.hex)
def test_a_bmc_that_is_busy_or_cut_short_does_not_pass_for_one_without_the_command(reply):
    for read in (ipmi.parse_suspended, ipmi.parse_system_guid):
        with pytest.raises(GridnapError, match=r"just now|cut short"):
            read(reply)
        assert not read(b"\xc1")


SNMP_VALUES = st.none() | st.integers(-2, 12) | st.integers() | st.sampled_from(["", "0", "1", "2", "off"])


@given(st.sampled_from(sorted(MODELS)), st.lists(SNMP_VALUES, min_size=5, max_size=5))
def test_an_outlet_reads_off_only_from_its_models_own_number(model, values):
    pdu = Pdu(PduSettings(name="a", address="127.0.0.1", model=model))
    pdu._snmp.get = lambda oids: dict(zip(oids, values, strict=False))
    with contextlib.suppress(GridnapError):
        reading = pdu.read(Outlet("a", "1"))
        off = {"apc-rpdu": 2, "apc-rpdu2": 1, "raritan": 8, "eaton": 0, "sentry4": 2}[model]
        assert (reading.power is Power.OFF) == (values[0] == off)
        assert reading.watts is None or (isinstance(values[2], int) and reading.watts >= 0)


NOISE = st.lists(st.sampled_from([b"login", b"inhibitor", b"uuid", b"link", b"Who:", b"Mode:", b"\n"]) | st.binary())


@given(NOISE, NOISE, st.integers(0, 60), st.sampled_from([0, 0, 1]))
def test_a_login_vetoes_amid_any_noise_and_a_cut_survey_is_an_error(before, after, cut, status):
    whole = b" ".join(before) + b"\nlogin alice pts/0\nsample 1\nprocess 1 0 S 0 0 init\n" + b" ".join(after) + b"\nend"
    assert "logged in" in parse_survey(Result(0, whole, b""), "/inhibit").veto
    if cut or status:
        with pytest.raises(GridnapError, match="did not finish"):
            parse_survey(Result(status, whole[: max(0, len(whole) - cut)], b""), "/inhibit")
