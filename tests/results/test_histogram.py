"""The histogram against two oracles: numpy on the raw values, and HdrHistogram."""

import numpy as np
import pytest
from hdrh.histogram import HdrHistogram
from hypothesis import given, settings
from hypothesis import strategies as st

from socklab.results.histogram import Histogram, buckets_of

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
delays = st.lists(st.integers(0, 2**62), min_size=1, max_size=200)
FEWEST = {50: 2, 90: 10, 99: 100, 99.9: 1000}


@st.composite
def heavy_tailed(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    scale = draw(st.sampled_from([30, 900, 20_000, 5_000_000]))
    return np.minimum(scale * (1 + rng.pareto(1.3, draw(st.integers(1001, 3000)))), 10**11).astype(np.int64)


@seeded
@given(heavy_tailed() | delays.map(np.array))
def test_percentiles_are_within_half_a_percent_of_numpy(values):
    histogram = Histogram.of(values)
    for percent, fewest in FEWEST.items():
        ours = histogram.percentile_ns(percent)
        if len(values) < fewest:
            assert ours is None
        else:
            # The nudge keeps numpy's floating-point rank from stepping over an exact one.
            exact = np.percentile(values, percent - 1e-9, method="inverted_cdf")
            assert ours == pytest.approx(exact, rel=0.005)
            assert histogram.percentile_ns(percent, interpolated=True) == pytest.approx(exact, rel=0.008)


def test_interpolation_resolves_far_less_than_a_bucket():
    values = np.random.default_rng(1).lognormal(np.log(8300), 0.03, 100_000)
    for factor in np.linspace(1, 1.008, 9):
        histogram, exact = Histogram.of(values * factor), np.median(values * factor)
        assert histogram.percentile_ns(50, interpolated=True) == pytest.approx(exact, rel=0.0005)
        assert histogram.share_below(exact) == pytest.approx(0.5, abs=0.003)
    assert Histogram.of([8300] * 10).percentile_ns(50, interpolated=True) == 8300


@settings(seeded, max_examples=15)
@given(heavy_tailed())
def test_percentiles_agree_with_hdrhistogram(values):
    values = values[: len(values) // 1000 * 1000]  # whole ranks: the two round a fractional one differently
    oracle = HdrHistogram(1, 10**11, 3)
    for value in values.tolist():
        oracle.record_value(value)
    for percent in FEWEST:
        expected = oracle.get_value_at_percentile(percent)
        assert Histogram.of(values).percentile_ns(percent) == pytest.approx(expected, rel=0.006)


@seeded
@given(st.lists(delays, min_size=1, max_size=5))
def test_merging_equals_recording_everything_in_one(parts):
    merged = Histogram.merged(map(Histogram.of, [*parts, []]))
    whole = Histogram.of([value for part in parts for value in part])
    assert merged.buckets.tolist() == whole.buckets.tolist()
    assert merged.counts.tolist() == whole.counts.tolist()
    assert (merged.min_ns, merged.max_ns) == (whole.min_ns, whole.max_ns)
    assert merged.mean_ns == pytest.approx(whole.mean_ns)


@seeded
@given(st.integers(0, 2**63 - 1))
def test_a_value_lies_within_its_bucket(value):
    (low,), (high,) = Histogram.of([value]).bounds_ns()
    assert low <= value <= high
    assert Histogram.of([low, high]).counts.tolist() == [2]


def test_five_billion_samples_and_a_five_second_round_trip_merge_correctly():
    billion = Histogram(Histogram.of([100]).buckets, np.array([10**9]), 100, 100, 1e11)
    merged = Histogram.merged([*[billion] * 5, Histogram.of([5 * 10**9])])
    assert merged.count == 5 * 10**9 + 1
    assert merged.percentile_ns(99.9) == 100
    assert merged.max_ns == 5 * 10**9
    assert merged.mean_ns == pytest.approx(101)


def test_an_empty_histogram_has_no_figures():
    empty = Histogram.merged([])
    assert (empty.count, empty.mean_ns, empty.percentile_ns(50)) == (0, None, None)


def test_a_stored_lower_bound_gives_back_its_bucket():
    every = np.arange(Histogram.of([2**63 - 1]).buckets[0] + 1)
    lows, _ = Histogram(every, every, 0, 0, 0.0).bounds_ns()
    assert buckets_of(lows).tolist() == every.tolist()
