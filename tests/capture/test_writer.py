import hashlib
import random
import subprocess

import pytest

from memaudit.capture.writer import write_image
from memaudit.errors import MemauditError, UnreadableError
from memaudit.images import lime
from memaudit.images.sidecar import Sidecar
from memaudit.images.source import SeekableSource
from memaudit.ranges import Gap, Range
from memaudit.result import Origin
from memaudit.units import MIB


class RandomMemory(SeekableSource):
    def __init__(self, seed, broken_at=None):
        super().__init__(Origin(name="random memory", format="test"), "random memory")
        generator = random.Random(seed)
        self.data = generator.randbytes(3 * MIB) + bytes(2 * MIB)
        edges = sorted(generator.sample(range(len(self.data)), 2 * generator.randint(1, 4)))
        self.ranges = list(map(Range, edges[::2], edges[1::2]))
        self.broken_at = broken_at

    def read_into(self, address, buffer):
        if address == self.broken_at:
            raise UnreadableError("a bad block")
        buffer[:] = self.data[address : address + len(buffer)]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_the_image_is_exactly_the_source(tmp_path, seed, compress):
    source, image = RandomMemory(seed), tmp_path / "image"
    write_image(source, image, compress=compress)
    stored = image.read_bytes()
    plain = subprocess.check_output(["zstd", "-dc", image]) if compress else stored
    assert plain == b"".join(lime.header(r) + source.data[r.start : r.end] for r in source.ranges)
    sidecar = Sidecar.load(image)
    assert (sidecar.sha256, sidecar.size) == (hashlib.sha256(stored).hexdigest(), len(stored))
    assert sidecar.ranges == source.ranges


@pytest.mark.parametrize("broken_at", [MIB, 2 * MIB])
def test_a_source_that_fails_inside_a_range_leaves_no_file(tmp_path, broken_at):
    source = RandomMemory(0, broken_at)
    source.ranges = [Range(0, 3 * MIB)]
    with pytest.raises(MemauditError, match="a bad block"):
        write_image(source, tmp_path / "image")
    assert list(tmp_path.iterdir()) == []


def test_an_image_with_a_gap_is_never_clean(tmp_path, memaudit):
    source = RandomMemory(0)
    source.ranges = [Range(0, MIB)]
    write_image(source, tmp_path / "whole")
    source.gaps = [Gap(MIB, 2 * MIB, "ballooned")]
    write_image(source, tmp_path / "partial")
    assert [memaudit("scan", tmp_path / name).returncode for name in ("whole", "partial")] == [0, 3]
