"""Errors that a user can act on."""


class MemauditError(Exception):
    """The message is one line that names the cause and says what to do."""


class UnavailableError(MemauditError):
    """This machine lacks something that a channel or a collector needs."""


class UnreadableError(MemauditError):
    """A source does not hold, or could not deliver, the bytes that were asked for."""
