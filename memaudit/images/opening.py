"""Recognise an image by its content, and open it as a source."""

import os
import stat
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from io import FileIO
from pathlib import Path

from memaudit.errors import MemauditError, UnreadableError
from memaudit.images import compression, elf, flat, lime, signatures, swap
from memaudit.images.completeness import check_completeness
from memaudit.images.contents import Contents, PlainFile, Stream, Tail
from memaudit.images.extents import TO_THE_END, FileImage, Layout, StreamImage
from memaudit.images.sidecar import Sidecar
from memaudit.images.source import Source
from memaudit.ranges import Range
from memaudit.result import Origin
from memaudit.text import decode_name
from memaudit.units import KIB

STANDARD_INPUT = Path("-")
NESTING_LIMIT = 4

_HEAD_SIZE = 64 * KIB
_LIBVIRT_HEADER = struct.Struct("<20xI68x")


def open_image(
    path: Path,
    *,
    ram: Sequence[Range] = (),
    machine: flat.Machine | None = None,
    verify: bool = False,
) -> Source:
    """`ram` is that boot's RAM, and `machine` the VM whose memory this is; either places a file
    that has no header. `verify` checks the file against its sidecar's SHA-256."""
    with ExitStack() as resources:
        file = resources.enter_context(_open_file(path))
        sidecar = Sidecar.load(path)
        if verify and sidecar is None:
            raise MemauditError(f"there is no {Sidecar.path_for(path)} to verify {path} against")
        source = _Opener(path, file, ram, machine).open()
        resources.push(source)
        if sidecar:
            sidecar.attach(source, path, verify=verify)
        if ram:
            source.expect(ram, "in --iomem, but not in the image")
        if not sidecar and isinstance(source, FileImage | StreamImage):
            check_completeness(source, machine.snapshot_mark if machine else None)
        source.resources.push(file)
        resources.pop_all()
        return source


def _open_file(path: Path) -> FileIO:
    file = FileIO(0, closefd=False) if path == STANDARD_INPUT else FileIO(path)
    if file.isatty():
        file.close()
        raise MemauditError("that is a terminal: name an image, or pipe one in")
    return file


class _Opener:
    def __init__(
        self, path: Path, file: FileIO, ram: Sequence[Range], machine: flat.Machine | None
    ) -> None:
        self._path, self._file, self._ram, self._machine = path, file, ram, machine
        status = os.fstat(file.fileno())
        is_regular = stat.S_ISREG(status.st_mode) and status.st_size > 0
        seekable = is_regular or stat.S_ISBLK(status.st_mode)
        self._contents: Contents = PlainFile(file.fileno()) if seekable else Stream(file)
        self._name = "standard input" if path == STANDARD_INPUT else decode_name(os.fsencode(path))
        written = datetime.fromtimestamp(status.st_mtime, UTC) if is_regular else datetime.now(UTC)
        self._captured_at = written
        self._size = status.st_size if is_regular else None
        self._wrappers: list[str] = []
        self._doubts: list[str] = []

    def open(self) -> Source:
        source = self._open_inner(self._unwrap())
        source.doubts += self._doubts
        source.checks += [self._read_to_the_end, self._check_size]
        return source

    def _read_to_the_end(self, source: Source) -> None:
        """A compressed stream proves that it is whole only with its last bytes."""
        try:
            self._contents.read(TO_THE_END, 1)
        except UnreadableError as error:
            source.doubts.append(str(error))

    def _check_size(self, source: Source) -> None:
        if self._size not in (None, os.fstat(self._file.fileno()).st_size):
            source.doubts.append("the image changed size while it was read: scan it again")

    def _unwrap(self) -> bytes:
        """Strip every compression and wrapper, and return the start of what is inside."""
        while True:
            try:
                head = self._contents.read(0, _HEAD_SIZE)
            except UnreadableError as error:
                self._doubts.append(str(error))
                return b""
            if not (wrapper := signatures.wrapper(head)):
                return head
            if len(self._wrappers) == NESTING_LIMIT:
                raise MemauditError(f"{self._name} is packed over {NESTING_LIMIT} deep: unpack it")
            self._wrappers.insert(0, wrapper)
            self._contents = self._inside(wrapper, head)

    def _inside(self, wrapper: str, head: bytes) -> Contents:
        if wrapper == "libvirt":
            if head.startswith(signatures.LIBVIRT_UNFINISHED):
                self._doubts.append("libvirt did not finish writing this file")
            (xml_size,) = _LIBVIRT_HEADER.unpack_from(head.ljust(_LIBVIRT_HEADER.size))
            return Tail(self._contents, _LIBVIRT_HEADER.size + xml_size)
        from memaudit.images import avml
        from memaudit.images.decoded import Decoded

        decode = avml.decode if wrapper == "avml" else partial(compression.decompress, wrapper)
        return Decoded(self._contents, decode)

    def _open_inner(self, head: bytes) -> Source:
        name, contents = signatures.image_format(head), self._contents
        if name == "kdump":
            from memaudit.images.kdump import KdumpImage

            return KdumpImage(*self._naming(name), contents)
        if name == "swap" and isinstance(contents, PlainFile):
            return swap.SwapArea(*self._naming(name), self._file.fileno(), head)
        name, layout = self._layout(name, head)
        if isinstance(contents, PlainFile):
            return FileImage(*self._naming(name), contents, layout)
        return StreamImage(*self._naming(name), contents, layout)

    def _layout(self, name: str, head: bytes) -> tuple[str, Layout]:
        if own := {"lime": lime.layout, "elf": elf.layout}.get(name):
            return name, own
        if name == "swap":
            return name, partial(swap.layout, head)
        if name in signatures.FOREIGN:
            return name, _foreign_layout(name)
        if name != "flat":
            self._doubts.append(f"only its raw bytes were scanned: {signatures.UNDECODED[name]}")
            return name, flat.layout
        return self._headerless_layout()

    def _headerless_layout(self) -> tuple[str, Layout]:
        # A padded image has each range at its own address, and so ends where RAM does.
        if self._ram and self._contents.size != self._ram[-1].end:
            return "raw", partial(flat.joined_layout, self._ram)
        if machine := self._machine or flat.recognise_machine(self._contents):
            return "memory-file", partial(flat.machine_layout, machine)
        if metadata := _vmware_metadata(self._path):
            return "vmware", _foreign_layout("vmware", metadata)
        return "flat", flat.layout

    def _naming(self, name: str) -> tuple[Origin, str]:
        layers = self._wrappers if self._wrappers[:1] == ["avml"] else [name, *self._wrappers]
        origin = Origin(name=self._name, format="+".join(layers), captured_at=self._captured_at)
        return origin, f"the {'bytes of' if name == 'flat' else 'memory in'} {self._name}"


def _foreign_layout(name: str, metadata: Path | None = None) -> Layout:
    from memaudit.images import foreign

    return partial(foreign.layout, name, metadata)


def _vmware_metadata(path: Path) -> Path | None:
    """A .vmem has no header: VMware keeps its map in a file of the same name."""
    if ".vmem" not in path.name:
        return None
    stem = path.name.rpartition(".vmem")[0]
    beside = (path.with_name(stem + suffix) for suffix in (".vmss", ".vmsn"))
    return next((each for each in beside if each.is_file()), None)
