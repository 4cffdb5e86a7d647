"""A Unix stream socket between two processes."""

import socket

from memaudit.channels.job import Job
from memaudit.channels.transfer import Ends, transfer
from memaudit.units import MIB

DEFAULT_SIZE = 4 * MIB


def prepare(job: Job) -> Ends:
    return Ends(*(end.detach() for end in socket.socketpair()))


seed = transfer
