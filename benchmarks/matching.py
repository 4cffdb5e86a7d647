"""Secrets beside the stamp scan, and the rule packs beside YARA-X alone, on the 4 GiB guest."""

import random
import string
import sys
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.counting import SCAN
from benchmarks.measuring import best, peak_private
from memaudit.render.terminal import show, table
from memaudit.state import data_folder
from memaudit.text import counted
from memaudit.units import format_size

_YARA_X = """
import pathlib, sys, yara_x
rules = yara_x.compile("".join(pathlib.Path(name).read_text() for name in sys.argv[2:]))
print(len(yara_x.Scanner(rules).scan_file(sys.argv[1]).matching_rules))
"""


def main() -> None:
    image = inputs.guest_image()
    stamps = best(*SCAN, image).seconds
    rows = [["Stamps alone", f"{stamps:.2f}", None, None]]
    rng = random.Random(1)
    alphabet = string.ascii_letters + string.digits + "!#%+/?@"
    with tempfile.TemporaryDirectory() as folder:
        listed = Path(folder) / "secrets"
        for count in (1, 1000):
            listed.write_text("\n".join("".join(rng.choices(alphabet, k=32)) for _ in range(count)))
            command = [*SCAN, image, "--secrets", listed]
            seconds, peak = best(*command).seconds, format_size(peak_private(*command))
            ratio = f"{seconds / stamps:.1f}x the time of stamps alone"
            rows.append([counted(count, "secret"), f"{seconds:.2f}", peak, ratio])
    packs = [path for path in data_folder("rules").glob("*.yar") if path.stem != "stamps"]
    command = [*SCAN, image, "--rules", "all"]
    ours = best(*command, repeats=2).seconds
    theirs = best(sys.executable, "-c", _YARA_X, image, *packs, repeats=2).seconds
    ratio = f"{theirs / ours:.1f}x the speed of YARA-X ({theirs:.2f} s)"
    rows.append(["All packs", f"{ours:.2f}", format_size(peak_private(*command)), ratio])
    show(table(("Looking for", ">Seconds", ">Private", "Ratio"), rows))
