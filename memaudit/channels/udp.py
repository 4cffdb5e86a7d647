"""UDP datagrams between two sockets, over loopback."""

import socket

from memaudit import stamp
from memaudit.buffer import LockedBuffer
from memaudit.channels.job import Job
from memaudit.errors import MemauditError, UnavailableError
from memaudit.units import KIB, MIB

DEFAULT_SIZE = 1 * MIB
_DATAGRAM_SIZE = 8 * KIB
_TIMEOUT_SECONDS = 10

Sockets = tuple[socket.socket, socket.socket]


def loopback_pair() -> Sockets:
    sender, receiver = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    receiver.bind(("127.0.0.1", 0))
    sender.connect(receiver.getsockname())
    receiver.connect(sender.getsockname())
    return sender, receiver


def prepare(job: Job) -> Sockets:
    try:
        sender, receiver = loopback_pair()
        receiver.settimeout(_TIMEOUT_SECONDS)
        sender.send(b"?")
        receiver.recv(1)
    except OSError as error:
        raise UnavailableError(
            f"loopback does not work ({error.strerror or error}): bring `lo` up, and let UDP pass"
        ) from None
    return sender, receiver


def seed(job: Job, sockets: Sockets) -> str | None:
    sender, receiver = sockets
    sent = 0

    # UDP drops what overflows, so each datagram is sent only when it is to be read.
    def send_and_read(buffer: memoryview) -> int:
        nonlocal sent
        datagram = outgoing.view[: len(buffer)]
        sent += stamp.fill(datagram, job.series, sent)
        sender.send(datagram)
        try:
            return receiver.recv_into(buffer)
        except TimeoutError:
            raise MemauditError("loopback lost a datagram: let all UDP pass") from None

    with sender, receiver, LockedBuffer(_DATAGRAM_SIZE) as outgoing:
        return "received whole by a second socket" if job.receive(send_and_read) else None
