"""Putting a rendered document where the user asked for it."""

import os
from pathlib import Path

from memaudit.files import atomic_file, write_all


def save(path: Path, text: str, *, public: bool = False) -> None:
    """`public` is for metrics, which node-exporter reads as a user of its own."""
    if path.parent == Path("/dev") or (path.exists() and not path.is_file()):
        # Renaming over a pipe, or over /dev/stdout, would replace it.
        path.write_bytes(text.encode())
        return
    with atomic_file(path) as descriptor:
        write_all(descriptor, text.encode())
        if public:
            os.fchmod(descriptor, 0o644)
