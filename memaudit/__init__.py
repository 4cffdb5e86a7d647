"""Find what is still in a Linux machine's memory, where, and who holds it."""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from memaudit.api import MemauditError, Result, scan, verify

__version__ = "0.1.0"
__all__ = ["MemauditError", "Result", "scan", "verify"]


def __getattr__(name: str) -> object:
    """The API is imported on first use, so that the command starts fast."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("memaudit.api"), name)
