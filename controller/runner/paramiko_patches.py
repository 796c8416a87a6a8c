"""All that reaches into paramiko's channels beyond their documented interface. pyproject.toml caps its version."""

import threading
from typing import Any, cast

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE, cMSG_CHANNEL_EOF

from controller.runner.connection import Deadline
from controller.runner.local import Result, TooMuchOutputError


def read_result(channel: paramiko.Channel, end_by: Deadline, max_bytes: int) -> Result | None:
    """None if no exit status came in time. Of the documented calls, none waits for both streams with a deadline."""
    stdout, stderr = bytearray(), bytearray()
    news = threading.Event()
    channel.in_buffer.set_event(news)
    channel.in_stderr_buffer.set_event(news)
    while end_by.left_s:
        if len(stdout) + len(stderr) > max_bytes:
            raise TooMuchOutputError("the command", max_bytes)
        news.clear()
        finished = channel.closed or channel.eof_received
        if channel.recv_ready():
            stdout += channel.recv(1 << 16)
        elif channel.recv_stderr_ready():
            stderr += channel.recv_stderr(1 << 16)
        elif finished:
            channel.status_event.wait(end_by.left_s)
            return Result(channel.exit_status, bytes(stdout), bytes(stderr)) if channel.exit_status >= 0 else None
        else:
            news.wait(end_by.left_s)
    return None


def silent_after_close(channel: paramiko.Channel) -> paramiko.Channel:
    """paramiko builds a channel's message under a lock but sends it outside, so another thread's CLOSE can overtake it.

    sshd answers a message for a closed channel by ending the connection, with every command on it.
    """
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
