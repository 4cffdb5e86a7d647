"""VMCOREINFO: the page of `KEY=value` lines in which a kernel describes its own layout."""

import re

import numpy as np

from memaudit.errors import UnreadableError
from memaudit.ranges import PAGE_SIZE

_FIRST_KEY = b"OSRELEASE="
_LINES = re.compile(rb"(?:[\w().-]+=[ -~]*\n)*")


def find_note_pages(data: memoryview, address: int) -> list[int]:
    """The addresses of the pages in `data` that begin as VMCOREINFO does."""
    skip = -address % PAGE_SIZE
    count = (len(data) - skip - 8) // PAGE_SIZE + 1
    if count <= 0:
        return []
    first_words = np.ndarray(count, "<u8", data, skip, (PAGE_SIZE,))
    pages = np.flatnonzero(first_words == int.from_bytes(_FIRST_KEY[:8], "little"))
    return [address + skip + PAGE_SIZE * page for page in pages.tolist()]


class Note:
    def __init__(self, text: str) -> None:
        self.text = text
        self._values = dict(line.split("=", 1) for line in reversed(text.splitlines()))

    @classmethod
    def parse(cls, page: bytes) -> "Note":
        """The whole lines at the start of a page."""
        lines = _LINES.match(page[:PAGE_SIZE])
        if not lines or not lines[0].startswith(_FIRST_KEY):
            raise UnreadableError("not a VMCOREINFO note")
        return cls(lines[0].decode())

    @property
    def release(self) -> str:
        return self.value("OSRELEASE")

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __getitem__(self, key: str) -> int:
        """Addresses are hexadecimal with no prefix. Other numbers are written as in C."""
        base = 16 if key.startswith(("SYMBOL(", "KERNELOFFSET")) else 0
        try:
            return int(self.value(key), base)
        except ValueError:
            raise UnreadableError(f"VMCOREINFO has no number for {key}") from None

    def get(self, key: str, default: int = 0) -> int:
        return self[key] if key in self else default  # noqa: SIM401

    def value(self, key: str) -> str:
        return self._values.get(key, "")
