"""Owners within a running process: its mappings, freed heap chunks and dead stack."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from memaudit.capture.process import ProcessSource
from memaudit.errors import UnreadableError
from memaudit.linux.mappings import Mapping
from memaudit.owners import glibc
from memaudit.owners.holdings import Addresses
from memaudit.owners.ranged import RangedOwners
from memaudit.ranges import Range, merge, subtract
from memaudit.result import Owner, process_owner


class ProcessOwners(RangedOwners):
    def __init__(self, source: ProcessSource) -> None:
        super().__init__()
        self._source = source
        self._pid = source.pid or 0

    def holdings(self, starts: Addresses, ends: Addresses) -> RangedOwners:
        """Only the mappings that have hits are looked into."""
        return RangedOwners(
            [
                pair
                for mapping in self._source.mappings
                if np.ptp(starts.searchsorted(np.array([mapping.start, mapping.end], np.uint64)))
                for pair in self._divide(mapping)
            ]
        )

    def _divide(self, mapping: Mapping) -> Iterator[tuple[Range, Owner]]:
        path, released = mapping.path or None, None
        pointers = [
            each for each in self._source.stack_pointers if mapping.start <= each < mapping.end
        ]
        with suppress(UnreadableError):
            if pointers and (path is None or path == "[stack]"):
                path, released = "[stack]", [Range(mapping.start, min(pointers))]
            elif path == "[heap]" or (
                not path and glibc.is_thread_heap(mapping, self._source.read)
            ):
                released = glibc.free_chunks(mapping, self._source.read, of_thread=not path)
                path = "[heap]"
        in_use = None if released is None else True
        released = subtract(merge(released or []), [Range(mapping.end, 1 << 64)])
        for parts, allocated in ((subtract([mapping], released), in_use), (released, False)):
            for part in parts:
                name = self._source.process_name
                yield part, process_owner(name, self._pid, part.start, path, allocated)
