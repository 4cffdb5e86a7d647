"""What a matcher is given, and what it must do."""

from typing import NamedTuple, Protocol

from memaudit.scanner.tally import Tally


class Window(NamedTuple):
    """Contiguous memory. A matcher reports only what is anchored in `data[start:stop]`.

    The bytes around that part belong to other windows, and are there so that nothing that
    crosses an edge is missed or counted twice.
    """

    address: int
    data: memoryview
    start: int
    stop: int


class Matcher(Protocol):
    @property
    def reach(self) -> int:
        """How many bytes it needs on each side of an anchor."""

    def match(self, window: Window, tally: Tally) -> None: ...
