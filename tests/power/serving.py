"""Runs a simulator on loopback, and stands in for a device that is silent or slow."""

import contextlib
import socket
import subprocess
import threading
from pathlib import Path

from tests.support import wait_for

HOST = "127.0.0.1"


@contextlib.contextmanager
def serving(command, port, table, **options):
    """`table` is udp or tcp."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **options) as server:
        try:
            listening = f"0100007F:{port:04X} 00000000:0000 "
            wait_for(lambda: server.poll() is not None or listening in Path("/proc/net", table).read_text())
            assert server.poll() is None, f"{command} has ended"
            yield server
        finally:
            server.kill()


@contextlib.contextmanager
def silent_port(kind=socket.SOCK_DGRAM):
    with socket.socket(type=kind) as silent:
        silent.bind((HOST, 0))
        if kind == socket.SOCK_STREAM:
            silent.listen()
        yield silent.getsockname()[1]


class UdpRelay(contextlib.ExitStack):
    """Stands before a device. A request goes on once `gate(request)` returns, and is lost if that gives False."""

    def __init__(self, port, host=HOST):
        super().__init__()
        self.gate, self.requests, self._port = lambda request: True, [], port
        self.alter = lambda answer: answer  # may wait too
        family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        self._front = self.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        self._front.bind((host, 0))
        self.address = f"{name}:{self._front.getsockname()[1]}"
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        backs = {}
        with contextlib.suppress(OSError):
            while True:
                request, client = self._front.recvfrom(65535)
                self.requests.append(request)
                if client not in backs:
                    backs[client] = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                    backs[client].connect((HOST, self._port))
                threading.Thread(target=self._carry, args=(request, client, backs[client]), daemon=True).start()

    def _carry(self, request, client, back):
        with contextlib.suppress(OSError):
            if self.gate(request):
                back.send(request)
                self._front.sendto(self.alter(back.recv(65535)), client)
