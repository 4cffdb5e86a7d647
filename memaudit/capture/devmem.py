"""/dev/mem: all of RAM where the kernel allows it, and the ranges reserved with `memmap=`."""

import os
import re

from memaudit.capture.machine import DirectSource, read_fully
from memaudit.errors import UnavailableError, UnreadableError
from memaudit.linux.access import open_memory_file
from memaudit.linux.boot_options import kernel_command_line
from memaudit.linux.iomem import ram_entries, whole_pages
from memaudit.ranges import PAGE_SIZE, Gap, Range, merge

WITHHELD = "withheld by STRICT_DEVMEM"
_PATH = "/dev/mem"
_NUMBER = r"(0x[0-9a-f]+|0[0-7]*|[1-9][0-9]*)([kmgt]?)"
_RESERVATION = re.compile(rf"{_NUMBER}\${_NUMBER}")


class DevmemSource(DirectSource):
    def __init__(self) -> None:
        self._descriptor = open_memory_file(_PATH, "CONFIG_DEVMEM")
        self._system_ram = whole_pages(ram_entries())
        # Other reserved ranges may be devices, which a read can upset.
        self._reserved = whole_pages(parse_reservations(kernel_command_line()))
        super().__init__("devmem", _PATH, merge([*self._system_ram, *self._reserved]))
        self.resources.callback(os.close, self._descriptor)
        self.resources.callback(self.flush_bounce_page)
        # Not the first page: STRICT_DEVMEM passes off the first megabyte as zeros.
        last_page = self._system_ram[-1].end - PAGE_SIZE
        self.strict = bool(self._refusal(last_page, memoryview(bytearray(1))))
        if self.strict and not self._reserved:
            self.resources.close()
            raise UnavailableError(
                f"STRICT_DEVMEM keeps RAM from {_PATH}: reserve a range with memmap=SIZE$ADDRESS"
            )

    def read_into(self, address: int, buffer: memoryview) -> None:
        read_fully(self._descriptor, address, buffer, _PATH)

    def unreadable(self, page: memoryview) -> list[Gap]:
        withheld = self._system_ram if self.strict else []
        gaps = [Gap(each.start, each.end, WITHHELD) for each in withheld]
        for each in self._reserved:
            if refusal := self._refusal(each.start, page):
                gaps.append(Gap(each.start, each.end, refusal))
        return gaps

    def _refusal(self, address: int, room: memoryview) -> str | None:
        try:
            self.read_into(address, room)
        except UnreadableError as error:
            return str(error)
        return None


def parse_reservations(command_line: str) -> list[Range]:
    ranges = []
    for option in re.findall(r"(?:^|\s)memmap=(\S+)", command_line.lower()):
        for size, size_unit, start, start_unit in _RESERVATION.findall(option):
            address = _number(start, start_unit)
            ranges.append(Range(address, address + _number(size, size_unit)))
    return ranges


def _number(digits: str, unit: str) -> int:
    """As the kernel's memparse reads it."""
    base = 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10
    return int(digits, base) << 10 * ["", "k", "m", "g", "t"].index(unit)
