"""The gradients of the training losses against finite differences."""

import numpy as np
import pytest
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.special import expit, ndtr, softmax

from zfit_relkde.data.sample_reader import SampleReader
from zfit_relkde.estimation.networks import mdn
from zfit_relkde.estimation.networks.backpropagation import (
    MIN_UNPENALIZED_PROBABILITY,
    compute_gradients,
    compute_output_gradients,
)
from zfit_relkde.estimation.networks.mdn import MIN_COMPONENT_WIDTH, AutoregressiveMDN
from zfit_relkde.estimation.parametric.binned_fit import BinnedFit
from zfit_relkde.estimation.parametric.gaussian_mixture import GaussianMixtureModel
from zfit_relkde.estimation.parametric.neural_network import NeuralNetworkModel
from zfit_relkde.numerics.grid import Grid

COMPONENT_COUNT = 3
EVENT_COUNT = 8


def differentiate_numerically(compute_loss, parameters, step=1e-6):
    """Return the central differences of `compute_loss()` in each entry of `parameters`, which it must read."""
    gradient = np.zeros(parameters.shape)
    for index in np.ndindex(parameters.shape):
        center = parameters[index]
        parameters[index] = center + step
        upper_loss = compute_loss()
        parameters[index] = center - step
        lower_loss = compute_loss()
        parameters[index] = center
        gradient[index] = (upper_loss - lower_loss) / (2 * step)
    return gradient


def approximate_normal_cdf(values):
    """Return the logistic approximation that the training loss uses in place of the normal CDF."""
    return expit(1.5976 * values + 0.070566 * values**3)


def compute_mixture_loss(outputs, residuals, intervals):
    """Return the loss of `backpropagation`, and the probabilities inside `intervals`."""
    logits, means, log_widths = np.split(outputs, 3, axis=2)
    weights = softmax(logits, axis=2)
    widths = np.exp(log_widths) + MIN_COMPONENT_WIDTH
    density = np.sum(weights * np.exp(-(((residuals - means) / widths) ** 2) / 2) / widths, axis=2)
    limit_pulls = (intervals[..., None, None, None, None] - means) / widths
    component_probabilities = np.diff(approximate_normal_cdf(limit_pulls), axis=1)
    probability = np.sum(weights * component_probabilities.sum(axis=(0, 1)), axis=2)
    capped_ratio = np.minimum(probability / MIN_UNPENALIZED_PROBABILITY, 1)
    penalty = MIN_UNPENALIZED_PROBABILITY * (capped_ratio - 1 - np.log(capped_ratio))
    return np.sum(penalty - np.log(density / probability)) / EVENT_COUNT, probability


def test_logistic_approximation_matches_normal_cdf():
    values = np.linspace(-5, 5, 101)
    assert_allclose(approximate_normal_cdf(values), ndtr(values), atol=2e-4)


@pytest.mark.parametrize(
    ("intervals", "is_penalized"), [([(-1.0, 1.5)], False), ([(-2.0, -0.3), (0.2, 1.5)], False), ([(-0.2, 0.2)], True)]
)
def test_output_gradients_match_finite_differences(rng, intervals, is_penalized):
    intervals = np.array(intervals)
    outputs = rng.normal(0, 0.3, (1, 1, 3 * COMPONENT_COUNT, EVENT_COUNT))
    residuals = rng.uniform(*intervals[0], (1, 1, 1, EVENT_COUNT))
    batch = np.stack(np.broadcast_arrays(residuals, *intervals.ravel()))
    _, probabilities = compute_mixture_loss(outputs, residuals, intervals)
    assert np.all((probabilities < MIN_UNPENALIZED_PROBABILITY) == is_penalized)

    actual = compute_output_gradients(outputs, batch)

    expected = differentiate_numerically(lambda: compute_mixture_loss(outputs, residuals, intervals)[0], outputs)
    # The analytic gradient has offsets of 1e-4 in the widths and in the inside probability.
    assert_allclose(actual, expected, atol=5e-3 * np.abs(expected).max())


def test_backpropagation_matches_finite_differences_of_evaluated_density(rng, monkeypatch):
    monkeypatch.setattr(mdn, "_compute_normal_cdf", approximate_normal_cdf)
    region = (UNIT_INTERVAL * zfit.Space("y", 0, 1) * zfit.Space("z", 0, 1)).region
    dimensions = len(region.axes)
    unit_count = 2
    shapes = [(unit_count, dimensions), (unit_count, unit_count + 1), (3 * COMPONENT_COUNT, unit_count + 1)]
    layers = tuple(rng.normal(0, 0.15, (dimensions, *shape)) for shape in shapes)
    center = np.full(dimensions, 0.5)
    inverse_std = 3.0
    network = AutoregressiveMDN(region, center, inverse_std * np.eye(dimensions), layers)
    points = rng.random((EVENT_COUNT, dimensions))
    columns = dict(zip(region.obs, points.T, strict=True))
    residuals = inverse_std * (points - center).T[None]
    batch = np.stack(np.broadcast_arrays(residuals, -inverse_std / 2, inverse_std / 2))
    gradients = [np.zeros((1, *layer.shape)) for layer in layers]

    compute_gradients([layer[None] for layer in layers], batch, out=gradients)

    for layer, (actual,) in zip(layers, gradients, strict=True):
        expected = differentiate_numerically(lambda: -np.log(network(columns)).mean(), layer)
        # The analytic gradient has offsets of 1e-4 in the widths and in the inside probability.
        assert_allclose(actual, expected, atol=5e-3 * np.abs(expected).max())


@pytest.mark.parametrize("model_name", ["mixture", "network"])
def test_binned_fit_gradient_matches_finite_differences(rng, model_name):
    region = (UNIT_INTERVAL * zfit.Space("y", 0, 1) * ANGLE).region
    periodic = (False, False, True)
    if model_name == "mixture":
        model = GaussianMixtureModel(periodic)
        start = np.concatenate([model.make_component(1.0, np.full(3, mean), np.full(3, 0.4)) for mean in (0.3, 0.7)])
    else:
        model = NeuralNetworkModel(periodic, layers=(2, 2))
        start = model.initialize_parameters(rng)
    parameters = start + rng.normal(0, 0.1, len(start))
    events = rng.uniform([0, 0, -np.pi], [1, 1, np.pi], (500, 3))
    sample = SampleReader(region, events, rng.normal(1, 0.5, 500)).read_binned(Grid(region.axes, (5, 5, 5)))
    fit = BinnedFit(model, sample, region)
    compute_loss = fit.build_loss(fit.cells, strength=2.0)

    _, actual = compute_loss(parameters)

    expected = differentiate_numerically(lambda: compute_loss(parameters)[0], parameters)
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
