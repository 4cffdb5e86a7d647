"""Finding LiME's module for the running kernel, or building it."""

import os
from contextlib import suppress
from pathlib import Path

from memaudit import state
from memaudit.errors import MemauditError, UnavailableError
from memaudit.linux.access import lockdown, require_root
from memaudit.linux.tools import require_tool, run_tool

_SIGNATURE_END = b"~Module signature appended~\n"


def check_lime() -> None:
    """Raise what stands in the way, without building or loading anything."""
    require_root("CAP_SYS_MODULE")
    switch = Path("/proc/sys/kernel/modules_disabled")
    if not switch.exists() or switch.read_text().strip() != "0":
        raise UnavailableError("this kernel loads no modules: use --via kcore")
    if Path("/sys/module/lime").exists():
        raise UnavailableError("LiME is loaded already: once it has finished, run `rmmod lime`")
    require_tool("insmod", "kmod")
    module = _existing_module()
    if module is None:
        _check_buildable()
    if lockdown() and (module is None or _is_unsigned(module)):
        raise UnavailableError("lockdown refuses an unsigned LiME: sign it, or use --via kcore")


def lime_module() -> Path:
    check_lime()
    if module := _existing_module():
        return module
    state.private_folder("lime")
    folder = state.private_folder(f"lime/{os.uname().release}")
    recipe = state.data_folder("collectors") / "lime/Makefile"
    run_tool("make", "-f", recipe, package="make", cwd=folder)
    return folder / "lime.ko"


def _existing_module() -> Path | None:
    if chosen := os.environ.get("MEMAUDIT_LIME"):
        if not Path(chosen).is_file():
            raise UnavailableError(f"MEMAUDIT_LIME names {chosen}: give the path of a lime.ko")
        return Path(chosen).absolute()
    release = os.uname().release
    for folder in (Path("/lib/modules", release, "updates/dkms"), state.home() / "lime" / release):
        for module in folder.glob("lime.ko*"):
            return module.absolute()
    with suppress(MemauditError):
        return Path(run_tool("modinfo", "--filename", "lime", package="kmod").strip())
    return None


def _check_buildable() -> None:
    release = os.uname().release
    if not Path("/lib/modules", release, "build").is_dir():
        raise UnavailableError(
            f"no module and no headers: install linux-headers-{release} and lime-forensics-dkms"
        )
    if not any(Path("/usr/src").glob("lime-forensics-*")):
        raise UnavailableError("no module and no source: install lime-forensics-dkms")
    require_tool("make", "make")


def _is_unsigned(module: Path) -> bool:
    """A compressed module is left for the kernel to judge."""
    return module.suffix == ".ko" and not module.read_bytes().endswith(_SIGNATURE_END)
