"""Estimators avoid the failure modes that users of other density estimators have reported."""

import numpy as np
import pytest
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose
from reference import (
    D0_DECAY,
    DALITZ,
    DALITZ_REFERENCE_REGION,
    UNIT_INTERVAL,
    ReferenceRegion,
    compute_dalitz_limits,
    draw_events,
    flat_density,
)

import zfit_relkde as rk

UNIT_POINTS = np.linspace(0, 1, 201)
UNIT_RULE = ReferenceRegion([(0, 1)]).build_rule()


@pytest.fixture(
    params=[rk.RelativeKDE, rk.PolynomialPDF, rk.AdaptiveKDE, rk.ExactKDE], ids=lambda estimator: estimator.__name__
)
def estimator(request):
    return request.param


@pytest.fixture
def uniform_sample(rng):
    return rng.uniform(0, 1, 2000)


def get_fixed_smoothing(estimator, bandwidth):
    """Return the options that turn off the automatic selection of the smoothing of `estimator`."""
    return {"degree": 6} if estimator is rk.PolynomialPDF else {"bandwidth": bandwidth}


def integrate_pdf(pdf, rule=UNIT_RULE):
    nodes, weights = rule
    return pdf.pdf(nodes).numpy() @ weights


def test_uniform_sample_has_no_boundary_bias(estimator, uniform_sample):
    assert_allclose(estimator(uniform_sample, obs=UNIT_INTERVAL).pdf(UNIT_POINTS), 1, atol=0.15)


@pytest.mark.slow
def test_uniform_dalitz_plot_has_no_bias_at_edges_or_corners(estimator, rng):
    pdf = estimator(draw_events(DALITZ, flat_density, 20_000, rng), obs=DALITZ)
    x = np.linspace(0.636**2 + 1e-6, 1.7256**2 - 1e-6, 200)
    lower, upper = compute_dalitz_limits(x)
    for y in (lower + 1e-9, upper - 1e-9):
        assert_allclose(pdf.pdf(np.column_stack([x, y])) * DALITZ.volume, 1, atol=0.15)


def test_negative_weights_do_not_bias_the_estimate(estimator, uniform_sample):
    weights = np.where(np.arange(2000) % 5, 1, -0.5)
    assert_allclose(estimator(uniform_sample, obs=UNIT_INTERVAL, weights=weights).pdf(UNIT_POINTS), 1, atol=0.2)


def test_negative_interval_is_floored_and_reported(estimator, uniform_sample):
    with pytest.warns(rk.NegativeDensityWarning, match=r"by [456]\d\.\d% of its integral") as records:
        pdf = estimator(uniform_sample, obs=UNIT_INTERVAL, weights=8 * uniform_sample - 3)
    assert [record.filename for record in records if record.category is rk.NegativeDensityWarning] == [__file__]
    values = pdf.pdf(UNIT_POINTS).numpy()
    assert np.all(np.isfinite(values) & (values > 0))
    assert integrate_pdf(pdf) == pytest.approx(1, abs=1e-4)


@pytest.mark.filterwarnings("ignore:__add__:DeprecationWarning")  # zfit deprecates unions, but users still pass them
@pytest.mark.parametrize("as_zfit_union", [False, True])
def test_estimate_is_zero_in_a_veto_and_unbiased_next_to_it(estimator, rng, as_zfit_union):
    obs = zfit.Space("x", 0, 0.25) + zfit.Space("x", 0.75, 1) if as_zfit_union else UNIT_INTERVAL.veto("x", 0.25, 0.75)
    pdf = estimator(rng.exponential(1, 200_000), obs=obs)
    assert integrate_pdf(pdf, ReferenceRegion([(0, 0.25), (0.75, 1)]).build_rule()) == pytest.approx(1, abs=1e-4)
    assert not pdf.pdf([0.2501, 0.5, 0.7499]).numpy().any()
    adjacent_points = np.array([0.24, 0.25, 0.75, 0.76])
    normalization = 1 - np.exp(-0.25) + np.exp(-0.75) - np.exp(-1)
    assert_allclose(pdf.pdf(adjacent_points), np.exp(-adjacent_points) / normalization, rtol=0.06)


def test_create_extended_keeps_the_norm(estimator, uniform_sample):
    pdf = estimator(uniform_sample**2, obs=UNIT_INTERVAL, norm=zfit.Space("x", 0.2, 0.6), label="custom")
    extended_pdf = pdf.create_extended(50.0)
    assert (extended_pdf.space, extended_pdf.norm, extended_pdf.label) == (pdf.space, pdf.norm, "custom")
    assert_allclose(extended_pdf.ext_pdf(UNIT_POINTS), 50 * pdf.pdf(UNIT_POINTS), rtol=1e-12)
    assert extended_pdf.integrate((0.2, 0.6)).numpy() == pytest.approx([1])


@pytest.mark.slow
def test_integrals_are_additive_for_limits_between_grid_nodes(estimator, rng):
    sample = draw_events(DALITZ, lambda points: points[:, 0], 3000, rng)
    pdf = estimator(sample, obs=DALITZ, **get_fixed_smoothing(estimator, 0.3))
    boxes = [(x, y) for x in [(0, 1.2345), (1.2345, 3)] for y in [(0, 0.6789), (0.6789, 2)]]
    integrals = [pdf.integrate(zfit.Space("x", *x) * zfit.Space("y", *y)).numpy()[0] for x, y in boxes]
    # An exact kernel sum has kinks that do not lie on panel edges.
    assert sum(integrals) == pytest.approx(1, abs=2e-5 if estimator is rk.ExactKDE else 1e-6)
    expected = [integrate_pdf(pdf, DALITZ_REFERENCE_REGION.build_rule(box)) for box in boxes]
    assert_allclose(integrals, expected, atol=2e-5)


