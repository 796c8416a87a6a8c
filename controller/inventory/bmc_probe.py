"""Asks a BMC which protocols it offers. It sends no login."""

import contextlib
import socket
from enum import Enum, auto

from controller.errors import GridnapError
from controller.power.redfish_http import Client, Service, link_at
from controller.settings.devices import IPMI_PORT, BmcSettings, RedfishAddress
from controller.settings.values import parse_address

REDFISH_TIMEOUT_S = 5.0
IPMI_TIMEOUT_S = 1.0
IPMI_TRIES = 3
# Get Channel Authentication Capabilities, which every BMC answers outside a session.
_IPMI_GREETING = bytes.fromhex("0600ff07 00 00000000 00000000 09 2018c8 8100 38 0e04 35")


class Redfish(Enum):
    ABSENT = auto()
    TRUSTED = auto()
    UNTRUSTED = auto()  # its certificate; and IPMI answers
    UNTRUSTED_ALONE = auto()  # and IPMI does not


def ask_bmc(address: str) -> Redfish:
    if not _serves_redfish(address, verify_tls=False):
        return Redfish.ABSENT
    if _serves_redfish(address, verify_tls=True):
        return Redfish.TRUSTED
    return Redfish.UNTRUSTED if _answers_ipmi(address) else Redfish.UNTRUSTED_ALONE


def _serves_redfish(address: str, *, verify_tls: bool) -> bool:
    settings = BmcSettings.model_validate(
        {"address": address, "user": "", "password_file": "", "verify_tls": verify_tls}
    )
    service = Service(RedfishAddress(*parse_address(address, 443), "https", ""), settings)
    with contextlib.suppress(GridnapError), Client(service, REDFISH_TIMEOUT_S) as client:
        return bool(link_at(client.root(), "Systems"))
    return False


def _answers_ipmi(address: str) -> bool:
    host, port = parse_address(address, IPMI_PORT)
    for _ in range(IPMI_TRIES):
        with contextlib.suppress(OSError):
            family, kind, _, _, place = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as line:
                line.settimeout(IPMI_TIMEOUT_S)
                line.connect(place)
                line.send(_IPMI_GREETING)
                return line.recv(512)[:4] == _IPMI_GREETING[:4]
    return False
