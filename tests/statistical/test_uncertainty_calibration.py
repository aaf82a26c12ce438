"""`uncertainty` against the standard deviation over independent samples, and against the true density."""

import numpy as np
import pytest
import zfit
from densities import DIPION, SCENARIOS
from reference import DALITZ, UNIT_INTERVAL, draw_events, draw_sweighted_events, flat_density
from scipy import stats

import zfit_relkde as rk

pytestmark = pytest.mark.slow

SCENARIO_5D = SCENARIOS["5d"]
EVENT_COUNT = 2000
# The uncertainty from one sample is itself noisy, so it is averaged over this many samples.
AVERAGED_SAMPLE_COUNTS = {rk.GEM: 12, rk.NearestNeighbourPDF: 12, rk.PolynomialPDF: 1}
DEFAULT_AVERAGED_SAMPLE_COUNT = 2


def evaluate_exponential(points):
    return np.exp(-1.2 * points[:, 0])


def draw_sample(phase_space, is_weighted, rng):
    """Return events and their sWeights, or None for the weights."""
    if is_weighted:
        return draw_sweighted_events(phase_space, evaluate_exponential, flat_density, EVENT_COUNT, rng)
    return draw_events(phase_space, evaluate_exponential, EVENT_COUNT, rng), None


@pytest.mark.filterwarnings("ignore::zfit_relkde.NegativeDensityWarning")
@pytest.mark.parametrize(
    ("estimator_class", "phase_space", "is_weighted", "options"),
    [
        (rk.RelativeKDE, UNIT_INTERVAL, False, {"bandwidth": 0.4}),
        (rk.RelativeKDE, UNIT_INTERVAL, True, {"bandwidth": 0.1, "norm": zfit.Space("x", 0.2, 0.6)}),
        (rk.RelativeKDE, UNIT_INTERVAL, True, {}),
        (rk.RelativeKDE, DALITZ, True, {"bandwidth": 0.7, "approximation": rk.FormulaPDF("exp(-x)", obs=DALITZ)}),
        (rk.RelativeKDE, DIPION, False, {"bandwidth": 0.7}),
        (rk.RelativeKDE, DIPION, False, {"approximation": "flat", "bins": 49}),
        (rk.GEM, DALITZ, False, {}),
        (rk.RelativeKDE, SCENARIO_5D.phase_space, False, {"bandwidth": SCENARIO_5D.lengths / 2, "bins": 7}),
        (rk.AdaptiveKDE, UNIT_INTERVAL, True, {"bandwidth": 0.15}),
        (rk.ExactKDE, UNIT_INTERVAL, True, {"bandwidth": 0.3}),
        (rk.GEM, UNIT_INTERVAL, False, {}),
        (rk.GEM, UNIT_INTERVAL, True, {"neighbours": 300, "anchor": "query"}),
        (rk.NearestNeighbourPDF, UNIT_INTERVAL, False, {}),
        (rk.PolynomialPDF, UNIT_INTERVAL, True, {"degree": 3}),
    ],
)
def test_uncertainty_at_fixed_settings_equals_std_over_samples(rng, estimator_class, phase_space, is_weighted, options):
    points = draw_events(phase_space, evaluate_exponential, 12, rng)
    events, weights = draw_sample(phase_space, is_weighted, rng)
    settings = estimator_class(events, obs=phase_space, weights=weights, **options).settings
    pdf = estimator_class(events, obs=phase_space, weights=weights, **{**options, **settings})

    sample_count = 300 if phase_space == UNIT_INTERVAL and estimator_class is not rk.GEM else 120
    rebuilt_pdfs = [pdf.rebuild(*draw_sample(phase_space, is_weighted, rng)) for _ in range(sample_count)]
    observed_std = np.std([rebuilt.pdf(points) for rebuilt in rebuilt_pdfs], axis=0, ddof=1)

    averaged_count = AVERAGED_SAMPLE_COUNTS.get(estimator_class, DEFAULT_AVERAGED_SAMPLE_COUNT)
    variances = [rebuilt.uncertainty(points) ** 2 for rebuilt in rebuilt_pdfs[:averaged_count]]
    ratios = np.sqrt(np.mean(variances, axis=0)) / observed_std
    assert ratios.mean() == pytest.approx(1, abs=0.1)
    assert np.sqrt(np.mean((ratios - 1) ** 2)) < 0.15


def test_uncertainty_with_automatic_settings_covers_true_density():
    distribution = stats.skewnorm(4, 0.2, 0.25)
    points = np.linspace(0.12, 0.8, 60)
    true_values = distribution.pdf(points) / np.ptp(distribution.cdf([0, 1]))
    pulls = []
    for seed in range(12):
        events = distribution.rvs(EVENT_COUNT, random_state=np.random.default_rng(seed))
        pdf = rk.RelativeKDE(events, obs=UNIT_INTERVAL)
        pulls.append((pdf.pdf(points) - true_values) / pdf.uncertainty(points))
    absolute_pulls = np.abs(pulls)
    assert 0.6 < np.mean(absolute_pulls < 1) < 0.85
    assert np.mean(absolute_pulls < 2) > 0.92
    assert np.mean(absolute_pulls < 4) > 0.995
