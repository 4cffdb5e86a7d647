"""Files of stamps that never have a name, so that not even a kill leaves one."""

import errno
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

from memaudit.buffer import LockedBuffer
from memaudit.channels.job import Job, reader
from memaudit.errors import UnavailableError
from memaudit.linux.file_systems import file_system_in_ram
from memaudit.units import KIB, format_size

_DEFAULT_FOLDER = Path("/var/tmp")
_ERASE_SIZE = 256 * KIB


def require_room(folder: Path, size: int) -> None:
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise UnavailableError(f"{folder} is not a folder that this user can write to")
    if size > (free := shutil.disk_usage(folder).free):
        raise UnavailableError(f"{folder} has {format_size(free)} free: choose a smaller size")


def disk_folder(job: Job) -> Path:
    folder = job.folder or _DEFAULT_FOLDER
    require_room(folder, job.size)
    if file_system_in_ram(folder):
        raise UnavailableError(f"{folder} is in memory: name a folder on a disk with --folder")
    return folder


def write_stamps(job: Job, folder: Path) -> int:
    """A descriptor of the file, which is deleted when the application ends."""
    file = job.until_exit.enter_context(tempfile.TemporaryFile(dir=folder, buffering=0))  # noqa: SIM115
    if not file_system_in_ram(folder):
        job.before_end.callback(_erase_from_disk, file.fileno())
    job.send(file.fileno())
    os.fsync(file.fileno())
    return file.fileno()


def reads_back(job: Job, descriptor: int) -> bool:
    os.lseek(descriptor, 0, os.SEEK_SET)
    return job.receive(reader(descriptor))


def _erase_from_disk(descriptor: int) -> None:
    """Zero the file's blocks. A direct write frees the cached pages unwiped, as deleting does."""
    size = os.fstat(descriptor).st_size
    zeros = LockedBuffer(_ERASE_SIZE).view
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
        for offset in range(0, size, _ERASE_SIZE):
            os.pwrite(descriptor, zeros, offset)
        os.fsync(descriptor)
    except OSError as error:
        # No direct writes here, or the last one ran past the stamps on a full disk.
        if error.errno not in (errno.EINVAL, errno.ENOSPC):
            raise
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
