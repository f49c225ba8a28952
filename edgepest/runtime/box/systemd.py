"""Tell systemd how the service is, if systemd started it."""

import os
import socket
from contextlib import suppress


def notify(message: str) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(
            message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address
        )
