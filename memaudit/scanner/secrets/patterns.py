"""Every form of every secret, end to end in one locked buffer."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from memaudit.arrays import Bytes, Positions, expand_runs
from memaudit.buffer import LockedBuffer
from memaudit.scanner.secrets.forms import forms
from memaudit.scanner.secrets.reading import Secret, Secrets
from memaudit.scanner.tally import FORMS
from memaudit.units import MIB

# Lets a word be read at any byte of a pattern, forwards and backwards.
_PADDING = 8
# Its text, 2 UTF-16, 2 UTF-32, 2 hex, 14 URL, 6 base64 and 4 JSON forms, at their longest.
_GROWTH = 1 + 2 * 2 + 2 * 4 + 2 * 2 + 14 * 3 + 6 * 2 + 4 * 6
# Memory is full of runs of one byte, so a long one in a secret is no evidence, in any form.
_LONG_RUN = re.compile(rb"(.)\1{7}", re.DOTALL)
_ENCODED_RUN = re.compile(rb"(.{1,4}?)\1{7,}", re.DOTALL)


class Pattern(NamedTuple):
    start: int
    size: int
    secret: int
    form: int
    fragment: int
    alignment: int


class Patterns:
    def __init__(self, secrets: Secrets) -> None:
        self.allocate = secrets.allocate
        memory = secrets.enter_context(LockedBuffer(_room_for(secrets.items)))
        self.buffer, self._file = memory.view, memory.file
        self._file.seek(_PADDING)
        self.items: list[Pattern] = []
        self._run_edges, self._run_totals = [0], [0]
        for index, secret in enumerate(secrets.items):
            self._add_forms(index, secret)
        self.bytes: Bytes = np.frombuffer(self.buffer, np.uint8)
        columns: list[Positions] = list(np.array(self.items, np.intp).T.copy())
        self.starts, self.sizes, self.secrets, self.forms, self.fragments, self.alignments = columns
        self.skips_runs = self.bytes_in_runs(self.starts, self.sizes) > 0
        """For each pattern, whether its long runs are left out of the search."""

    def _add_forms(self, index: int, secret: Secret) -> None:
        known: list[memoryview] = []
        has_run = _LONG_RUN.search(secret.value)
        for form in forms(secret):
            start = self._file.tell()
            size = sum(map(self._file.write, form.pieces))
            if (written := self.buffer[start : start + size]) in known:
                self._file.seek(start)
                continue
            known.append(written)
            number, fragment = FORMS.index(form.name), min(form.fragment, size)
            self.items.append(Pattern(start, size, index, number, fragment, form.alignment))
            for run in _ENCODED_RUN.finditer(self.buffer, start, start + size) if has_run else ():
                total = self._run_totals[-1]
                self._run_edges += run.span()
                self._run_totals += total, total + run.end() - run.start()

    def bytes_in_runs(self, positions: Positions, sizes: Positions | int) -> Positions:
        """How much of each of these stretches of the buffer lies in long runs."""
        in_runs_before = partial(np.interp, xp=self._run_edges, fp=self._run_totals)
        return np.asarray(in_runs_before(positions + sizes) - in_runs_before(positions), np.intp)

    def gram_positions(self, width: int, shorter_than: int = MIB, runs_up_to: int = 0) -> Positions:
        """Every place in the buffer where `width` bytes of one pattern start.

        A pattern's long runs are kept if they have no more than `runs_up_to` bytes in all.
        """
        chosen = self.sizes < shorter_than
        positions = expand_runs(self.starts[chosen], self.sizes[chosen] - width + 1)
        # Runs of 00 or FF fill most of memory, and say nothing.
        blank = ((self.bytes == 0) | (self.bytes == 0xFF))[positions]
        repeats = self.bytes[1:] == self.bytes[:-1]
        for offset in range(width - 1):
            blank &= repeats[positions + offset]
        if self.skips_runs.any():
            in_run = self.bytes_in_runs(positions, width) == width
            skips = self.skips_runs & (self.bytes_in_runs(self.starts, self.sizes) > runs_up_to)
            blank |= in_run & skips[self.pattern_at(positions)]
        return np.compress(~blank, positions)

    def pattern_at(self, positions: Positions) -> Positions:
        return np.searchsorted(self.starts, positions, "right") - 1


def _room_for(secrets: Sequence[Secret]) -> int:
    return _GROWTH * sum(len(each.value) for each in secrets) + 2 * _PADDING
