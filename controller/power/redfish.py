"""One system of a Redfish service: its power, its identity and its meters."""

import math
import uuid
from collections.abc import Iterator
from functools import cached_property

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import Power
from controller.model.api import Document
from controller.model.measurement import Telemetry
from controller.power import watt_sensors
from controller.power.redfish_http import MAX_MEMBERS, ROOT, Client, at, link_at, links_at, listed, service_at
from controller.settings.devices import BmcSettings, RedfishAddress
from controller.text import printable

# On its way off, a node still runs.
_POWER = {"off": Power.OFF, "on": Power.ON, "poweringon": Power.ON, "poweringoff": Power.ON, "paused": Power.ON}
# Each in order of choice. The button toggles, so it is pressed only in a settled state.
_ON, _SOFT_OFF, _HARD_OFF = ("On", "ForceOn", "PushPowerButton"), ("GracefulShutdown", "PushPowerButton"), ("ForceOff",)
_RESUME = ("Resume",)
MAX_NAME_LENGTH = 100
Readings = dict[str, float]


class RedfishBmc:
    def __init__(self, address: RedfishAddress, settings: BmcSettings) -> None:
        self._service = service_at(address, settings)
        self._settings = settings
        self._given_link = address.system_path
        self._found_link = ""

    def power(self) -> Power:
        with self._client() as client:
            return _POWER[self._state(client, self._system(client))]

    def is_suspended(self) -> bool:
        return False  # Redfish's word for it, Paused, already reads as on

    def power_on(self) -> None:
        with self._client() as client:
            system = self._system(client)
            state = self._state(client, system)
            if state == "poweringoff":
                raise client.fault("the node is still powering off; its start waits for that")
            if state == "off":
                self._reset(client, system, _ON, ("on", "poweringon"))
            elif state == "paused":
                self._reset(client, system, _RESUME, ("on", "poweringon"))

    def soft_off(self) -> None:
        with self._client() as client:
            system = self._system(client)
            state = self._state(client, system)
            if state not in ("off", "poweringoff"):
                self._reset(client, system, _SOFT_OFF if state == "on" else _SOFT_OFF[:1], ("off", "poweringoff"))

    def hard_off(self) -> None:
        with self._client() as client:
            system = self._system(client)
            if str(system.get("PowerState")).lower() != "off":
                self._reset(client, system, _HARD_OFF, ("off",))

    def system_guid(self) -> bytes | None:
        with self._client() as client:
            text = str(self._system(client).get("UUID"))
        try:
            return uuid.UUID(text).bytes
        except ValueError:
            return None

    def telemetry(self) -> Telemetry:
        with self._client() as client:
            return _read_meters(client, self._system(client), self._settings.watts_sensor)

    def reset_problems(self, *, on: bool, soft_off: bool, hard_off: bool) -> list[str]:
        """What it does not allow of these. Switches nothing."""
        with self._client() as client:
            system = self._system(client)
            allowed = self._allowed(client, system)
        # Some BMCs list only what is possible in the present state.
        is_off = str(system.get("PowerState")).lower() == "off"
        needs = (
            [_ON] * (on and is_off) + [_SOFT_OFF] * (soft_off and not is_off) + [_HARD_OFF] * (hard_off and not is_off)
        )
        return [_not_allowed(types, allowed) for types in needs if allowed and not set(types) & set(allowed)]

    def _client(self) -> Client:
        return Client(self._service, self._settings.timeout_s)

    def _system(self, client: Client) -> Document:
        if self._given_link:
            return client.get(self._given_link)
        if system := client.find(self._found_link):
            return system
        links = client.members(client.get(link_at(client.get(ROOT), "Systems") or ROOT + "Systems"))
        if len(links) != 1:
            mend = f"; end bmc.address with the path of the node's own: {', '.join(links[:8])[:800]}" if links else ""
            raise client.fault(f"it has {len(links)} systems{mend}")
        self._found_link = links[0]
        return client.get(links[0])

    def _state(self, client: Client, system: Document) -> str:
        state = str(system.get("PowerState"))
        if state.lower() not in _POWER:
            raise client.fault(f"its power state is {state[:40]}, which is neither on nor off")
        return state.lower()

    def _allowed(self, client: Client, system: Document) -> list[str]:
        """Empty if it does not say."""
        action = at(system, "Actions", "#ComputerSystem.Reset")
        if not isinstance(at(action, "target"), str):
            raise client.fault("it offers no reset of this system; its user may lack the right")
        allowed, info_link = listed(action.get("ResetType@Redfish.AllowableValues")), action.get("@Redfish.ActionInfo")
        if not allowed and isinstance(info_link, str):
            for parameter in listed(at(client.find(info_link), "Parameters")):
                if at(parameter, "Name") == "ResetType":
                    allowed = listed(parameter.get("AllowableValues"))
        return [str(name) for name in allowed]

    def _reset(self, client: Client, system: Document, types: tuple[str, ...], goal: tuple[str, ...]) -> None:
        allowed = self._allowed(client, system)
        chosen = next((name for name in types if not allowed or name in allowed), None)
        if chosen is None:
            raise client.fault(_not_allowed(types, allowed))
        try:
            client.post(system["Actions"]["#ComputerSystem.Reset"]["target"], {"ResetType": chosen})
        except NoAnswerError:
            raise
        except GridnapError:  # a BMC refuses what has come about in the meantime
            if str(self._system(client).get("PowerState")).lower() not in goal:
                raise


def _not_allowed(types: tuple[str, ...], allowed: list[str]) -> str:
    return f"Redfish does not allow {' or '.join(types)}, only {', '.join(allowed)[:200]}"


def _read_meters(client: Client, system: Document, watts_sensors: tuple[str, ...]) -> Telemetry:
    links = links_at(system, "Links", "Chassis")
    if not links and len(every := client.members(client.find(ROOT + "Chassis"))) == 1:
        links = every
    boxes = [box for link in links[:4] if (box := client.find(link))]
    # An enclosure's watts are those of all the systems in it.
    own = [box for box in boxes if len(links_at(box, "Links", "ComputerSystems")) <= 1]
    watts, errors = None, []
    celsius: Readings = {}
    rpm: Readings = {}
    for box in own or boxes:
        chassis = _Chassis(client, box)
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
    """Watts, temperatures and fan speeds, from the old resources or the new."""

    def __init__(self, client: Client, document: Document) -> None:
        self._client = client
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
            raise self._client.fault(problem)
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
        return self._client.find(link_at(parent, key))

    def _members(self, parent: Document | None, key: str) -> list[Document]:
        return [member for link in self._client.members(self._part(parent, key)) if (member := self._client.find(link))]

    def _add(self, readings: Readings, item: object, *keys: str) -> None:
        if _is_there(item) and (value := _number(at(item, *keys))) is not None:
            if len(readings) >= MAX_MEMBERS:
                raise self._client.fault(f"it lists more than {MAX_MEMBERS} sensors of one kind")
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
