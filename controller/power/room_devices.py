"""Thermometers and UPSes, by SNMP."""

import re

from controller.errors import GridnapError
from controller.model.measurement import Telemetry
from controller.power.snmp import SnmpClient
from controller.settings.meters import SensorSettings, UpsSettings

# The OID, its values on battery, and those on mains. Any other, such as "unknown" or "off", tells neither.
_UPS_MODELS = {
    # upsOutputSource: battery; normal, bypass, booster, reducer
    "rfc1628": ("1.3.6.1.2.1.33.1.4.1.0", (5,), (3, 4, 6, 7)),
    # upsBasicOutputStatus: onBattery; onLine, boost, five bypasses, trim, hot standby, self-test, and four eco modes
    "apc": ("1.3.6.1.4.1.318.1.1.1.4.1.1.0", (3,), (2, 4, 6, 9, 10, 12, 13, 14, 15, 16, 17, 18, 19, 20)),
}


def read_thermometer(sensor: SensorSettings) -> Telemetry:
    degrees = _number(SnmpClient(sensor, f"the sensor {sensor.name}"), sensor.oid, sensor.name) * sensor.scale
    return Telemetry(celsius={sensor.name: (degrees - 32) / 1.8 if sensor.unit == "fahrenheit" else degrees})


def read_ups(ups: UpsSettings) -> Telemetry:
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
