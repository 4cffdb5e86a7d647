"""What a result shows of a secret: nothing, unless the user asks."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import numpy as np
from msgspec.structs import replace

from memaudit.errors import UnreadableError
from memaudit.images.source import Source
from memaudit.ranges import Range, intersect
from memaudit.result import Finding, Result
from memaudit.scanner.tally import Tally
from memaudit.scanner.window import Matcher, Window

_ROW = 16
_CONTEXT = 32
_LONGEST_VIEW = 512


def reveal(findings: Iterable[Finding], source: Source) -> None:
    for finding in findings:
        start = max(finding.address - _CONTEXT, 0) // _ROW * _ROW
        wanted = Range(start, finding.address + min(finding.size, _LONGEST_VIEW) + _CONTEXT)
        rows = []
        for held in intersect([wanted], source.ranges):
            with suppress(UnreadableError):
                rows += [
                    _hex_row(row, source.read(row.start, row.size)) for row in held.pieces(_ROW)
                ]
        finding.revealed = "\n".join(rows) or "(it cannot be read again)"


def _hex_row(row: Range, data: bytes) -> str:
    text = "".join(chr(byte) if 0x20 <= byte < 0x7F else "." for byte in data)
    return f"{row.start:012x}  {data.hex(' '):<{3 * _ROW}} {text}"


def redact(result: Result, secrets: Matcher) -> None:
    """A file or a process can be named after a secret."""

    @cache
    def masked(text: str) -> str:
        data, tally = bytearray(text.encode() + bytes(8)), Tally()
        secrets.match(Window(0, memoryview(data), 0, len(data)), tally)
        for start, size in (
            np.concatenate(tally.hits)[["address", "size"]].tolist() if tally.hits else []
        ):
            data[start : start + size] = b"*" * size
        return data[:-8].decode(errors="replace")

    def changes(holder: object, *names: str) -> dict[str, str]:
        return {name: masked(text) for name in names if (text := getattr(holder, name))}

    for finding in result.findings:
        named = changes(finding.owner, "label", "process", "path", "detail")
        finding.owner = replace(finding.owner, **named)
    result.owners = [replace(each, **changes(each, "label", "process")) for each in result.owners]
    result.origin = replace(result.origin, **changes(result.origin, "name"))
    result.coverage.scope = masked(result.coverage.scope)
    result.doubts = list(map(masked, result.doubts))
    result.notes = list(map(masked, result.notes))
    for tracer in (tracer for needle in result.needles for tracer in needle.tracers):
        tracer.owner = masked(tracer.owner)
    if result.command:
        result.command.program = masked(result.command.program)
