"""The initramfs: busybox, and just the drivers that reach the disk and this machine's files."""

import lzma
import shutil
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from memaudit.lab.cache import cached, fingerprint
from memaudit.lab.debian import fetch_busybox
from memaudit.lab.kernels import Kernel
from memaudit.linux.tools import run_tool

GUEST_FILES = Path(__file__).parent / "guest_files"

_DRIVERS = ("virtio_pci", "virtio_blk", "virtio_console", "9pnet_virtio", "9p", "ext4", "overlay")


def build_initramfs(kernel: Kernel) -> Path:
    init = (GUEST_FILES / "init").read_bytes()

    def fill(folder: Path) -> None:
        files = {"init": init, "busybox": fetch_busybox().read_bytes()}
        for number, module in enumerate(module_images(kernel, _DRIVERS)):
            files[f"{number:02}.ko"] = module
        (folder / "initrd.img").write_bytes(cpio_archive(files))
        shutil.copyfile(kernel.image, folder / "vmlinuz")

    key = fingerprint(init, _DRIVERS, kernel.image, kernel.image.stat().st_mtime_ns)
    return cached(f"boot-{key}", fill) / "initrd.img"


def cpio_archive(files: Mapping[str, bytes]) -> bytes:
    """Executable files in the root of an initramfs."""
    return b"".join(_cpio_member(*member) for member in [*files.items(), ("TRAILER!!!", b"")])


def module_images(kernel: Kernel, names: Sequence[str]) -> list[bytes]:
    """These modules and those that they need, in the order of loading."""
    plan = run_tool(
        "modprobe", "--dirname", kernel.root, "--set-version", kernel.release,
        "--config", "/dev/null", "--show-depends", "--all", *names, package="kmod",
    )  # fmt: skip
    steps = dict.fromkeys(line.strip() for line in plan.splitlines())
    paths = [step.removeprefix("insmod ") for step in steps if step.startswith("insmod ")]
    return [_unpacked(Path(path)) for path in paths]


def _unpacked(module: Path) -> bytes:
    """Unpacking is quicker here than under emulation. Busybox manages gzip by itself."""
    return lzma.decompress(module.read_bytes()) if module.suffix == ".xz" else module.read_bytes()


def _cpio_member(name: str, data: bytes) -> bytes:
    fields = (0, stat.S_IFREG | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    header = f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()
    return header + bytes(-len(header) % 4) + data + bytes(-len(data) % 4)
