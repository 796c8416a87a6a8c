"""These fail once paramiko changes what we reach into. tests/lab/test_ssh.py has the race against a real sshd."""

from unittest import mock

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE, cMSG_CHANNEL_EOF

from controller.runner.connection import Deadline
from controller.runner.local import Result
from controller.runner.paramiko_patches import read_result, silent_after_close


def open_channel():
    channel = paramiko.Channel(1)
    channel.transport, channel.active = mock.Mock(spec=[*dir(paramiko.Transport), "server_object"]), True
    return channel


def test_a_channel_sends_through_the_patch_and_nothing_after_its_close():
    channel = open_channel()
    sent = channel.transport._send_user_message
    sent.side_effect = EOFError  # as from a jump host that is gone
    silent_after_close(channel).close()
    channel.transport._send_user_message(sent.call_args_list[0].args[0])
    assert [call.args[0].asbytes()[:1] for call in sent.call_args_list] == [cMSG_CHANNEL_EOF, cMSG_CHANNEL_CLOSE]


def test_both_streams_and_the_status_are_read():
    channel = open_channel()
    channel.in_buffer.feed(b"out")
    channel.in_stderr_buffer.feed(b"error")
    channel._handle_eof(None)
    status = paramiko.Message()
    status.add("exit-status", False, 3)
    channel._handle_request(paramiko.Message(status.asbytes()))
    assert read_result(channel, Deadline(60), 100) == Result(3, b"out", b"error")
