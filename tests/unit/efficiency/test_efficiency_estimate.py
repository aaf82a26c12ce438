"""Estimated efficiencies and their uncertainties, against the true efficiency."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import (
    D0_DECAY,
    DALITZ,
    DALITZ_REFERENCE_REGION,
    UNIT_INTERVAL,
    draw_events,
    flat_density,
)

import zfit_relkde as rk


def evaluate_true_efficiency(points):
    return 0.75 * np.exp(-0.25 * points[:, 0]) + 0.1 * points[:, 1]


def select_events(generated, efficiency_function, rng):
    return generated[rng.random(len(generated)) < efficiency_function(generated)]


def compute_rms_relative_error(actual, expected):
    return np.sqrt(np.mean((actual / expected - 1) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"bandwidth": 0.35}])
@pytest.mark.parametrize("denominator", ["sample", "weighted sample", "pdf", "none"])
def test_efficiency_with_a_veto_matches_the_truth_for_each_denominator(rng, denominator, options):
    def evaluate_resonant_density(points):
        return 0.3 + 1 / (1 + ((points[:, 0] - 1) / 0.05) ** 2)

    phase_space = DALITZ.veto_mass("ab", 0.98, 1.1)
    generated_density = flat_density if denominator == "none" else evaluate_resonant_density
    generated = draw_events(DALITZ, generated_density, 100_000, rng)
    frame = pd.DataFrame(generated, columns=["x", "y"])
    frame["passed"] = rng.random(100_000) < evaluate_true_efficiency(generated)
    frame["w"] = rng.exponential(1, 100_000)
    arguments = {
        "sample": {"generated": frame},
        "weighted sample": {"generated": frame, "weights": "w", "generated_weights": "w"},
        "pdf": {"generated": rk.FormulaPDF("0.3 + 1/(1 + ((x-1)/0.05)^2)", obs=DALITZ), "n_generated": 100_000},
        "none": {},
    }[denominator]
    efficiency = rk.Efficiency(frame, cut="passed", obs=phase_space, **arguments, **options)
    assert efficiency.is_absolute == (denominator != "none")

    points = draw_events(phase_space, flat_density, 20_000, rng)
    expected = evaluate_true_efficiency(points)
    if not efficiency.is_absolute:
        expected /= expected.mean()
    actual = efficiency(points)
    assert compute_rms_relative_error(actual, expected) < 0.02
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.008)


def test_absolute_efficiency_stays_between_zero_and_one(rng):
    generated = rng.uniform(0, 0.9, (20_000, 1))
    passed = select_events(generated, lambda points: np.clip((points[:, 0] - 0.2) / 0.2, 0, 1), rng)
    x = np.linspace(0, 1, 501)
    is_on_plateau = (x > 0.62) & (x < 0.88)
    approximation = rk.FormulaPDF("0.1+x", obs=UNIT_INTERVAL)
    for options in ({}, {"bandwidth": 0.02}, {"bandwidth": 0.2, "approximation": approximation}):
        values = rk.Efficiency(passed, generated, obs=UNIT_INTERVAL, **options)(x)
        assert np.all((values > 0) & (values <= 1))
        assert values[is_on_plateau].min() > 0.9


@pytest.mark.parametrize("denominator", ["sample", "smeared sample", "count", "none"])
@pytest.mark.slow
def test_uncertainty_matches_the_binomial_spread_of_toys(rng, denominator):
    options = {"smeared sample": {"independent": False}, "count": {"n_generated": 3000}}.get(denominator, {})

    def draw_samples():
        generated = rng.uniform(0, 1, (3000, 1))
        passed = select_events(generated, lambda points: 0.9 - 0.5 * points[:, 0], rng)
        if denominator == "smeared sample":
            passed = np.abs(passed + rng.normal(0, 0.003, passed.shape))
        return [passed, generated] if "sample" in denominator else [passed]

    def estimate_efficiency():
        return rk.Efficiency(*draw_samples(), obs=UNIT_INTERVAL, bandwidth=0.3, **options)

    efficiency = estimate_efficiency()
    x = np.linspace(0.05, 0.95, 7)
    toy_std = np.std([efficiency.rebuild(*draw_samples())(x) for _ in range(400)], axis=0)
    mean_uncertainty = np.mean([estimate_efficiency().uncertainty(x) for _ in range(4)], axis=0)
    assert_allclose(mean_uncertainty, toy_std, rtol=0.15)


@pytest.mark.slow
def test_fast_simulation_as_the_approximation_halves_the_error(rng):
    def evaluate_fast_efficiency(points):
        return 0.8 - 0.6 * np.exp(-((points[:, 1] - 0.7) ** 2) / 0.005)

    def evaluate_full_efficiency(points):
        return evaluate_fast_efficiency(points) * (1 - 0.2 * points[:, 0])

    fast_passed = select_events(draw_events(DALITZ, flat_density, 500_000, rng), evaluate_fast_efficiency, rng)
    fast_efficiency = rk.Efficiency(fast_passed, obs=DALITZ, bandwidth=(0.5, 0.03))
    passed = select_events(draw_events(DALITZ, flat_density, 5000, rng), evaluate_full_efficiency, rng)
    points = draw_events(DALITZ, flat_density, 2000, rng)

    def compute_error(approximation):
        efficiency = rk.Efficiency(passed, obs=DALITZ, n_generated=5000, approximation=approximation)
        return compute_rms_relative_error(efficiency(points), evaluate_full_efficiency(points))

    assert compute_error(fast_efficiency) < min(0.07, compute_error("flat") / 2)


def test_efficiency_converts_between_the_square_and_the_dalitz_plot(rng):
    square = DALITZ.square(("m", "t"))
    generated = rng.uniform(0, 1, (100_000, 2))
    dalitz_points = draw_events(DALITZ, flat_density, 500, rng)
    square_points = square.from_dalitz(dalitz_points)
    passed = select_events(generated, lambda points: evaluate_true_efficiency(square.to_dalitz(points)), rng)
    on_square = rk.Efficiency(passed, generated, obs=square, bandwidth=0.15)
    on_dalitz = on_square.on(DALITZ)

    assert_allclose(on_dalitz(dalitz_points), on_square(square_points), rtol=1e-12)
    assert_allclose(on_dalitz.on(square)(generated[:50]), on_square(generated[:50]), rtol=1e-7)
    dalitz_replica = on_dalitz.bootstrap(1, 3)[0]
    square_replica = on_square.bootstrap(1, 3)[0]
    assert_allclose(dalitz_replica(dalitz_points), square_replica(square_points), rtol=1e-12)
    assert compute_rms_relative_error(on_dalitz(dalitz_points), evaluate_true_efficiency(dalitz_points)) < 0.03

    nodes, weights = DALITZ_REFERENCE_REGION.build_rule()
    pdf = on_square.apply(rk.FormulaPDF("x", obs=DALITZ))
    assert pdf.pdf(nodes).numpy() @ weights == pytest.approx(1, abs=1e-5)

    vetoed_square = DALITZ.veto_mass("ab", 1, 1.2).square(("m", "t"))
    with pytest.raises(ValueError, match="same vetoes"):
        rk.Efficiency(generated, obs=vetoed_square, bandwidth=0.2).on(DALITZ)


def test_efficiency_on_a_folded_plot_accepts_points_of_either_half(rng):
    folded = rk.DalitzPhaseSpace(("x", "y"), **D0_DECAY, pairs=("ab", "ac"), symmetric="fold")
    points = draw_events(folded, flat_density, 2000, rng)
    efficiency = rk.Efficiency(points[::2], obs=folded, n_generated=2000, bandwidth=3)
    assert_allclose(efficiency(points[:, ::-1]), efficiency(points))
    assert efficiency(points).mean() == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"generated": [0.5]}, "More events passed .3. than were generated"),
        ({"n_generated": 2}, "More events passed"),
        ({"n_generated": -1}, "positive number"),
        ({"generated": [0.5] * 9, "n_generated": 9}, "gives the number of generated events itself"),
        ({"generated_weights": [1]}, "needs a `generated` sample"),
    ],
)
def test_invalid_denominator_raises_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        rk.Efficiency([0.1, 0.5, 0.9], obs=UNIT_INTERVAL, bandwidth=0.5, **arguments)


@pytest.mark.slow
def test_efficiency_is_one_without_uncertainty_if_all_events_pass(rng):
    events = rng.random(500)
    efficiency = rk.Efficiency(events, events, obs=UNIT_INTERVAL, bandwidth=0.2)
    assert_allclose(efficiency([0.1, 0.7]), 1, atol=1e-5)
    assert_allclose(efficiency.uncertainty([0.1, 0.7]), 0, atol=1e-5)
