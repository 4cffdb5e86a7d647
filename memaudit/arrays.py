"""Array idioms that NumPy has no name for."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Positions = NDArray[np.intp]


def expand_runs(firsts: Positions, counts: Positions) -> Positions:
    """[3, 9], [2, 3] gives [3, 4, 9, 10, 11]."""
    expanded: Positions = np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    expanded += np.arange(len(expanded))
    return expanded


def words_at_every_byte(data: Bytes) -> NDArray[np.uint64]:
    """A view whose item N is the 8 bytes from N on."""
    return np.ndarray(max(len(data) - 7, 0), "<u8", data, strides=(1,))


def is_blank(values: Bytes | NDArray[np.uint64]) -> bool:
    """Whether all are zero, as much of RAM is. Other memory rarely costs more than a glance."""
    return not (values[0] or values[-1] or values[len(values) // 2] or values.max())


def runs_between(breaks: NDArray[np.bool_]) -> tuple[Positions, Positions]:
    """The first index and the length of each run, given where one item does not lead on."""
    edges = np.concatenate(([0], np.flatnonzero(breaks) + 1, [len(breaks) + 1]))
    return edges[:-1], np.diff(edges)
