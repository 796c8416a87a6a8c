"""IPMI 1.5 and 2.0 over the network, through pyipmi."""

import contextlib
import hmac
import threading
from collections.abc import Iterator
from typing import Any

import pyipmi
from pyipmi.interfaces import rmcp, rmcpplus

from controller.errors import GridnapError
from controller.model.actions import Power
from controller.model.measurement import Telemetry
from controller.power import ipmi_replies
from controller.power.ipmi_meter import IpmiMeter
from controller.settings.devices import BmcSettings
from controller.settings.file import read_secret
from controller.settings.values import Address

PACKET_TIMEOUT_S = 1.0
PACKET_RETRIES = 2
_BMC_ADDRESS = 0x20
_NETFN_APP, _GET_ACPI_POWER_STATE, _GET_SYSTEM_GUID = 0x06, 0x07, 0x37
_MAX_USER_BYTES = 16
_MAX_PASSWORD_BYTES = {"1.5": 16, "2.0": 20}


class _SessionKeys(rmcpplus.SessionKeys):  # type: ignore[misc]
    """BMCs derive these from 20-byte constants whatever the hash; pyipmi's longer ones break cipher suite 17."""

    def __init__(self, suite: Any, sik: bytes) -> None:
        super().__init__(suite, sik)
        digest = rmcpplus.AUTH_ALGORITHMS[suite.authentication][0]
        self.k1 = hmac.digest(sik, b"\x01" * 20, digest)
        self.k2 = hmac.digest(sik, b"\x02" * 20, digest)


rmcpplus.SessionKeys = _SessionKeys


class _WithoutPing:
    def ping(self) -> None:
        """pyipmi's opening ping is never retried, and some BMCs ignore it."""


class _Lan(_WithoutPing, rmcp.Rmcp):  # type: ignore[misc]
    pass


class _LanPlus(_WithoutPing, rmcpplus.RmcpPlus):  # type: ignore[misc]
    pass


class IpmiBmc:
    def __init__(self, address: Address, settings: BmcSettings) -> None:
        self._address = address
        self._settings = settings
        self._one_session = threading.Lock()  # BMCs run out of sessions
        self._one_meter_session = threading.Lock()  # apart, so that no wake waits for a meter
        self._meter = IpmiMeter(settings.watts_sensor)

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
                bmc.chassis_control_soft_shutdown()

    def hard_off(self) -> None:
        with self._session() as bmc:
            bmc.chassis_control_power_down()

    def system_guid(self) -> bytes | None:
        with self._session() as bmc:
            return ipmi_replies.system_guid(bytes(bmc.send_raw(0, _NETFN_APP, bytes([_GET_SYSTEM_GUID]))))

    def is_suspended(self) -> bool:
        """Some boards report the power of a suspended machine as off."""
        with self._session() as bmc:
            return ipmi_replies.is_suspended(bytes(bmc.send_raw(0, _NETFN_APP, bytes([_GET_ACPI_POWER_STATE]))))

    def telemetry(self) -> Telemetry:
        with self._session(self._one_meter_session) as bmc:
            return self._meter.read(bmc, self._settings.timeout_s)

    @contextlib.contextmanager
    def _session(self, turn: contextlib.AbstractContextManager[Any] | None = None) -> Iterator[Any]:
        password = self._password()
        common = {"keep_alive_interval": 0, "max_retries": PACKET_RETRIES}
        is_lanplus = self._settings.protocol == "2.0"
        interface = _LanPlus(cipher_suite=self._settings.cipher_suite, **common) if is_lanplus else _Lan(**common)
        connection = pyipmi.create_connection(interface)
        connection.target = pyipmi.Target(_BMC_ADDRESS)
        connection.session.set_session_type_rmcp(*self._address)
        connection.session.set_auth_type_user(self._settings.user, password)
        connection.session.set_priv_level("operator")
        with turn or self._one_session:
            try:
                interface.open()
                interface.set_timeout(PACKET_TIMEOUT_S)
                connection.session.establish()
                yield connection
            except Exception as error:  # pyipmi's errors share no base class
                raise GridnapError(f"the BMC {self._address.host}: {self._explain(error)}") from None
            finally:
                with contextlib.suppress(Exception):
                    connection.session.close()
                interface.close()

    def _password(self) -> str:
        password, version = read_secret(self._settings.password_file), self._settings.protocol
        most = _MAX_PASSWORD_BYTES[version]
        if len(self._settings.user.encode()) > _MAX_USER_BYTES or len(password.encode()) > most:
            raise GridnapError(f"IPMI {version} allows {_MAX_USER_BYTES} bytes for bmc.user and {most} for a password")
        return password

    def _explain(self, error: Exception) -> str:
        if isinstance(error, pyipmi.errors.AuthenticationError):
            return f"the login of {self._settings.user} failed: wrong user or password"
        if isinstance(error, pyipmi.errors.RetryError | TimeoutError):
            return "no answer" + (", or a wrong password" if self._settings.protocol == "1.5" else "")
        return str(error) or type(error).__name__
