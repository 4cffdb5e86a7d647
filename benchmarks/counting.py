"""Counting stamps, beside YARA-X and ripgrep finding only their magic, and a plain read."""

import sys
from pathlib import Path

from benchmarks import inputs
from benchmarks.measuring import MEMAUDIT, best, evict, measure, peak_private
from memaudit import stamp
from memaudit.render.terminal import show, table
from memaudit.units import GIB, KIB, format_size

_YARA_X = f"""
import sys, yara_x
rules = yara_x.compile("rule r {{ strings: $a = {{ {stamp.PREFIX.hex()} }} condition: $a }}")
scanner = yara_x.Scanner(rules)
scanner.max_matches_per_pattern(1 << 40)
print(sum(len(rule.patterns[0].matches) for rule in scanner.scan_file(sys.argv[1]).matching_rules))
"""
# The least that Python and NumPy can do: every core maps its share, and takes the largest byte.
_PLAIN_READ = """
import mmap, os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy
file, cores, part = os.open(sys.argv[1], os.O_RDONLY), len(os.sched_getaffinity(0)), 64 << 20
size = os.fstat(file).st_size
for core in range(cores):
    if not os.fork():
        for start in range(core * part, size, cores * part):
            flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
            memory = mmap.mmap(file, min(part, size - start), flags, mmap.PROT_READ, offset=start)
            numpy.frombuffer(memory, numpy.uint8).max()
        os._exit(0)
for core in range(cores):
    os.wait()
os._exit(0)
"""
_RIPGREP = ["rg", "-a", "--count-matches", "(?-u)" + "".join(f"\\x{b:02x}" for b in stamp.PREFIX)]
SCAN = [MEMAUDIT, "scan", "--json", "--no-owners"]


def _row(name: str, image: Path, *, peers: bool = True) -> list[object]:
    ours = best(*SCAN, image).seconds
    row: list[object] = [name, f"{ours:.2f}", f"{image.stat().st_size / ours / 1e9:.1f}"]
    row.append(format_size(peak_private(*SCAN, image)))
    for peer in ([sys.executable, "-c", _YARA_X], _RIPGREP, [sys.executable, "-c", _PLAIN_READ]):
        theirs = best(*peer, image, repeats=2).seconds if peers else None
        row.append(theirs and f"{theirs:.2f} s, {theirs / ours:.1f}x")
    return row


def _uncached(image: Path) -> str:
    def cold(*command: object) -> float:
        evict(image)
        return measure(*command).seconds

    read = ["dd", f"if={image}", "of=/dev/null", "bs=4M", "status=none"]
    pairs = [(cold(*read), cold(*SCAN, image)) for _ in range(3)]
    disk, ours = map(min, zip(*pairs, strict=True))
    size = format_size(image.stat().st_size)
    return f"Uncached, {size}: {ours:.2f} s, {disk / ours:.0%} of the speed of dd ({disk:.2f} s)"


def main() -> None:
    rows = [
        _row("64 KiB of stamps", inputs.stamps_only(64 * KIB)),
        _row("4 GiB guest", inputs.guest_image()),
        _row("16 GiB: that, four times", inputs.repeated_as_lime(4)),
        _row("2 GiB of stamps", inputs.stamps_only(2 * GIB), peers=False),
        _row("40 GiB, sparse", inputs.sparse(40 * GIB), peers=False),
    ]
    show(
        table(
            ("Image", ">Seconds", ">GB/s", ">Private", ">YARA-X", ">ripgrep", ">Plain read"), rows
        )
    )
    for image in (inputs.guest_image(), inputs.repeated_as_lime(4)):
        print(_uncached(image))
