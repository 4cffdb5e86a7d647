"""Carrying on past a structure that cannot be read, and keeping count."""

from collections import Counter
from types import TracebackType

import drgn

from memaudit.errors import UnreadableError

# A bad pointer gives the first two. A layout that we do not know, or damaged types, the rest.
DAMAGE = (
    UnreadableError, drgn.FaultError, drgn.ObjectAbsentError, drgn.OutOfBoundsError, LookupError,
    AttributeError, TypeError, ValueError, ArithmeticError, RecursionError, NotImplementedError,
)  # fmt: skip


class Damage:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def tolerated(self, what: str) -> "_Guard":
        """A block that is abandoned, and counted under `what`, if it meets damage."""
        return _Guard(self.counts, what)


class _Guard:
    def __init__(self, counts: Counter[str], what: str) -> None:
        self._counts = counts
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if isinstance(error, DAMAGE):
            self._counts[self._what] += 1
        return isinstance(error, DAMAGE)
