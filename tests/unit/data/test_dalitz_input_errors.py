"""Kinematically forbidden events on a Dalitz plot are dropped, or diagnosed as an error in the input."""

import numpy as np
import pytest
import zfit
from reference import D0_DECAY, DALITZ, draw_events, flat_density

import zfit_relkde as rk


def test_forbidden_events_are_excluded_from_the_likelihood(rng):
    plot = DALITZ.veto_mass("bc", 0.7, 0.8)
    events = np.vstack([draw_events(DALITZ, flat_density, 1000, rng), [[2.9, 1.8]] * 6, [[9.0, 1.0]]])
    with pytest.warns(rk.ForbiddenEventsWarning, match="7 of 1007 events") as records:
        data = plot.data(events)
    assert sum(record.category is rk.ForbiddenEventsWarning for record in records) == 1
    assert data.num_entries == plot.inside(events).sum() < 1000

    constant_pdf = rk.FormulaPDF("k", obs=plot, params=[zfit.Parameter("k", 1.0)])
    loss = zfit.loss.UnbinnedNLL(constant_pdf, data)
    assert float(loss.value()) == pytest.approx(int(data.num_entries) * np.log(plot.volume))


@pytest.mark.parametrize("estimator", [rk.RelativeKDE, rk.PolynomialPDF, rk.AdaptiveKDE, rk.ExactKDE])
@pytest.mark.parametrize("decay", [D0_DECAY, {"mother": 5.6196, "daughters": (1.8648, 0.9383, 0.1396)}])
@pytest.mark.parametrize(
    ("apply_error", "message"),
    [
        (np.sqrt, "masses instead of squared masses"),
        (lambda points: 1e6 * points, r"in MeV\^2, but the particle masses in GeV"),
        (lambda points: 1e3 * np.sqrt(points), "instead of squared masses, and are in MeV"),
        (lambda points: points[:, ::-1], "swapped"),
        (lambda points: 1.6 * points, "particle masses"),
    ],
)
def test_wrong_units_or_column_order_are_diagnosed(estimator, rng, decay, apply_error, message):
    plot = rk.DalitzPhaseSpace(("x", "y"), **decay)
    events = apply_error(draw_events(plot, flat_density, 2000, rng))
    with pytest.raises(ValueError, match=message):
        estimator(events, obs=plot)
    with pytest.raises(ValueError, match=message):
        plot.data(events)


@pytest.mark.parametrize("seed", range(30))
def test_sample_in_part_of_the_plot_is_accepted(seed):
    rng = np.random.default_rng(seed)
    center = draw_events(DALITZ, flat_density, 1, rng)
    widths = rng.uniform(0.02, 0.6, 2)
    for offsets in (rng.normal(size=(3000, 2)), rng.uniform(-1, 1, (3000, 2))):
        points = center + widths * offsets
        events = points[DALITZ.inside(points)]
        assert DALITZ.data(events).num_entries == len(events)


def test_outside_drop_accepts_many_forbidden_events(rng):
    events = rng.uniform([0.4, 0], [3, 2], (1000, 2))
    with pytest.warns(rk.ForbiddenEventsWarning):
        assert DALITZ.data(events, outside="drop").num_entries == DALITZ.inside(events).sum()
