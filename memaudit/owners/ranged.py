"""Owners of memory that is already described by ranges: a process's mappings, a swap area."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from memaudit.owners.holdings import Addresses
from memaudit.ranges import Range
from memaudit.result import Owner


class RangedOwners:
    """Each owner's `virtual_address` and `offset` are those of its range's first byte."""

    def __init__(self, held: Sequence[tuple[Range, Owner]] = (), notes: Sequence[str] = ()) -> None:
        self._held = sorted(held, key=lambda pair: pair[0].start)
        self.notes = list(notes)
        self.starts = np.array([where.start for where, _ in self._held], np.uint64)
        self.ends = np.array([where.end for where, _ in self._held], np.uint64)
        rows: dict[Owner, int] = {}
        self.rows = np.array(
            [rows.setdefault(as_row(owner), len(rows)) for _, owner in self._held], np.int32
        )
        self.owners = list(rows)

    def holdings(self, starts: Addresses, ends: Addresses) -> "RangedOwners":
        return self

    def neighbours(self, page_address: int, step: Literal[-1, 1]) -> list[int]:
        return []

    def owner_at(self, address: int) -> Owner:
        where, owner = self._held[bisect_right(self._held, address, key=lambda p: p[0].start) - 1]
        moved = {
            name: value + address - where.start
            for name in ("virtual_address", "offset")
            if (value := getattr(owner, name)) is not None
        }
        return msgspec.structs.replace(owner, **moved)


def as_row(owner: Owner) -> Owner:
    return Owner(
        kind=owner.kind, label=owner.label, process=owner.process, allocated=owner.allocated
    )
