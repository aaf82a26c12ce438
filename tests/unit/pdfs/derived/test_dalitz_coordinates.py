"""Densities and efficiencies in other coordinates of the same Dalitz plot."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import (
    D0_DECAY,
    DALITZ,
    UNIT_INTERVAL,
    draw_events,
    flat_density,
)

import zfit_relkde as rk

SUM_OF_SQUARES = D0_DECAY["mother"] ** 2 + np.square(D0_DECAY["daughters"]).sum()


def build_efficiency(true_efficiency, rng, space=UNIT_INTERVAL, event_count=20_000, **options):
    generated = draw_events(space, flat_density, event_count, rng)
    passed = generated[rng.random(event_count) < true_efficiency(generated)]
    options = options or {"bandwidth": 0.2, "bins": 129}
    return rk.Efficiency(passed, generated, obs=space, **options)


def test_change_of_names_and_pairs_preserves_the_density(rng, tmp_path):
    dalitz = rk.DalitzPhaseSpace(("s", "t"), **D0_DECAY, pairs=("ab", "ac"))
    pdf = rk.FormulaPDF("x * exp(-y)", obs=DALITZ)
    points = draw_events(DALITZ, flat_density, 20, rng)
    transformed_points = np.c_[points[:, 0], SUM_OF_SQUARES - points.sum(axis=1)]
    conjugate_dalitz = rk.DalitzPhaseSpace(("s", "t"), **D0_DECAY, pairs=("ac", "ab"))
    rk.save(pdf.on(dalitz).on(conjugate_dalitz).rename(s="u"), tmp_path / "conjugate.rkde")
    for conjugate in (rk.load(tmp_path / "conjugate.rkde").pdf, rk.load_map(tmp_path / "conjugate.rkde")):
        assert_allclose(conjugate(transformed_points[:, ::-1]), pdf.pdf(points), rtol=1e-6)
    transformed_mean = pdf.on(dalitz).sample(20_000).to_numpy().mean(axis=0)[0]
    original_mean = pdf.sample(20_000).to_numpy().mean(axis=0)[0]
    assert_allclose(transformed_mean, original_mean, rtol=0.02)
    renamed = DALITZ.veto_mass("ac", 1, 1.1).rename(x="y", y="x")
    assert renamed == rk.DalitzPhaseSpace(("y", "x"), **D0_DECAY).veto_mass("ac", 1, 1.1)
    assert rk.ParametricPhaseSpace(UNIT_INTERVAL, "y", 0, "exp(x)").rename(x="u").volume == pytest.approx(np.e - 1)
    square = DALITZ.square(("m", "theta"))
    efficiency = build_efficiency(lambda p: 0.2 + 0.5 * p[:, 0], rng, square)
    assert_allclose(efficiency.on(dalitz)(transformed_points), efficiency(square.from_dalitz(points)), rtol=1e-6)


def test_square_plot_accepts_dalitz_columns(rng):
    square = DALITZ.square(("m", "theta"))
    points = draw_events(DALITZ, flat_density, 500, rng)
    with pytest.warns(rk.ForbiddenEventsWarning, match="1 of 501"):
        data = square.data({"x": np.r_[points[:, 0], 2.9], "y": np.r_[points[:, 1], 1.8]})
    assert_allclose(data.to_numpy(), square.from_dalitz(points))
    efficiency = rk.Efficiency(DALITZ.data(points), obs=square, bandwidth=0.5)
    assert_allclose(efficiency(DALITZ.data(points)), efficiency(data))
