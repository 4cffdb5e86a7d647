"""The short commands, the Python API and the Volatility plugins."""

import os
import sys
import tempfile
from unittest import mock

from benchmarks import inputs
from benchmarks.measuring import MEMAUDIT, SCRIPTS, best, measure, peak_private
from memaudit.render.terminal import show, table
from memaudit.units import KIB, format_size

_VERIFY = [MEMAUDIT, "verify", "--scope", "process", "--canary", "stdin", "--"]
_READ = "import sys; sys.stdin.read()"


def main() -> None:
    image, tiny = inputs.guest_image(), inputs.stamps_only(64 * KIB)
    api = [sys.executable, "-c", "import memaudit, sys; memaudit.scan(sys.argv[1])"]
    plugins = measure(sys.executable, "-m", "memaudit.volatility").output.decode().strip()
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, MEMAUDIT_HOME=home):
        vol = [SCRIPTS / "vol", "-q", "--offline", "--cache-path", home, "-p", plugins, "-f"]
        commands = {
            "python -c pass": [sys.executable, "-c", "pass"],
            "--help": [MEMAUDIT, "--help"],
            "seed (64 MiB)": [MEMAUDIT, "seed"],
            "scan, 64 KiB": [MEMAUDIT, "scan", tiny],
            "scan with owners, 4 GiB": [MEMAUDIT, "scan", image],
            "memaudit.scan(), 64 KiB": [*api, tiny],
            "memaudit.scan(), 4 GiB": [*api, image],
            "info, 4 GiB": [MEMAUDIT, "info", image],
            "symbols, 4 GiB": [MEMAUDIT, "symbols", image, "-o", home],
            "verify wc": [*_VERIFY, "wc"],
            "verify python": [*_VERIFY, sys.executable, "-c", _READ],
            "doctor": [MEMAUDIT, "doctor"],
            "scan --record, 4 GiB": [MEMAUDIT, "scan", "--record", image],
            "runs": [MEMAUDIT, "runs"],
            "acknowledge --all": [MEMAUDIT, "acknowledge", "--all"],
            "vol Stamps, 64 KiB": [*vol, tiny, "linux.memaudit.Stamps"],
            **{
                f"vol {name}, 4 GiB": [*vol, image, f"linux.memaudit.{name}"]
                for name in ("Stamps", "Owners", "Findings")
            },
        }
        rows = [
            (name, f"{best(*command).seconds:.2f}", format_size(peak_private(*command)))
            for name, command in commands.items()
        ]
    show(table(("Command", ">Seconds", ">Private"), rows))
