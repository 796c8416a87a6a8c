"""Whether a host's kernel still answers on the network."""

import errno
import socket

from controller.errors import GridnapError

TIMEOUT_S = 1.5  # long enough for a second SYN


def is_heard(host: str, port: int) -> bool:
    """A refusal counts: late in a shutdown no service listens, but the kernel still says so."""
    try:
        socket.create_connection((host, port), TIMEOUT_S).close()
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    except TimeoutError:
        return False
    except OSError as error:
        if error.errno in (errno.EHOSTUNREACH, errno.EHOSTDOWN):
            return False
        raise GridnapError(f"it cannot be told whether {host} is silent on the network: {error.strerror}") from None
    return True
