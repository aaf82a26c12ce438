"""The constant-memory summary of a stream of events."""

import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.data import bottom_k
from zfit_relkde.data.chunks import Chunk
from zfit_relkde.utils import progress


def build_bottom_k_sample(chunks):
    accumulator = bottom_k.BottomKAccumulator(axis_count=1)
    for chunk in chunks:
        accumulator.add_chunk(chunk)
    return accumulator.flush()


def measure_peak_memory(chunk_count):
    """Return the peak allocation, in bytes, of estimating a density from `chunk_count` chunks of 100,000 events."""
    stream = (np.random.default_rng(seed).random(100_000) for seed in range(chunk_count))
    tracemalloc.start()
    try:
        rk.RelativeKDE(stream, obs=UNIT_INTERVAL)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_bottom_k_sample_counts_duplicates_regardless_of_order_and_chunks(rng, monkeypatch):
    monkeypatch.setattr(bottom_k, "MAX_UNIQUE_EVENTS", 100)
    values = np.repeat(rng.random(1000), 3)
    expected = build_bottom_k_sample([Chunk(values[None])])
    actual = build_bottom_k_sample(Chunk(rows[None]) for rows in np.array_split(rng.permutation(values), 37))
    assert actual.threshold == expected.threshold
    assert_array_equal(actual.points, expected.points)
    assert_array_equal(actual.weight_moments, np.full((3, 100), 3))


def test_bottom_k_sample_never_splits_a_group(rng, monkeypatch):
    monkeypatch.setattr(bottom_k, "MAX_UNIQUE_EVENTS", 100)
    groups = np.repeat(np.arange(200.0), 7)
    values = groups + rng.random(len(groups))
    sample = build_bottom_k_sample([Chunk(values[None], groups=groups)])
    _, group_sizes = np.unique(np.floor(sample.points[0]), return_counts=True)
    assert_array_equal(group_sizes, np.full(100 // 7, 7))


@pytest.mark.slow
def test_stream_uses_constant_memory_and_shows_progress_only_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(bottom_k, "MAX_UNIQUE_EVENTS", 50_000)
    baseline = measure_peak_memory(3)
    assert not capsys.readouterr().err

    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    assert measure_peak_memory(100) < baseline + 5e6  # the events take 80 MB
    assert not capsys.readouterr().err

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    measure_peak_memory(1)
    assert "Reading" in capsys.readouterr().err


def test_subsample_does_not_depend_on_the_chunks(rng):
    points = rng.random((1, 60_000))
    points[:, :25_000] = points[:, :25_000].round(3)
    subsamples = []
    for split_indices in ([], [100], [25_000]):
        accumulator = bottom_k.BottomKAccumulator(1, bottom_k.SUBSAMPLE_CAPACITY)
        for block in np.split(points, split_indices, axis=1):
            accumulator.add_chunk(Chunk(block))
        subsamples.append(accumulator.flush())
    expected = bottom_k.BottomKSample.from_chunk(Chunk(points), None).merge().to_subsample()
    for subsample in subsamples:
        assert subsample.threshold == expected.threshold
        assert np.array_equal(subsample.points, expected.points)
        assert np.array_equal(subsample.weight_moments, expected.weight_moments)
