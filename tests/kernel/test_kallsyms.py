import struct
from contextlib import suppress

import pytest
from hypothesis import given

from memaudit.errors import UnreadableError
from memaudit.kernel.kallsyms import load_symbols
from memaudit.kernel.memory import Memory
from memaudit.kernel.notes import Note
from memaudit.units import MIB
from tests.kernel.mutations import damaged, memory_limit, seeded

TEXT = 0xFFFFFFFF81000000
TABLES = TEXT + 0x100000
SYMBOLS = {
    "_stext": TEXT,
    "do_init_task": TEXT + 0x10,
    "a_long_name_" * 20: TEXT + 0x40,
    "init_task": TEXT + 0x80,
    "_end": TEXT + 0x200000,
}
TOKENS = [b"init_", *(bytes([byte]) for byte in range(1, 256))]
ENCODINGS = {
    "base-relative": lambda address, entry: address - TEXT,
    "absolute per-CPU": lambda address, entry: TEXT - 1 - address,
    "place-relative": lambda address, entry: address - entry,
}


class Image(Memory):
    """Zeros, with the tables in the middle."""

    def __init__(self, tables):
        self._tables = tables

    def read(self, address, size):
        if not (0 <= size <= 32 * MIB and abs(address - TABLES) < 32 * MIB):
            raise UnreadableError("not mapped")
        before = min(max(TABLES - address, 0), size)
        start = max(address - TABLES, 0)
        return (bytes(before) + self._tables[start : start + size - before]).ljust(size, b"\0")


def compressed(name):
    tokens = b"T" + name.encode().replace(b"init_", b"\0")
    size = len(tokens)
    return bytes([size] if size < 0x80 else [size & 0x7F | 0x80, size >> 7]) + tokens


def build(encoding, *, listed):
    entries = [ENCODINGS[encoding](a, TABLES + 4 * n) for n, a in enumerate(SYMBOLS.values())]
    starts = [sum(len(token) + 1 for token in TOKENS[:n]) for n in range(256)]
    parts = {
        "offsets": struct.pack(f"<{len(entries)}i", *entries),
        "relative_base": struct.pack("<Q", TEXT),
        "num_syms": struct.pack("<I", len(SYMBOLS)),
        "names": b"".join(map(compressed, SYMBOLS)),
        "markers": bytes(4),
        "token_table": b"".join(token + b"\0" for token in TOKENS),
        "token_index": struct.pack("<256H", *starts),
    }
    if encoding == "place-relative":
        del parts["relative_base"]
    tables = b""
    note = f"OSRELEASE=1\nSYMBOL(_stext)={TEXT:x}\nSYMBOL(init_uts_ns)={TABLES + 0x10000:x}\n"
    for name, part in parts.items():
        note += f"SYMBOL(kallsyms_{name})={TABLES + len(tables):x}\n" if listed else ""
        tables += part + bytes(-len(part) % 8)
    return tables, Note(note)


@pytest.mark.parametrize(
    ("encoding", "listed"),
    [*((each, True) for each in ENCODINGS), ("base-relative", False), ("absolute per-CPU", False)],
)
def test_symbols_are_decoded(encoding, listed):
    tables, note = build(encoding, listed=listed)
    symbols = load_symbols(Image(tables), note)
    assert dict(symbols) == SYMBOLS
    assert [each.address for each in symbols(None, "init_task", None, True)] == [TEXT + 0x80]
    assert symbols(None, "task", None, True) == []
    assert [each.name for each in symbols(None, None, TEXT + 0x3F, True)] == ["do_init_task"]
    assert symbols(None, None, TEXT - 1, True) == symbols(None, None, TEXT + 0x300000, True) == []


@pytest.mark.parametrize("listed", [True, False])
def test_damaged_tables_are_refused_or_still_match_the_note(listed):
    tables, note = build("absolute per-CPU", listed=listed)

    @seeded
    @given(damaged(tables))
    def check(broken):
        with memory_limit(64 * MIB), suppress(UnreadableError):
            symbols = load_symbols(Image(broken), note)
            assert ("_stext", TEXT) in list(symbols)
            assert len(symbols(None, None, TEXT + 0x20, True)) <= 1

    check()
