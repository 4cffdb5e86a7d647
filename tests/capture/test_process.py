import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

from memaudit.buffer import LockedBuffer
from memaudit.capture.process import ProcessSource
from memaudit.errors import MemauditError
from memaudit.linux import pagemap
from memaudit.ranges import PAGE_SIZE, Range, subtract
from memaudit.units import GIB, KIB

PLANTER = """
import ctypes, json, mmap, os, sys

def address(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))

MAP_NORESERVE = 0x4000
sparse = mmap.mmap(-1, 32 << 30, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
sparse.madvise(mmap.MADV_NOHUGEPAGE)
for page in range(0, 2400, 2):
    sparse[(20 << 30) + page * 4096] = 7

forbidden = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE)
forbidden[:9] = b"forbidden"
ctypes.CDLL(None).mprotect(ctypes.c_void_p(address(forbidden)), 4096, 0)

file = os.memfd_create("filled by another way")
os.ftruncate(file, 1 << 30)
os.pwrite(file, b"unvisited", 1 << 20)
shared = mmap.mmap(file, 1 << 30)

reserved = mmap.mmap(-1, 8 << 40, flags=mmap.MAP_PRIVATE, prot=0)
places = {"sparse": address(sparse), "forbidden": address(forbidden), "shared": address(shared)}
print(json.dumps(places), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def child():
    command = [sys.executable, "-c", PLANTER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.places = json.loads(process.stdout.readline())
        yield process


def one_pass(source):
    with LockedBuffer(256 * KIB) as buffer:
        return {
            page.start: bytes(buffer.view[page.start - block.start :][:9])
            for block in source.read_pass(buffer.view)
            for page in block.pieces(PAGE_SIZE)
        }


def anonymous_memory(pid):
    return Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Anonymous:")[2].split()[0]


@pytest.mark.parametrize("has_pagemap_scan", [True, False])
def test_exactly_the_touched_pages_are_read(child, monkeypatch, has_pagemap_scan):
    def refuse(*_):
        raise OSError(errno.ENOTTY, "as before Linux 6.7")

    if not has_pagemap_scan:
        monkeypatch.setattr(pagemap.fcntl, "ioctl", refuse)
    before = anonymous_memory(child.pid)
    with ProcessSource(child.pid) as source:
        pages = one_pass(source)
    sparse = child.places["sparse"]
    touched = [sparse + 20 * GIB + page * PAGE_SIZE for page in range(0, 2400, 2)]
    assert [each for each in pages if sparse <= each < sparse + 32 * GIB] == touched
    assert {pages[each][0] for each in touched} == {7}
    assert pages[child.places["forbidden"]] == b"forbidden"
    assert anonymous_memory(child.pid) == before
    assert {"[heap]", "[stack]"} <= {mapping.path for mapping in source.mappings}


def test_shared_memory_that_it_never_touched_is_read(child):
    with ProcessSource(child.pid) as source:
        pages = one_pass(source)
    shared = child.places["shared"]
    assert source.gaps == []
    assert pages[shared + 1024 * KIB] == b"unvisited"
    assert sum(shared <= each < shared + GIB for each in pages) <= 512


def test_a_process_that_ends_leaves_gaps_and_cannot_be_opened(child):
    with ProcessSource(child.pid) as source:
        child.kill()
        child.wait()
        assert one_pass(source) == {}
    assert source.gaps
    assert subtract(source.ranges, [Range(gap.start, gap.end) for gap in source.gaps]) == []
    with pytest.raises(MemauditError, match="no process"):
        ProcessSource(child.pid)
