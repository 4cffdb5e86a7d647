"""Fill anonymous memory and free it unwiped, as any program does when it exits."""

from memaudit.channels.job import Job
from memaudit.linux.memory import anonymous_memory, require_memory
from memaudit.units import MIB

DEFAULT_SIZE = 64 * MIB


def prepare(job: Job) -> None:
    require_memory(job.size)


def seed(job: Job, _: None) -> str | None:
    # The channels before this one have taken their share since.
    require_memory(job.size)
    memory = job.until_exit.enter_context(anonymous_memory(job.size))
    return "read back from memory" if job.place(memoryview(memory)) else None
