"""VMware, Xen, QEMU savevm and Windows crash dumps, laid out by Volatility's layers.

Only their tables of segments are borrowed, since their reads hide errors. Bytes of the file
that a layer passes over are scanned all the same, with no address.
"""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from volatility3.framework import contexts
from volatility3.framework.layers import crash, physical, qemu, vmware, xen

from memaudit.errors import UnreadableError
from memaudit.images.contents import Contents, PlainFile
from memaudit.images.extents import TO_THE_END, UNPLACED, ZEROS, Extent
from memaudit.images.source import Source
from memaudit.ranges import PAGE_SIZE, Range, subtract


class _XenLayer(xen.XenCoreDumpLayer):  # type: ignore[misc]
    def _extract_result_array(self, varname: str, segment_index: int) -> SimpleNamespace:
        """As plain numbers: Volatility's own objects take 15 s for each GiB of pages."""
        header = self._segment_headers[segment_index]
        table = self.context.layers[self._base_layer].read(header.sh_offset, header.sh_size)
        words = memoryview(table).cast("Q")
        entries = words if varname == "xen_pfn" else [SimpleNamespace(pfn=n) for n in words[::2]]
        return SimpleNamespace(entries=entries)


_LAYERS = {
    "vmware": vmware.VmwareLayer,
    "xen": _XenLayer,
    "savevm": qemu.QemuSuspendLayer,
    "windows32": crash.WindowsCrashDump32Layer,
    "windows64": crash.WindowsCrashDump64Layer,
}
_WINDOWS_FULL_DUMP = 1
_SAVEVM_RAM = re.compile(rb"\x06pc\.ram(.{8})", re.DOTALL)


class _AsBuffer:
    """As much of `bytes` as Volatility's BufferDataLayer uses."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents.random_access()

    def __len__(self) -> int:
        return self._contents.size or 0

    def __getitem__(self, part: slice) -> bytes:
        return self._contents.read(part.start, part.stop - part.start)


def layout(name: str, metadata: Path | None, contents: Contents, image: Source) -> Iterator[Extent]:
    logging.getLogger("volatility3").addHandler(logging.NullHandler())
    try:
        buffer = _AsBuffer(contents)
        layer = _open_layer(name, buffer, metadata)
    # The layers fail on a damaged file with whatever error comes first.
    except Exception as error:
        if "not split into regions" not in str(error):
            cause = error if isinstance(error, UnreadableError) else "it is damaged or cut short"
            image.doubts.append(f"only the raw bytes of this {name} file were scanned: {cause}")
            image.address_space = "offset"
        yield Extent(0, TO_THE_END, 0)
        return
    image.doubts += _omissions(name, layer, buffer)
    # A live migration sends a page again when it changes: the last copy counts.
    latest = {address: (size, offset, stored) for address, offset, size, stored in layer._segments}
    extents = [
        Extent(int(address), int(size), int(offset) if stored == size else ZEROS)
        for address, (size, offset, stored) in latest.items()
        if address < UNPLACED
    ]
    stored = (
        Range(each.offset, each.offset + each.size) for each in extents if each.offset != ZEROS
    )
    header = getattr(layer, "headerpages", 0) * PAGE_SIZE
    rest = [
        each for each in subtract([Range(header, len(buffer))], stored) if each.size >= PAGE_SIZE
    ]
    extents += [Extent(UNPLACED + each.start, each.size, each.start) for each in rest]
    yield from _joined(sorted(extents, key=lambda each: (each.offset, each.address)))


def _joined(extents: list[Extent]) -> list[Extent]:
    joined = extents[:1]
    for each in extents[1:]:
        address, size, offset = joined[-1]
        if offset != ZEROS and (each.address, each.offset) == (address + size, offset + size):
            joined[-1] = Extent(address, size + each.size, offset)
        else:
            joined.append(each)
    return joined


def _omissions(name: str, layer: Any, buffer: _AsBuffer) -> Iterator[str]:
    if name.startswith("windows") and layer.dump_type != _WINDOWS_FULL_DUMP:
        yield "a Windows bitmap dump may leave out free and user pages"
    if name == "savevm":
        declared = _SAVEVM_RAM.search(buffer[0 : 16 * PAGE_SIZE])
        sent = sum({address: size for address, _, size, _ in layer._segments}.values())
        if "devices" not in layer._configuration:
            yield "the savevm stream is unfinished"
        elif declared and sent < int.from_bytes(declared[1], "big"):
            yield "the savevm stream leaves out pages, as with a balloon's free page hints"


def _open_layer(name: str, buffer: _AsBuffer, metadata: Path | None) -> Any:
    context = contexts.Context()
    context.add_layer(physical.BufferDataLayer(context, "base", "base", buffer))
    context.config["memory.base_layer"] = "base"
    if metadata is None:
        return _LAYERS[name](context, "memory", "memory")
    with metadata.open("rb", 0) as file:
        described = _AsBuffer(PlainFile(file.fileno()))
        context.add_layer(physical.BufferDataLayer(context, "meta", "meta", described))
        context.config["memory.meta_layer"] = "meta"
        return _LAYERS[name](context, "memory", "memory")
