"""The library that clears freed heap and dead stack, built on first use."""

import hashlib
import os
import tempfile
from pathlib import Path

from memaudit import state
from memaudit.files import write_atomically
from memaudit.linux.tools import run_tool

_SOURCE = Path(__file__).with_name("scrub.c")
# Binding late would run the linker on the very stack that is being cleared, and the compiler's
# knowledge of free would let it drop the clearing.
_OPTIONS = (
    "-O2",
    "-shared",
    "-fPIC",
    "-fno-plt",
    "-fno-builtin",
    "-U_FORTIFY_SOURCE",
    "-Wl,-z,now",
)


def scrub_library() -> Path:
    """Raises MemauditError where there is no working compiler."""
    recipe = _SOURCE.read_bytes() + repr((_OPTIONS, os.uname().machine)).encode()
    name = f"scrub-{hashlib.sha256(recipe).hexdigest()[:12]}.so"
    library = state.private_folder("preload") / name
    if not library.exists():
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, name)
            run_tool("cc", *_OPTIONS, "-o", built, _SOURCE, "-ldl", "-pthread", package="gcc")
            write_atomically(library, built.read_bytes())
    return library
