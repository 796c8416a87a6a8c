"""The node and its watts are found however a maker lays out its service: in small trees of ours, and in recordings."""

import gzip
import json
import os
import types
from pathlib import Path

import pytest

from controller.errors import GridnapError
from controller.model.actions import HARD_OFF, Power
from controller.power import redfish_meter
from controller.power.checks import check_gauge, check_node
from controller.power.gauges import RealGauges
from tests.power.redfish_mock import CHASSIS, SYSTEM, link
from tests.power.site import NODE, SOURCE, hardware, telemetry

SYSTEMS, ALL_CHASSIS = "/redfish/v1/Systems", "/redfish/v1/Chassis"
HANDFUL = 5
BOOTS = {"Bios": link("/bios"), "Boot": {"BootOrder": []}}
RESET = {"Actions": {"#ComputerSystem.Reset": {"target": "/other/reset"}}}


def add_system(mock, name, *chassis, **document):
    mock.pages[SYSTEMS]["Members"].insert(0, link(f"{SYSTEMS}/{name}"))
    links = {"Chassis": [link(f"{ALL_CHASSIS}/{box}") for box in chassis]}
    mock.pages[f"{SYSTEMS}/{name}"] = {"PowerState": "On", "Links": links, **document}


def add_chassis(mock, name, kind, systems="", watts=None, control=None, supplies=(), **links):
    """`systems` has the one-letter ids of those that it names."""
    path = f"{ALL_CHASSIS}/{name}"
    mock.pages.setdefault(ALL_CHASSIS, {"Members": []})["Members"].append(link(path))
    links["ComputerSystems"] = [link(f"{SYSTEMS}/{system}/") for system in systems]
    mock.pages[path] = {"Id": name, "ChassisType": kind, "Links": links}
    mock.add(path, "EnvironmentMetrics", {"PowerWatts": {"Reading": watts}})
    inputs = [{"PowerInputWatts": one} for one in supplies]
    mock.add(path, "Power", {"PowerControl": [{"PowerConsumedWatts": control}], "PowerSupplies": inputs})
    return path


def sensor(name, reading, units="W", **more):
    return {"Name": name, "Reading": reading, "ReadingUnits": units, **more}


def no_links_but_like_ids(mock):
    del mock.system["Links"]
    add_system(mock, "2", **RESET)
    add_chassis(mock, "Box", "Enclosure", watts=900)
    mock.add(add_chassis(mock, "2", "Blade"), "Sensors", [sensor("Node", 300)])
    parts = [sensor("Regulators", 40, PhysicalContext="CPUSubsystem"), sensor("Node", 7e8, "J")]
    mock.add(add_chassis(mock, "1", "Blade"), "Sensors", [*parts, sensor("Node", 210)])


def no_links_and_one_server(mock):
    del mock.system["Links"]
    add_chassis(mock, "Riser", "Card", watts=20)
    add_chassis(mock, "Self", "RackMount", control=210)


def a_board_that_links_back(mock):
    del mock.pages[CHASSIS]
    add_chassis(mock, "Riser", "Card", "1", control=20)
    add_chassis(mock, "Case/Board", "Card", "1", control=210, supplies=(400, 400))


def a_board_inside_the_linked_chassis(mock):
    add_chassis(mock, "1", "RackMount", Contains=[link(f"{ALL_CHASSIS}/Board")])
    add_chassis(mock, "Board", "Card", control=210)


def a_server_around_the_linked_board(mock):
    add_chassis(mock, "1", "Card", "1", watts=20, ContainedBy=link(f"{ALL_CHASSIS}/Case"))
    add_chassis(mock, "Disks", "RackMount", watts=900)
    add_chassis(mock, "Case", "RackMount", watts=210)


def a_tray_of_many_parts(mock):
    mock.system |= BOOTS
    add_system(mock, "G", "Gpus")
    add_chassis(mock, "1", "Component", "1", watts=8)
    add_chassis(mock, "Gpus", "Zone", "G", watts=150)
    add_chassis(mock, "Gpu0", "Module", "1", watts=70)
    add_chassis(mock, "Rack", "Rack", "1", watts=9000)
    add_chassis(mock, "Tray", "Shelf", "1G", watts=210)


