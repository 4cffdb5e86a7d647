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


def describe(pid: int) -> str:
    with suppress(OSError):
        name = decode_name(Path(f"/proc/{pid}/comm").read_bytes().removesuffix(b"\n"))
        return f"{name} (pid {pid})"
    return f"pid {pid}"
