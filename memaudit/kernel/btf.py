"""BTF, the type information that a kernel carries for BPF (Documentation/bpf/btf.rst)."""

import struct
from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import stringzilla
from numpy.typing import NDArray

from memaudit.errors import UnreadableError
from memaudit.sorting import among, distinct

SIGNATURE = b"\x9f\xeb\x01\x00"

_HEADER = struct.Struct("<4xIIIII")
_NAME_LIMIT = 512


class Kind(IntEnum):
    VOID = 0
    INT = 1
    POINTER = 2
    ARRAY = 3
    STRUCT = 4
    UNION = 5
    ENUM = 6
    FORWARD = 7
    TYPEDEF = 8
    VOLATILE = 9
    CONST = 10
    RESTRICT = 11
    FUNCTION = 12
    PROTOTYPE = 13
    VARIABLE = 14
    SECTION = 15
    FLOAT = 16
    DECLARATION_TAG = 17
    TYPE_TAG = 18
    ENUM64 = 19


ENUMS = (Kind.ENUM, Kind.ENUM64)
COMPOUNDS = (Kind.STRUCT, Kind.UNION)
QUALIFIERS = (Kind.VOLATILE, Kind.CONST, Kind.RESTRICT, Kind.TYPE_TAG)

# After its three words, a record has some more of its own, and some for each of its items.
_OWN_WORDS = {Kind.INT: 1, Kind.ARRAY: 3, Kind.VARIABLE: 1, Kind.DECLARATION_TAG: 1}
_ITEM_WORDS = {
    Kind.STRUCT: 3, Kind.UNION: 3, Kind.ENUM: 2, Kind.PROTOTYPE: 2, Kind.SECTION: 3, Kind.ENUM64: 3,
}  # fmt: skip


class Record(NamedTuple):
    kind: Kind
    name: str
    size_or_type: int
    flag: bool
    words: list[int]

    @property
    def is_signed(self) -> bool:
        return bool(self.words[0] >> 24 & 1) if self.kind == Kind.INT else self.flag

    @property
    def is_bool(self) -> bool:
        return self.kind == Kind.INT and bool(self.words[0] >> 24 & 4)


class Member(NamedTuple):
    name: str
    type: int
    bit_offset: int
    bit_size: int
    """Zero unless it is a bit field."""


class Btf:
    """Records by number. Opening only finds where each begins: the rest is decoded on demand."""

    def __init__(self, blob: bytes, base: "Btf | None" = None) -> None:
        """A module's numbers and strings carry on from those of the kernel, its `base`."""
        if blob_size(blob) > len(blob):
            raise _damaged()
        header_size, types_at, types_size, strings_at, strings_size = _HEADER.unpack_from(blob)
        body = memoryview(blob)[header_size:]
        types = bytes(body[types_at : types_at + types_size])
        strings = bytes(body[strings_at : strings_at + strings_size])
        self._strings: bytes = base._strings + strings if base else strings
        words = np.frombuffer(types, "<u4", len(types) // 4)
        starts = np.array(_record_starts(words.data), np.int64)
        if base:
            starts = np.concatenate([base._starts[:-1], starts + len(base._words)])
            words = np.concatenate([base._words, words])
        self._words: NDArray[np.uint32] = words
        self._starts: NDArray[np.int64] = starts
        self._names = self._words[self._starts[:-1]]
        self._kinds = self._words[self._starts[:-1] + 1] >> 24 & 0x7F

    def __getitem__(self, number: int) -> Record:
        if number == 0:
            return Record(Kind.VOID, "void", 0, False, [])
        if number >= len(self._starts):
            raise _damaged()
        start, end = self._starts[number - 1 : number + 1]
        name, info, size_or_type, *words = self._words[start:end].tolist()
        kind = Kind(info >> 24 & 0x7F)
        return Record(kind, self._string(name), size_or_type, bool(info >> 31), words)

    def numbers(self, kinds: Collection[Kind]) -> list[int]:
        return [
            each + 1 for each in np.flatnonzero(among(self._kinds, np.array(list(kinds)))).tolist()
        ]

    def find(self, name: str, kinds: Collection[Kind]) -> int | None:
        if offset := self._offset_of(name):
            for index in np.flatnonzero(self._names == offset).tolist():
                if self._kinds[index] in kinds:
                    return int(index + 1)
        return None

    def find_enumerator(self, name: str) -> tuple[int, int] | None:
        """The number of its enum, and its value."""
        if offset := self._offset_of(name):
            users = self._starts.searchsorted(np.flatnonzero(self._words == offset), "right")
            for number in distinct(users[among(self._kinds[users - 1], np.array(ENUMS))]).tolist():
                if (value := self.enumerators(self[number]).get(name)) is not None:
                    return number, value
        return None

    def members(self, record: Record) -> list[Member]:
        words = record.words
        return [
            Member(self._string(name), type, offset & 0xFFFFFF, offset >> 24)
            if record.flag
            else Member(self._string(name), type, offset, 0)
            for name, type, offset in zip(words[::3], words[1::3], words[2::3], strict=True)
        ]

    def enumerators(self, record: Record) -> dict[str, int]:
        step = _ITEM_WORDS[record.kind]
        values = {}
        for at in range(0, len(record.words), step):
            name, *halves = record.words[at : at + step]
            raw = struct.pack(f"<{len(halves)}I", *halves)
            values[self._string(name)] = int.from_bytes(raw, "little", signed=record.is_signed)
        return values

    def _string(self, offset: int) -> str:
        end = self._strings.find(b"\0", offset, offset + _NAME_LIMIT)
        return self._strings[offset : max(end, offset)].decode("latin-1")

    def _offset_of(self, name: str) -> int:
        """Zero if there is no such string. No string is stored twice."""
        return int(stringzilla.find(self._strings, f"\0{name}\0".encode())) + 1


def blob_size(header: bytes) -> int:
    if len(header) < _HEADER.size or not header.startswith(SIGNATURE):
        raise _damaged()
    header_size, types_at, types_size, strings_at, strings_size = _HEADER.unpack_from(header)
    return int(header_size + max(types_at + types_size, strings_at + strings_size))


def _record_starts(words: memoryview) -> list[int]:
    """In words, with the end of the last record at the end."""
    lengths: dict[int, int] = {}
    starts = []
    at, end = 0, len(words)
    while at + 1 < end:
        starts.append(at)
        info = words[at + 1]
        try:
            at += lengths[info]
        except KeyError:
            at += lengths.setdefault(info, _record_length(info))
    if at != end:
        raise _damaged()
    return [*starts, at]


def _record_length(info: int) -> int:
    if not Kind.VOID < info >> 24 & 0x7F <= max(Kind):
        raise _damaged()
    kind = Kind(info >> 24 & 0x7F)
    return 3 + _OWN_WORDS.get(kind, 0) + _ITEM_WORDS.get(kind, 0) * (info & 0xFFFFFF)


def _damaged() -> UnreadableError:
    return UnreadableError("its type information (BTF) is damaged")
