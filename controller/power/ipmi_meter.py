"""Watts, temperatures and fan speeds from an open IPMI session."""

import contextlib
import time
from typing import Any

import pyipmi
from pyipmi import helper, sdr

from controller.model.measurement import Telemetry
from controller.power import ipmi_replies, watt_sensors
from controller.text import printable

SDR_LIFE_S = 24 * 3600.0
DCMI_PAUSE_S = 600.0
_GET_DCMI_POWER = 0x2C, bytes([0x02, 0xDC, 0x01, 0x00, 0x00])
_NETFN_SENSOR, _GET_SENSOR_READING = 0x04, 0x2D
_CELSIUS, _FAHRENHEIT, _WATTS, _RPM = 1, 2, 6, 18
_BMC_ADDRESS, _POWER_SUPPLY, _LAST_RECORD, _NOT_ANALOG = 0x20, 10, 0xFFFF, 3
_NO_ANSWER = pyipmi.errors.RetryError, TimeoutError


class IpmiMeter:
    def __init__(self, watts_sensors: tuple[str, ...]) -> None:
        self._watts_sensors = watts_sensors
        self._sensors: dict[str, Any] = {}
        self._next_record = 0  # a slow BMC's SDR is fetched over several readings
        self._fetched: set[int] = set()
        self._record_count: int | None = None
        self._expires_s = 0.0
        self._dcmi_again_s = 0.0

    def read(self, bmc: Any, timeout_s: float) -> Telemetry:
        deadline_s = time.monotonic() + timeout_s
        watts = None if self._watts_sensors else self._dcmi_watts(bmc)
        readings: dict[int, dict[str, float]] = {_CELSIUS: {}, _FAHRENHEIT: {}, _WATTS: {}, _RPM: {}}
        error = ""
        try:
            self._fetch_sdr(bmc, deadline_s)
            wanted = self._names_of_watts() if watts is None else []
            for name, sensor in sorted(self._sensors.items(), key=lambda item: item[1].units_2 != _WATTS):
                _check(deadline_s)
                if (sensor.units_2 != _WATTS or wanted) and (value := _value(bmc, sensor)) is not None:
                    readings[sensor.units_2][name] = value
        except _NO_ANSWER:
            error = "the BMC did not give all its sensors in time"
        except (pyipmi.errors.CompletionCodeError, pyipmi.errors.DecodingError) as fault:
            error = f"the BMC's list of sensors cannot be read: {fault}"
            self._expires_s = 0.0
        if watts is None and self._next_record == _LAST_RECORD:
            watts, problem = watt_sensors.add_up(self._names_of_watts(), readings[_WATTS])
            error = error or problem
        celsius = readings[_CELSIUS] | {name: (value - 32) / 1.8 for name, value in readings[_FAHRENHEIT].items()}
        return Telemetry(watts, "" if watts is None else "ipmi", celsius, readings[_RPM], error=error)

    def _dcmi_watts(self, bmc: Any) -> float | None:
        if time.monotonic() < self._dcmi_again_s:
            return None
        try:
            reply = bytes(bmc.send_raw(0, *_GET_DCMI_POWER))
        except _NO_ANSWER:  # some BMCs drop what they do not know
            bmc.send_raw(0, 0x06, b"\x01")  # Get Device ID, which raises if it is the BMC that has gone
            self._dcmi_again_s = time.monotonic() + DCMI_PAUSE_S
            return None
        return ipmi_replies.dcmi_watts(reply)

    def _names_of_watts(self) -> list[str]:
        in_watts = {name: sensor for name, sensor in self._sensors.items() if sensor.units_2 == _WATTS}
        on_supplies = [name for name, sensor in in_watts.items() if sensor.entity_id == _POWER_SUPPLY]
        return list(self._watts_sensors) or watt_sensors.whole_node(in_watts, on_supplies)

    def _fetch_sdr(self, bmc: Any, deadline_s: float) -> None:
        try:
            count = bmc.get_sdr_repository_info().record_count
        except pyipmi.errors.CompletionCodeError as fault:
            if fault.cc != 0xC1:  # an unknown command: it has no SDR
                raise
            count = 0
        if count != self._record_count or time.monotonic() > self._expires_s:
            self._sensors, self._fetched, self._next_record = {}, set(), 0 if count else _LAST_RECORD
            self._record_count, self._expires_s = count, time.monotonic() + SDR_LIFE_S
        reservation = bmc.reserve_sdr_repository() if self._next_record != _LAST_RECORD else None
        length = helper.ReadLength()

        def get_chunk(*arguments: int) -> Any:
            _check(deadline_s)
            return bmc._get_sdr_chunk(*arguments)

        while self._next_record != _LAST_RECORD:
            if (asked := self._next_record) in self._fetched:
                raise pyipmi.errors.DecodingError("its records lead in a circle")
            # Not pyipmi's own walk, which ends at the first record that it cannot decode.
            self._next_record, record = helper.get_sdr_data_helper(
                bmc.reserve_sdr_repository, get_chunk, asked, reservation, length
            )
            self._fetched.add(asked)
            with contextlib.suppress(pyipmi.errors.DecodingError, IndexError, ValueError):
                if record[3] == sdr.SDR_TYPE_FULL_SENSOR_RECORD:
                    self._keep(sdr.SdrFullSensorRecord(record))

    def _keep(self, sensor: Any) -> None:
        is_number = sensor.analog_data_format != _NOT_ANALOG and not sensor.percentage
        is_energy = sensor.units_2 == _WATTS and sensor.modifier_unit  # such as watts times hours
        is_known = any(
            (kept.number, kept.owner_lun) == (sensor.number, sensor.owner_lun) for kept in self._sensors.values()
        )
        is_wanted = sensor.owner_id == _BMC_ADDRESS and sensor.units_2 in (_CELSIUS, _FAHRENHEIT, _WATTS, _RPM)
        if is_number and is_wanted and not (is_known or is_energy):
            name = printable(str(sensor.device_id_string).strip("\0 ")) or f"sensor {sensor.number}"
            self._sensors[watt_sensors.unique(name, self._sensors)] = sensor


def _check(deadline_s: float) -> None:
    if time.monotonic() > deadline_s:
        raise TimeoutError


def _value(bmc: Any, sensor: Any) -> float | None:
    reply = bytes(bmc.send_raw(sensor.owner_lun, _NETFN_SENSOR, bytes([_GET_SENSOR_READING, sensor.number])))
    if (raw := ipmi_replies.raw_sensor_value(reply)) is None:
        return None
    try:
        return float(sensor.convert_sensor_raw_to_value(raw))
    except (ArithmeticError, ValueError, TypeError, pyipmi.errors.DecodingError):
        return None
