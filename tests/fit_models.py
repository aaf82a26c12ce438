"""Models with templates, which several test files fit."""

import numpy as np
import zfit
from reference import UNIT_INTERVAL, draw_events, draw_sweighted_events, flat_density

import zfit_relkde as rk


def build_search(rng, space=UNIT_INTERVAL, signal_count=150, lower_limit=None):
    """Return a model, data and the signal yield. A negative `signal_count` removes events under the peak.

    The template has a fifth of the data's events, and so dominates the error.
    """
    yields = zfit.Parameter("signal", 100, lower_limit, stepsize=20), zfit.Parameter("background", 5000, stepsize=50)
    peak_position = 0.5 if space.obs == ("x",) else 1.2
    peak = rk.FormulaPDF(f"gaus(x, {peak_position}, 0.1)", obs=space, extended=yields[0])
    sample, background_events = (draw_events(space, lambda p: np.exp(-2 * p[:, 0]), n, rng) for n in (1000, 5000))
    template = rk.RelativeKDE(sample, obs=space, bandwidth=0.4, extended=yields[1])
    if signal_count >= 0:
        points = np.r_[background_events, peak.sample(signal_count).to_numpy()]
    else:
        points = background_events[np.abs(background_events[:, 0] - 0.5) > 0.015]
    return zfit.pdf.SumPDF([peak, template]), points, yields[0]


def build_unbinned_loss(model, points, space=UNIT_INTERVAL):
    return zfit.loss.ExtendedUnbinnedNLL(model, space.data(points))


def fit_template_model(rng, weighted=False):
    if weighted:
        points, weights = draw_sweighted_events(UNIT_INTERVAL, lambda p: 1.2 - p[:, 0], flat_density, 1500, rng)
    else:
        points = rng.beta(1, 2, 500)
        weights = None
    background_yield = zfit.Parameter("b", 3000, 0, 9000)
    template = rk.RelativeKDE(points, obs=UNIT_INTERVAL, weights=weights, bandwidth=0.3, extended=background_yield)
    peak = zfit.pdf.Gauss(0.5, 0.05, obs=UNIT_INTERVAL.space, extended=zfit.Parameter("s", 500, 0, 9000))
    model = zfit.pdf.SumPDF([peak, template])
    loss = zfit.loss.ExtendedUnbinnedNLL(model, model.sample())
    return rk.Minuit(tol=1e-5).minimize(loss)
