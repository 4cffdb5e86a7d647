"""What a guest is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from memaudit.lab.kernels import DEFAULT_KERNEL
from memaudit.units import GIB, MIB


@dataclass(frozen=True, kw_only=True)
class GuestSpec:
    kernel: str = DEFAULT_KERNEL
    """A known series, or the path of a vmlinuz."""
    append: str = ""
    memory: int = 512 * MIB
    cpus: int = 1
    cpu_flags: str = ""
    """Added to QEMU's -cpu, such as `la57=on`."""
    accel: Literal["tcg", "kvm"] = "tcg"
    firmware: Literal["seabios", "ovmf"] = "seabios"
    init: Literal["busybox", "systemd"] = "busybox"
    packages: Sequence[str] = ()
    """Debian packages for the guest alone."""
    lime: bool = False
    """Build LiME for this kernel, so that `--via lime` works."""
    disk_size: int = 16 * GIB
    disks: Sequence[int | Path] = ()
    """/dev/vdb and on: the size of a blank disk, or a raw image."""
    memory_file: bool = False
    """Keep RAM in `Guest.memory_file`, which outlives `stop`."""
    exports: Sequence[Path] = ()
    """More host paths that the guest must see."""
    qemu_arguments: Sequence[str] = ()
