"""The fuzzers' own checks, on their seeds and on small mutations of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
@given(data=st.data())
def test_a_damaged_seed_is_refused_or_safe(name, data):
    target, seeds = TARGETS[name]
    sample = bytearray(data.draw(st.sampled_from(seeds)))
    for _ in range(data.draw(st.integers(0, 3))):
        start = data.draw(st.integers(0, len(sample)))
        sample[start : start + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
    target(bytes(sample))
