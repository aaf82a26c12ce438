"""Dask collections as sources."""

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import uproot
import zfit
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from reference import DALITZ

import zfit_relkde as rk

TEST_POINTS = np.array([[1.0, 1.0], [2.0, 0.5], [0.6, 1.2]])


@pytest.fixture(scope="module")
def dask_frame(frame):
    return dask.dataframe.from_pandas(frame, npartitions=7)


@pytest.mark.slow
def test_result_on_a_cluster_equals_the_local_result(frame, dask_frame, ntuple_directory, evaluate_kde):
    dask_array = dask.array.from_array(frame[["x", "y"]].to_numpy(), chunks=(700, 1))
    frame_with_forbidden_events = pd.concat(
        [frame, frame[:2].assign(y=9.0), frame, frame[:1].assign(y=9.0)], ignore_index=True
    )
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        for source, weights in [
            (dask_frame, "w"),
            (dask_frame, dask_frame.w),
            (dask_array, frame.w.to_numpy()),
            ({name: dask_frame[name] for name in "wyx"}, "w"),
            ([dask.dataframe.from_pandas(rows, 2) for rows in (frame[:900], frame[900:])], "w"),
            (rk.with_columns(dask_frame[["mev", "y", "w"]], x="(mev/1000)^2"), "w"),
            (uproot.dask(f"{ntuple_directory}/part_[02].root:dir/tree", library="np", step_size=400), "w"),
        ]:
            assert_allclose(evaluate_kde(source, weights), evaluate_kde(frame), rtol=1e-9)
        for estimator in (rk.RelativeKDE, rk.PolynomialPDF, rk.GEM):
            actual = estimator(dask_frame, obs=DALITZ, cut="n > 1").pdf(TEST_POINTS)
            expected = estimator(frame, obs=DALITZ, cut="n > 1").pdf(TEST_POINTS)
            assert_allclose(actual, expected, rtol=1e-6)
        with pytest.warns(rk.ForbiddenEventsWarning, match="3 of 6003"):
            assert DALITZ.data(dask.dataframe.from_pandas(frame_with_forbidden_events, 5)).num_entries == 6000


def test_missing_column_raises(dask_frame):
    with pytest.raises(ValueError, match="no column 'z'"):
        rk.RelativeKDE(dask_frame, obs=zfit.Space("z", 0, 1))
