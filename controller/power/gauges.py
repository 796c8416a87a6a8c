"""Every meter and sensor that the settings name."""

import dataclasses
import functools
import re
from collections.abc import Callable

from controller.errors import GridnapError
from controller.model.actions import Power
from controller.model.measurement import Source, Telemetry
from controller.power.bmc import Bmc, open_bmc, protocol_of
from controller.power.pdu import Pdu
from controller.power.snmp import SnmpClient
from controller.settings.devices import Outlet
from controller.settings.groups import NodeGroup
from controller.settings.meters import SensorSettings, UpsSettings
from controller.settings.schema import Settings
from controller.settings.wiring import shared_outlets

# The OID, its values on battery, and those on mains. Any other, such as "unknown" or "off", tells neither.
_UPS_MODELS = {
    # upsOutputSource: battery; normal, bypass, booster, reducer
    "rfc1628": ("1.3.6.1.2.1.33.1.4.1.0", (5,), (3, 4, 6, 7)),
    # upsBasicOutputStatus: onBattery; onLine, boost, the bypasses, trim, and from 13 the eco, standby and test modes.
    # A few of those draw on the battery, but by choice and with the mains there.
    "apc": ("1.3.6.1.4.1.318.1.1.1.4.1.1.0", (3,), (2, 4, 6, 9, 10, *range(12, 29))),
}


class RealGauges:
    def __init__(self, settings: Settings) -> None:
        self._pdus = {pdu.name: Pdu(pdu) for pdu in settings.pdus}
        self._on_shared_outlets = {node for finding in shared_outlets(settings) for node in finding.nodes}
        self.sources: dict[Source, str] = {}
        self._readers: dict[Source, Callable[[], Telemetry]] = {}
        for cluster in settings.clusters if settings.meters.enabled else ():
            for node, group in cluster.groups.items():
                self._add_node(Source("node", node, cluster.name), group)
        for sensor in settings.sensors:
            self._add(Source("sensor", sensor.name), sensor.address, functools.partial(_read_thermometer, sensor))
        for ups in settings.upses:
            self._add(Source("ups", ups.name), ups.address, functools.partial(_read_ups, ups))

    def read(self, source: Source) -> Telemetry:
        return _or_error(self._readers[source])

    def _add(self, source: Source, address: tuple[str, int], reader: Callable[[], Telemetry]) -> None:
        self.sources[source], self._readers[source] = f"{address[0].lower()}:{address[1]}", reader

    def _add_node(self, source: Source, group: NodeGroup) -> None:
        address, outlets = group.bmc_of(source.name), group.outlets_of(source.name)
        is_metered = bool(outlets) and all(self._pdus[outlet.pdu].is_metered for outlet in outlets)
        is_metered &= source.name not in self._on_shared_outlets  # its watts would be another's too
        if group.bmc and address:
            bmc = open_bmc(address, group.bmc, protocol_of(address))
            asked = outlets if is_metered or group.cuts_outlets(source.name) else ()
            # Under its BMC, which is the slow one: silent BMCs must not hold up the other nodes of a PDU.
            self._add(source, (address.host, address.port), lambda: self._read_node(bmc, asked, is_metered=is_metered))
        elif is_metered:
            place = self._pdus[outlets[0].pdu].settings.address
            self._add(source, place, lambda: self._read_node(None, outlets, is_metered=True))

    def _read_node(self, bmc: Bmc | None, outlets: tuple[Outlet, ...], *, is_metered: bool) -> Telemetry:
        try:
            readings, error = [self._pdus[outlet.pdu].read(outlet) for outlet in outlets], ""
        except GridnapError as fault:
            readings, error = [], str(fault)
        parts = [reading.watts for reading in readings if reading.watts is not None and is_metered]
        is_cut = bool(readings) and all(reading.power is Power.OFF for reading in readings)
        # Without power, the BMC is dead too.
        telemetry = _or_error(bmc.telemetry) if bmc and not is_cut else Telemetry()
        if parts and len(parts) == len(outlets):
            telemetry = dataclasses.replace(telemetry, watts=sum(parts), watts_from="pdu")
        elif is_metered and readings and telemetry.watts is None and not is_cut:
            bare = next(outlet for outlet, reading in zip(outlets, readings, strict=True) if reading.watts is None)
            error = f"the PDU {bare.pdu} gives no watts for an outlet; if it has no meters, set its metered = false"
        return dataclasses.replace(telemetry, error="; ".join(filter(None, (error, telemetry.error))))


def _or_error(read: Callable[[], Telemetry]) -> Telemetry:
    try:
        return read()
    except GridnapError as error:
        return Telemetry(error=str(error))


def _read_thermometer(sensor: SensorSettings) -> Telemetry:
    degrees = _number(SnmpClient(sensor, f"the sensor {sensor.name}"), sensor.oid, sensor.name) * sensor.scale
    return Telemetry(celsius={sensor.name: (degrees - 32) / 1.8 if sensor.unit == "fahrenheit" else degrees})


def _read_ups(ups: UpsSettings) -> Telemetry:
    oid, on_battery, on_mains = (ups.oid, ups.on_battery, ups.on_mains) if ups.oid else _UPS_MODELS[ups.model]
    state = _number(SnmpClient(ups, f"the UPS {ups.name}"), oid, ups.name)
    if state in on_battery or state in on_mains or not on_mains:
        return Telemetry(on_battery=state in on_battery)
    return Telemetry(error=f"the UPS {ups.name} reports the state {state:g}, which is neither mains nor battery")


def _number(client: SnmpClient, oid: str, name: str) -> float:
    value = client.get([oid])[oid]
    if value is None:
        raise GridnapError(f"{name} has no object {oid}")
    # Some devices give text, such as "23.5 C".
    if not (found := re.match(r"\s*([-+]?\d{1,20}(?:[.,]\d+)?)", str(value))):
        raise GridnapError(f"{name} gives {str(value)[:40]!r} for {oid}, which is not a number")
    return float(found[1].replace(",", "."))
