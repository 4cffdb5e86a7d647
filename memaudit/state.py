"""Where memaudit keeps things, and which boot of which machine this is."""

import os
from pathlib import Path


def home() -> Path:
    """The state folder. It may not exist yet: writers use `private_folder`."""
    if chosen := os.environ.get("MEMAUDIT_HOME"):
        return Path(chosen)
    if os.geteuid() == 0:
        return Path("/var/lib/memaudit")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "memaudit"


def private_folder(name: str = "") -> Path:
    """The state folder, or one inside it, created for its owner alone."""
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = home() / name
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def data_folder(name: str) -> Path:
    """One of the shipped folders: stamps, rules, collectors or reports."""
    return Path(__file__).parent / "data" / name


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
