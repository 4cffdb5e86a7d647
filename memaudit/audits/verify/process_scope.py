"""What a command and its children hold as they end. Needs no root."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from memaudit import stamp
from memaudit.audits.control import Control
from memaudit.audits.needles import Query
from memaudit.audits.reading import Reading
from memaudit.audits.scan import Audit
from memaudit.audits.verify.canary import ByShowing
from memaudit.audits.verify.session import Request, Session
from memaudit.audits.verify.traced import Process
from memaudit.audits.verify.tracer import Tracer
from memaudit.capture.machine import local_origin
from memaudit.capture.process import ProcessSource
from memaudit.capture.released import ReleasedMemory
from memaudit.errors import MemauditError
from memaudit.images.source import EmptySource
from memaudit.ranges import Range, merge
from memaudit.result import Result

# Below the stack pointer, this much may still be in use.
_RED_ZONE = 128
_OUTSIDE = ["the kernel and other processes", "files", "video and device memory", "CPU registers"]


def verify_process(query: Query, request: Request) -> Result:
    audit = Audit(query)
    conclusion = audit.begin()
    released: list[Reading] = []

    def inspect(process: Process, only_unshared: bool) -> None:
        try:
            source = ProcessSource(process.pid, process.files)
            if only_unshared:
                source.leave_out_shared_pages()
        except (MemauditError, ProcessLookupError) as error:
            conclusion.doubts.append(f"{process.label} escaped inspection: {error}")
            return
        source.stack_pointers = list(process.stack_pointers.values())
        control = Control()
        with source:
            with _planted(control, source):
                reading = audit.read(source)
            source.outside = _OUTSIDE
            conclusion.add(reading)
        conclusion.doubts += control.doubts(reading)

    def inspect_released(process: Process, area: Range) -> None:
        # A call with a bad address fails, and a process that cannot be read is doubted at its end.
        with suppress(OSError, struct.error, OverflowError):
            if process.files:
                reading = audit.read(ReleasedMemory(process.name, process.pid, process.files, area))
                if not reading.hits.empty or reading.source.gaps:
                    released.append(reading)

    if isinstance(request.delivery, ByShowing):
        request.delivery.show()
    tracer = Tracer(inspect, inspect_released)
    session = Session(request, tracer.inspect_all, tracer)
    command = session.run()
    conclusion.doubts += session.doubts + tracer.doubts
    scope = f"the memory of {command.program} and its children (process scope)"
    if not conclusion.sources:
        conclusion.add(audit.read(EmptySource(local_origin(command.program, "process"), scope)))
    for reading in released:
        conclusion.add(reading)
    return conclusion.result(scope, command)


@contextmanager
def _planted(control: Control, source: ProcessSource) -> Iterator[None]:
    """In zeros at the far end of its stack, where it overwrites nothing and is soon gone."""
    address = _blank_spot(source)
    if address is None:
        yield
        return
    marker = bytearray(stamp.SIZE)
    stamp.fill(marker, control.series)
    source.ranges = merge([*source.ranges, Range(address, address + stamp.SIZE)])
    with suppress(OSError):
        os.pwrite(source.files.memory, marker, address)
    yield
    with suppress(OSError):
        os.pwrite(source.files.memory, bytes(stamp.SIZE), address)


def _blank_spot(source: ProcessSource) -> int | None:
    for stack in (each for each in source.mappings if each.path == "[stack]"):
        pointers = (each for each in source.stack_pointers if stack.start <= each < stack.end)
        dead_end = min(pointers, default=stack.end) - _RED_ZONE
        with suppress(MemauditError):
            for address in range(stack.start, dead_end - stamp.SIZE, stamp.SIZE):
                if not any(source.read(address, stamp.SIZE)):
                    return address
    return None