def a_sled_in_an_enclosure(mock):
    mock.system["Links"]["Chassis"].append(link(add_chassis(mock, "Sled", "Sled", "1", control=210)))
    add_chassis(mock, "1", "Enclosure", "1", watts=900)


def a_blade_in_the_linked_server(mock):
    add_chassis(mock, "1", "RackMount", watts=900, Contains=[link(add_chassis(mock, "B", "Blade", watts=210))])


def a_sled_of_disks_in_the_linked_server(mock):
    add_chassis(mock, "1", "RackMount", watts=210, Contains=[link(add_chassis(mock, "Disks", "Sled", watts=30))])


def a_meter_that_reads_nothing(mock):
    add_chassis(mock, "1", "RackMount", "1", control=0, supplies=(110, 100))


def a_broken_resource(mock):
    mock.broken.add(add_chassis(mock, "1", "RackMount", "1", control=210) + "/EnvironmentMetrics")


def supplies_of_one_name_among_alarms(mock):
    supplies = [sensor("Input", watts, PhysicalContext="PowerSupply", ReadingType="Current") for watts in (110, 100)]
    mock.add(CHASSIS, "Sensors", [sensor("System Power Fault", 1, "", ReadingType="Power"), *supplies])


def a_sensor_of_the_chassis(mock):
    mock.add(CHASSIS, "Sensors", [sensor("P1", 30), sensor("P2", 210, PhysicalContext="Chassis")])


@pytest.mark.parametrize(
    "build",
    [
        no_links_but_like_ids,
        no_links_and_one_server,
        a_board_that_links_back,
        a_board_inside_the_linked_chassis,
        a_server_around_the_linked_board,
        a_tray_of_many_parts,
        a_sled_in_an_enclosure,
        a_blade_in_the_linked_server,
        a_sled_of_disks_in_the_linked_server,
        a_meter_that_reads_nothing,
        a_broken_resource,
        supplies_of_one_name_among_alarms,
        a_sensor_of_the_chassis,
    ],
)
def test_the_watts_of_the_whole_node_are_found(site, mock, build):
    build(mock)
    gauges = RealGauges(site(mock.url + SYSTEM))
    assert list(check_gauge(gauges, SOURCE)) == []
    mock.requests.clear()
    told = gauges.read(SOURCE)
    assert (told.watts, told.error) == (210, "")
    assert len(mock.requests) <= 2


def two_nodes_in_one_chassis(mock):
    add_system(mock, "2", "1", **RESET)
    add_chassis(mock, "1", "RackMount", watts=900)


def two_nodes_and_no_links(mock):
    del mock.system["Links"]
    add_system(mock, "2", **RESET)
    add_chassis(mock, "1", "RackMount", watts=900)


def only_the_enclosure_has_watts(mock):
    add_chassis(mock, "1", "Sled", "1", supplies=(450, 450), ContainedBy=link(f"{ALL_CHASSIS}/Box"))
    add_chassis(mock, "Box", "Enclosure", "1", watts=900)


def only_parts_have_watts(mock):
    add_chassis(mock, "1", "RackMount", "1")
    add_chassis(mock, "Gpu0", "Module", "1", watts=70, control=70)
    mock.pages[CHASSIS + "/Power"]["PowerControl"] = [{"PowerConsumedWatts": 90, "PhysicalContext": "CPUSubsystem"}]


def a_box_of_like_modules(mock):
    modules = [add_chassis(mock, name, "Module", ContainedBy=link(f"{ALL_CHASSIS}/Box")) for name in "1234"]
    add_chassis(mock, "Box", "RackMount", watts=1600, Contains=list(map(link, modules)))


def a_module_with_no_meter_and_its_enclosure(mock):
    mock.system["Links"]["Chassis"].append(link(add_chassis(mock, "Box", "Enclosure", "1", watts=900)))
    add_chassis(mock, "1", "Module", "1")


def an_enclosure_of_blades(mock):
    add_chassis(mock, "1", "Enclosure", watts=900)
    for name in "AB":
        add_chassis(mock, name, "Blade", watts=450, ContainedBy=link(CHASSIS))


