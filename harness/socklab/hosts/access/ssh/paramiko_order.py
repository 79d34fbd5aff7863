"""Keeps a paramiko channel from sending anything after its close.

Paramiko builds a message under the channel's lock, and sends it after freeing that. If the command ends in
between, the transport's thread sends the close first. sshd then drops the whole connection, or gives the data
to the next channel that has the same number.
"""

import threading
from typing import Any, cast

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE


class _OrderedTransport:
    """What one channel sees in the place of its transport."""

    def __init__(self, transport: Any) -> None:
        self._transport, self._sending, self._closed = transport, threading.Lock(), False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        with self._sending:
            if not self._closed:
                self._closed = message.asbytes().startswith(cMSG_CHANNEL_CLOSE)
                self._transport._send_user_message(message)


def keep_order(channel: paramiko.Channel) -> None:
    channel.transport = cast("paramiko.Transport", _OrderedTransport(channel.transport))
