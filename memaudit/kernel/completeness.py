"""What the kernel in an image says of whether the image is whole."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from memaudit.errors import UnreadableError
from memaudit.images.completeness import lacks
from memaudit.images.extents import FileImage
from memaudit.images.source import Source
from memaudit.kernel.notes import Note
from memaudit.ranges import PAGE_SIZE, Range, subtract

_NOTE_LIMIT = 256
_NAMES_SIZE = 4 * 65


def judge_completeness(source: Source, note_pages: Sequence[int]) -> None:
    """Adds to the doubts and notes of a source whose pass is over."""
    (source.doubts if note_pages else source.notes).extend(source.doubts_if_linux)
    if isinstance(source, FileImage) and not (source.gaps or source.doubts):
        missing = [
            subtract((Range(table, table + PAGE_SIZE) for table in tables), source.ranges)
            for tables in _arm64_tables(source, note_pages[:_NOTE_LIMIT])
        ]
        if missing and all(missing):
            source.doubts.append(lacks(missing[0][-1].start))


def _arm64_tables(source: Source, note_pages: Sequence[int]) -> Iterator[list[int]]:
    """arm64 has no trampoline, but its first page tables lie at the top of RAM too."""
    for page in note_pages:
        with suppress(UnreadableError):
            note = Note.parse(source.read(page, PAGE_SIZE))
            if "NUMBER(kimage_voffset)" not in note:
                continue
            from memaudit.kernel.paging import paging_for

            paging = paging_for(source, note)
            # A guest's note, or one in a cached file, does not lead to its own name.
            names = source.read(paging.image_to_physical(note["SYMBOL(init_uts_ns)"]), _NAMES_SIZE)
            if f"{note.release}\0".encode() in names:
                yield paging.second_level_tables()
