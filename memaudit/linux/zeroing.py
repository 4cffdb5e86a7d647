"""Whether the running kernel erases the memory that it frees and hands out."""

import ctypes
import gzip
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memaudit.linux.boot_options import boot_switch, kernel_command_line
from memaudit.linux.c import libc

_READ_ALL, _SIZE_OF_LOG = 3, 10
_REPORT = re.compile(r"mem auto-init: stack:.*heap alloc:(on|off), heap free:(on|off)")


class Zeroing(NamedTuple):
    """None: this user cannot find out."""

    on_free: bool | None
    on_alloc: bool | None
    poisoning: bool | None

    @property
    def erases_freed_pages(self) -> bool:
        return bool(self.on_free or self.poisoning)


def current_zeroing() -> Zeroing:
    return work_out(kernel_command_line(), _build_options(), _kernel_log())


def work_out(command_line: str, build_options: str | None, log: str) -> Zeroing:
    """The kernel's own report counts most, but it needs root and scrolls away."""

    def built_with(name: str) -> bool | None:
        return None if build_options is None else f"CONFIG_{name}=y" in build_options.split()

    poisoning = bool(boot_switch(command_line, "page_poison")) and built_with("PAGE_POISONING")
    if report := _REPORT.search(log):
        return Zeroing(report[2] == "on", report[1] == "on", poisoning)

    def in_effect(name: str) -> bool | None:
        asked = boot_switch(command_line, name)
        wanted = built_with(f"{name.upper()}_DEFAULT_ON") if asked is None else asked
        # Poisoning switches both options off.
        return wanted and (None if poisoning is None else not poisoning)

    if poisoning:
        return Zeroing(False, False, True)
    return Zeroing(in_effect("init_on_free"), in_effect("init_on_alloc"), poisoning)


def _build_options() -> str | None:
    with suppress(OSError):
        return gzip.decompress(Path("/proc/config.gz").read_bytes()).decode(errors="replace")
    release = os.uname().release
    for path in (f"/boot/config-{release}", f"/lib/modules/{release}/config"):
        with suppress(OSError):
            return Path(path).read_text(errors="replace")
    return None


def _kernel_log() -> str:
    log = ctypes.create_string_buffer(max(libc.klogctl(_SIZE_OF_LOG, None, 0), 1))
    length = libc.klogctl(_READ_ALL, log, len(log))
    return log.raw[: max(length, 0)].decode(errors="replace")
