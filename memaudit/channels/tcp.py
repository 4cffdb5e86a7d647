"""A TCP connection between two processes, over loopback."""

import socket

from memaudit.channels.job import Job
from memaudit.channels.transfer import Ends, transfer
from memaudit.errors import UnavailableError
from memaudit.units import MIB

DEFAULT_SIZE = 4 * MIB


def prepare(job: Job) -> Ends:
    try:
        with socket.create_server(("127.0.0.1", 0)) as server:
            sender = socket.create_connection(server.getsockname())
            while True:
                receiver, peer = server.accept()
                if peer == sender.getsockname():
                    return Ends(sender.detach(), receiver.detach())
                receiver.close()
    except OSError as error:
        raise UnavailableError(
            f"loopback does not work ({error.strerror}): bring `lo` up"
        ) from None


seed = transfer
