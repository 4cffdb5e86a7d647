"""A pipe between two processes."""

import os

from memaudit.channels.job import Job
from memaudit.channels.transfer import Ends, transfer
from memaudit.units import MIB

DEFAULT_SIZE = 4 * MIB


def prepare(job: Job) -> Ends:
    receiver, sender = os.pipe()
    return Ends(sender, receiver)


seed = transfer
