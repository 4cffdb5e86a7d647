"""Kernels for guests: Debian's, fetched once, or the user's own."""

from dataclasses import dataclass
from pathlib import Path

from memaudit.errors import MemauditError
from memaudit.lab.cache import cached, log
from memaudit.lab.debian import Archive
from memaudit.linux.tools import run_tool

DEFAULT_KERNEL = "6.1"
# For each: the suite, and what its metapackages have between `linux-image-` and the architecture.
KNOWN_KERNELS = {
    "5.10": ("bullseye", ""),
    "6.1": ("bookworm", ""),
    "6.12": ("bookworm", "6.12-"),
    "7.2": ("sid", ""),
}

_SETUP_HEADER = slice(0x202, 0x206)
_VERSION_POINTER = slice(0x20E, 0x210)


@dataclass(frozen=True)
class Kernel:
    release: str
    image: Path
    root: Path
    """Holds lib/modules/RELEASE."""
    archive: Archive | None = None

    @property
    def modules(self) -> Path:
        return self.root / "lib/modules" / self.release


def find_kernel(name: str = DEFAULT_KERNEL, architecture: str = "amd64") -> Kernel:
    """A known kernel by its series, or the path of an x86 bzImage."""
    if name in KNOWN_KERNELS:
        return _debian_kernel(name, architecture)
    if Path(name).is_file():
        return _own_kernel(Path(name).resolve())
    known = ", ".join(KNOWN_KERNELS)
    raise MemauditError(f"there is no kernel {name}: give one of {known}, or a vmlinuz file")


def _debian_kernel(series: str, architecture: str) -> Kernel:
    suite, infix = KNOWN_KERNELS[series]
    archive = Archive(suite, architecture)

    def fill(root: Path) -> None:
        log.info("Fetching Debian's Linux %s", series)
        packages = archive.dependencies(f"linux-image-{infix}{architecture}", "linux-")
        archive.unpack([name for name in packages if series in name] or packages, root)
        release = _release_in(root)
        if not release.startswith(f"{series}."):
            raise MemauditError(f"Debian {suite} has moved on to Linux {release}: pick another")
        run_tool("depmod", "--basedir", root, release, package="kmod")

    root = cached(f"linux-{series}-{architecture}", fill)
    release = _release_in(root)
    image = root / f"boot/vmlinuz-{release}"
    if not image.exists():
        image = root / "lib/modules" / release / "vmlinuz"
    return Kernel(release, image, root, archive)


def _release_in(root: Path) -> str:
    return next((root / "lib/modules").iterdir()).name


def _own_kernel(image: Path) -> Kernel:
    with image.open("rb") as file:
        setup = file.read(0x10200)
    if setup[_SETUP_HEADER] != b"HdrS":
        raise MemauditError(f"{image} is not an x86 kernel: give a vmlinuz or bzImage file")
    version = setup[0x200 + int.from_bytes(setup[_VERSION_POINTER], "little") :]
    release = version.partition(b" ")[0].decode(errors="replace")
    root = next((each for each in image.parents if (each / "lib/modules" / release).is_dir()), None)
    if root is None:
        raise MemauditError(
            f"{image} has no modules: put them in lib/modules/{release} in a folder above it"
        )
    return Kernel(release, image, root)
