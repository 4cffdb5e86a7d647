"""Every parser that we wrote, with good input to mutate. Each may only work or refuse."""

import os
from collections.abc import Callable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

import memaudit
from memaudit.channels.plan import load_plan
from memaudit.errors import MemauditError
from memaudit.kernel.btf import Btf
from memaudit.kernel.damage import DAMAGE
from memaudit.kernel.kallsyms import load_symbols
from memaudit.kernel.notes import Note
from memaudit.render.report import load_saved
from memaudit.scanner.secrets.matcher import SecretMatcher
from memaudit.scanner.secrets.reading import Secrets
from memaudit.state import data_folder
from tests import builders
from tests.images.containers import CONTAINERS
from tests.kernel import test_btf, test_kallsyms, test_notes

_FOREIGN = ("windows64", "xen", "windows64+zstd")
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


def _images():
    ranges = (0x1000, bytes(4096)), (0x8000, builders.stamps(2).ljust(4096, b"."))
    return [make(*ranges) for name, make in CONTAINERS.items() if name not in _FOREIGN]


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
    "images": Target(_through_file(memaudit.scan), _images),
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
