"""`GaussianMixturePDF`, `NeuralPDF` and `ClassifierPDF` on samples of known density."""

import numpy as np
import pytest
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose, assert_array_equal
from reference import DALITZ, UNIT_INTERVAL, compute_rms_difference, draw_events, draw_sweighted_events, flat_density
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import zfit_relkde as rk

UNIT_SQUARE = UNIT_INTERVAL * zfit.Space("y", 0, 1)
UNIT_POINTS = np.linspace(0, 1, 101)[:, None]
ESTIMATORS = [rk.GaussianMixturePDF, rk.NeuralPDF, rk.ClassifierPDF]


@pytest.mark.slow
def test_mixture_recovers_truncated_gaussians(rng):
    means = np.array([[0.03, 0.3], [0.55, 0.95], [0.85, 0.15]])
    covariances = 0.01 * np.array([[[1.5, 0.5], [0.5, 1]], [[2, 0], [0, 1]], [[1, -0.4], [-0.4, 1.5]]])
    fractions = [0.4, 0.35, 0.25]
    sample = np.vstack(
        [
            rng.multivariate_normal(mean, covariance, int(60_000 * fraction))
            for mean, covariance, fraction in zip(means, covariances, fractions, strict=True)
        ]
    )

    pdf = rk.GaussianMixturePDF(sample, obs=UNIT_SQUARE)

    assert pdf.components == 3
    order = np.argsort(pdf.means[:, 0])
    assert_allclose(pdf.means[order], means, atol=0.008)
    assert_allclose(pdf.covariances[order], covariances, atol=0.001)
    assert_allclose(pdf.fractions[order], fractions, atol=0.015)
    fixed_count_pdf = rk.GaussianMixturePDF(sample, obs=UNIT_SQUARE, components=3)
    assert_allclose(np.sort(fixed_count_pdf.fractions), np.sort(pdf.fractions), atol=0.002)
    # A fit that ignores the boundary is biased on this sample.
    sklearn_means = GaussianMixture(3, random_state=0).fit(sample[UNIT_SQUARE.inside(sample)]).means_
    assert np.abs(sklearn_means[np.argsort(sklearn_means[:, 0])] - means).max() > 0.06


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "tolerance"),
    [
        (rk.GaussianMixturePDF, 0.025),
        pytest.param(rk.NeuralPDF, 0.025, marks=pytest.mark.slow),
        (rk.ClassifierPDF, 0.05),
    ],
)
def test_uniform_dalitz_plot_is_recovered(rng, estimator, tolerance):
    points = draw_events(DALITZ, flat_density, 2000, rng)
    pdf = estimator(draw_events(DALITZ, flat_density, 20_000, rng), obs=DALITZ)
    assert compute_rms_difference(pdf.pdf(points), flat_density(points)) < tolerance


@pytest.mark.filterwarnings("ignore::zfit_relkde.NegativeDensityWarning")
@pytest.mark.parametrize("estimator", [*ESTIMATORS, rk.NearestNeighbourPDF])
@pytest.mark.slow
def test_signed_weights_give_accurate_and_reproducible_estimate(rng, estimator):
    def evaluate_signal(points):
        return np.exp(-((points[:, 0] - 0.3) ** 2) / 0.05)

    sample, weights = draw_sweighted_events(UNIT_INTERVAL, evaluate_signal, lambda points: points[:, 0], 10_000, rng)

    pdf = estimator(sample, obs=UNIT_INTERVAL, weights=weights, seed=3)

    values = pdf.pdf(UNIT_POINTS).numpy()
    assert compute_rms_difference(values, evaluate_signal(UNIT_POINTS)) < 0.15
    assert_array_equal(estimator(sample, obs=UNIT_INTERVAL, weights=weights, seed=3).pdf(UNIT_POINTS), values)
    assert compute_rms_difference(pdf.rebuild(sample, weights).pdf(UNIT_POINTS), values) < 0.01
    (replica,) = pdf.bootstrap(1, seed=0)
    assert 1e-3 < compute_rms_difference(replica.pdf(UNIT_POINTS), values) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_peak_at_ends_of_periodic_axis_is_continuous(rng, estimator):
    points = 2 * np.pi * UNIT_POINTS - np.pi
    values = estimator(rng.vonmises(np.pi, 2, 10_000), obs=ANGLE).pdf(points).numpy()
    assert values[0] == pytest.approx(values[-1], rel=1e-6)
    assert compute_rms_difference(values, np.exp(-2 * np.cos(points[:, 0]))) < 0.1


def test_classifier_without_sample_weight_support_is_cloned_and_trained(rng):
    def evaluate_density(points):
        return np.exp(-2 * points.prod(axis=1))

    sample = rng.uniform(0, 1, (40_000, 2))
    points = rng.uniform(0, 1, (500, 2))
    classifier = make_pipeline(PolynomialFeatures(2), LogisticRegression())

    pdf = rk.ClassifierPDF(sample, obs=UNIT_SQUARE, weights=evaluate_density(sample), classifier=classifier)

    assert compute_rms_difference(pdf.pdf(points), evaluate_density(points)) < 0.025
    assert not hasattr(classifier[-1], "coef_")


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (rk.GaussianMixturePDF, {"components": 0}, "from 1 to"),
        (rk.NeuralPDF, {"layers": (8, 0)}, "whole number from 1 up"),
        (rk.NeuralPDF, {"layers": (1000, 1000)}, "the limit is"),
        (rk.NeuralPDF, {"regularisation": -1}, "from 0 up"),
        (rk.ClassifierPDF, {"classifier": "trees"}, "predict_proba"),
        (rk.ClassifierPDF, {}, "20 distinct events"),
    ],
)
def test_invalid_options_are_rejected(estimator, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator([0.1, 0.5], obs=UNIT_INTERVAL, **options)


@pytest.mark.slow
def test_classifier_subtracts_a_few_large_negative_weights(rng):
    sample = np.r_[rng.random(4000), rng.normal(0.75, 0.08, 15)]
    weights = np.r_[np.ones(4000), np.full(15, -30)]
    pdf = rk.ClassifierPDF(sample, obs=UNIT_INTERVAL, weights=weights)
    assert pdf.cdf([0.5])[0] == pytest.approx(weights[sample < 0.5].sum() / weights.sum(), abs=0.02)
