"""Histograms passed as samples."""

import hist
import numpy as np
import pytest
from reference import UNIT_INTERVAL

import zfit_relkde as rk

X = (np.arange(1000) + 0.5) / 1000


def test_numpy_histogram_is_accepted_as_a_sample(rng):
    sample = rng.beta(1, 4, 5000)
    data = UNIT_INTERVAL.data(np.histogram(sample, 20, (0, 1)))
    assert data.to_numpy().mean() == pytest.approx(sample.mean(), abs=2e-3)


@pytest.mark.parametrize(
    ("histogram", "message"),
    [
        (hist.Hist.new.IntCat([3, 1], name="x").Double().fill([1, 3]), "categories"),
        (hist.Hist.new.StrCat(["a"], name="x").Double().fill(["a"]), "categories"),
        (hist.Hist.new.Reg(4, 0, 1).Mean().fill(X, sample=X), "profile"),
        (hist.Hist.new.Reg(4, 0, 1).Double().fill(X, weight=2), "no errors"),
        (np.histogram(X, 7, (0, 1), weights=X), "no errors"),
    ],
)
def test_histograms_without_event_counts_are_rejected(histogram, message):
    with pytest.raises(ValueError, match=message):
        rk.RelativeKDE(histogram, obs=UNIT_INTERVAL)


@pytest.mark.parametrize(
    ("scaled_bins", "factor"),
    [
        (slice(8), 0),
        (slice(8), -1),
        (slice(7, 8), 1e4),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(slice(8), 1e-12), (slice(None), 0)]),
    ],
)
def test_contents_are_kept_whatever_the_variances(rng, scaled_bins, factor):
    histogram = hist.Hist.new.Reg(20, 0, 1, name="x").Weight().fill(rng.normal(0.4, 0.1, 2000), weight=0.3)
    histogram.view().variance[scaled_bins] *= factor
    expected = np.cumsum(histogram.values()) / histogram.values().sum()
    # A given bandwidth, because a selected one rightly smooths over a bin with a huge error.
    pdf = rk.RelativeKDE(histogram, obs=UNIT_INTERVAL, bandwidth=0.02 if factor > 1 else None)
    assert pdf.cdf(histogram.axes[0].edges[1:]) == pytest.approx(expected, abs=0.015)
