"""When a spinner spins, on a clock that the test owns."""

import pytest

from checkfu_mount.runtime import spin


class Awaited:
    """Something that becomes ready some microseconds after each wait begins. A poll takes one."""

    def __init__(self, monkeypatch):
        self.now = self.ready_at = 0
        self.spinner = spin.Spinner()
        monkeypatch.setattr(spin, "perf_counter", lambda: self.now / 1e6)

    def poll(self, timeout):
        self.now += 1
        return [(0, 1)] if self.now >= self.ready_at else []

    def wait(self, delays):
        """For each wait, whether spinning saw its end. And the mean time spent."""
        start, seen = self.now, []
        for delay in delays:
            self.ready_at = self.now + delay
            seen.append(bool(self.spinner.ready_soon(self)))
        return seen, (self.now - start) / len(seen)


@pytest.fixture
def awaited(monkeypatch):
    return Awaited(monkeypatch)


def test_it_spins_through_a_run_of_quick_answers_with_a_few_slow_ones(awaited):
    delays = ([40] * 20 + [5000] * 2) * 100
    assert awaited.wait(delays)[0] == [delay == 40 for delay in delays]


@pytest.mark.parametrize("delays", [[5000], [40, 5000], [40, 40, 5000]])
def test_it_all_but_stops_while_too_many_spins_are_in_vain(awaited, delays):
    assert awaited.wait(delays * 10_000)[1] < 3


def test_it_starts_again_when_the_host_is_quiet(awaited):
    awaited.wait([5000] * 100_000)
    assert all(awaited.wait([40] * 3000)[0][-900:])
