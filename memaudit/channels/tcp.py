"""A TCP connection between two processes, over loopback."""

import os
import socket

from memaudit.channels.job import Job
from memaudit.errors import UnavailableError
from memaudit.units import MIB

DEFAULT_SIZE = 4 * MIB


def seed(job: Job) -> str | None:
    sender, receiver = _connect()
    if (child := os.fork()) == 0:
        intact = False
        try:
            sender.close()
            intact = job.receive(receiver.fileno())
        finally:
            os._exit(0 if intact else 1)
    receiver.close()
    try:
        with sender:
            job.send(sender.fileno())
    finally:
        _, status = os.waitpid(child, 0)
    return "received whole by a second process" if status == 0 else None


def _connect() -> tuple[socket.socket, socket.socket]:
    try:
        with socket.create_server(("127.0.0.1", 0)) as server:
            sender = socket.create_connection(server.getsockname())
            while True:
                receiver, peer = server.accept()
                if peer == sender.getsockname():
                    return sender, receiver
                receiver.close()
    except OSError as error:
        raise UnavailableError(
            f"loopback does not work ({error.strerror}): bring `lo` up"
        ) from None
