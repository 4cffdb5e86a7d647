"""A file in memory: written, read back and deleted."""

from pathlib import Path

from memaudit.channels import file, scratch
from memaudit.channels.job import Job
from memaudit.errors import UnavailableError
from memaudit.linux.file_systems import file_system_in_ram
from memaudit.linux.memory import require_memory
from memaudit.units import MIB

DEFAULT_SIZE = 16 * MIB
_FOLDER = Path("/dev/shm")


def prepare(job: Job) -> Path:
    if file_system_in_ram(_FOLDER) != "tmpfs":
        raise UnavailableError(f"{_FOLDER} is not a tmpfs: mount one there")
    scratch.require_room(_FOLDER, job.size)
    require_memory(job.size)
    return _FOLDER


seed = file.seed
