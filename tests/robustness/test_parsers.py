"""The fuzzer's targets, on a short seeded run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernel.mutations import damaged, memory_limit, seeded
from tests.robustness.targets import TARGETS


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.extended) if n == "foreign" else n for n in TARGETS],
)
def test_good_input_parses_and_damaged_input_at_worst_is_refused(name):
    target = TARGETS[name]
    seeds = target.seeds()
    for seed in seeds:
        target.parse(seed)

    @seeded
    @given(st.sampled_from(seeds).flatmap(damaged))
    def check(data):
        with memory_limit(128 << 20):
            target.run(data)

    check()
