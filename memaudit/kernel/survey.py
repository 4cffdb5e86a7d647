"""What an image holds: its format, ranges, gaps and kernel."""

from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from memaudit.errors import UnavailableError
from memaudit.images.source import Source
from memaudit.kernel.program import Kernel, search_for_kernel
from memaudit.progress import Progress
from memaudit.ranges import Gap, Range, merge_gaps, total_size
from memaudit.result import AddressSpace


class KernelFacts(msgspec.Struct, kw_only=True):
    release: str
    architecture: str
    paging_levels: int
    kaslr_offset: int
    build_id: str | None


class Survey(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    name: str
    format: str
    captured_at: datetime | None
    address_space: AddressSpace
    size: int
    ranges: list[Range]
    gaps: list[Gap]
    doubts: list[str]
    notes: list[str]
    kernel: KernelFacts | None


def survey(source: Source, vmlinux: Path | None, progress: Progress) -> Survey:
    facts, notes = None, []
    try:
        facts = _facts(search_for_kernel(source, vmlinux, progress))
    except UnavailableError as error:
        notes.append(str(error))
    return Survey(
        name=source.origin.name,
        format=source.origin.format,
        captured_at=source.origin.captured_at,
        address_space=source.address_space,
        size=total_size(source.ranges),
        ranges=source.ranges,
        gaps=merge_gaps(source.gaps),
        doubts=list(dict.fromkeys(source.doubts)),
        notes=[*source.notes, *notes],
        kernel=facts,
    )


def _facts(kernel: Kernel) -> KernelFacts:
    paging = kernel.memory.paging
    return KernelFacts(
        release=kernel.release,
        architecture=paging.name,
        paging_levels=paging.levels,
        kaslr_offset=kernel.note.get("KERNELOFFSET"),
        build_id=kernel.note.value("BUILD-ID") or None,
    )
