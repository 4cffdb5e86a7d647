from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memaudit.errors import UnreadableError
from memaudit.kernel.notes import Note, find_note_pages
from tests.kernel.mutations import damaged, seeded

NOTE = (
    b"OSRELEASE=6.1.0-1-amd64\nPAGESIZE=4096\nSYMBOL(_stext)=ffffffff81000000\n"
    b"NUMBER(phys_base)=-2097152\nNUMBER(kimage_voffset)=0xffff0000\nKERNELOFFSET=1000000\n"
)


def test_each_kind_of_number_has_its_own_base():
    note = Note.parse(NOTE + b"\0\0left over=1\n")
    assert note.release == "6.1.0-1-amd64"
    assert note["PAGESIZE"] == 4096
    assert note["SYMBOL(_stext)"] == 0xFFFFFFFF81000000
    assert note["NUMBER(phys_base)"] == -0x200000
    assert note["NUMBER(kimage_voffset)"] == 0xFFFF0000
    assert note["KERNELOFFSET"] == 0x1000000
    assert note.get("SIZE(page)", 7) == 7
    with pytest.raises(UnreadableError, match=r"SIZE\(page\)"):
        note["SIZE(page)"]


@seeded
@given(damaged(NOTE))
def test_a_damaged_note_gives_printable_text_or_is_refused(page):
    with suppress(UnreadableError):
        note = Note.parse(page)
        assert note.release.isprintable()
        assert page.startswith(note.text.encode())
        assert isinstance(note["SYMBOL(_stext)"], int)


@seeded
@given(
    st.integers(0, 9000), st.integers(0, 20_000), st.sets(st.sampled_from(range(0, 28_672, 1024)))
)
def test_pages_are_found_in_a_block_of_any_alignment(start, size, planted):
    memory = bytearray(32_768)
    for address in planted:
        memory[address : address + len(NOTE)] = NOTE
    expected = [a for a in sorted(planted) if a % 4096 == 0 and start <= a <= start + size - 8]
    assert find_note_pages(memoryview(memory)[start : start + size], start) == expected
