"""The images that the benchmarks scan. They are made once, and kept in the lab's cache."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks.measuring import MEMAUDIT
from memaudit.buffer import LockedBuffer
from memaudit.files import write_all
from memaudit.images import lime
from memaudit.images.opening import open_image
from memaudit.lab.cache import cached
from memaudit.lab.guest import Guest
from memaudit.lab.spec import GuestSpec
from memaudit.ranges import Range
from memaudit.units import GIB, MIB

# The host's programs, libraries and documents, several times over.
_FILL = (
    "mkdir /fill && mount -t tmpfs -o size=4G fill /fill && cd /fill && "
    "for n in $(seq {copies}); do dd if=/shared/files of=$n bs=4M status=none; done"
)


def made(name: str, make: Callable[[Path], object]) -> Path:
    return cached(f"bench-{name}", lambda folder: make(folder / name)) / name


def guest_image(gibibytes: int = 4) -> Path:
    """QEMU's dump of a guest that is mostly file data, with 64 MiB of freed stamps."""

    def make(path: Path) -> None:
        hardware = ["-device", "vmcoreinfo"]
        with Guest(GuestSpec(memory=gibibytes * GIB, qemu_arguments=hardware)) as guest:
            gather = f"tar -c /usr/bin /usr/share /usr/lib | head -c 512M >{guest.shared}/files"
            subprocess.run(gather, shell=True, check=True, stderr=subprocess.DEVNULL)
            fill = _FILL.format(copies=gibibytes * 3 // 2)
            guest.output(f"modprobe qemu_fw_cfg && {fill} && memaudit seed", timeout=1800)
            guest.dump(path)

    return made("guest.elf" if gibibytes == 4 else f"guest-{gibibytes}.elf", make)


def repeated_as_lime(times: int) -> Path:
    def make(path: Path) -> None:
        with path.open("wb", 0) as file, LockedBuffer(16 * MIB) as buffer:
            for copy in range(times):
                with open_image(guest_image()) as source:
                    for whole in source.ranges:
                        shift = copy * 8 * GIB
                        file.write(lime.header(Range(whole.start + shift, whole.end + shift)))
                        for piece in whole.pieces(len(buffer.view)):
                            source.read_into(piece.start, buffer.view[: piece.size])
                            write_all(file.fileno(), buffer.view[: piece.size])

    return made(f"guest-x{times}.lime", make)


def stamps_only(size: int) -> Path:
    def make(path: Path) -> None:
        home = os.environ | {"MEMAUDIT_HOME": str(path.with_name("state"))}
        with path.open("wb") as file:
            seed = [MEMAUDIT, "seed", "-c", "stdout", "--size", str(size)]
            subprocess.run(seed, stdout=file, stderr=subprocess.DEVNULL, env=home, check=True)

    return made(f"stamps-{size}", make)


def sparse(size: int) -> Path:
    def make(path: Path) -> None:
        path.touch()
        os.truncate(path, size)

    return made(f"sparse-{size}", make)
