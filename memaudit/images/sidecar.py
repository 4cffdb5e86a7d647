"""The file beside a captured image that says what a whole capture must hold."""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

import msgspec

from memaudit.files import read_record, write_atomically
from memaudit.images.source import Source
from memaudit.ranges import Gap, Range
from memaudit.units import MIB


class Sidecar(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    sha256: str
    """Of the file as it is stored."""
    size: int
    started_at: datetime
    finished_at: datetime
    collector: str
    host: str | None = None
    boot_id: str | None = None
    kernel: str | None = None
    footprint_bytes: int | None = None
    ranges: list[Range]
    """The RAM that was in scope."""
    gaps: list[Gap] = []
    doubts: list[str] = []

    @staticmethod
    def path_for(image: Path) -> Path:
        return image.with_name(image.name + ".sidecar.json")

    def save(self, image: Path) -> None:
        write_atomically(self.path_for(image), msgspec.json.format(msgspec.json.encode(self)))

    @classmethod
    def load(cls, image: Path) -> Self | None:
        path = cls.path_for(image)
        return read_record(path, cls, 64 * MIB) if path.is_file() else None

    def attach(self, source: Source, image: Path, *, verify: bool) -> None:
        """Hold the source against what was captured."""
        origin = source.origin
        origin.captured_at, origin.footprint_bytes = self.started_at, self.footprint_bytes
        origin.host, origin.boot_id, origin.kernel = self.host, self.boot_id, self.kernel
        source.gaps += self.gaps
        source.doubts += self.doubts
        source.expect(self.ranges, "captured, but missing from the image")
        if image.stat().st_size != self.size:
            source.doubts.append("the image's size is not the one in its sidecar")
        if verify:
            import hashlib

            with image.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                    source.doubts.append("the image's SHA-256 is not the one in its sidecar")
