"""Standard output, to pipe into any program."""

import os
import sys

from memaudit.channels.job import Job
from memaudit.errors import MemauditError, UnavailableError
from memaudit.units import MIB

DEFAULT_SIZE = 64 * MIB


def prepare(job: Job) -> None:
    if sys.stdout is None or os.isatty(1):
        raise UnavailableError("stamps are binary: pipe them into a program or a file")


def seed(job: Job, _: None) -> str | None:
    try:
        job.send(1)
    except BrokenPipeError:
        raise MemauditError("the program stopped reading: choose a smaller size") from None
    discarded = os.path.samestat(os.fstat(1), os.stat(os.devnull))  # noqa: PTH116
    return None if discarded else "accepted by standard output"
