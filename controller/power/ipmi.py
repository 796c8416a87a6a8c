"""IPMI 1.5 and 2.0 over the network, through pyipmi. A raw reply begins with its completion code."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

import pyipmi
from pyipmi import helper, msgs, sdr

from controller.errors import GridnapError
from controller.model.actions import Power
from controller.model.measurement import Telemetry
from controller.power import watt_sensors
from controller.power.ipmi_patches import Lan, LanPlus
from controller.settings.devices import BmcSettings
from controller.settings.file import read_secret
from controller.settings.values import Address
from controller.text import printable

PACKET_TIMEOUT_S = 1.0  # before a request is first sent again
SDR_LIFE_S = 24 * 3600.0
DCMI_PAUSE_S = 600.0
_BMC_ADDRESS = 0x20
# Each command with its network function.
_GET_DEVICE_ID, _GET_ACPI_POWER_STATE, _GET_SYSTEM_GUID = (0x06, b"\x01"), (0x06, b"\x07"), (0x06, b"\x37")
_GET_DCMI_POWER = 0x2C, bytes([0x02, 0xDC, 0x01, 0x00, 0x00])
_DCMI_GROUP = 0xDC
_NETFN_SENSOR, _GET_SENSOR_READING = 0x04, 0x2D
_CELSIUS, _FAHRENHEIT, _WATTS, _RPM = 1, 2, 6, 18
_POWER_SUPPLY, _LAST_RECORD, _NOT_ANALOG = 10, 0xFFFF, 3
_NO_ANSWER = pyipmi.errors.RetryError, TimeoutError
_MAX_USER_BYTES = 16
_MAX_PASSWORD_BYTES = {"1.5": 16, "2.0": 20}
# Busy, timed out, out of space, no response, duplicate, being updated (two), starting, unreachable, and not just now.
_PASSING_CODES = (0xC0, 0xC3, 0xC4, 0xCE, 0xCF, 0xD0, 0xD1, 0xD2, 0xD3, 0xD5)
_ACPI_SUSPENDED = (0x01, 0x02, 0x03, 0x08, 0x09)  # S1, S2, S3, one of those, and one of S1 to S4

log = logging.getLogger(__name__)


class IpmiBmc:
    """One session at a time. The gauges have an instance of their own, so that no wake waits for a meter."""

    def __init__(self, address: Address, settings: BmcSettings) -> None:
        self._address = address
        self._settings = settings
        self._one_session = threading.Lock()  # BMCs run out of sessions
        self._meter = _Meter(settings.watts_sensor)

    def power(self) -> Power:
        with self._session() as bmc:
            return Power.ON if bmc.get_chassis_status().power_on else Power.OFF

    def power_on(self) -> None:
        with self._session() as bmc:
            if not bmc.get_chassis_status().power_on:  # some BMCs answer a needless power-up with an error
                bmc.chassis_control_power_up()

    def soft_off(self) -> None:
        with self._session() as bmc:
            if bmc.get_chassis_status().power_on:  # it is a press of the button, which could start a node that is off
                try:
                    bmc.chassis_control_soft_shutdown()
                except _NO_ANSWER:  # the next method would press the button again
                    said = "the BMC %s: no answer; the shutdown may have arrived, so it is not sent again"
                    log.warning(said, self._address.host)

    def hard_off(self) -> None:
        with self._session() as bmc:
            bmc.chassis_control_power_down()

    def system_guid(self) -> bytes | None:
        with self._session() as bmc:
            return parse_system_guid(bytes(bmc.send_raw(0, *_GET_SYSTEM_GUID)))

    def is_suspended(self) -> bool:
        """Some boards report the power of a suspended machine as off."""
        with self._session() as bmc:
            return parse_suspended(bytes(bmc.send_raw(0, *_GET_ACPI_POWER_STATE)))

    def telemetry(self) -> Telemetry:
        with self._session() as bmc:
            return self._meter.read(bmc, self._settings.timeout_s)

    @contextlib.contextmanager
    def _session(self) -> Iterator[Any]:
        password = self._password()
        with self._one_session, contextlib.ExitStack() as cleanup:
            try:
                yield self._log_in(password, PACKET_TIMEOUT_S, cleanup)
            except Exception as error:  # pyipmi's errors share no base class
                raise GridnapError(f"the BMC {self._address.host}: {self._explain(error)}") from None

    def _log_in(self, password: str, first_wait_s: float, cleanup: contextlib.ExitStack) -> Any:
        timeout_s = max(self._settings.timeout_s, PACKET_TIMEOUT_S)
        common, is_lanplus = (self._address.host, timeout_s, first_wait_s), self._settings.protocol == "2.0"
        interface = LanPlus(*common, cipher_suite=self._settings.cipher_suite) if is_lanplus else Lan(*common)
        connection = pyipmi.create_connection(interface)
        connection.target = pyipmi.Target(_BMC_ADDRESS)
        connection.session.set_session_type_rmcp(*self._address)
        connection.session.set_auth_type_user(self._settings.user, password)
        connection.session.set_priv_level("operator")
        cleanup.callback(_log_out, connection)
        interface.open()
        try:
            connection.session.establish()
        except _NO_ANSWER:
            raise
        except Exception:
            if not interface.has_repeated:
                raise
            # A BMC that was only slow took the repeated step for a new one. So once more, and repeat nothing.
            cleanup.close()
            return self._log_in(password, timeout_s, cleanup)
        return connection

    def _password(self) -> str:
        password, version = read_secret(self._settings.password_file), self._settings.protocol
        most = _MAX_PASSWORD_BYTES[version]
        if len(self._settings.user.encode()) > _MAX_USER_BYTES or len(password.encode()) > most:
            raise GridnapError(f"IPMI {version} allows {_MAX_USER_BYTES} bytes for bmc.user and {most} for a password")
        return password

    def _explain(self, error: Exception) -> str:
        if isinstance(error, pyipmi.errors.AuthenticationError):
            return f"the login of {self._settings.user} failed: wrong user or password"
        if isinstance(error, _NO_ANSWER):
            return "no answer" + (", or a wrong password" if self._settings.protocol == "1.5" else "")
        return str(error) or type(error).__name__


def _log_out(connection: Any) -> None:
    with contextlib.suppress(Exception):
        connection.session.close()
    connection.interface.close()


class _Meter:
    """Watts, temperatures and fan speeds from an open session."""

    def __init__(self, watts_sensors: tuple[str, ...]) -> None:
        self._watts_sensors = watts_sensors
        self._sensors: dict[str, Any] = {}
        self._next_record = 0  # a slow BMC's SDR is fetched over several readings
        self._fetched: set[int] = set()
        self._record_count: int | None = None
        self._expires_s = 0.0
        self._dcmi_again_s = 0.0

    def read(self, bmc: Any, timeout_s: float) -> Telemetry:
        watts = None if self._watts_sensors else self._dcmi_watts(bmc)
        deadline_s = time.monotonic() + timeout_s  # only now, as a BMC without DCMI may have let all of it pass
        readings: dict[int, dict[str, float]] = {_CELSIUS: {}, _FAHRENHEIT: {}, _WATTS: {}, _RPM: {}}
        error = ""
        try:
            self._fetch_sdr(bmc, deadline_s)
            wanted = self._names_of_watts() if watts is None else []
            for name, sensor in sorted(self._sensors.items(), key=lambda item: item[1].units_2 != _WATTS):
                _require_time_left(deadline_s)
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
            bmc.send_raw(0, *_GET_DEVICE_ID)  # raises if it is the BMC that has gone
            self._dcmi_again_s = time.monotonic() + DCMI_PAUSE_S
            return None
        return parse_dcmi_watts(reply)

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

        def get_chunk(reservation_id: int, record_id: int, offset: int, size: int) -> tuple[int, Any]:
            _require_time_left(deadline_s)
            request = msgs.create_request_by_name("GetSdr")
            request.reservation_id, request.record_id = reservation_id, record_id
            request.offset, request.bytes_to_read = offset, size
            reply = helper.get_sdr_chunk_helper(bmc.send_message, request, bmc.reserve_sdr_repository)
            return reply.next_record_id, reply.record_data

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


def _require_time_left(deadline_s: float) -> None:
    if time.monotonic() > deadline_s:
        raise TimeoutError


def _value(bmc: Any, sensor: Any) -> float | None:
    reply = bytes(bmc.send_raw(sensor.owner_lun, _NETFN_SENSOR, bytes([_GET_SENSOR_READING, sensor.number])))
    if (raw := parse_sensor_reading(reply)) is None:
        return None
    try:
        return float(sensor.convert_sensor_raw_to_value(raw))
    except (ArithmeticError, ValueError, TypeError, pyipmi.errors.DecodingError):
        return None


def parse_dcmi_watts(reply: bytes) -> float | None:
    is_measuring = len(reply) >= 19 and reply[:2] == bytes([0, _DCMI_GROUP]) and reply[18] & 0x40
    return float(int.from_bytes(reply[2:4], "little")) if is_measuring else None


def parse_sensor_reading(reply: bytes) -> int | None:
    """None for a sensor that is absent, not scanned, or marked as unavailable."""
    return reply[1] if len(reply) >= 3 and reply[0] == 0 and reply[2] & 0x60 == 0x40 else None


def parse_system_guid(reply: bytes) -> bytes | None:
    return _optional_data(reply, 16, "its GUID")


def parse_suspended(reply: bytes) -> bool:
    data = _optional_data(reply, 2, "its ACPI state")
    return data is not None and data[0] & 0x7F in _ACPI_SUSPENDED


def _optional_data(reply: bytes, size: int, what: str) -> bytes | None:
    """None if the BMC lacks the command. One that is only busy must not pass for that: these answers guard a switch."""
    if reply and reply[0] in _PASSING_CODES:
        raise GridnapError(f"it cannot tell {what} just now (completion code {reply[0]:#x})")
    if reply and reply[0] != 0:
        return None
    if len(reply) <= size:
        raise GridnapError(f"its reply about {what} is cut short")
    return reply[1 : size + 1]
