"""Estimates from sidebands, with the `observed` argument."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import (
    UNIT_INTERVAL,
    compute_rms_difference,
    draw_events,
)

import zfit_relkde as rk

PLANE = UNIT_INTERVAL * zfit.Space("y", 0, 1)
X = np.linspace(0.05, 0.95, 10)


def fit_unbinned(model, data):
    return zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, data))


@pytest.mark.slow
def test_sidebands_interpolate_a_shifting_peak_across_the_gap(rng, tmp_path):
    def true_density(p):
        return np.exp(-p[:, 1]) * (0.5 + np.exp(-0.5 * ((p[:, 0] - 0.35 - 0.25 * p[:, 1]) / 0.08) ** 2))

    sample = draw_events(PLANE, true_density, 20_000, rng)
    signal_window = zfit.Space("y", 0.3, 0.7)
    rk.save(rk.RelativeKDE(sample, obs=PLANE, observed=PLANE.veto("y", 0.3, 0.7)), tmp_path / "background.rkde")
    pdf = rk.load(tmp_path / "background.rkde")
    gap_points = np.c_[X, 0 * X + 0.5]
    sideband_points = np.c_[X, 0 * X + 0.15]
    pooled = rk.RelativeKDE(sample[np.abs(sample[:, 1] - 0.5) > 0.2, 0], obs=UNIT_INTERVAL)
    pooled_error = compute_rms_difference(pooled.pdf(X), true_density(gap_points))
    assert compute_rms_difference(pdf.pdf(gap_points), true_density(gap_points)) < 0.5 * pooled_error
    gap_integral = float(pdf.integrate(UNIT_INTERVAL.space * signal_window)[0])
    assert gap_integral == pytest.approx(np.mean(np.abs(sample[:, 1] - 0.5) < 0.2), rel=0.05)
    gap_error, sideband_error = (
        np.mean(pdf.uncertainty(points) / pdf.pdf(points)) for points in (gap_points, sideband_points)
    )
    assert gap_error > sideband_error
    model = zfit.pdf.SumPDF(
        [zfit.pdf.Gauss(0.5, 0.1, obs=UNIT_INTERVAL.space), pdf.create_projection_pdf(obs="x", limits=signal_window)],
        zfit.Parameter("f", 0.2, 0, 1),
    )
    effects = rk.template_effects(fit_unbinned(model, model.sample(5000)))
    assert 0.003 < effects.params["f"]["template_error"] < 0.1
    assert "not estimated" in str(effects)


@pytest.mark.parametrize("options", [{}, {"bandwidth": 0.7}])
def test_events_outside_the_observed_region_are_dropped(rng, options):
    sample = np.r_[rng.random(20_000), rng.normal(0.1, 0.02, 5000)]
    pdf = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, observed=zfit.Space("x", 0.2, 1), **options)
    assert_allclose(pdf.pdf(X), 1, rtol=0.06)
