"""What /proc says of a process."""

import re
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


def process_status(pid: int | str = "self") -> dict[str, str]:
    """The first word of each line of /proc/PID/status."""
    text = Path(f"/proc/{pid}/status").read_text(errors="replace")
    return dict(re.findall(r"^(\w+):[ \t]*(\S*)", text, re.MULTILINE))
