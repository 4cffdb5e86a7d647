"""The answer to "who holds these addresses?", in a form whose cost follows pages, not hits."""

from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from memaudit.result import Owner

Addresses = NDArray[np.uint64]


class Holdings(Protocol):
    """Sorted stretches that do not overlap, each with one owner. The rest is `unknown`."""

    starts: Addresses
    ends: Addresses
    rows: NDArray[np.int32]
    """For each stretch, its index in `owners`."""
    owners: list[Owner]
    """One for each row of the owners table: only kind, label, process and allocated count."""

    def owner_at(self, address: int) -> Owner:
        """Every detail about one address. Called for listed findings only."""


class OwnerFinder(Protocol):
    @property
    def notes(self) -> list[str]:
        """What could not be worked out so far, and why."""

    def holdings(self, starts: Addresses, ends: Addresses) -> Holdings:
        """Who holds these ranges. They are sorted by start, and may overlap."""

    def neighbours(self, page_address: int, step: Literal[-1, 1]) -> list[int]:
        """The pages just before or after this one in a process or a file that holds it."""
