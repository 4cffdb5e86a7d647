"""Hits, kept until their owners are known, in flat memory however many there are."""

from collections.abc import Callable, Iterator
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from memaudit.scanner.tally import HIT, Hits
from memaudit.sorting import sort_order
from memaudit.units import MIB

_BATCH = 8 * MIB // HIT.itemsize * HIT.itemsize


class HitStore:
    """Addresses and counts only: what spills to disk holds no secret and no stamp."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_BATCH)  # noqa: SIM115
        self.empty = True
        self._unwanted: list[Callable[[Hits], NDArray[np.bool_]]] = []

    def add(self, hits: Hits) -> None:
        self._file.write(hits.tobytes())
        self.empty &= not len(hits)

    def leave_out(self, unwanted: Callable[[Hits], NDArray[np.bool_]]) -> None:
        self._unwanted.append(unwanted)

    def drain(self) -> Iterator[Hits]:
        """Batches, each sorted by address."""
        with self._file:
            self._file.seek(0)
            while data := self._file.read(_BATCH):
                hits = np.frombuffer(data, HIT)
                for unwanted in self._unwanted:
                    hits = hits[~unwanted(hits)]
                yield hits[sort_order(hits["address"])]
