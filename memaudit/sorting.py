"""NumPy's sorts by index, in their stable kind.

The default kind uses AVX2 gathers, which QEMU 7.2 emulates wrongly: in a guest, about every
third order comes out unsorted. `np.isin` and `np.unique(return_inverse=True)` rely on it too.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=np.generic)


def sort_order(values: NDArray[Any]) -> NDArray[np.intp]:
    return values.argsort(kind="stable")


def numbered(values: NDArray[T]) -> tuple[NDArray[T], NDArray[np.intp]]:
    """The distinct values, and for each of `values` its place among them."""
    distinct = np.unique(values)
    return distinct, np.searchsorted(distinct, values)


def among(values: NDArray[Any], pool: NDArray[Any]) -> NDArray[np.bool_]:
    pool = np.sort(pool)
    return np.searchsorted(pool, values, "right") > np.searchsorted(pool, values)
