"""A 4 GiB guest in each format, and compressed guests beside their own decompressor."""

import subprocess
from pathlib import Path

from benchmarks import inputs
from benchmarks.counting import SCAN
from benchmarks.measuring import MEMAUDIT, best, measure, peak_private
from memaudit.images.opening import open_image
from memaudit.render.terminal import show, table
from memaudit.units import MIB, format_size
from tests.images.containers import for_makedumpfile


def _compressed(tool: str, level: str, gibibytes: int) -> Path:
    def make(path: Path) -> None:
        with inputs.guest_image(gibibytes).open("rb") as plain, path.open("wb") as packed:
            subprocess.run([tool, level], stdin=plain, stdout=packed, check=True)

    return inputs.made(f"guest-{gibibytes}.{tool}", make)


def _flat(path: Path) -> None:
    buffer = memoryview(bytearray(16 * MIB))
    with open_image(inputs.guest_image()) as source, path.open("wb") as file:
        for block in source.read_pass(buffer):
            file.write(buffer[: block.size])


def _kdump(path: Path) -> None:
    core = for_makedumpfile(inputs.guest_image(), path.with_name("core"))
    subprocess.run(["makedumpfile", "-l", "-d1", core, path], check=True, capture_output=True)
    core.unlink()


def main() -> None:
    plain = {
        "ELF": inputs.guest_image(),
        "LiME": inputs.repeated_as_lime(1),
        "flat": inputs.made("guest.flat", _flat),
        "kdump (LZO)": inputs.made("guest.kdump", _kdump),
    }
    rows = [
        [name, f"{best(*SCAN, image).seconds:.2f}", None, None] for name, image in plain.items()
    ]
    for tool, level, gibibytes in (("zstd", "-3", 4), ("gzip", "-1", 1), ("xz", "-0", 1)):
        image = _compressed(tool, level, gibibytes)
        ours = best(*SCAN, image, repeats=2 if tool == "zstd" else 1).seconds
        theirs = measure("sh", "-c", f'{tool} -d <"$0" >/dev/null', image).seconds
        with_owners = format_size(peak_private(MEMAUDIT, "scan", "--json", image))
        rows.append(
            [f"{gibibytes} GiB ELF in {tool}", f"{ours:.2f}", f"{ours / theirs:.2f}x", with_owners]
        )
    show(
        table(("Format", ">Seconds", ">Of its decompressor's time", ">Private, with owners"), rows)
    )