def test_bandwidth_below_the_grid_spacing_warns(uniform_sample):
    with pytest.warns(rk.ResolutionWarning, match="bandwidth 0.01 on 'x' is below the grid spacing 0.05"):
        pdf = rk.RelativeKDE(uniform_sample, obs=UNIT_INTERVAL, bandwidth=0.01, bins=21)
    assert integrate_pdf(pdf) == pytest.approx(1, abs=1e-5)


@pytest.mark.filterwarnings("ignore::zfit_relkde.NegativeDensityWarning")
@pytest.mark.parametrize("auto_selected", [False, True])
def test_round_off_gives_no_negative_values(estimator, auto_selected):
    options = {} if auto_selected else get_fixed_smoothing(estimator, 0.05)
    pdf = estimator([0, 0, 0, 1], obs=UNIT_INTERVAL, **options)
    assert np.all(pdf.pdf(UNIT_POINTS) > 0)
    assert integrate_pdf(pdf) == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_estimate_does_not_depend_on_units(estimator, rng):
    sample = draw_events(DALITZ, lambda points: np.exp(-points[:, 0]) + 0.2, 3000, rng)
    plot_in_mev = rk.DalitzPhaseSpace(
        ("x", "y"), mother=1e3 * D0_DECAY["mother"], daughters=1e3 * np.array(D0_DECAY["daughters"])
    )
    values_in_mev = estimator(1e6 * sample, obs=plot_in_mev).pdf(1e6 * sample)
    assert_allclose(values_in_mev * 1e12, estimator(sample, obs=DALITZ).pdf(sample), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::zfit_relkde.RelKDEWarning")
@pytest.mark.parametrize(
    "make_columns",
    [lambda u: (u, u), lambda u: (u, 0 * u + 0.3), lambda u: (0 * u, 0 * u + 0.3)],
    ids=["collinear", "constant_column", "single_point"],
)
@pytest.mark.parametrize("estimator", [rk.RelativeKDE, rk.AdaptiveKDE, rk.PolynomialPDF])
def test_degenerate_sample_gives_a_positive_normalized_density(estimator, uniform_sample, rng, make_columns):
    pdf = estimator(np.column_stack(make_columns(uniform_sample)), obs=UNIT_INTERVAL * zfit.Space("y", 0, 1))
    values = pdf.pdf(rng.uniform(0, 1, (2000, 2))).numpy()
    assert np.all(np.isfinite(values) & (values > 0))
    rule = ReferenceRegion([(0, 1)], (lambda _: (0, 1),), (1000, 6000)).build_rule()
    assert integrate_pdf(pdf, rule) == pytest.approx(1, abs=1e-3)


def test_peak_at_the_limits_of_a_periodic_axis_is_continuous(estimator, rng):
    sample = rng.vonmises(np.pi, 2, 5000)
    options = get_fixed_smoothing(estimator, 0.5)
    pdf = estimator(sample, obs=ANGLE, **options)
    for tested_pdf in (pdf, estimator(sample, obs=ANGLE)):
        assert tested_pdf.pdf([np.pi]).numpy() == pytest.approx(tested_pdf.pdf([-np.pi]).numpy(), rel=1e-9)

    rotation = 1.234
    rotated_pdf = estimator(sample + rotation, obs=ANGLE, **options)
    angles = np.linspace(-np.pi, np.pi, 101)
    rotated_angles = (angles + rotation + np.pi) % (2 * np.pi) - np.pi
    assert_allclose(rotated_pdf.pdf(rotated_angles), pdf.pdf(angles), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dimension_count", [1, 2])
def test_integer_column_gives_no_peaks_at_the_integers(estimator, rng, dimension_count):
    count_interval = rk.OneDimPhaseSpace("n", 10, 60)
    phase_space = count_interval if dimension_count == 1 else count_interval * UNIT_INTERVAL
    sample = np.column_stack([rng.poisson(30, 200_000), rng.uniform(0, 1, 200_000)])
    pdf = estimator(sample[:, :dimension_count], obs=phase_space)

    def evaluate_at_counts(counts):
        points = np.column_stack([counts, np.full(len(counts), 0.5)])
        return pdf.pdf(points[:, :dimension_count]).numpy()

    integers = np.arange(25.0, 36)
    integer_values = evaluate_at_counts(integers)
    half_integer_values = evaluate_at_counts(integers + 0.5)[:-1]
    assert_allclose(half_integer_values, (integer_values[1:] + integer_values[:-1]) / 2, rtol=0.1)
    assert integer_values.max() == pytest.approx(0.0727, rel=0.2)


def test_repeated_events_do_not_change_the_estimate(estimator, rng):
    sample = rng.beta(2, 3, 1000)
    pdf = estimator(sample, obs=UNIT_INTERVAL)
    pdf_of_repeated_events = estimator(np.tile(sample, 10), obs=UNIT_INTERVAL)
    assert_allclose(pdf_of_repeated_events.pdf(UNIT_POINTS), pdf.pdf(UNIT_POINTS), rtol=1e-6)
