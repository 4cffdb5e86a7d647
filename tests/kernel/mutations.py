"""Damaged copies of good input, and the bounds that a parser must keep on them."""

import tracemalloc
from contextlib import contextmanager

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@st.composite
def damaged(draw, data):
    copy = bytearray(data)
    patches = st.sampled_from([b"\0", b"\xff", b"\xff" * 4, b"\x80", b"\1\0\0\0"]) | st.binary(
        max_size=4
    )
    for at, patch in draw(st.lists(st.tuples(st.integers(0, len(data)), patches), max_size=6)):
        copy[at : at + len(patch)] = patch
    return bytes(copy[: draw(st.just(len(data)) | st.integers(0, len(data)))])


@contextmanager
def memory_limit(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()
