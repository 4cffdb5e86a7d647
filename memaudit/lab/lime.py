"""LiME for a guest's kernel, built on this machine against unpacked headers."""

import os
import tempfile
from pathlib import Path

from memaudit import state
from memaudit.errors import UnavailableError
from memaudit.lab.cache import cached, fingerprint, log
from memaudit.lab.debian import Archive, host_suite
from memaudit.lab.kernels import Kernel
from memaudit.linux.tools import require_tool, run_tool


def build_lime(kernel: Kernel) -> Path:
    def fill(folder: Path) -> None:
        log.info("Building LiME for Linux %s", kernel.release)
        compiler = require_tool("gcc", "gcc")
        with tempfile.TemporaryDirectory(dir=folder) as name:
            root = Path(name)
            headers = unpack_headers(kernel, root)
            (kernel.archive or Archive(host_suite())).unpack(["lime-forensics-dkms"], root)
            source = next(root.glob("usr/src/lime-forensics-*"))
            run_tool(
                "make", "-f", state.data_folder("collectors") / "lime/Makefile",
                f"-j{os.cpu_count()}", f"SOURCE={source}", f"HEADERS={headers}", f"CC={compiler}",
                package="make", cwd=folder,
            )  # fmt: skip

    key = fingerprint(kernel.image, kernel.image.stat().st_mtime_ns)
    return cached(f"lime-{key}", fill) / "lime.ko"


def unpack_headers(kernel: Kernel, root: Path) -> Path:
    if kernel.archive is None:
        if not (kernel.modules / "build").is_dir():
            raise UnavailableError(
                f"LiME needs {kernel.modules / 'build'}: install the headers, or use --via kcore"
            )
        return kernel.modules / "build"
    package = f"linux-headers-{kernel.release}"
    needed = kernel.archive.dependencies(package, "linux-")
    parts = [name for name in needed if name.startswith(("linux-headers", "linux-kbuild"))]
    kernel.archive.unpack([package, *parts], root)
    headers = root / "usr/src" / package
    # It includes the common headers' Makefile by its installed path.
    makefile = headers / "Makefile"
    makefile.write_text(makefile.read_text().replace(" /usr/src/", f" {root}/usr/src/"))
    return headers
