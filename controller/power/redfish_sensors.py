"""Where a Redfish chassis tells its watts, temperatures and fan speeds, in the old resources or the new."""

import math
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from controller.model.api import Document
from controller.power import watt_sensors
from controller.power.redfish_http import at, link_at, listed
from controller.power.redfish_layout import Chassis, Pages, id_of
from controller.text import printable

MAX_NAME_LENGTH = 100
Unit = Literal["watts", "celsius", "rpm"]
_UNITS: dict[str, Unit] = {"w": "watts", "watts": "watts", "cel": "celsius", "c": "celsius", "rpm": "rpm"}
_TYPES: dict[str, Unit] = {"Power": "watts", "Temperature": "celsius", "Rotational": "rpm"}
_PART_CONTEXT = re.compile("CPU|GPU|Memory|Fan|Storage|Network|Accelerator|ASIC|FPGA|Cooling|Pump|Battery")
_LIKELY_WATTS = re.compile("power|pwr|watt")


class Place(NamedTuple):
    """A number in a resource, or in each item of a list there."""

    link: str
    keys: tuple[str, ...]
    list_key: str = ""
    name: str = ""  # of a sensor that has a resource to itself

    def items(self, pages: Pages) -> list[object]:
        return listed(at(pages.get(self.link), self.list_key)) if self.list_key else [pages.get(self.link)]


Sum = list[Place]  # which add up to the node's draw
Heat = list[tuple[Unit, Place]]


def watts_at(pages: Pages, places: Sum) -> float | None:
    """None if one is missing: a part would pass for the whole."""
    values: list[float | None] = []
    for place in places:
        items = place.items(pages)
        if place.list_key == "PowerControl":  # the later ones are of its parts
            items = [control for control in items if not _is_of_part(control)][:1]
        values += [_number(at(item, *place.keys)) for item in items if _is_there(item)] if items else [None]
    return sum(filter(None, values)) if values and None not in values else None


def heat_at(pages: Pages, place: Place) -> Iterator[tuple[str, float]]:
    for item in filter(_is_there, place.items(pages)):
        is_percent = at(item, "ReadingUnits") in ("Percent", "%")
        if not is_percent and (value := _number(at(item, *place.keys))) is not None:
            yield place.name or _name(item), value


def sums_of(pages: Pages, chassis: Chassis) -> Iterator[Sum]:
    """The best and cheapest first."""
    box = chassis.document
    if chassis.is_part and watt_sensors.is_of_part(f"{box.get('Id')} {box.get('Name')}"):
        return
    if not chassis.is_part:
        yield [Place(link_at(box, "EnvironmentMetrics"), ("PowerWatts", "Reading"))]
    yield [Place(link_at(box, "Power"), ("PowerConsumedWatts",), "PowerControl")]
    if chassis.has_own_supplies:
        yield [Place(link_at(box, "Power"), ("PowerInputWatts",), "PowerSupplies")]
        bays = pages.members(link_at(pages.part(box, "PowerSubsystem"), "PowerSupplies"))
        # An empty bay is read too. Once it is filled the sum fails, which starts a new search.
        links = [link_at(pages.get(bay), "Metrics") if _is_there(pages.get(bay)) else bay for bay in bays]
        yield [Place(link, ("InputPowerWatts", "Reading")) for link in links]
    if chassis.is_linked or not chassis.is_part:
        yield from _sums_of_sensors(pages, chassis)


def named_sum(pages: Pages, chassis: Chassis, named: tuple[str, ...]) -> Sum:
    """Empty unless the chassis has all these sensors."""
    links = pages.members(link_at(chassis.document, "Sensors"))
    total = at(pages.part(chassis.document, "EnvironmentMetrics"), "PowerWatts", "DataSourceUri")
    wanted = [name.lower() for name in named]
    found: dict[str, str] = {}
    for link in sorted(links, key=lambda link: (id_of(link) not in wanted, link != total, not _is_likely(link))):
        if _unit(pages.get(link)) == "watts":
            found[watt_sensors.unique(_name(pages.get(link)).lower(), found)] = link
            found.setdefault(id_of(link), link)
        if all(name in found for name in wanted):
            return [Place(found[name], ("Reading",)) for name in wanted]
    return []


