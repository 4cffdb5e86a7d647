"""The range arithmetic, against one byte at a time."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from memaudit.owners.claims import Claim, Layer
from memaudit.owners.mappings import sort_by_holders
from memaudit.owners.physical import _joined, _windows
from memaudit.ranges import PAGE_SIZE
from memaudit.result import Owner
from tests.kernel.mutations import seeded

extents = st.lists(st.tuples(st.integers(0, 50), st.integers(0, 12)), max_size=6).map(
    lambda pairs: sorted((start, start + size) for start, size in pairs)
)


def layer(name, spans):
    owners = [Owner(kind="slab", label=f"{name} {number}") for number in range(len(spans))]
    return Layer.of(
        Claim.of_extents(owner, [span]) for owner, span in zip(owners, spans, strict=True)
    )


@seeded
@given(extents, extents)
def test_the_upper_layer_wins_and_then_the_earlier_claim(upper, lower):
    both = layer("upper", upper).over(layer("lower", lower))
    assert (both.starts < both.ends).all() and (both.ends[:-1] <= both.starts[1:]).all()
    for address in range(64):
        holders = (
            f"{name} {number}"
            for name, spans in (("upper", upper), ("lower", lower))
            for number, (start, end) in enumerate(spans)
            if start <= address < end
        )
        claim = both.claim_at(address)
        assert (claim and claim.owner.label) == next(holders, None)


@seeded
@given(
    extents, st.sampled_from([1000, PAGE_SIZE]), st.sampled_from([0, (1 << 30) - 25 * PAGE_SIZE])
)
def test_windows_give_each_touched_page_once(spans, scale, base):
    spans = [(base + start * scale, base + end * scale + 1) for start, end in spans]
    batches = _windows(*_joined(*np.array(spans, np.int64).reshape(-1, 2).T))
    expected = {
        p for start, end in spans for p in range(start // PAGE_SIZE, (end - 1) // PAGE_SIZE + 1)
    }
    assert [page for batch in batches for page in batch.tolist()] == sorted(expected)


@seeded
@given(st.lists(st.sets(st.integers(0, 9)), max_size=5))
def test_pages_are_sorted_by_exactly_who_maps_them(mapped):
    holding = [(name, np.array(sorted(rows), np.int64)) for name, rows in enumerate(mapped)]
    found = {row: names for names, rows in sort_by_holders(10, holding) for row in rows.tolist()}
    assert found == {r: [name for name, rows in enumerate(mapped) if r in rows] for r in range(10)}
