"""A pseudo-terminal of our own: one process prints, and another reads as the terminal would."""

import os
import tty

from memaudit.channels.job import Job
from memaudit.channels.transfer import Ends, transfer
from memaudit.errors import UnavailableError
from memaudit.units import MIB

DEFAULT_SIZE = 1 * MIB


def prepare(job: Job) -> Ends:
    try:
        terminal, program = os.openpty()
    except OSError as error:
        raise UnavailableError(
            f"there is no pseudo-terminal ({error.strerror}): mount /dev/pts"
        ) from None
    tty.setraw(program)
    return Ends(program, terminal)


seed = transfer
