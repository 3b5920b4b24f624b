"""The fuzzers' own checks, on their seeds and on small mutations of them.

An input that has shown a fault is kept as a seed.
"""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS

# These start Git for each input, or make it long.
SLOW = {"refs", "config", "attributes", "objects", "globs", "gitmodules", "alternates", "lengths"}


@pytest.mark.parametrize("name", TARGETS)
def test_each_seed_and_damaged_seed_is_refused_or_safe(name):
    target, seeds = TARGETS[name]
    for seed in seeds:
        target(seed)

    @settings(max_examples=settings().max_examples // (5 if name in SLOW else 1))
    @given(data=st.data())
    def damaged(data):
        sample = bytearray(data.draw(st.sampled_from(seeds)))
        for _ in range(data.draw(st.integers(1, 3))):
            start = data.draw(st.integers(0, len(sample)))
            sample[start : start + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
        target(bytes(sample))

    damaged()
