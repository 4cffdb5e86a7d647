"""The board, firmware and memory modules under test, and the boot that is running."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from memaudit import state
from memaudit.history.trials import Boot, Hardware
from memaudit.linux.mor import mor_state
from memaudit.linux.zeroing import current_zeroing
from memaudit.text import decode_name
from memaudit.units import KIB, MIB, format_size

# From the SMBIOS specification's Memory Device structure.
_MEMORY_DEVICE = 17
_DEVICE = struct.Struct("<12xH2xBxB2xHB2xBxI")
_UNKNOWN_SIZE, _EXTENDED_SIZE, _SIZE_IN_KIB = 0xFFFF, 0x7FFF, 0x8000
_TYPES = {
    0x12: "DDR", 0x13: "DDR2", 0x18: "DDR3", 0x1A: "DDR4", 0x1D: "LPDDR3", 0x1E: "LPDDR4",
    0x22: "DDR5", 0x23: "LPDDR5",
}  # fmt: skip


def describe_boot() -> Boot:
    zeroing = current_zeroing()
    return Boot(
        boot_id=state.boot_id(),
        kernel=os.uname().release,
        zeroes_free_pages=zeroing.erases_freed_pages or zeroing.on_free,
        mor=mor_state(),
    )


def describe_hardware() -> Hardware:
    """Serial numbers are left out, so that a trial can be shared."""
    hardware = Hardware(
        board=_identity("sys_vendor", "product_name", "board_name"),
        firmware=_identity("bios_vendor", "bios_version", "bios_date"),
    )
    with suppress(OSError):
        hardware.dimms = parse_dimms(Path("/sys/firmware/dmi/tables/DMI").read_bytes())
    return hardware


def parse_dimms(table: bytes) -> list[str]:
    dimms = []
    for fields, strings in _structures(table):
        size, slot, kind, speed, maker, part, extended = _DEVICE.unpack_from(
            fields.ljust(_DEVICE.size, b"\0")
        )
        if fields[0] == _MEMORY_DEVICE and size:
            facts = _size(size, extended), _TYPES.get(kind), speed and f"{speed} MT/s"
            words = *facts, strings.get(maker), strings.get(part)
            dimms.append(f"{strings.get(slot, 'slot')}: {' '.join(each for each in words if each)}")
    return dimms


def _structures(table: bytes) -> Iterator[tuple[bytes, dict[int, str]]]:
    """Each one's fixed part, and its strings by their numbers."""
    while len(table) >= 4 and (length := table[1]) >= 4:
        fields = table[:length]
        text, _, table = table[length:].partition(b"\0\0")
        yield fields, dict(enumerate((decode_name(each).strip() for each in text.split(b"\0")), 1))


def _size(size: int, extended: int) -> str | None:
    if size == _UNKNOWN_SIZE:
        return None
    if size & _SIZE_IN_KIB:
        return format_size((size - _SIZE_IN_KIB) * KIB)
    return format_size((extended if size == _EXTENDED_SIZE else size) * MIB)


def _identity(*names: str) -> str | None:
    paths = (Path("/sys/class/dmi/id", name) for name in names)
    words = (decode_name(path.read_bytes()).strip() for path in paths if path.exists())
    return " ".join(dict.fromkeys(filter(None, words))) or None
