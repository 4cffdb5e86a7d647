"""Standard output, to pipe into any program."""

import os

from memaudit.channels.job import Job
from memaudit.errors import UnavailableError
from memaudit.units import MIB

DEFAULT_SIZE = 64 * MIB


def seed(job: Job) -> str | None:
    if os.isatty(1):
        raise UnavailableError("stamps are binary: pipe them into a program or a file")
    job.send(1)
    discarded = os.path.samestat(os.fstat(1), os.stat(os.devnull))  # noqa: PTH116
    return None if discarded else "accepted by standard output"
