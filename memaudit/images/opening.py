"""Recognise an image by its content, and open it as a source."""

import os
import stat
import sys
from contextlib import ExitStack
from pathlib import Path

from memaudit.errors import MemauditError
from memaudit.images import elf, flat, lime
from memaudit.images.contents import Contents, PlainFile, Stream
from memaudit.images.extents import FileImage, Layout, StreamImage
from memaudit.images.sidecar import Sidecar
from memaudit.images.source import Source
from memaudit.ranges import PAGE_SIZE
from memaudit.result import Origin
from memaudit.text import decode_name

STANDARD_INPUT = Path("-")


def open_image(path: Path) -> Source:
    with ExitStack() as resources:
        contents = _open_contents(path, resources)
        name = "standard input" if path == STANDARD_INPUT else decode_name(os.fsencode(path))
        format_name, layout = _recognise(contents.read(0, PAGE_SIZE))
        origin = Origin(name=name, format=format_name)
        scope = f"the memory in {name}"
        source: Source
        if isinstance(contents, PlainFile):
            source = FileImage(origin, scope, contents, layout)
        else:
            source = StreamImage(origin, scope, contents, layout)
        if sidecar := Sidecar.load(path):
            source.checks.append(sidecar.apply)
        source.resources.push(resources.pop_all())
        return source


def _open_contents(path: Path, resources: ExitStack) -> Contents:
    if path == STANDARD_INPUT:
        file = resources.enter_context(open(sys.stdin.fileno(), "rb", 0, closefd=False))  # noqa: SIM115
    else:
        file = resources.enter_context(path.open("rb", 0))
    if file.isatty():
        raise MemauditError("that is a terminal: name an image, or pipe one in")
    status = os.fstat(file.fileno())
    if stat.S_ISBLK(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size):
        return PlainFile(file.fileno())
    return Stream(file)


def _recognise(head: bytes) -> tuple[str, Layout]:
    if head.startswith(lime.MAGIC):
        return "lime", lime.layout
    if elf.is_core(head):
        return "elf", elf.layout
    return "flat", flat.layout
