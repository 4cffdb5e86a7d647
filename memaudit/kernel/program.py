"""Finds the kernel that was running, among all those that have left notes in memory."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from memaudit.errors import UnavailableError, UnreadableError
from memaudit.images.source import Source
from memaudit.kernel.completeness import judge_completeness
from memaudit.kernel.damage import DAMAGE
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.memory import Memory
from memaudit.kernel.notes import Note, find_note_pages
from memaudit.kernel.pages import PageArray
from memaudit.kernel.paging import paging_for
from memaudit.progress import Progress, silent
from memaudit.ranges import PAGE_SIZE
from memaudit.units import MIB

__all__ = ["Kernel", "open_kernel", "search_for_kernel"]

_KERNEL_LIMIT = 16
_UTS_FIELD = 65
_UNREAD, _UNSUPPORTED, _MISPLACED, _STALE, _UNOPENED = range(1, 6)
_NOT_IN_PLACE = (
    "it is not where its note says, so the note is a guest's or an earlier boot's, "
    "or the image has lost its physical addresses"
)


def open_kernel(source: Source, note_pages: Sequence[int], vmlinux: Path | None = None) -> Kernel:
    """`note_pages` come from `find_note_pages`. UnavailableError says why none will do."""
    # Of the notes that fail, the one that got furthest is the likeliest to be the real one.
    reasons = {0: "no Linux kernel was found in it (no VMCOREINFO note)"}
    kernels = []
    for memory, note in islice(_kernels_in_place(source, note_pages, reasons), _KERNEL_LIMIT):
        try:
            kernel = Kernel(memory, note, vmlinux)
            if _has_own_page_array(kernel):
                kernels.append(kernel)
            else:
                reasons[_STALE] = _reason(note, "it is left over from an earlier boot")
        except DAMAGE as error:
            reasons[_UNOPENED] = _reason(note, _cause(error))
    if not kernels:
        raise UnavailableError(reasons[max(reasons)])
    return kernels[0] if len(kernels) == 1 else max(kernels, key=_signs_of_life)


def search_for_kernel(
    source: Source, vmlinux: Path | None = None, progress: Progress = silent
) -> Kernel:
    """For commands that make no pass of their own."""
    note_pages: list[int] = []
    done = 0
    buffer = memoryview(mmap.mmap(-1, 4 * MIB))
    for piece in source.read_pass(buffer):
        note_pages += find_note_pages(buffer[: piece.size], piece.start)
        done += piece.size
        progress(done, source.expected_size)
    source.finish()
    judge_completeness(source, note_pages)
    return open_kernel(source, note_pages, vmlinux)


def _kernels_in_place(
    source: Source, note_pages: Sequence[int], reasons: dict[int, str]
) -> Iterator[tuple[Memory, Note]]:
    """Those whose page tables lead to their own name, as a guest's or a cached file's do not."""
    seen = set()
    for page in sorted(note_pages):
        try:
            note = Note.parse(source.read(page, PAGE_SIZE))
        except UnreadableError as error:
            reasons[_UNREAD] = f"its kernel cannot be read: {error}"
            continue
        if (identity := hash(note.text.partition("CRASHTIME=")[0])) in seen:
            continue
        seen.add(identity)
        try:
            memory = Memory(source, paging_for(source, note))
        except DAMAGE as error:
            reasons[_UNSUPPORTED] = _reason(note, _cause(error))
            continue
        if _finds_own_name(memory, note):
            yield memory, note
        else:
            reasons[_MISPLACED] = _reason(note, _NOT_IN_PLACE)


def _finds_own_name(memory: Memory, note: Note) -> bool:
    with suppress(*DAMAGE):
        # Before VMCOREINFO gave the offset, a reference count came first.
        name = note["SYMBOL(init_uts_ns)"] + note.get("OFFSET(uts_namespace.name)", 4)
        in_place = memory.physical(name) == memory.paging.image_to_physical(name)
        return in_place and f"{note.release}\0".encode() in memory.read(name, 4 * _UTS_FIELD)
    return False


def _has_own_page_array(kernel: Kernel) -> bool:
    """A later boot reuses the page array, and in it the earlier kernel's text is not reserved."""
    start = kernel.memory.physical(kernel.note["SYMBOL(_stext)"]) // PAGE_SIZE
    pages = PageArray(kernel).describe(np.arange(start, start + 512))
    return bool(np.mean(pages.reserved) > 0.9)


def _signs_of_life(kernel: Kernel) -> tuple[bool, int]:
    """Whether its list of tasks is still closed, and when its clock last ticked."""
    closed, seconds = False, 0
    with suppress(*DAMAGE):
        head = kernel.program["init_task"].tasks
        closed = head.next.prev == head.address_of_() == head.prev.next
    with suppress(*DAMAGE):
        # The timekeeper follows a sequence count, in a structure that had no name at first.
        if core := kernel.find_symbol("tk_core"):
            keeper = kernel.at("timekeeper", core + 8)
        else:
            keeper = kernel.at("tk_data", kernel.symbol("timekeeper_data")).timekeeper
        seconds = int(keeper.xtime_sec)
    return closed, seconds


def _cause(error: Exception) -> str:
    return (
        str(error) if isinstance(error, UnreadableError) else "its structures are not as expected"
    )


def _reason(note: Note, cause: str) -> str:
    return f"Linux {note.release} cannot be opened: {cause}"
