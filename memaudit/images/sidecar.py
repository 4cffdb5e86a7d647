"""The file beside a captured image that says what a whole capture must hold."""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

import msgspec

from memaudit.errors import MemauditError
from memaudit.files import read_text, write_atomically
from memaudit.images.source import Source
from memaudit.ranges import Gap, Range, subtract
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
        if not path.is_file():
            return None
        try:
            return msgspec.json.decode(read_text(path, 64 * MIB), type=cls)
        except msgspec.DecodeError as error:
            raise MemauditError(f"{path} is damaged ({error}): restore or move it") from None

    def apply(self, source: Source) -> None:
        """Hold a source that has been read against what was captured."""
        source.origin = msgspec.structs.replace(
            source.origin,
            captured_at=self.started_at,
            host=self.host,
            boot_id=self.boot_id,
            kernel=self.kernel,
            footprint_bytes=self.footprint_bytes,
        )
        source.gaps += self.gaps
        source.doubts += self.doubts
        source.gaps += [
            Gap(each.start, each.end, "captured, but missing from the image")
            for each in subtract(self.ranges, [*source.ranges, *source.gaps])
        ]