@pytest.mark.parametrize(
    "build",
    [
        two_nodes_in_one_chassis,
        two_nodes_and_no_links,
        only_the_enclosure_has_watts,
        only_parts_have_watts,
        a_box_of_like_modules,
        a_module_with_no_meter_and_its_enclosure,
        an_enclosure_of_blades,
    ],
)
def test_watts_of_more_or_less_than_the_node_are_not_taken_and_check_says_so(site, mock, build):
    build(mock)
    gauges = RealGauges(site(mock.url + SYSTEM))
    (finding,) = check_gauge(gauges, SOURCE)
    assert ("gives no watts" in finding.problem, finding.nodes, finding.is_fault) == (True, (NODE,), False)
    mock.requests.clear()
    assert (gauges.read(SOURCE).watts, len(mock.requests)) == (None, 1)
    assert list(check_gauge(gauges, SOURCE, may_be_cut=True)) == []


def test_a_supply_that_cannot_be_read_spoils_the_sum_and_a_new_one_is_counted(site, mock):
    absent = sensor("PSU3 Input", None, Status={"State": "Absent"})
    sensors = mock.add(CHASSIS, "Sensors", [sensor("PSU1 Input", 110), sensor("PSU2 Input", 100), absent])
    mock.broken = {f"{sensors}/1"}
    told = telemetry(site(mock.url))
    assert (told.watts, "HTTP 500" in told.error) == (None, True)
    mock.broken, gauges = set(), RealGauges(site(mock.url))
    assert gauges.read(SOURCE).watts == 210
    absent |= {"Reading": 90, "Status": {}}
    assert gauges.read(SOURCE).watts == 300


@pytest.mark.parametrize("named", [[], ["TOTAL"]])
def test_a_search_of_many_sensors_goes_on_where_it_broke_off_and_is_not_repeated(site, mock, named):
    heat = [sensor(f"T{number}", 20 + number, "Cel") for number in range(12)]
    fans = [sensor(f"F{number}", 4000 + number, "RPM") for number in range(8)]
    sensors = mock.add(CHASSIS, "Sensors", [*heat, *fans, total := sensor("Total", 210)])
    mock.answers = lambda _, path: path != f"{sensors}/10"
    gauges = RealGauges(site(mock.url, watts_sensor=named))
    assert "goes on with the search" in gauges.read(SOURCE).error
    mock.answers = lambda *_: True
    assert gauges.read(SOURCE).watts == 210
    assert mock.requests.count(("GET", f"{sensors}/5")) == 1
    seen = set()
    for total["Reading"] in range(300, 310):
        mock.requests.clear()
        told = gauges.read(SOURCE)
        assert (told.watts, max(told.celsius.values()), min(told.rpm.values())) == (total["Reading"], 31, 4000)
        assert len(mock.requests) <= HANDFUL
        seen |= {*told.celsius, *told.rpm}
    assert len(seen) == len(heat + fans)


def test_a_resource_that_never_answers_is_left_out_of_the_search(site, mock):
    add_chassis(mock, "1", "RackMount", control=210)
    mock.answers = lambda _, path: not path.endswith("EnvironmentMetrics")
    gauges = RealGauges(site(mock.url))
    assert [gauges.read(SOURCE).watts for _ in range(3)] == [None, None, 210]


def test_watts_that_appear_move_or_pause_are_followed(site, mock, monkeypatch):
    now_s = [1.0]
    monkeypatch.setattr(redfish_meter, "time", types.SimpleNamespace(monotonic=lambda: now_s[0]))
    add_chassis(mock, "1", "RackMount")
    old, new = mock.pages[CHASSIS + "/Power"]["PowerControl"][0], mock.pages[CHASSIS + "/EnvironmentMetrics"]
    gauges = RealGauges(site(mock.url))
    for state, old["PowerConsumedWatts"], new["PowerWatts"]["Reading"], wait_s, watts in [
        ("Off", None, None, 0, None),
        ("On", 200, None, 0, 200),
        ("On", None, 210, 0, 210),
        ("On", None, None, 0, None),
        ("On", None, 220, 0, 220),
        ("On", 230, None, 0, None),  # a search has just failed
        ("On", 230, None, redfish_meter.FIRST_RETRY_S, 230),
    ]:
        mock.system["PowerState"], now_s[0] = state, now_s[0] + wait_s
        assert gauges.read(SOURCE).watts == watts


