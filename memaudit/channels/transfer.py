"""Stamps from one process to another, for the channels that have two ends."""

import os
import signal
from typing import NamedTuple

from memaudit.channels.job import Job, reader
from memaudit.linux.this_process import end_with_parent, fork


class Ends(NamedTuple):
    sender: int
    receiver: int


def transfer(job: Job, ends: Ends) -> str | None:
    def receive() -> bool:
        end_with_parent(signal.SIGTERM)
        os.close(ends.sender)
        with job.before_end:
            return job.receive(reader(ends.receiver))

    child = fork(receive)
    os.close(ends.receiver)
    job.send(ends.sender)
    _, status = os.waitpid(child, 0)
    os.close(ends.sender)
    return "received whole by a second process" if status == 0 else None
