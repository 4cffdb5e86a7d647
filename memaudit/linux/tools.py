"""Running the system's own programs."""

import os
import shutil
import subprocess
from pathlib import Path

from memaudit.errors import MemauditError, UnavailableError


def find_tool(name: str) -> str | None:
    # Neither cron's PATH nor an ordinary user's has the sbin folders.
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")


def require_tool(name: str, package: str) -> str:
    if found := find_tool(name):
        return found
    raise UnavailableError(f"{name} is missing: install the package {package}")


def run_tool(name: str, *arguments: str | Path, package: str, cwd: Path | None = None) -> str:
    """Its output, or an error that quotes its complaint."""
    done = subprocess.run(
        [require_tool(name, package), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        cwd=cwd,
        env=os.environ | {"LC_ALL": "C"},
    )
    if done.returncode:
        complaint = " ".join(done.stderr.strip().splitlines()[-3:])
        raise MemauditError(f"{name} failed: {complaint or f'exit status {done.returncode}'}")
    return done.stdout
