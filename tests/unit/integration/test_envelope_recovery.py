"""Rejection sampling with an envelope that is too low."""

import numpy as np
import pytest
from reference import compute_p_value
from scipy.stats import norm

import zfit_relkde as rk
from zfit_relkde.integration.rejection import Envelope, sample_by_rejection


def test_sampling_recovers_from_an_envelope_that_misses_a_peak(rng):
    def evaluate_density(columns):
        return 1 + 50 * np.exp(-0.5 * ((columns["x"] - 0.4) / 0.002) ** 2)

    envelope = Envelope({"x": np.linspace(0, 1, 5)}, np.full((1, 4), 1.1), 1.0)
    edges = np.array([0, 0.39, 0.398, 0.4, 0.402, 0.41, 1])
    expected = np.diff(edges + 50 * 0.002 * np.sqrt(2 * np.pi) * norm.cdf(edges, 0.4, 0.002))
    counts, _ = np.histogram(sample_by_rejection(evaluate_density, envelope, 300_000, rng)["x"], edges)
    assert compute_p_value(counts, expected) > 1e-3


@pytest.mark.parametrize("peak_index", [4321, 7000])
def test_narrow_peak_of_a_fine_table_is_sampled(peak_index):
    values = np.zeros((20_001, 3))
    values[:2000] = 1
    values[peak_index : peak_index + 5] = 400
    pdf = rk.GridPDF(values, obs=rk.OneDimPhaseSpace("x", 0, 1) * rk.OneDimPhaseSpace("y", 0, 1))
    assert np.mean(pdf.sample(4000).to_numpy()[:, 0] > 0.15) == pytest.approx(0.5, abs=0.03)
