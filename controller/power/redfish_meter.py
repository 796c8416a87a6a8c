"""Watts, temperatures and fan speeds of a Redfish system, from the old resources or the new."""

import math
from collections.abc import Iterator
from functools import cached_property

from controller.errors import GridnapError
from controller.model.measurement import Telemetry
from controller.power import watt_sensors
from controller.power.redfish_documents import Document, at, link_at, links_at, listed
from controller.power.redfish_http import MAX_MEMBERS, ROOT, Visit
from controller.text import printable

MAX_NAME_LENGTH = 100
Readings = dict[str, float]


def read_meters(visit: Visit, system: Document, watts_sensors: tuple[str, ...]) -> Telemetry:
    links = links_at(system, "Links", "Chassis")
    if not links and len(every := visit.members(visit.find(ROOT + "Chassis"))) == 1:
        links = every
    boxes = [box for link in links[:4] if (box := visit.find(link))]
    # An enclosure's watts are those of all the systems in it.
    own = [box for box in boxes if len(links_at(box, "Links", "ComputerSystems")) <= 1]
    watts, errors = None, []
    celsius: Readings = {}
    rpm: Readings = {}
    for box in own or boxes:
        chassis = _Chassis(visit, box)
        try:
            watts = chassis.watts(watts_sensors) if own and watts is None else watts
        except GridnapError as error:
            errors.append(str(error))
        try:
            if not (celsius or rpm):
                chassis.add_heat(celsius, rpm)
        except GridnapError as error:
            errors.append(str(error))
    return Telemetry(watts, "" if watts is None else "redfish", celsius, rpm, error="; ".join(dict.fromkeys(errors)))


class _Chassis:
    def __init__(self, visit: Visit, document: Document) -> None:
        self._visit = visit
        self._document = document

    def watts(self, named: tuple[str, ...]) -> float | None:
        for watts in () if named else self._totals():
            if watts is not None:
                return watts
        in_watts = [sensor for sensor in self._sensors if at(sensor, "ReadingType") == "Power"]
        readings: Readings = {}
        for sensor in in_watts:
            self._add(readings, sensor, "Reading")
        watts, problem = watt_sensors.add_up(named or watt_sensors.whole_node(map(_name, in_watts)), readings)
        if problem:
            raise self._visit.fault(problem)
        return watts

    def add_heat(self, celsius: Readings, rpm: Readings) -> None:
        thermal = self._part(self._document, "Thermal")
        for sensor in listed(at(thermal, "Temperatures")):
            self._add(celsius, sensor, "ReadingCelsius")
        for fan in listed(at(thermal, "Fans")):
            if (at(fan, "ReadingUnits") or "RPM") == "RPM":  # others are in percent
                self._add(rpm, fan, "Reading")
        subsystem = None if celsius or rpm else self._part(self._document, "ThermalSubsystem")
        for sensor in listed(at(self._part(subsystem, "ThermalMetrics"), "TemperatureReadingsCelsius")):
            self._add(celsius, sensor, "Reading")
        for fan in self._members(subsystem, "Fans"):
            self._add(rpm, fan, "SpeedPercent", "SpeedRPM")
        for readings, kind in () if thermal and celsius else ((celsius, "Temperature"), (rpm, "Rotational")):
            for sensor in () if readings else self._sensors:
                if at(sensor, "ReadingType") == kind and at(sensor, "ReadingUnits") != "%":
                    self._add(readings, sensor, "Reading")
        if not celsius:
            self._add(celsius, self._environment, "TemperatureCelsius", "Reading")

    def _totals(self) -> Iterator[float | None]:
        yield _number(at(self._environment, "PowerWatts", "Reading"))
        power = self._part(self._document, "Power")
        for control in listed(at(power, "PowerControl"))[:1]:  # the others are of its parts
            yield _number(at(control, "PowerConsumedWatts"))
        yield _sum(
            [at(supply, "PowerInputWatts") for supply in listed(at(power, "PowerSupplies")) if _is_there(supply)]
        )
        supplies = filter(_is_there, self._members(self._part(self._document, "PowerSubsystem"), "PowerSupplies"))
        yield _sum([at(self._part(supply, "Metrics"), "InputPowerWatts", "Reading") for supply in supplies])

    @cached_property
    def _environment(self) -> Document | None:
        return self._part(self._document, "EnvironmentMetrics")

    @cached_property
    def _sensors(self) -> list[Document]:
        return [sensor for sensor in self._members(self._document, "Sensors") if _is_there(sensor)]

    def _part(self, parent: Document | None, key: str) -> Document | None:
        return self._visit.find(link_at(parent, key))

    def _members(self, parent: Document | None, key: str) -> list[Document]:
        return [member for link in self._visit.members(self._part(parent, key)) if (member := self._visit.find(link))]

    def _add(self, readings: Readings, item: object, *keys: str) -> None:
        if _is_there(item) and (value := _number(at(item, *keys))) is not None:
            if len(readings) >= MAX_MEMBERS:
                raise self._visit.fault(f"it lists more than {MAX_MEMBERS} sensors of one kind")
            readings[watt_sensors.unique(_name(item), readings)] = value


def _name(item: object) -> str:
    name = at(item, "Name") or at(item, "FanName") or at(item, "DeviceName")
    return printable(str(name or str(at(item, "DataSourceUri") or "sensor").rpartition("/")[2])[:MAX_NAME_LENGTH])


def _is_there(item: object) -> bool:
    return at(item, "Status", "State") not in ("Absent", "Disabled")


def _number(value: object) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(str(value)) if is_number and math.isfinite(float(str(value))) else None


def _sum(values: list[object]) -> float | None:
    numbers = [number for value in values if (number := _number(value)) is not None]
    return sum(numbers) if numbers and len(numbers) == len(values) else None
