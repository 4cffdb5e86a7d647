"""The owners in a process's core, from the notes that the kernel and gdb write."""

import struct
from collections.abc import Sequence

from memaudit.ranges import Range
from memaudit.result import Owner, process_owner
from memaudit.text import decode_name

Notes = dict[tuple[bytes, int], bytes]
"""The body of an ELF note, by its name and type."""

_NT_PRPSINFO = b"CORE", 3
_NT_FILE = b"CORE", 0x46494C45
_PRPSINFO = struct.Struct("<24xi12x16s")
_FILE_ENTRY = struct.Struct("<QQQ")


def core_owners(mappings: Sequence[Range], notes: Notes) -> list[tuple[Range, Owner]]:
    if len(notes.get(_NT_PRPSINFO, b"")) < _PRPSINFO.size:
        return []
    pid, comm = _PRPSINFO.unpack_from(notes[_NT_PRPSINFO])
    name = decode_name(comm.partition(b"\0")[0])
    paths = _mapped_files(notes.get(_NT_FILE, b""))
    return [
        (each, process_owner(name, pid, each.start, paths.get(each.start))) for each in mappings
    ]


def _mapped_files(body: bytes) -> dict[int, str]:
    count = int.from_bytes(body[:8], "little")
    table_end = 16 + count * _FILE_ENTRY.size
    if table_end > len(body):
        return {}
    starts = (start for start, _, _ in _FILE_ENTRY.iter_unpack(body[16:table_end]))
    return dict(zip(starts, map(decode_name, body[table_end:].split(b"\0")), strict=False))