def heat_of(pages: Pages, box: Document) -> Heat:
    thermal = link_at(box, "Thermal")
    temperatures = _listing(pages, Place(thermal, ("ReadingCelsius",), "Temperatures"))
    fans = _listing(pages, Place(thermal, ("Reading",), "Fans"))
    if not temperatures:
        subsystem = pages.part(box, "ThermalSubsystem")
        metrics = Place(link_at(subsystem, "ThermalMetrics"), ("Reading",), "TemperatureReadingsCelsius")
        temperatures = _listing(pages, metrics) or _singles(pages, _sensors(pages, box, "celsius"), "Reading")
        if not fans:
            links = pages.members(link_at(subsystem, "Fans"))
            in_rpm = [link for link in links if "SpeedRPM" in _as_dict(at(pages.get(link), "SpeedPercent"))]
            fans = _singles(pages, in_rpm, "SpeedPercent", "SpeedRPM")
            fans = fans or _singles(pages, _sensors(pages, box, "rpm"), "Reading")
    if not temperatures and at(pages.part(box, "EnvironmentMetrics"), "TemperatureCelsius"):
        temperatures = _singles(pages, [link_at(box, "EnvironmentMetrics")], "TemperatureCelsius", "Reading")
    places: dict[Unit, list[Place]] = {"celsius": temperatures, "rpm": fans}
    return [(unit, place) for unit in places for place in places[unit]]


def _sums_of_sensors(pages: Pages, chassis: Chassis) -> Iterator[Sum]:
    links = pages.members(link_at(chassis.document, "Sensors"))
    # There may be hundreds. The ids only tell where to look first, and a total ends the search.
    for some, may_be_more in ((list(filter(_is_likely, links)), True), (links, False)):
        in_watts = [link for link in some if _unit(pages.get(link)) == "watts" and not _is_of_part(pages.get(link))]
        names = [_name(pages.get(link)) for link in in_watts]
        by_name = {
            name if names.count(name) == 1 else f"{name} {id_of(link)}": link
            for name, link in zip(names, in_watts, strict=True)
        }
        contexts = {name: at(pages.get(link), "PhysicalContext") for name, link in by_name.items()}
        on_supplies = [name for name in by_name if contexts[name] == "PowerSupply"]
        is_complete = not any(
            link in pages.errors or (not pages.get(link) and watt_sensors.is_of_supply(id_of(link))) for link in some
        )
        # Absent ones first, so that a supply which is put in later is counted.
        for fit in (list(by_name), [name for name, link in by_name.items() if _is_there(pages.get(link))]):
            chosen = watt_sensors.whole_node(fit, on_supplies)
            if any(name in on_supplies or watt_sensors.is_of_supply(name) for name in chosen):
                is_whole = chassis.has_own_supplies and is_complete and not may_be_more
            else:
                is_whole = all(map(watt_sensors.is_total, chosen)) or not (may_be_more or chassis.is_part)
            if is_whole:
                yield [Place(by_name[name], ("Reading",)) for name in chosen]
        of_chassis = [name for name in by_name if contexts[name] == "Chassis" and not watt_sensors.is_of_part(name)]
        if len(of_chassis) == 1 and not (may_be_more or chassis.is_part or watt_sensors.is_of_supply(of_chassis[0])):
            yield [Place(by_name[of_chassis[0]], ("Reading",))]


def _listing(pages: Pages, place: Place) -> list[Place]:
    return [place] if place.items(pages) else []


def _singles(pages: Pages, links: list[str], *keys: str) -> list[Place]:
    places: dict[str, Place] = {}
    for link in links:
        name = watt_sensors.unique(_name(pages.get(link)), places)
        places[name] = Place(link, keys, name=name)
    return list(places.values())


def _sensors(pages: Pages, box: Document, unit: Unit) -> list[str]:
    return [link for link in pages.members(link_at(box, "Sensors")) if _unit(pages.get(link)) == unit]


def _unit(sensor: Document) -> Unit | None:
    """The units go first: some BMCs give watts the type Current, and the type Power to a supply's alarm."""
    units = sensor.get("ReadingUnits")
    return _TYPES.get(str(sensor.get("ReadingType"))) if units is None else _UNITS.get(str(units).lower())


def _is_likely(link: str) -> bool:
    return bool(_LIKELY_WATTS.search(id_of(link)))


def _is_of_part(item: object) -> bool:
    return bool(_PART_CONTEXT.match(str(at(item, "PhysicalContext")))) or at(item, "PhysicalSubContext") == "Output"


def _is_there(item: object) -> bool:
    return at(item, "Status", "State") not in ("Absent", "Disabled")


def _name(item: object) -> str:
    name = at(item, "Name") or at(item, "FanName") or at(item, "DeviceName")
    return printable(str(name or str(at(item, "DataSourceUri") or "sensor").rpartition("/")[2])[:MAX_NAME_LENGTH])


def _number(value: object) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(str(value)) if is_number and math.isfinite(float(str(value))) else None


def _as_dict(value: object) -> Document:
    return value if isinstance(value, dict) else {}
