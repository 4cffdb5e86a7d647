"""How much of the evidence each collector keeps: `python -m benchmarks.collectors`.

Each trial seeds 256 MiB in a freshly started 1 GiB guest, and holds the collector's count against
a dump that QEMU takes from outside just before.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from memaudit.lab.cache import cached
from memaudit.lab.guest import Guest
from memaudit.lab.root import in_guest
from memaudit.lab.spec import GuestSpec
from memaudit.linux.tools import run_tool
from memaudit.render.terminal import percent, show, table
from memaudit.units import GIB

SPEC = GuestSpec(memory=GIB, lime=True)
IMAGE = "/scratch/image"
SCAN = "memaudit scan --json"
OURS = {
    "memaudit scan (kcore)": SCAN,
    "memaudit scan --via lime": f"{SCAN} --via lime",
    "memaudit capture (kcore)": f"memaudit capture {IMAGE}",
    "memaudit capture --compress": f"memaudit capture --compress {IMAGE}",
    "memaudit capture --via lime": f"memaudit capture --via lime {IMAGE}",
}
_PLAIN_LIME = f"insmod /lib/modules/*/updates/dkms/lime.ko path={IMAGE} format=lime timeout=0"
_HOLD_STAMPS = "memaudit seed -c stdout --size 4KiB >/dev/shm/held"
_AVML_VERSION = "0.21.0"


class Count(NamedTuple):
    copies: int
    distinct: int


class Trial(NamedTuple):
    before: Count
    seen: Count
    """By the collector, on its last run."""
    after: Count
    seconds: float
    """For one run, until its output is on the disk."""


def trial(command: str, runs: int = 1, first: str = "true") -> Trial:
    """Nothing of the collector is in the page cache beforehand, beyond what seeding shares."""
    with Guest(SPEC) as guest:
        guest.output(f"{first} && memaudit seed --size 256MiB")
        before = _count_image(guest.dump(guest.folder / "dump"))
        began = time.monotonic()
        for _ in range(runs):
            outcome = guest.run(f"{command}; status=$?; sync; exit $status").check(0, 1)
        seconds = (time.monotonic() - began) / runs
        after = _count_image(guest.dump(guest.folder / "dump"))
        if IMAGE not in command:
            return Trial(before, _count(outcome.stdout), after, seconds)
        guest.output(f"dd if={IMAGE} of=/shared/image bs=4M")
        return Trial(before, _count_image(guest.shared / "image"), after, seconds)


def _count_image(image: Path) -> Count:
    command = [sys.executable, "-m", "memaudit", "scan", "--json", "--no-owners", image]
    return _count(subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout)


def _count(result: str) -> Count:
    needles = json.loads(result)["needles"]
    return Count(*(sum(needle[field] for needle in needles) for field in Count._fields))


def avml() -> Path:
    def build(root: Path) -> None:
        options = ["--locked", "--no-default-features", "--version", _AVML_VERSION]
        run_tool("cargo", "install", "avml", *options, "--root", root, package="cargo")

    return cached(f"avml-{_AVML_VERSION}", build) / "bin/avml"


def _row(name: str, result: Trial) -> tuple[object, ...]:
    before, seen, after, seconds = result
    shares = (percent(each.distinct / before.distinct) for each in (seen, after))
    repeats = (each.copies - each.distinct for each in (seen, after))
    return name, *shares, *repeats, f"{seconds:.1f}"


def main() -> None:
    commands = OURS | {"LiME to a file": _PLAIN_LIME}
    if shutil.which("cargo"):
        acquire = f"{in_guest(avml())} acquire --source /proc/kcore {IMAGE}"
        commands[f"AVML {_AVML_VERSION}"] = acquire
        commands["AVML, then its SHA-256"] = f"{acquire} && openssl sha256 {IMAGE}"
    else:
        print("AVML is left out: building it needs cargo.", file=sys.stderr)
    rows = [_row(name, trial(command)) for name, command in commands.items()]
    rows.append(_row("The tenth memaudit scan", trial(SCAN, runs=10)))
    rows.append(_row("memaudit scan, opening the kernel", trial(SCAN, first=_HOLD_STAMPS)))
    headings = ("Collector", ">Seen", ">Left", ">Repeats seen", ">Repeats left", ">Seconds")
    show(table(headings, rows))


if __name__ == "__main__":
    main()
