"""The accuracy of `RelativeKDE` without tuning, on narrow, heavy-tailed, tiny, discrete and weighted samples."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import (
    D0_DECAY,
    DALITZ,
    UNIT_INTERVAL,
    compute_rms_difference,
    draw_events,
    draw_sweighted_events,
    flat_density,
)
from scipy import ndimage, stats

import zfit_relkde as rk

LINE_POINTS = (np.arange(2000)[:, None] + 0.5) / 2000
UNIT_SQUARE = UNIT_INTERVAL * zfit.Space("y", 0, 1)
MASS_RANGE = rk.OneDimPhaseSpace("m", 4900, 5700)


def evaluate_peak_on_slope(points):
    return np.exp(-3 * points[:, 0]) + np.exp(-((points[:, 0] - 0.6) ** 2) / 4e-4)


def evaluate_third_pair_resonance(points):
    third_squared_mass = D0_DECAY["mother"] ** 2 + np.square(D0_DECAY["daughters"]).sum() - points.sum(axis=1)
    return np.exp(-0.5 * points[:, 1]) + 2 / (1 + ((third_squared_mass - 1.2) / 0.06) ** 2)


def evaluate_arc(points):
    return 0.05 + np.exp(-((points[:, 1] - 0.2 - 2.4 * (points[:, 0] - 0.5) ** 2) ** 2) / 0.01)


def make_unit_cube(dimensions):
    return rk.CombinedPhaseSpace(*(rk.OneDimPhaseSpace(f"v{index}", 0, 1) for index in range(dimensions)))


def integrate_interval(pdf, lower, upper):
    return float(pdf.integrate((lower, upper))[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("region", "truth", "min_gain"),
    [
        (UNIT_INTERVAL, evaluate_peak_on_slope, 2),
        (DALITZ, evaluate_third_pair_resonance, 4),
        (UNIT_SQUARE, evaluate_arc, 1),
    ],
)
def test_error_is_below_that_of_the_best_fixed_bandwidth(rng, region, truth, min_gain):
    sample = draw_events(region, truth, 10_000, rng)
    points = draw_events(region, flat_density, 5000, rng)

    def compute_error(**options):
        return compute_rms_difference(rk.RelativeKDE(sample, obs=region, **options).pdf(points), truth(points))

    best_fixed_error = min(compute_error(bandwidth=bandwidth) for bandwidth in np.geomspace(0.006, 0.4, 14))
    assert (best_fixed_error / compute_error()) ** 2 > min_gain


@pytest.mark.parametrize("seed", range(5))
def test_uniform_sample_gives_a_uniform_density(seed):
    sample = np.random.default_rng(seed).uniform(0, 1, 5000)
    assert_allclose(rk.RelativeKDE(sample, obs=UNIT_INTERVAL).pdf(LINE_POINTS), 1, atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_empty_interval_and_steps_are_reproduced(seed):
    def evaluate_steps(points):
        return 1.0 * (points[:, 0] < 0.3) + 3.0 * (points[:, 0] > 0.7) + 1.0 * (np.abs(points[:, 0] - 0.65) < 0.05)

    sample = draw_events(UNIT_INTERVAL, evaluate_steps, 20_000, np.random.default_rng(seed))
    true_integral = 1.3
    values = rk.RelativeKDE(sample, obs=UNIT_INTERVAL).pdf(LINE_POINTS).numpy() * true_integral
    expected = evaluate_steps(LINE_POINTS)
    is_far_from_steps = np.abs(LINE_POINTS - [0.3, 0.6, 0.7]).min(axis=1) > 0.01
    assert values[is_far_from_steps & (expected == 0)].max() < 0.01
    assert_allclose(values[is_far_from_steps], expected[is_far_from_steps], rtol=0.12, atol=0.01)
    assert values.max() < 3.3


@pytest.mark.parametrize("seed", range(3))
def test_narrow_peak_causes_no_ringing(seed):
    rng = np.random.default_rng(seed)
    sample = np.r_[rng.normal(0.4, 0.002, 10_000), rng.uniform(0, 1, 10_000)]
    values = rk.RelativeKDE(sample, obs=UNIT_INTERVAL).pdf(LINE_POINTS).numpy()
    assert_allclose(values[np.abs(LINE_POINTS[:, 0] - 0.4) > 0.012], 0.5, rtol=0.1)
    assert values.max() == pytest.approx(0.5 / (0.002 * np.sqrt(2 * np.pi)), rel=0.05)


@pytest.mark.slow
def test_signed_weights_subtract_the_background(rng):
    def evaluate_signal(points):
        return np.exp(-points[:, 1])

    sample, weights = draw_sweighted_events(DALITZ, evaluate_signal, evaluate_third_pair_resonance, 20_000, rng)
    points = draw_events(DALITZ, flat_density, 3000, rng)
    pdf = rk.RelativeKDE(sample, obs=DALITZ, weights=weights)
    assert compute_rms_difference(pdf.pdf(points), evaluate_signal(points)) < 0.03
    assert pdf.effective_events == pytest.approx(weights.sum() ** 2 / np.sum(weights**2))
    rescaled_pdf = rk.RelativeKDE(sample, obs=DALITZ, weights=1e-7 * weights)
    assert_allclose(rescaled_pdf.pdf(points), pdf.pdf(points), rtol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_large_weights_do_not_create_spurious_peaks(seed):
    rng = np.random.default_rng(seed)
    pdf = rk.RelativeKDE(5280 + 18 * rng.standard_t(3, 3000), obs=MASS_RANGE, weights=rng.lognormal(0, 1, 3000))
    values = pdf.pdf(np.linspace(4901, 5699, 8001)).numpy()
    assert np.max(values / ndimage.median_filter(values, 151, mode="nearest")) < 1.5


@pytest.mark.parametrize("seed", range(3))
def test_density_decreases_beyond_the_last_event(seed):
    rng = np.random.default_rng(seed)
    pdf = rk.RelativeKDE(5070 + 60 * np.cbrt(rng.uniform(-1, 1, 300)) + rng.normal(0, 15, 300), obs=MASS_RANGE)
    assert integrate_interval(pdf, 5230, 5700) < 1e-4
    assert np.all(np.diff(pdf.pdf(np.linspace(5230, 5699, 50))) < 1e-11)


def test_power_law_retains_its_tail_and_its_effective_events(rng):
    distribution = stats.pareto(4, scale=20)
    points = np.geomspace(21, 200, 12)
    pdf = rk.RelativeKDE(distribution.rvs(100_000, random_state=rng), obs=rk.OneDimPhaseSpace("pt", 20, 7000))
    assert_allclose(pdf.pdf(points), distribution.pdf(points), rtol=0.35)
    assert pdf.effective_events == pytest.approx(100_000, rel=0.01)


def test_sample_is_resolved_in_a_much_wider_range(rng):
    points = np.linspace(-2, 2, 21)
    values = rk.RelativeKDE(rng.normal(size=5000), obs=rk.OneDimPhaseSpace("x", -1e4, 1e4)).pdf(points)
    best_fixed_kernel_error = 0.04
    assert compute_rms_difference(values, stats.norm.pdf(points)) < best_fixed_kernel_error


def test_error_for_twelve_events_matches_scipy_kde():
    distribution = stats.gamma(9, scale=0.55)
    space = rk.OneDimPhaseSpace("x", 0, 10)
    points = np.linspace(0.01, 9.99, 500)
    expected = distribution.pdf(points)
    samples = [distribution.rvs(12, random_state=np.random.default_rng(seed)).clip(0.1, 9.9) for seed in range(10)]
    error = np.mean([abs(rk.RelativeKDE(sample, obs=space).pdf(points) - expected) for sample in samples])
    scipy_error = np.mean([abs(stats.gaussian_kde(sample)(points) - expected) for sample in samples])
    assert error < 1.15 * scipy_error


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("event_count", [1, 2, 12])
def test_tiny_sample_gives_a_bounded_density(rng, dimensions, event_count):
    space = zfit.Space(list("xyz"[:dimensions]), lower=[0] * dimensions, upper=[1] * dimensions)
    pdf = rk.RelativeKDE(rng.uniform(0, 1, (event_count, dimensions)), obs=space)
    values = pdf.pdf(rng.uniform(0, 1, (100, dimensions)))
    assert np.all((values > 0.1) & (values < 5))


def test_integer_counts_give_correct_probabilities_and_efficiencies(rng):
    counts = rng.poisson(1.5, 100_000).clip(0, 5)
    space = rk.OneDimPhaseSpace("n", -0.5, 5.5)
    pdf = rk.RelativeKDE(counts, obs=space)
    probabilities = [integrate_interval(pdf, count - 0.5, count + 0.5) for count in range(6)]
    assert_allclose(probabilities, np.bincount(counts) / len(counts), atol=0.01)
    assert pdf.effective_events == pytest.approx(len(counts))

    passed = counts[rng.random(len(counts)) < 0.9 - 0.1 * counts]
    efficiency = rk.Efficiency(passed, counts, obs=space)
    assert_allclose(efficiency(np.arange(5.0)), 0.9 - 0.1 * np.arange(5), atol=0.03)


def test_point_mass_at_the_edge_retains_its_probability(rng):
    pdf = rk.RelativeKDE(np.r_[np.zeros(1000), rng.random(4000)], obs=UNIT_INTERVAL)
    assert integrate_interval(pdf, 0, 0.005) == pytest.approx(0.204, abs=0.003)
    assert_allclose(pdf.pdf(LINE_POINTS[20:]), 0.8, rtol=0.03)


def test_dominant_point_mass_does_not_distort_a_peak(rng):
    pdf = rk.RelativeKDE(np.r_[np.zeros(18_000), rng.normal(0.5, 0.1, 2000)], obs=UNIT_INTERVAL)
    assert integrate_interval(pdf, 0, 0.01) == pytest.approx(0.9, abs=0.005)
    assert integrate_interval(pdf, 0.4, 0.6) == pytest.approx(0.0683, abs=0.005)


def test_each_group_counts_as_one_independent_event(rng):
    sample = {
        "m": np.repeat(5000 + rng.exponential(150, 500), 5) + rng.normal(0, 1, 2500),
        "event": np.arange(2500) // 5,
    }
    pdf = rk.RelativeKDE(sample, obs=rk.OneDimPhaseSpace("m", 5010, 5700), groups="event")
    points = np.linspace(5020, 5400, 2000)
    assert np.max(pdf.pdf(points) / stats.expon(5010, 150).pdf(points)) < 1.4
    assert pdf.effective_events == pytest.approx(470, abs=25)


@pytest.mark.slow
@pytest.mark.parametrize(("dimensions", "width"), [(5, 0.02), (8, 0.02)])
def test_peak_is_resolved_in_high_dimensions(rng, dimensions, width):
    def compute_peak_fraction(points):
        return np.mean(abs(points[:, 0] - 0.4) < width)

    sample = rng.random((10_000, dimensions))
    sample[:3000, 0] = rng.normal(0.4, width, 3000)
    toy = rk.RelativeKDE(sample, obs=make_unit_cube(dimensions)).sample(40_000).to_numpy()
    assert compute_peak_fraction(toy) == pytest.approx(compute_peak_fraction(sample), rel=0.07)


@pytest.mark.slow
def test_efficiency_is_accurate_in_six_dimensions(rng):
    def evaluate_truth(points):
        return (0.3 + 0.4 * points[:, 0]) * (1 - 0.5 * points[:, 3] * points[:, 5])

    generated = rng.random((100_000, 6))
    passed = generated[rng.random(100_000) < evaluate_truth(generated)]
    efficiency = rk.Efficiency(passed, generated, obs=make_unit_cube(6))
    assert np.std(efficiency(generated[:1000]) / evaluate_truth(generated[:1000])) < 0.04
