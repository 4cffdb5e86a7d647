"""RAM through LiME, streamed over a pipe that has no name."""

import fcntl
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from memaudit.capture.kcore import KcoreSource
from memaudit.capture.lime_module import lime_module
from memaudit.capture.machine import MachineSource
from memaudit.capture.streams import receive
from memaudit.capture.withheld import (
    FENCED,
    FREED_UNMAPPED,
    POISONED,
    SECRET,
    WithheldPages,
    freed_pages_are_unmapped,
    secret_memory_holder,
)
from memaudit.errors import UnavailableError, UnreadableError
from memaudit.images import lime
from memaudit.images.contents import Stream
from memaudit.linux.iomem import ram_entries, whole_pages
from memaudit.linux.this_process import on_one_cpu
from memaudit.linux.tools import require_tool
from memaudit.ranges import PAGE_SIZE, Range, merge

# A shell in its own session outlives us, so the module is unloaded even if we are killed.
# systemd signals it too when it stops a unit.
_LOAD_THEN_UNLOAD = """
trap '' PIPE HUP INT TERM
"$0" "$2" path=/proc/self/fd/1 format=lime timeout=0 && "$1" lime
"""


class LimeSource(MachineSource):
    def __init__(self) -> None:
        self._module = lime_module()
        self._entries = ram_entries()
        super().__init__("lime", "LiME", whole_pages(self._entries))
        self._kcore: KcoreSource | None = None

    def read(self, address: int, size: int) -> bytes:
        if self._kcore is None:
            try:
                self._kcore = self.resources.enter_context(KcoreSource())
            except UnavailableError as error:
                raise UnreadableError(f"LiME gives one pass, and for kcore {error}") from None
        return self._kcore.read(address, size)

    def read_ram(self, buffer: memoryview) -> Iterator[Range]:
        if danger := _danger(self.ram):
            raise UnavailableError(f"LiME could crash this kernel, since {danger}: use --via kcore")
        self.ranges = merge(map(pages_sent, self._entries))
        # Closing the source must unload the module even if the pass was abandoned.
        with self.resources.enter_context(ExitStack()) as running:
            # Free pages are kept per CPU. On one, the pipe reuses the same few instead of roaming.
            running.enter_context(on_one_cpu())
            stream = running.enter_context(_dumping(self._module))
            try:
                yield from self._parse(stream, buffer)
            except UnreadableError as error:
                # After a failed write LiME abandons the range, and sends the next at once.
                self.doubts.append(f"LiME failed, so later addresses may be wrong: {error}")

    def _parse(self, stream: Stream, buffer: memoryview) -> Iterator[Range]:
        offset = 0
        while header := stream.read(offset, lime.HEADER.size):
            entry = lime.parse_header(header)
            if entry is None or entry not in self._entries:
                raise UnreadableError("it sent a range that is not in /proc/iomem")
            offset += lime.HEADER.size
            yield from receive(stream, offset, pages_sent(entry), buffer)
            offset += entry.size


def _danger(ram: list[Range]) -> str | None:
    """LiME reads every page. At one that faults the kernel oopses, and the pipe jams for good."""
    with closing(WithheldPages()) as withheld:
        reasons = {gap.reason for whole in ram for gap in withheld.among(whole)}
    if SECRET in reasons and (pid := secret_memory_holder()):
        return f"process {pid} has memory that is {SECRET}"
    if POISONED in reasons:
        return f"some memory is {POISONED}"
    if FENCED in reasons and int(Path("/proc/sys/kernel/panic_on_warn").read_text()):
        return "KFENCE would report its reads, and panic_on_warn is set"
    return FREED_UNMAPPED if freed_pages_are_unmapped() else None


def pages_sent(entry: Range) -> Range:
    """LiME sends whole pages from the one that an entry starts in, and zeros for the remainder."""
    start = entry.start - entry.start % PAGE_SIZE
    return Range(start, start + entry.size - entry.size % PAGE_SIZE)


@contextmanager
def _dumping(module: Path) -> Iterator[Stream]:
    tools = [require_tool(name, "kmod") for name in ("insmod", "rmmod")]
    with ExitStack() as stack:
        stack.callback(_overwrite_pipe_pages)
        loader = stack.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", _LOAD_THEN_UNLOAD, *tools, module],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        )
        assert loader.stdout and loader.stderr
        # Popen waits only briefly after Ctrl-C. Closing the pipe is what makes LiME stop.
        stack.callback(loader.wait)
        stack.callback(loader.stdout.close)
        yield Stream(loader.stdout)  # type: ignore[arg-type]
        loader.stdout.close()
        complaint = " ".join(loader.stderr.read().decode(errors="replace").split())
        if loader.wait():
            raise UnavailableError(f"LiME failed ({complaint}): see dmesg, or use --via kcore")


def _overwrite_pipe_pages() -> None:
    """The pages that carried the end of RAM were freed last, so a new pipe gets them first."""
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with suppress(OSError):
        os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    os.close(reader)
    os.close(writer)
