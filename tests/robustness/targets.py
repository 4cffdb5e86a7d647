"""Every parser that we wrote, with good input to mutate. Each may only work or refuse."""

import os
import struct
from collections.abc import Callable
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

import memaudit
from memaudit.channels.plan import load_plan
from memaudit.errors import MemauditError
from memaudit.images.opening import open_image
from memaudit.kernel.btf import Btf
from memaudit.kernel.damage import DAMAGE
from memaudit.kernel.kallsyms import load_symbols
from memaudit.kernel.notes import Note
from memaudit.render.report import load_saved
from memaudit.scanner.secrets.matcher import SecretMatcher
from memaudit.scanner.secrets.reading import Secrets
from memaudit.state import data_folder
from tests import builders
from tests.images.containers import CONTAINERS, process_core, swap_area
from tests.images.test_completeness import first_megabyte
from tests.kernel import test_btf, test_kallsyms, test_notes

_FOREIGN = ("windows64", "xen")
_BLOCK = memoryview(bytearray(64 << 10))
_TABLES, _NOTE = test_kallsyms.build("absolute per-CPU", listed=True)


class Target(NamedTuple):
    parse: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]

    def run(self, data):
        with suppress(MemauditError):
            self.parse(data)


@contextmanager
def _file(data):
    with open(os.memfd_create("input"), "wb", 0) as file:  # noqa: PTH123
        file.write(data)
        yield Path(f"/proc/self/fd/{file.fileno()}")


def _through_file(parse):
    def run(data):
        with _file(data) as path:
            return parse(path)

    return run


def _read_image(path):
    """All that a scan asks of an image, without the searches, which would take all the time."""
    with open_image(path) as source:
        blocks = list(islice(source.read_pass(_BLOCK), 64))
        source.finish()
        assert all(0 < each.size <= len(_BLOCK) for each in blocks)
        if blocks:
            assert len(source.read(blocks[0].start, blocks[0].size)) == blocks[0].size


def _images():
    """Small, so that a change is likely to hit a header."""
    pages = (0x1000, bytes(4096)), (0x8000, builders.stamps(2).ljust(4096, b"."))
    scraps = (0x1000, bytes(16)), (0x8000, builders.stamps(1))
    return [
        *(make(*pages) for name, make in CONTAINERS.items() if not name.startswith(_FOREIGN)),
        *(CONTAINERS[name](*scraps) for name in ("lime", "elf", "avml")),
        process_core(),
        struct.pack("<16sIIII60x", b"LibvirtQemudSave", 2, 0, 0, 0) + builders.lime(*scraps),
        swap_area(b""),
        builders.lime((0x98000, first_megabyte(1 << 32)[0x98000:0x9D000])),
    ]


def _foreign_images():
    page = (0x1000, builders.stamps(2).ljust(4096, b"."))
    return [CONTAINERS[name](page) for name in _FOREIGN]


def _btf(data):
    program = test_btf.program_for(Btf(data))
    with suppress(*DAMAGE):
        program.type("struct own").member("field")


def _secrets(path):
    with Secrets() as secrets:
        SecretMatcher(secrets.read_file(path))


def _results():
    result = _through_file(memaudit.scan)(builders.stamps(3))
    return [msgspec.json.encode(result)]


TARGETS = {
    "images": Target(_through_file(_read_image), _images),
    "foreign": Target(_through_file(_read_image), _foreign_images),
    "scans": Target(_through_file(memaudit.scan), _images),
    "btf": Target(
        _btf,
        lambda: [
            test_btf.blob_of(
                [1, 1 << 24, 4, 32, 5, 4 << 24 | 1, 8, 9, 1, 32], b"\0u32\0own\0field\0"
            )
        ],
    ),
    "kallsyms": Target(
        lambda data: load_symbols(test_kallsyms.Image(data), _NOTE), lambda: [_TABLES]
    ),
    "vmcoreinfo": Target(
        lambda data: Note.parse(data)["SYMBOL(_stext)"], lambda: [test_notes.NOTE]
    ),
    "plans": Target(
        _through_file(lambda path: load_plan(str(path))),
        lambda: [path.read_bytes() for path in sorted(data_folder("stamps").glob("*.toml"))],
    ),
    "results": Target(_through_file(load_saved), _results),
    "secrets": Target(
        _through_file(_secrets), lambda: ["pässword-one\r\nhex:0a1b2c3d4e5f6071\n".encode()]
    ),
}
