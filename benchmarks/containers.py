"""The same 256 MiB of a guest in every format, beside a plain read of the file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.counting import SCAN
from benchmarks.measuring import best, peak_private
from memaudit.images.opening import open_image
from memaudit.render.terminal import show, table
from memaudit.units import GIB, MIB, format_size
from tests.images.containers import CONTAINERS, swap_area, vmware_state

_RECORD = 16 * MIB
# Packing these takes minutes, and `formats` times xz.
_LEFT_OUT = "xz"


def _images(folder: Path) -> Iterator[tuple[str, Path]]:
    with open_image(inputs.guest_image()) as source:
        ranges = [(at, source.read(at, _RECORD)) for at in range(GIB, GIB + 256 * MIB, _RECORD)]
    image = folder / "guest.vmem"
    for name, build in CONTAINERS.items():
        if _LEFT_OUT not in name:
            image.write_bytes(build(*ranges))
            yield name, image
    memory = b"".join(data for _, data in ranges)
    image.write_bytes(swap_area(memory))
    yield "swap (never cached)", image
    image.write_bytes(memory)
    yield "flat", image
    image.with_suffix(".vmsn").write_bytes(vmware_state(*ranges))
    yield "vmware", image


def _row(name: str, image: Path, *command: object) -> tuple[str, ...]:
    ours = best(*command, repeats=2).seconds
    read = best("dd", f"if={image}", "of=/dev/null", "bs=4M", "status=none").seconds
    return name, f"{ours:.2f}", f"{ours / read:.0f}x", format_size(peak_private(*command))


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, image in _images(Path(folder)):
            rows.append(_row(name, image, *SCAN, image))
        piped = ("sh", "-c", 'cat "$0" | "$@" -', image, *SCAN)
        rows.append(_row("flat, through a pipe", image, *piped))
    show(table(("Format", ">Seconds", ">Of dd's time", ">Private"), rows))
