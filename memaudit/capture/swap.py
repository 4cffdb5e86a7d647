"""This machine's swap areas as sources, zram included."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from memaudit.capture.machine import local_origin
from memaudit.images.source import Source
from memaudit.images.swap import SwapArea
from memaudit.text import decode_name


def open_swap(paths: list[Path], resources: ExitStack, doubts: list[str]) -> Iterator[Source]:
    """An area that cannot be opened adds to `doubts`."""
    for path in paths:
        name = decode_name(os.fsencode(path))
        try:
            file = resources.enter_context(path.open("rb", 0))
        except OSError as error:
            doubts.append(f"swap on {name} was not read: {error.strerror}")
            continue
        area = SwapArea(local_origin(name, "swap"), f"swap on {name}", file.fileno(), live=True)
        yield resources.enter_context(area)