@pytest.mark.parametrize("board", [{}, RESET, {"Boot": {"BootOrder": []}}, {"SystemType": "DPU", **BOOTS, **RESET}])
def test_a_node_beside_a_gpu_board_or_a_dpu_needs_no_path(site, mock, board):
    mock.system |= BOOTS
    add_system(mock, "G", **board)
    hardware(site(mock.url)).switch_off(NODE, "redfish")
    assert [request for request in mock.requests if request[0] == "POST"] == [("POST", SYSTEM + "/Reset")]


@pytest.mark.parametrize("other", [BOOTS | RESET, BOOTS, {"Status": {"State": "Absent"}}])
def test_of_two_nodes_none_is_guessed(site, mock, other):
    mock.system |= BOOTS
    add_system(mock, "2", **other)
    with pytest.raises(GridnapError, match="it has 2 systems; end bmc"):
        hardware(site(mock.url)).switch_off(NODE, "redfish")


def test_beside_a_system_that_cannot_be_read_a_node_is_woken_but_never_switched_off(site, mock):
    add_system(mock, "G")
    mock.broken, mock.system["PowerState"], driver = {f"{SYSTEMS}/G"}, "Off", hardware(site(mock.url))
    driver.switch_on(NODE, "redfish")
    mock.system["PowerState"] = "On"
    with pytest.raises(GridnapError, match="Systems/G cannot be read"):
        driver.switch_off(NODE, "redfish")
    assert mock.resets == ["On"]


class Recording(dict):
    def get(self, path):
        return super().get(path.lower().rstrip("/"))


@pytest.mark.skipif("GRIDNAP_SAMPLES" not in os.environ, reason="GRIDNAP_SAMPLES names no folder of recorded servers")
@pytest.mark.parametrize(
    ("name", "path", "named", "watts", "soft_off"),
    [
        ("cray-ex425", f"{SYSTEMS}/Node0", [], 240, "Off"),
        ("cray-ex425", f"{SYSTEMS}/Node1", [], 238, "Off"),
        ("dell-r750", "", [], 614, "GracefulShutdown"),
        ("hpe-dl360", "", [], 150, "GracefulShutdown"),
        ("intel-s2600bpb", "", [], 148, "GracefulShutdown"),
        ("lenovo-sr670", "", [], 700, "GracefulShutdown"),
        ("lenovo-sr670", "", ["Sys Power"], 700, "GracefulShutdown"),
        ("lenovo-sr670", "", [f"PSU{number} AC In Pwr" for number in range(1, 5)], 710, "GracefulShutdown"),
        ("nvidia-dgx-h100", "", [], 1950, "GracefulShutdown"),
        ("nvidia-gb200", "", [], 1073, "GracefulShutdown"),
    ],
)
def test_a_recorded_server(site, mock, name, path, named, watts, soft_off):
    file = Path(os.environ["GRIDNAP_SAMPLES"], "redfish", f"{name}.json.gz")
    mock.pages = Recording(json.loads(gzip.decompress(file.read_bytes())))
    given = site(mock.url + path, watts_sensor=named)
    driver, gauges = hardware(given), RealGauges(given)
    assert list(check_node(driver, NODE, given.clusters[0].nodes[0], uses_ssh=False, is_up=True)) == []
    for _ in range(2):
        mock.requests.clear()
        told = gauges.read(SOURCE)
        assert (round(told.watts), told.error, bool(told.celsius)) == (watts, "", True)
    assert len(mock.requests) <= HANDFUL
    assert driver.power(NODE) is Power.ON
    driver.switch_off(NODE, "redfish")
    driver.switch_off(NODE, HARD_OFF)
    for page in mock.pages.values():
        page["PowerState"] = "Off"
    assert driver.power(NODE) is Power.OFF
    driver.switch_on(NODE, "redfish")
    assert mock.resets == [soft_off, "ForceOff", "On"]
