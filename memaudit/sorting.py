"""Sorting and sets on arrays, in place of three NumPy functions.

The default kind of `argsort` uses AVX2 gathers, which QEMU 7.2 emulates wrongly: in a guest, about
every third order comes out unsorted. `isin` and `unique` rely on it too, and `unique` imports
`numpy.ma`, which costs time and overwrites evidence.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=np.generic)


def sort_order(values: NDArray[Any]) -> NDArray[np.intp]:
    return values.argsort(kind="stable")


def _leaders(ordered: NDArray[Any]) -> NDArray[np.bool_]:
    leads = np.ones(len(ordered), np.bool_)
    leads[1:] = ordered[1:] != ordered[:-1]
    return leads


def distinct(values: NDArray[T]) -> NDArray[T]:
    ordered = np.sort(values)
    return ordered[_leaders(ordered)]


def first_places(values: NDArray[Any]) -> NDArray[np.intp]:
    """Where each distinct value first occurs, from the lowest value up."""
    order = sort_order(values)
    return order[_leaders(values[order])]


def groups(keys: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each distinct key, with the ascending positions that hold it."""
    if len(keys) and (keys == keys[0]).all():
        yield int(keys[0]), np.arange(len(keys))
        return
    order = sort_order(keys)
    ordered = keys[order]
    firsts = np.flatnonzero(_leaders(ordered))
    edges = pairwise([*firsts.tolist(), len(keys)])
    for key, (first, stop) in zip(ordered[firsts].tolist(), edges, strict=True):
        yield key, order[first:stop]


def numbered(values: NDArray[T]) -> tuple[NDArray[T], NDArray[np.intp]]:
    """The distinct values, and for each of `values` its place among them."""
    kinds = distinct(values)
    return kinds, np.searchsorted(kinds, values)


def among(values: NDArray[Any], pool: NDArray[Any]) -> NDArray[np.bool_]:
    pool = np.sort(pool)
    return np.searchsorted(pool, values, "right") > np.searchsorted(pool, values)
