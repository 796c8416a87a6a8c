"""All that is mended in pyipmi. pyproject.toml pins its version."""

import hmac
from typing import Any

from pyipmi.interfaces import rmcp, rmcpplus


class _SessionKeys(rmcpplus.SessionKeys):  # type: ignore[misc]
    """BMCs derive these from 20-byte constants whatever the hash; pyipmi's longer ones break cipher suite 17."""

    def __init__(self, suite: Any, sik: bytes) -> None:
        super().__init__(suite, sik)
        digest = rmcpplus.AUTH_ALGORITHMS[suite.authentication][0]
        self.k1 = hmac.digest(sik, b"\x01" * 20, digest)
        self.k2 = hmac.digest(sik, b"\x02" * 20, digest)


rmcpplus.SessionKeys = _SessionKeys  # the interface looks the class up there


class Lan(rmcp.Rmcp):  # type: ignore[misc]
    def ping(self) -> None:
        """pyipmi's opening ping is never retried, and some BMCs ignore it."""


class LanPlus(Lan, rmcpplus.RmcpPlus):  # type: ignore[misc]
    """IPMI 2.0, without the ping too."""
