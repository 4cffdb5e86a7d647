"""The kernel's own compressed symbol table (scripts/kallsyms.c).

drgn can read it only from Linux 6.0, when VMCOREINFO began to say where it is.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import drgn
import numpy as np
import stringzilla
from numpy.typing import NDArray

from memaudit.arrays import expand_runs
from memaudit.errors import UnreadableError
from memaudit.kernel.memory import IMAGE_LIMIT, Memory
from memaudit.kernel.notes import Note
from memaudit.ranges import PAGE_SIZE, Range
from memaudit.units import MIB

_SYMBOL_LIMIT = 2_000_000
_NAMES_LIMIT = 16 * MIB
_TEXT_LIMIT = 64 * MIB
_CANDIDATE_LIMIT = 32
_CODES_AT_ONCE = 4096
_TOKENS = 256
_SEPARATOR, _NOTHING = _TOKENS, _TOKENS + 1
# Each digit is its own token, so this run is in every token table.
_DIGIT_TOKENS = b"".join(b"%d\0" % digit for digit in range(10))


class Tables(NamedTuple):
    """Addresses, named as the kernel names them after `kallsyms_`."""

    names: int
    num_syms: int
    token_table: int
    token_index: int
    offsets: int
    relative_base: int


class Symbols:
    """Names and addresses, in the order of the addresses. It is also a drgn symbol finder."""

    def __init__(self, text: bytes, addresses: NDArray[np.uint64]) -> None:
        """`text` has a newline before and after each name, and nm's type letter in front."""
        self._text = text
        self._starts = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 2
        self.addresses = addresses
        if len(self._starts) != len(addresses) + 1:
            raise UnreadableError("the symbol table is damaged")

    def __iter__(self) -> Iterator[tuple[str, int]]:
        names = (line[1:] for line in self._text.decode("latin-1").split("\n")[1:-1])
        return zip(names, self.addresses.tolist(), strict=True)

    def index(self, name: str) -> int | None:
        """Only the first of several symbols with one name."""
        wanted = f"{name}\n".encode()
        at = stringzilla.find(self._text, wanted)
        while at >= 0 and self._text[at - 2 : at - 1] != b"\n":
            at = stringzilla.find(self._text, wanted, at + 1)
        return None if at < 0 else int(self._starts.searchsorted(at))

    def __call__(
        self, program: drgn.Program, name: str | None, address: int | None, one: bool
    ) -> list[drgn.Symbol]:
        if name is not None:
            index = self.index(name)
        elif address is not None:
            index = int(self._sorted.searchsorted(np.uint64(address), "right")) - 1
            index = index if 0 <= index < len(self.addresses) - 1 else None
        else:
            return [self._symbol(each) for each in range(len(self.addresses))]
        return [] if index is None else [self._symbol(index)]

    @cached_property
    def _sorted(self) -> NDArray[np.uint64]:
        return np.maximum.accumulate(self.addresses)

    def _symbol(self, index: int) -> drgn.Symbol:
        name = self._text[self._starts[index] : self._starts[index + 1] - 2].decode("latin-1")
        start = int(self.addresses[index])
        following = self._sorted.searchsorted(self.addresses[index], "right")
        size = int(self._sorted[following]) - start if following < len(self._sorted) else 0
        return drgn.Symbol(name, start, size, drgn.SymbolBinding.UNKNOWN, drgn.SymbolKind.UNKNOWN)


def load_symbols(memory: Memory, note: Note) -> Symbols:
    text_start = note["SYMBOL(_stext)"]
    if "SYMBOL(kallsyms_num_syms)" in note:
        tables = Tables(*(note.get(f"SYMBOL(kallsyms_{name})") for name in Tables._fields))
        return decode(memory, tables, text_start)
    for tables in islice(
        _search(memory, text_start, note["SYMBOL(init_uts_ns)"]), _CANDIDATE_LIMIT
    ):
        with suppress(UnreadableError):
            return decode(memory, tables, text_start)
    raise UnreadableError("it has no symbol table (CONFIG_KALLSYMS)")


