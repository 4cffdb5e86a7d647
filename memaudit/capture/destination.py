"""Checks on where an image is to go, made before any memory is read."""

import os
import shutil
from pathlib import Path

from memaudit.errors import MemauditError
from memaudit.images.sidecar import Sidecar
from memaudit.linux.file_systems import file_system_in_ram
from memaudit.units import format_size


def check_destination(path: Path, *, replace: bool) -> None:
    if not path.parent.is_dir():
        raise MemauditError(f"there is no folder {path.parent}: create it first")
    for each in (path, Sidecar.path_for(path)) if path.name else (path,):
        if each.exists() and not each.is_file():
            raise MemauditError(f"{each} is not a regular file: name a new file on a disk")
        if os.path.lexists(each) and not replace:
            raise MemauditError(f"{each} exists: choose another name, or add --force")


def check_not_in_ram(folder: Path) -> None:
    kind = file_system_in_ram(folder)
    device = folder.stat().st_dev
    disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve().name
    if kind or disk.startswith(("zram", "ram")):
        raise MemauditError(
            f"{folder} is in RAM ({kind or disk}), so the image would overwrite the evidence: "
            "choose a folder on a disk"
        )


def check_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise MemauditError(
            f"the image may need {format_size(size)}, and {folder} has {format_size(free)} free: "
            "make room, or choose another folder"
        )
