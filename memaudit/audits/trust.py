"""Whether anyone but root can change what a scheduled job would run."""

import json
import os
import re
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from memaudit.errors import MemauditError

# Isolated mode ignores the working folder, PYTHONPATH and the user's own packages.
PYTHON = (sys.executable, "-I")
_LIST_IMPORT_PATHS = "import json, sys, memaudit; print(json.dumps(sys.path + memaudit.__path__))"
# Python never loads these: hidden files (uv's world-writable lock is one), byte code for -O, and
# a site-packages folder unless it is on the path in its own right.
_NEVER_LOADED = re.compile(r"\.(?!libs$|.*\.pth$).*|.*\.opt-\d\.pyc|site-packages")
_TRUSTED_USERS = {0}
_OTHERS_MAY_WRITE = stat.S_IWGRP | stat.S_IWOTH


def code_paths() -> list[Path]:
    """The interpreter, and everywhere that it imports from when a scheduler starts it."""
    listing = subprocess.run([*PYTHON, "-c", _LIST_IMPORT_PATHS], capture_output=True, env={})
    if listing.returncode:
        raise MemauditError(
            f"{sys.executable} cannot import memaudit without your environment: "
            "install it in a virtual environment, such as /opt/memaudit"
        )
    library = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
    interpreter = [Path(sys.executable), Path(sys.prefix, "pyvenv.cfg"), library]
    return [*interpreter, *map(Path, json.loads(listing.stdout))]


def require_root_only(paths: Iterable[Path]) -> None:
    seen: set[Path] = set()
    for path in paths:
        if weakness := next(_weaknesses(path.absolute(), seen), None):
            raise MemauditError(
                f"root must not run what another user can change, and {weakness}: fix that with "
                "chown root and chmod go-w, or install memaudit as root, such as in /opt/memaudit"
            )


def _weaknesses(path: Path, seen: set[Path]) -> Iterator[str]:
    """On the way to `path`, through every link, and in all that lies under it."""
    if path in seen:
        return
    seen.add(path)
    for step in (*reversed(path.parents), path):
        if not os.path.lexists(step):
            # Whoever can write to the folder can supply the missing file, sticky bit or not.
            yield from _own_weakness(step.parent, step.parent.stat())
            return
        status = step.lstat()
        if stat.S_ISLNK(status.st_mode):
            yield from _own_weakness(step, status)
            target = step.parent.resolve() / step.readlink()
            yield from _weaknesses(target / path.relative_to(step), seen)
            return
        # In a sticky folder such as /tmp, nobody can replace root's entries.
        yield from _own_weakness(step, status, sticky_is_enough=step != path)
    if path.is_dir():
        yield from _weaknesses_under(str(path), seen)


def _weaknesses_under(folder: str, seen: set[Path]) -> Iterator[str]:
    for entry in list(os.scandir(folder)):
        if _NEVER_LOADED.fullmatch(entry.name):
            continue
        if entry.is_symlink():
            yield from _weaknesses(Path(entry), seen)
            continue
        yield from _own_weakness(entry.path, entry.stat())
        if entry.is_dir() and (path := Path(entry)) not in seen:
            seen.add(path)
            yield from _weaknesses_under(entry.path, seen)


def _own_weakness(
    path: Path | str, status: os.stat_result, *, sticky_is_enough: bool = False
) -> Iterator[str]:
    guarded = stat.S_ISLNK(status.st_mode) or (sticky_is_enough and status.st_mode & stat.S_ISVTX)
    if status.st_uid not in _TRUSTED_USERS:
        yield f"{path} belongs to user {status.st_uid}"
    elif status.st_mode & _OTHERS_MAY_WRITE and not guarded:
        yield f"{path} is writable by its group or by everyone"
