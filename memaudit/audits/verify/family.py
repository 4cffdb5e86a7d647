"""The processes that this one has started, however far down."""

from contextlib import suppress
from pathlib import Path

from memaudit.text import decode_name


def descendants(pid: int) -> list[int]:
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def name_of(pid: int) -> str:
    with suppress(OSError):
        return decode_name(Path(f"/proc/{pid}/comm").read_bytes().removesuffix(b"\n"))
    return "a process"
