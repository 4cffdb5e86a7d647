"""This machine's active swap areas, zram included."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from memaudit.capture.machine import local_origin
from memaudit.images.source import Source
from memaudit.images.swap import SwapArea
from memaudit.text import decode_name

_OCTAL_ESCAPE = re.compile(rb"\\([0-7]{3})")


def active_swap() -> list[Path]:
    try:
        lines = Path("/proc/swaps").read_bytes().splitlines()[1:]
    except FileNotFoundError:
        return []
    names = (_OCTAL_ESCAPE.sub(lambda m: bytes([int(m[1], 8)]), each.split()[0]) for each in lines)
    return [Path(os.fsdecode(name)) for name in names]


def open_swap(paths: list[Path], resources: ExitStack, doubts: list[str]) -> Iterator[Source]:
    """An area that cannot be opened adds to `doubts`."""
    for path in paths:
        name = decode_name(os.fsencode(path))
        try:
            file = resources.enter_context(path.open("rb", 0))
        except OSError as error:
            doubts.append(f"swap on {name} was not read: {error.strerror}")
            continue
        area = SwapArea(local_origin(name, "swap"), f"swap on {name}", file.fileno())
        area.live = True
        yield resources.enter_context(area)


def zswap_holds_pages() -> bool:
    """Those are compressed in RAM and not yet on the swap device, so no scan can see them."""
    if held := re.search(r"^Zswapped: +(\d+)", Path("/proc/meminfo").read_text(), re.MULTILINE):
        return int(held[1]) > 0
    with suppress(OSError):
        return int(Path("/sys/kernel/debug/zswap/stored_pages").read_text()) > 0
    with suppress(OSError):
        enabled = Path("/sys/module/zswap/parameters/enabled").read_text().startswith("Y")
        return enabled and bool(active_swap())
    return False
