"""A scan with owners beside Volatility's yarascan: `python -m benchmarks.owners`.

The images are dumps of one 4 GiB guest, with 10, 200 and 5,000 processes that hold stamps.
They are made once and kept in the lab's cache.
"""

import json
from pathlib import Path

from benchmarks.measuring import MEMAUDIT, SCRIPTS, Run, measure, peak_private
from memaudit import stamp
from memaudit.lab.cache import cached, fingerprint
from memaudit.lab.guest import Guest
from memaudit.lab.spec import GuestSpec
from memaudit.linux.tools import run_tool
from memaudit.render.terminal import percent, show, table
from memaudit.units import GIB, KIB, MIB, format_size

MARKER = "a marker for the benchmark"
# Processes in all, how many of them are new, and the bytes of stamps that each new one holds.
_CROWDS = ((10, 10, MIB // 4), (200, 190, MIB // 4), (5000, 4800, MIB // 64))
_CROWD = Path(__file__).with_name("crowd.c")
# Real programs and libraries, over and over, so that most of RAM is not zeros.
_FILL = (
    "mkdir /fill && mount -t tmpfs -o size=3G fill /fill && cd /fill && "
    "cat /usr/lib/x86_64-linux-gnu/*.so.* 2>/dev/null | head -c 32M > 0; "
    "for n in $(seq 63); do cp 0 $n; done"
)


def busy_images() -> Path:
    def fill(folder: Path) -> None:
        with Guest(GuestSpec(memory=4 * GIB)) as guest:
            guest.run(_FILL, timeout=1800).check(0)
            run_tool("gcc", "-O1", "-o", guest.shared / "crowd", _CROWD, package="gcc")
            guest.output("cp /shared/crowd .")
            for total, count, size in _CROWDS:
                stamps = f"memaudit seed -c stdout --size {count * size // KIB}KiB"
                crowd = guest.spawn(f"{stamps} | ./crowd {count} {size} '{MARKER}'")
                crowd.wait_for_output("ready", timeout=1800)
                guest.run("memaudit seed --size 54MiB", timeout=600).check(0)
                guest.dump(folder / f"{total}.elf")

    return cached(f"busy-{fingerprint(_CROWD.read_bytes(), _FILL, _CROWDS, stamp.PREFIX)}", fill)


def yarascan(image: Path, folder: Path) -> Run:
    """With its symbol table made and cached beforehand."""
    # Where it can import jsonschema, Volatility spends minutes validating a new table.
    (folder / "jsonschema.py").write_text("raise ImportError")
    measure(MEMAUDIT, "symbols", image, "-o", folder / "symbols")
    vol = ["env", f"PYTHONPATH={folder}", SCRIPTS / "vol", "-q", "--offline"]
    vol += ["--cache-path", folder, "-s", folder / "symbols"]
    measure(*vol, "-f", image, "linux.pslist", "--pid", "1")
    return measure(*vol, "-f", image, "yarascan.YaraScan", "--yara-string", MARKER)


def main() -> None:
    images = busy_images()
    rows = []
    for processes, _, _ in _CROWDS:
        scan = [MEMAUDIT, "scan", "--json", images / f"{processes}.elf"]
        for options in (["--no-owners"], []):
            # The first of these brings the image into the page cache.
            run = min(measure(*scan, *options) for _ in range(3))
            totals = json.loads(run.output)["owners"]
            count = sum(each["count"] for each in totals)
            named = sum(each["count"] for each in totals if each["kind"] != "unknown")
            name = " ".join(["memaudit scan", *options])
            rows.append(
                (
                    name,
                    processes,
                    run,
                    format_size(peak_private(*scan, *options)),
                    count,
                    percent(named / count),
                )
            )
    peer = yarascan(images / "200.elf", cached("volatility", lambda folder: None))
    rows.append(("vol yarascan.YaraScan", 200, peer, None, peer.output.count(b"\n0x"), None))
    headings = ["Tool", ">Processes", ">Seconds", ">CPU", ">Private", ">Speed", ">Hits", ">Owned"]
    cells = (
        (name, processes, f"{run.seconds:.2f}", f"{run.cpu_seconds:.2f}", peak,
         f"{peer.seconds / run.seconds:.0f}x", hits, owned)
        for name, processes, run, peak, hits, owned in rows
    )  # fmt: skip
    show(table(headings, cells))


if __name__ == "__main__":
    main()
