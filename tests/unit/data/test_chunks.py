"""Joining chunks and totals keeps all that they hold."""

from dataclasses import replace

import numpy as np
import pytest

from zfit_relkde.data.binned_sample import SampleTotals
from zfit_relkde.data.chunks import Chunk, concatenate_chunks

POINTS = np.array([[0.1, 0.2]])


def test_concatenation_keeps_variances_and_fixed_folds():
    folds = np.array([3, 4])
    weighted = Chunk(POINTS, np.array([2.0, -1.0]), variances=np.array([5.0, 6.0]), fixed_folds=folds)
    chunk = concatenate_chunks([weighted, Chunk(POINTS[:, :0]), Chunk(POINTS, fixed_folds=folds)])
    assert chunk.weights.tolist() == [2, -1, 1, 1]
    assert chunk.variances.tolist() == [5, 6, 1, 1]
    assert chunk.fixed_folds.tolist() == [3, 4, 3, 4]
    with pytest.raises(ValueError, match="fixed_folds"):
        concatenate_chunks([weighted, Chunk(POINTS)])


def test_sum_of_totals_keeps_the_subsampling_factor():
    subsample = replace(SampleTotals.from_chunk(Chunk(POINTS, np.full(2, 10.0))), subsampling_factor=10)
    totals = SampleTotals() + subsample + SampleTotals.from_chunk(Chunk(POINTS))
    assert totals.effective_event_count * totals.subsampling_factor == pytest.approx(22)
