"""Mends a race in paramiko's channels, which matters once a connection is shared.

paramiko builds a channel's message under a lock but sends it outside, so another thread's CLOSE can overtake it.
sshd answers a message for a closed channel by ending the connection, with every command on it.
"""

import threading
from typing import Any, cast

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE, cMSG_CHANNEL_EOF


def silent_after_close(channel: paramiko.Channel) -> paramiko.Channel:
    channel.transport = cast(paramiko.Transport, _OneChannelsTransport(channel.transport))
    return channel


class _OneChannelsTransport:
    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._send_lock = threading.RLock()
        self._has_sent_close = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        kind = message.asbytes()[:1]
        with self._send_lock:
            if self._has_sent_close:
                return
            self._has_sent_close = kind == cMSG_CHANNEL_CLOSE
            try:
                self._transport._send_user_message(message)
            except EOFError:
                # paramiko's thread closes its tunnel unguarded, and would print a traceback if the jump host is gone.
                if kind not in (cMSG_CHANNEL_EOF, cMSG_CHANNEL_CLOSE):
                    raise
