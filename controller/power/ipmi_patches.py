"""All that is mended in pyipmi. pyproject.toml pins its version."""

import contextlib
import hmac
import socket
import time
from collections.abc import Iterator
from typing import Any

from pyipmi import errors
from pyipmi.interfaces import rmcp, rmcpplus
from pyipmi.msgs import constants

_CHASSIS_CONTROL = constants.NETFN_CHASSIS, constants.CMDID_CHASSIS_CONTROL
_CLOSE_SESSION = constants.NETFN_APP, constants.CMDID_CLOSE_SESSION


class _SessionKeys(rmcpplus.SessionKeys):  # type: ignore[misc]
    """BMCs derive these from 20-byte constants whatever the hash; pyipmi's longer ones break cipher suite 17."""

    def __init__(self, suite: Any, sik: bytes) -> None:
        super().__init__(suite, sik)
        digest = rmcpplus.AUTH_ALGORITHMS[suite.authentication][0]
        self.k1 = hmac.digest(sik, b"\x01" * 20, digest)
        self.k2 = hmac.digest(sik, b"\x02" * 20, digest)


rmcpplus.SessionKeys = _SessionKeys  # the interface looks the class up there


class Lan(rmcp.Rmcp):  # type: ignore[misc]
    """pyipmi sends every request again at a fixed pace, which swamps a slow BMC and presses its button twice."""

    def __init__(self, host: str, timeout_s: float, first_wait_s: float, **options: Any) -> None:
        super().__init__(keep_alive_interval=0, **options)
        self.has_repeated = False
        self._host_name, self._whole_wait_s, self._first_wait_s = host, timeout_s, first_wait_s
        self._last_answer_s = 0.0
        self._waits_s: list[float] = []

    def open(self) -> None:
        """pyipmi knows only IPv4, which stays the first choice."""
        family = min(socket.getaddrinfo(self._host_name, None, type=socket.SOCK_DGRAM))[0]
        self._sock = socket.socket(family, socket.SOCK_DGRAM)

    def ping(self) -> None:
        """pyipmi's opening ping is never retried, and some BMCs ignore it."""

    def _send_and_receive(self, target: Any, lun: int, netfn: int, cmdid: int, payload: bytes) -> Any:
        # Nothing hangs on the answer to a logout.
        whole_s = min(3 * self._first_wait_s, self._whole_wait_s) if (netfn, cmdid) == _CLOSE_SESSION else None
        with self._request(whole_s, may_repeat=(netfn, cmdid) != _CHASSIS_CONTROL):
            return super()._send_and_receive(target, lun, netfn, cmdid, payload)

    @contextlib.contextmanager
    def _request(self, whole_s: float | None = None, *, may_repeat: bool = True) -> Iterator[None]:
        """Each try waits twice as long as the one before, and the first twice as long as the last answer took."""
        left_s, self._waits_s = whole_s or self._whole_wait_s, []
        wait_s = max(self._first_wait_s, 2 * self._last_answer_s) if may_repeat else left_s
        while left_s > 0:
            self._waits_s.append(min(wait_s, left_s))
            left_s, wait_s = left_s - wait_s, 2 * wait_s
        self.max_retries, began_s = len(self._waits_s) - 1, time.monotonic()
        try:
            yield
        finally:
            self.has_repeated |= len(self._waits_s) < self.max_retries
        self._last_answer_s = time.monotonic() - began_s

    def _send_rmcp_msg(self, sdu: bytes | None, class_of_msg: int) -> None:
        if self._waits_s:
            self.set_timeout(self._waits_s.pop(0))
        super()._send_rmcp_msg(sdu, class_of_msg)


class LanPlus(Lan, rmcpplus.RmcpPlus):  # type: ignore[misc]
    """IPMI 2.0."""

    _first_refusal = ""

    def _handshake(self, request_type: int, request: bytes, response_type: int) -> Any:
        with self._request():
            return super()._handshake(request_type, request, response_type)

    def _receive_ipmi_msg(self, ignore_sdu_length: bool = False) -> Any:
        """A late answer to a repeated step of the login is not signed, and pyipmi would give the session up for it."""
        try:
            return super()._receive_ipmi_msg(ignore_sdu_length)
        except (errors.AuthenticationError, errors.DecodingError):
            return bytes(8)  # which answers no request

    def _open_session(self, session: Any, suite: Any) -> Any:
        """BMCs refuse a suite with any status, by offering another, or by silence; pyipmi goes on for few of those."""
        try:
            return super()._open_session(session, suite)
        except (errors.MessageStatusCodeError, errors.DecodingError, TimeoutError) as error:
            refusal = f"cipher suite {suite.id}: {'no answer' if isinstance(error, TimeoutError) else error}"
            if suite.id == self.cipher_suites[-1]:
                raise errors.NotSupportedError(f"it opens no session with {self._first_refusal}{refusal}") from None
            self._first_refusal = f"{refusal}; nor with "
            raise errors.MessageStatusCodeError(constants.MSC_NO_CIPHER_SUITE_MATCH) from None
