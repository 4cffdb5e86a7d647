"""A virtual machine's RAM from outside: QEMU's ELF dump, read from a pipe as it is written."""

import os
import re
import socket
import struct
import subprocess
import tempfile
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from memaudit.capture.libvirt_monitor import LibvirtMonitor
from memaudit.capture.monitor import Monitor
from memaudit.capture.streams import receive
from memaudit.errors import MemauditError, UnavailableError, UnreadableError
from memaudit.images import elf
from memaudit.images.contents import Stream
from memaudit.images.source import Source
from memaudit.linux.tools import require_tool, run_tool
from memaudit.ranges import PAGE_SIZE, Gap, Range, merge, subtract
from memaudit.result import Origin
from memaudit.text import decode_name
from memaudit.units import KIB

_PEEK_SIZE = 256 * KIB
_DUMP_END_SECONDS = 30


class _GuestSource(Source):
    """The guest is paused for one pass, and QEMU resumes it however the pass ends."""

    def __init__(self, collector: str, name: str) -> None:
        super().__init__(Origin(name=name, format=collector, footprint_bytes=0), f"RAM of {name}")
        self.outside += ["CPU registers", "persistent memory (NVDIMM)"]

    @abstractmethod
    def _dumping(self) -> AbstractContextManager[Stream]: ...

    @abstractmethod
    def _ask_monitor(self, command: str) -> str: ...

    def read(self, address: int, size: int) -> bytes:
        """From the running guest, as text: QEMU sends bytes only to files that it opens itself."""
        wanted = Range(address - address % 8, address + size + -(address + size) % 8)
        # Anything else may be a device, which a read can upset.
        if subtract([wanted], self.ranges):
            raise UnreadableError(f"the guest has no RAM at {address:#x}")
        data = b"".join(map(self._peek, wanted.pieces(_PEEK_SIZE)))
        return data[address - wanted.start :][:size]

    def _peek(self, memory: Range) -> bytes:
        listing = self._ask_monitor(f"xp /{memory.size // 8}gx {memory.start:#x}")
        words = [int(word, 16) for word in re.findall(r" 0x([0-9a-f]{16})", listing)]
        if len(words) * 8 != memory.size:
            raise UnreadableError(f"QEMU could not read address {memory.start:#x}")
        return struct.pack(f"<{len(words)}Q", *words)

    def read_pass(self, buffer: memoryview) -> Iterator[Range]:
        self.origin.captured_at = datetime.now(UTC)
        self.gaps, self.doubts = [], []
        position = 0
        # Closing the source must resume the guest even if the pass was abandoned.
        with self.resources.enter_context(ExitStack()) as running:
            stream = running.enter_context(self._dumping())
            try:
                headers = elf.read_headers(stream)
                loads = {
                    Range(each.paddr, each.paddr + each.filesz): each.offset
                    for each in headers.segments
                    if each.type == elf.PT_LOAD
                }
                self.ranges = merge(loads)
                for memory, offset in sorted(loads.items()):
                    for block in receive(stream, offset, memory, buffer):
                        position = block.end
                        yield block
            except UnreadableError as error:
                self.doubts.append(f"the dump is incomplete: {error}")
                missing = subtract(self.ranges, [Range(0, position)])
                self.gaps += [Gap(each.start, each.end, "the dump ended early") for each in missing]
            else:
                # QEMU counts the dump as failed unless its last bytes are read too.
                stream.read(headers.end + PAGE_SIZE, 1)


class QemuSource(_GuestSource):
    def __init__(self, qmp: Path) -> None:
        name = decode_name(os.fsencode(qmp))
        super().__init__("qemu", f"the QEMU guest at {name}")
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(os.fspath(qmp))
            self._monitor = Monitor(connection)
        except OSError as error:
            connection.close()
            raise UnavailableError(
                f"{name}: {error.strerror or error}: give the socket of QEMU's -qmp unix:PATH"
            ) from None
        self.resources.callback(self._monitor.close)

    def _ask_monitor(self, command: str) -> str:
        return str(self._monitor.execute("human-monitor-command", {"command-line": command}))

    @contextmanager
    def _dumping(self) -> Iterator[Stream]:
        reader, writer = os.pipe()
        try:
            with os.fdopen(reader, "rb", 0) as pipe:
                with os.fdopen(writer, "wb", 0):
                    self._monitor.send_descriptor("memaudit", writer)
                self._monitor.execute(
                    "dump-guest-memory",
                    {"paging": False, "detach": True, "protocol": "fd:memaudit"},
                )
                yield Stream(pipe)
        finally:
            if not self.doubts:
                self._await_resumption()

    def _await_resumption(self) -> None:
        deadline = time.monotonic() + _DUMP_END_SECONDS
        while self._monitor.execute("query-dump")["status"] == "active":
            if time.monotonic() > deadline:
                raise MemauditError("QEMU is still dumping: check whether the guest is paused")
            time.sleep(0.01)


class LibvirtSource(_GuestSource):
    """LIBVIRT_DEFAULT_URI chooses the connection, as for virsh. It must be a local one."""

    def __init__(self, domain: str) -> None:
        super().__init__("libvirt", f"the libvirt domain {domain}")
        self._domain = f"--domain={domain}"
        state = run_tool("virsh", "domstate", self._domain, package="libvirt-clients")
        if state.startswith("shut off"):
            raise UnavailableError(f"the domain {domain} is shut off: start it first")

    def _ask_monitor(self, command: str) -> str:
        return self._monitor.ask(command)

    @cached_property
    def _monitor(self) -> LibvirtMonitor:
        """Opened only for owners, because libvirt marks a domain whose monitor was used."""
        description = run_tool("virsh", "dumpxml", self._domain, package="libvirt-clients")
        uuid = description.partition("<uuid>")[2].partition("</uuid>")[0]
        monitor = self.resources.enter_context(LibvirtMonitor(uuid))
        self.notes.append(
            "libvirt now lists the domain as tainted (custom-monitor), until it stops"
        )
        return monitor

    @contextmanager
    def _dumping(self) -> Iterator[Stream]:
        virsh = require_tool("virsh", "libvirt-clients")
        with tempfile.TemporaryDirectory(prefix="memaudit-") as folder:
            fifo = Path(folder, "dump")
            os.mkfifo(fifo, 0o600)
            with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as pipe:
                os.set_blocking(pipe.fileno(), True)
                # virsh holds a writing end that it never uses, so the stream ends when it does.
                with fifo.open("wb") as held:
                    dumper = subprocess.Popen(
                        [virsh, "dump", "--memory-only", self._domain, f"--file={fifo}"],
                        stdin=held,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.PIPE,
                        start_new_session=True,
                    )
                try:
                    yield Stream(pipe)
                finally:
                    pipe.close()
                    complaint = dumper.communicate()[1].decode(errors="replace")
        if dumper.returncode:
            self.doubts.append(f"virsh dump failed: {' '.join(complaint.split())}")