def decode(memory: Memory, tables: Tables, text_start: int) -> Symbols:
    count = int.from_bytes(memory.read(tables.num_syms, 4), "little")
    size = tables.token_table - tables.names
    if not (0 < count <= _SYMBOL_LIMIT and 0 < size <= _NAMES_LIMIT):
        raise UnreadableError("the symbol table is damaged")
    text = _expand(memory.read(tables.names, size), count, _read_tokens(memory, tables))
    # Nothing says how addresses are encoded, so take the way that gives a known one.
    for addresses in _decodings(memory, tables, count):
        if np.uint64(text_start % (1 << 64)) in addresses:
            symbols = Symbols(text, addresses)
            index = symbols.index("_stext")
            if index is not None and addresses[index] == text_start:
                return symbols
    raise UnreadableError("the symbol table does not match VMCOREINFO")


def _read_tokens(memory: Memory, tables: Tables) -> list[bytes]:
    table = memory.read(tables.token_table, min(tables.token_index - tables.token_table, 1 << 16))
    starts = np.frombuffer(memory.read(tables.token_index, 2 * _TOKENS), "<u2").tolist()
    return [table[start:].partition(b"\0")[0] for start in starts]


def _expand(names: bytes, count: int, tokens: list[bytes]) -> bytes:
    """Each name is a length of one or two bytes, and that many token numbers."""
    lengths, second_bytes = [], []
    at = 0
    try:
        for _ in range(count):
            lengths.append(at)
            length = names[at]
            if length & 0x80:
                at += 1
                second_bytes.append(at)
                length = length & 0x7F | names[at] << 7
            at += length + 1
    except IndexError:
        raise UnreadableError("the symbol table is damaged") from None
    codes = np.frombuffer(names[:at], np.uint8).astype(np.uint16)
    codes[lengths] = _SEPARATOR
    codes[second_bytes] = _NOTHING
    return _spell(codes, [*tokens, b"\n", b""]) + b"\n"


def _spell(codes: NDArray[np.uint16], tokens: list[bytes]) -> bytes:
    sizes = np.array(list(map(len, tokens)))
    starts, letters = np.cumsum(sizes) - sizes, np.frombuffer(b"".join(tokens), np.uint8)
    parts, total = [], 0
    for first in range(0, len(codes), _CODES_AT_ONCE):
        part = codes[first : first + _CODES_AT_ONCE].astype(np.intp)
        counts = sizes[part]
        if (total := total + int(counts.sum())) > _TEXT_LIMIT:
            raise UnreadableError("the symbol table is damaged")
        parts.append(letters[expand_runs(starts[part], counts)].tobytes())
    return b"".join(parts)


def _decodings(memory: Memory, tables: Tables, count: int) -> Iterator[NDArray[np.uint64]]:
    entries = np.frombuffer(memory.read(tables.offsets, 4 * count), "<i4")
    signed = entries.astype(np.int64).view(np.uint64)
    if tables.relative_base:
        base = np.uint64(memory.word(tables.relative_base))
        # On x86-64 until 6.14, per-CPU symbols are stored as they are, and the rest negated.
        yield np.where(entries >= 0, signed, base + ~signed)
        yield base + entries.view("<u4")
    else:
        yield np.uint64(tables.offsets) + 4 * np.arange(count, dtype=np.uint64) + signed


def _search(memory: Memory, text_start: int, data_address: int) -> Iterator[Tables]:
    """The order before 6.0: offsets, base, count, names, markers, token table, token index."""
    image = Range(text_start, min(data_address, text_start + IMAGE_LIMIT))
    for digits in islice(memory.search(image, _DIGIT_TOKENS), _CANDIDATE_LIMIT):
        with suppress(UnreadableError):
            yield from _tables_around(memory, digits, text_start)


def _tables_around(memory: Memory, digits: int, text_start: int) -> Iterator[Tables]:
    rest = memory.read(digits, PAGE_SIZE).split(b"\0")[: _TOKENS - ord("0")]
    token_index = _aligned(digits + sum(len(token) + 1 for token in rest))
    token_table = digits - int.from_bytes(memory.read(token_index + 2 * ord("0"), 2), "little")
    pieces = Range(token_table - _NAMES_LIMIT, token_table).pieces(MIB // 4)
    for piece in reversed(list(pieces)):
        words = memory.words(_aligned(piece.start), piece.size // 8 + 1)
        is_base = (words[:-1] <= text_start) & (words[:-1] >= text_start - 2 * MIB)
        for index in np.flatnonzero(is_base & (words[1:] <= _SYMBOL_LIMIT))[::-1][:4].tolist():
            base = _aligned(piece.start) + 8 * index
            offsets = base - _aligned(4 * int(words[index + 1]))
            yield Tables(base + 16, base + 8, token_table, token_index, offsets, base)


def _aligned(address: int) -> int:
    return address + -address % 8
