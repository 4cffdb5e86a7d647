"""How long jobs tell their caller how far they are."""

from collections.abc import Callable
from contextlib import AbstractContextManager

Progress = Callable[[int, int | None], None]
"""Called with the amount done so far and the total, if that is known."""
Bar = Callable[[str], AbstractContextManager[Progress]]
"""Shows the progress of one stage, under a title."""


def silent(done: int, total: int | None) -> None:
    """For callers that show no progress."""
