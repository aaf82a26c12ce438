"""How the estimators use, report and reuse automatically selected settings."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import D0_DECAY, DALITZ, UNIT_INTERVAL, compute_rms_difference, draw_events
from scipy import stats

import zfit_relkde as rk

LINE_POINTS = (np.arange(2000)[:, None] + 0.5) / 2000


def evaluate_third_pair_resonance(points):
    third_squared_mass = D0_DECAY["mother"] ** 2 + np.square(D0_DECAY["daughters"]).sum() - points.sum(axis=1)
    return np.exp(-0.5 * points[:, 1]) + 2 / (1 + ((third_squared_mass - 1.2) / 0.06) ** 2)


@pytest.mark.slow
def test_selection_is_deterministic_reported_and_reusable(rng):
    sample, other_sample, points = (
        draw_events(DALITZ, evaluate_third_pair_resonance, count, rng) for count in (5000, 5000, 500)
    )
    pdf = rk.RelativeKDE(sample, obs=DALITZ)
    values = pdf.pdf(points).numpy()
    assert_array_equal(rk.RelativeKDE(sample, obs=DALITZ).pdf(points), values)
    assert_allclose(rk.RelativeKDE(sample[::-1], obs=DALITZ).pdf(points), values, rtol=1e-6)
    assert_allclose(pdf.rebuild(sample).pdf(points), values, rtol=1e-9)

    rebuilt = pdf.rebuild(other_sample)
    assert rebuilt.settings == pdf.settings
    assert 0.01 < compute_rms_difference(rebuilt.pdf(points), values) < 0.15
    assert_array_equal(rk.RelativeKDE(other_sample, obs=DALITZ, **pdf.settings).pdf(points), rebuilt.pdf(points))

    assert all(fragment in repr(pdf) for fragment in ("bandwidth=(", "approximation=fitted(", "terms", "bins=("))
    peak_location = re.search(r"peak\(m2\(ac\) at ([\d.]+)", pdf.settings["approximation"].describe())[1]
    assert float(peak_location) == pytest.approx(1.2, abs=0.02)
    with pytest.raises(ValueError, match="other variables or ranges"):
        rk.RelativeKDE([0.5], obs=UNIT_INTERVAL, approximation=pdf.settings["approximation"])


@pytest.mark.parametrize("estimator", [rk.RelativeKDE, rk.AdaptiveKDE, rk.PolynomialPDF])
def test_sample_is_read_once(rng, estimator):
    chunks = [rng.beta(2, 3, 500) for _ in range(4)]
    from_iterator = estimator(iter(chunks), obs=UNIT_INTERVAL)
    from_array = estimator(np.concatenate(chunks), obs=UNIT_INTERVAL)
    assert_allclose(from_iterator.pdf(LINE_POINTS), from_array.pdf(LINE_POINTS), rtol=1e-6)


@pytest.mark.slow
def test_subsampled_stream_does_not_depend_on_its_chunks(rng, monkeypatch):
    monkeypatch.setattr("zfit_relkde.data.bottom_k.MAX_UNIQUE_EVENTS", 20_000)
    sample = rng.permutation(np.r_[rng.normal(0.3, 1e-4, 30_000), rng.random(70_000)])
    points = np.array([0.1, 0.3, 0.8])
    pdf = rk.RelativeKDE(iter(np.array_split(sample, 3)), obs=UNIT_INTERVAL)
    reversed_pdf = rk.RelativeKDE(iter(np.array_split(sample[::-1], 17)), obs=UNIT_INTERVAL)
    assert_allclose(pdf.pdf(points), reversed_pdf.pdf(points), rtol=1e-6)
    assert_allclose(pdf.pdf(points), 0.7 + 0.3 * stats.norm.pdf(points, 0.3, 1e-4), rtol=0.05)


def test_user_approximation_is_retained_and_widens_the_kernel(rng):
    sample = np.r_[rng.normal(0.4, 0.01, 3000), rng.uniform(0, 1, 7000)]
    approximation = rk.FormulaPDF("0.7 + 12 * gaus(x, 0.4, 0.01)", obs=UNIT_INTERVAL)
    plain = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, approximation="flat")
    relative = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, approximation=approximation)
    assert relative.settings["approximation"] is approximation
    assert plain.bandwidth[0] < 0.015 < 0.3 < relative.bandwidth[0]


def test_bandwidth_over_a_flat_approximation_is_near_the_optimum(rng):
    """For a Gaussian, the Epanechnikov half-width of minimum squared error is 2.34 sigma N^(-1/5)."""
    bandwidths = [
        rk.RelativeKDE(rng.normal(0.5, 0.08, 20_000), obs=UNIT_INTERVAL, approximation="flat").bandwidth
        for _ in range(9)
    ]
    assert np.median(bandwidths) == pytest.approx(2.34 * 0.08 * 20_000**-0.2, rel=0.25)


def test_no_peak_is_narrower_than_min_width(rng):
    sample = np.r_[rng.normal(0.5, 0.002, 2000), rng.random(8000)]
    pdf = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, min_width=0.02)
    assert np.max(pdf.pdf(np.linspace(0, 1, 2001))) == pytest.approx(0.8 + 0.2 * stats.norm.pdf(0, 0, 0.02), rel=0.15)
    with pytest.raises(ValueError, match="min_width"):
        rk.RelativeKDE(sample, obs=UNIT_INTERVAL, min_width=-1)


def test_nine_dimensions_are_rejected_before_the_sample_is_read():
    def raise_on_read():
        raise AssertionError
        yield

    space = rk.CombinedPhaseSpace(*(rk.OneDimPhaseSpace(f"v{index}", 0, 1) for index in range(9)))
    with pytest.raises(ValueError, match="8 variables at most"):
        rk.RelativeKDE(raise_on_read(), obs=space)


def test_description_states_the_sample_and_the_method(rng):
    sample = np.r_[rng.normal(0.4, 0.01, 3000), rng.random(7000)]
    text = rk.RelativeKDE(sample, obs=UNIT_INTERVAL).describe()
    assert all(
        fragment in text for fragment in ("10,000 events", "Gaussian peaks", "Poluektov", "chosen automatically")
    )
    morphed = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.5).morph(shift=0.1)
    assert f"standard deviation of {0.5 / 5**0.5:.3g} in x" in morphed.describe()
    efficiency = rk.Efficiency(sample[::2], sample, obs=UNIT_INTERVAL, bandwidth=1)
    assert "that passed, relative to 10,000 events" in efficiency.describe()
