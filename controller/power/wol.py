"""Wake-on-LAN."""

import socket

import wakeonlan

from controller.errors import GridnapError


def send_magic_packet(node: str, mac: str, broadcast: str | None) -> None:
    try:
        if broadcast:
            wakeonlan.wake(mac, host=broadcast)
        else:
            # A plain broadcast leaves by the default route, which on a head node is the wrong network.
            wakeonlan.wake(mac, interface=_own_address_towards(node))
    except OSError as error:
        raise GridnapError(f"cannot send a magic packet to {broadcast or node}: {error}") from None


def _own_address_towards(node: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((node, wakeonlan.DEFAULT_PORT))  # picks a route; sends nothing
        return str(probe.getsockname()[0])
