"""Errors that a user can act on."""

import os
import sys


class MemauditError(Exception):
    """The message is one line that names the cause and says what to do."""


class UnavailableError(MemauditError):
    """This machine lacks something that a channel or a collector needs."""


class UnreadableError(MemauditError):
    """A source does not hold, or could not deliver, the bytes that were asked for."""


def explain(error: BaseException) -> str:
    if os.environ.get("MEMAUDIT_TRACEBACK"):
        sys.excepthook(type(error), error, error.__traceback__)
    match error:
        case MemauditError():
            return str(error)
        case OSError(strerror=str(reason)):
            return f"{error.filename}: {reason}" if error.filename else reason
    # The message of an unforeseen error may quote the memory that was being read.
    return f"internal error ({type(error).__name__}): set MEMAUDIT_TRACEBACK=1 and report it"
