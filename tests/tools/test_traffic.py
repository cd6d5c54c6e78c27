import numpy as np
import pytest

from bench.traffic.replay import checksum
from bench.traffic.stream import log_uniform
from bench.traffic.timings import Latencies, percentile, summarize


def test_percentiles_are_times_that_occurred():
    times = list(range(150, 0, -1))
    assert [percentile(times, percent) for percent in (50, 99, 100)] == [75, 149, 150]
    assert percentile([7], 50) == percentile([7], 99) == 7


def test_the_start_counts_in_the_cold_total_only():
    summary = summarize(100, [900, 4, 2, 6], [9, 1, 2, 3])
    assert summary.start_ms == 1000
    assert summary.cold == Latencies(total_ms=1012, p50_ms=4, p99_ms=6, worst_ms=6)
    assert summary.again == Latencies(total_ms=15, p50_ms=2, p99_ms=9, worst_ms=9)
    assert (summary.stalls, summary.worst_excess_ms) == (0, 0)


def test_a_stall_is_more_than_twice_the_repeat_plus_five():
    summary = summarize(0, [500, 25, 26, 300, 47], [1, 10, 10, 200, 1])
    assert (summary.stalls, summary.worst_excess_ms) == (2, 40)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_checksum_sees_a_last_bit_and_a_shape(dtype):
    values = np.random.default_rng(0).standard_normal((3, 50)).astype(dtype)
    nudged = values.copy()
    nudged[1, 7] = np.nextafter(nudged[1, 7], dtype(9))
    assert checksum({"y": values}) == checksum({"y": values.copy()})
    assert checksum({"y": values}) != checksum({"y": nudged})
    assert checksum({"y": values}) != checksum({"y": values.reshape(50, 3)})


def test_sizes_cover_their_range_and_are_mostly_small():
    random = np.random.default_rng(0)
    sizes = [log_uniform(random, 1, 32) for _ in range(2000)]
    assert set(sizes) == set(range(1, 33))
    assert np.median(sizes) < 8
