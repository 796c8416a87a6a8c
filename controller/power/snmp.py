"""SNMP v1, v2c and v3, through pysnmp on one thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from controller.errors import GridnapError, NoAnswerError
from controller.power.event_loop import background_loop
from controller.settings.devices import SnmpDevice
from controller.settings.file import read_secret

Value = int | str | None  # None: the device has no such object
_Pairs = list[tuple[tuple[int, ...], Value]]  # each OID that was answered, with its value
TRIES = 3
_START_UP_S = 10.0  # the first call loads pysnmp
_TOO_BIG, _NO_SUCH_NAME = 1, 2
_AUTH = {
    "md5": "USM_AUTH_HMAC96_MD5",
    "sha": "USM_AUTH_HMAC96_SHA",
    "sha224": "USM_AUTH_HMAC128_SHA224",
    "sha256": "USM_AUTH_HMAC192_SHA256",
    "sha384": "USM_AUTH_HMAC256_SHA384",
    "sha512": "USM_AUTH_HMAC384_SHA512",
}
_PRIVACY = {
    "des": "USM_PRIV_CBC56_DES",
    "aes": "USM_PRIV_CFB128_AES",
    "aes192": "USM_PRIV_CFB192_AES_BLUMENTHAL",
    "aes256": "USM_PRIV_CFB256_AES_BLUMENTHAL",
}


@dataclass(frozen=True, slots=True)
class _Login:
    version: str
    user: str | None
    auth: str
    privacy: str
    secret: bytes | None = field(repr=False)  # the community, or the password for authentication
    privacy_secret: bytes | None = field(repr=False)


# An engine is dear to make and is bound to its loop; and on one engine, two logins of one name break each other.
_engines: dict[_Login, Any] = {}
_loop_lock = threading.Lock()


class SnmpClient:
    def __init__(self, device: SnmpDevice, title: str) -> None:
        self._address = device.address
        self._settings = device.snmp
        self._title = title

    def get(self, oids: Sequence[str]) -> dict[str, Value]:
        found: dict[str, Value] = dict.fromkeys(oids)
        asked = list(found)
        while asked:
            status, place, pairs = self._call(asked, None)
            if int(status) == _NO_SUCH_NAME and 0 < place <= len(asked):
                del asked[place - 1]  # v1 fails the whole request for one object that is missing
            elif int(status) == _TOO_BIG and len(asked) > 1:
                return found | {oid: self.get([oid])[oid] for oid in asked}
            elif status:
                raise GridnapError(
                    f"{self._title} refuses to be read ({status.prettyPrint()}); check the rights of snmp"
                )
            elif [name for name, _ in pairs] != [tuple(map(int, oid.strip(".").split("."))) for oid in asked]:
                raise GridnapError(f"{self._title} answers about other objects than it was asked about")
            else:
                return found | {oid: value for oid, (_, value) in zip(asked, pairs, strict=True)}
        return found

    def set(self, oid: str, value: int) -> None:
        if status := self._call([oid], value)[0]:
            raise GridnapError(f"{self._title} refuses a write ({status.prettyPrint()}); check the rights of snmp")

    def _call(self, oids: Sequence[str], value: int | None) -> tuple[Any, int, _Pairs]:
        login = self._login(writes=value is not None)
        try:
            # Here, so that a slow name server holds up this call alone.
            family, _, _, _, place = min(socket.getaddrinfo(*self._address, type=socket.SOCK_DGRAM))
        except (OSError, UnicodeError) as error:
            raise GridnapError(f"{self._title}: cannot look up {self._address.host}: {error}") from None
        timeout_s = self._settings.timeout_s
        with _loop_lock:  # or two first calls would start a loop each
            loop = background_loop("snmp")
        future = asyncio.run_coroutine_threadsafe(_request(login, family, place[:2], timeout_s, oids, value), loop)
        try:
            failure, status, index, pairs = future.result(2 * timeout_s + _START_UP_S)  # v3 first asks who is there
        except TimeoutError:
            future.cancel()
            failure = "timeout"
        except Exception as error:  # its text may quote a secret
            raise GridnapError(f"{self._title}: SNMP failed with {type(error).__name__}") from None
        if "timeout" in failure.lower():
            doubt = "privacy password" if login.version == "3" else "community"
            raise NoAnswerError(f"{self._title}: no answer, or a wrong {doubt}")
        if failure:
            raise GridnapError(f"{self._title}: the SNMP login failed ({failure}); check its user and passwords")
        return status, index, pairs

    def _login(self, *, writes: bool) -> _Login:
        given = self._settings
        if given.version == "3":
            files = given.auth_password_file, given.privacy_password_file
            secrets = [_password(file) if file else None for file in files]
        else:
            file = (writes and given.write_community_file) or given.community_file or given.write_community_file
            secrets = [read_secret(file).encode() if file else b"public", None]
        return _Login(given.version, given.user, given.auth, given.privacy, *secrets)


def _password(file: Path) -> bytes:
    if len(password := read_secret(file).encode()) < 8:
        raise GridnapError(f"the password in {file} is shorter than the 8 characters that SNMPv3 needs")
    return password


async def _request(
    login: _Login, family: int, place: tuple[Any, ...], timeout_s: float, oids: Sequence[str], value: int | None
) -> tuple[str, Any, int, _Pairs]:
    from pyasn1.type import univ
    from pysnmp.hlapi.v3arch import asyncio as api

    if login not in _engines:
        _engines[login] = api.SnmpEngine()
    if login.version == "3":
        auth = getattr(api, _AUTH[login.auth]) if login.secret else None
        privacy = getattr(api, _PRIVACY[login.privacy]) if login.privacy_secret else None
        who = api.UsmUserData(login.user, login.secret, login.privacy_secret, auth, privacy)
    else:
        who = api.CommunityData("gridnap", login.secret, mpModel=0 if login.version == "1" else 1)
    transport = api.Udp6TransportTarget if family == socket.AF_INET6 else api.UdpTransportTarget
    target = await transport.create(place, timeout=timeout_s / TRIES, retries=TRIES - 1)
    written = () if value is None else (api.Integer32(value),)
    objects = [api.ObjectType(api.ObjectIdentity(oid), *written) for oid in oids]
    command = api.get_cmd if value is None else api.set_cmd
    failure, status, index, pairs = await command(
        _engines[login], who, target, api.ContextData(), *objects, lookupMib=False
    )

    def plain(item: Any) -> Value:
        if isinstance(item, univ.Integer):
            return int(item)
        is_text = isinstance(item, univ.OctetString) and not isinstance(item, univ.Null)
        return bytes(item).decode(errors="replace") if is_text else None

    return str(failure or ""), status, int(index or 0), [(tuple(name), plain(item)) for name, item in pairs]
