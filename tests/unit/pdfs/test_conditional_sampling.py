"""`sample_conditional` against the conditional distributions."""

import numpy as np
import pandas as pd
import pytest
import zfit
from numpy.testing import assert_array_equal
from reference import (
    DALITZ,
    compute_dalitz_limits,
    draw_events,
)
from scipy.stats import kstest

import zfit_relkde as rk


@pytest.mark.slow
def test_conditional_samples_follow_the_cdf_in_four_dimensions(rng):
    region = zfit.Space(["p", "eta", "n", "pid"], lower=[0] * 4, upper=[1] * 4)
    pdf = rk.GridPDF.from_pdf(
        rk.FormulaPDF("exp(-6*n) * (0.01 + gaus(pid, 0.2 + 0.5*p*eta, 0.1))", obs=region), bins=21
    )
    given = pd.DataFrame(rng.random((30_000, 4)), columns=["n", "p", "other", "eta"])
    sampled = pdf.sample_conditional(given, seed=1)
    assert sampled.obs == ("pid",)
    assert_array_equal(pdf.sample_conditional(given.assign(pid=0), obs="pid", seed=1).to_numpy(), sampled.to_numpy())
    nodes = np.linspace(0, 1, 101)
    rows = np.column_stack([np.repeat(given[["p", "eta", "n"]].to_numpy(), 101, axis=0), np.tile(nodes, 30_000)])
    values = pdf.pdf(rows).numpy().reshape(-1, 101)
    cumulative = np.column_stack([0 * values[:, 0], np.cumsum(values[:, 1:] + values[:, :-1], axis=1)])
    ranks = [np.interp(x, nodes, cdf / cdf[-1]) for x, cdf in zip(sampled.to_numpy()[:, 0], cumulative, strict=True)]
    assert kstest(ranks, "uniform").pvalue > 1e-3


def test_conditional_samples_are_valid_at_the_corners_and_in_the_tails(rng):
    pdf = rk.RelativeKDE(draw_events(DALITZ, lambda p: p[:, 0] < 1, 2000, rng), obs=DALITZ, bandwidth=0.1)
    x = np.repeat([0.636**2 + 1e-5, 1.12, 2.0, 1.7256**2 - 1e-5], 1500)
    y = pdf.sample_conditional({"x": x}, seed=0).to_numpy()[:, 0]
    lower, upper = compute_dalitz_limits(x)
    assert DALITZ.inside(np.column_stack([x, y])).all()
    assert kstest(((y - lower) / (upper - lower))[3000:], "uniform").pvalue > 1e-3
    for given, message in [({"x": [9.0]}, "1 of the given rows"), ({"z": [1.0]}, "must have columns")]:
        with pytest.raises(ValueError, match=message):
            pdf.sample_conditional(given)
