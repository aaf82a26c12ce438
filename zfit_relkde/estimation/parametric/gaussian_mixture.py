"""A Gaussian mixture, fitted by maximum likelihood as normalized on the region:

    P(x) ~ sum_k h_k exp(-|L_k (x - m_k)|^2 / 2)

L_k is a unit lower triangular matrix of shears, with each column divided by a width. On a periodic axis there are no
shears, and the offset is sin(pi (x - m)) / pi, which gives a von Mises distribution.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Array, RandomGenerator
from ...utils.lazy_imports import tf
from ...utils.progress import iter_with_progress
from .binned_fit import BinnedFit, ParametricModel

_MAX_COMPONENT_COUNT = 20  # if the count is selected
_PATIENCE = 3  # components that are added without a significant gain before the search stops
_PENALTY_STRENGTH = 1.0
_MAX_WARMUP_STEPS = 40
_MAX_STEPS = 240
_MAX_FINAL_STEPS = 480
_MIN_WIDTH = 2e-3  # in the unit cube: about one cell, so that no component collapses onto an event
_MAX_EXPONENT = 80
_TRIAL_WIDTHS_IN_CELLS = (1.0, 2.5, 6.0)


class _Components(NamedTuple):
    """The parameters of a mixture, as arrays or tensors with one row for each component."""

    log_heights: Array
    means: Array
    log_widths: Array
    shears: Array


class _Term(NamedTuple):
    """A term in the exponents: a `feature` with shape (points,), times a `coefficient` with shape (components,)."""

    feature: Array
    coefficient: Array


@dataclass(frozen=True)
class GaussianMixtureModel(ParametricModel):
    """A mixture whose parameters are, for each component in turn: log height, means, log widths and shears.

    `min_width` is added to every width.
    """

    min_width: float = _MIN_WIDTH

    @property
    def parameters_per_component(self) -> int:
        return 1 + 2 * len(self.periodic) + len(self._shear_indices)

    @property
    def _linear_axes(self) -> list[int]:
        return [axis for axis, is_periodic in enumerate(self.periodic) if not is_periodic]

    @property
    def _periodic_axes(self) -> list[int]:
        return [axis for axis, is_periodic in enumerate(self.periodic) if is_periodic]

    @property
    def _shear_indices(self) -> list[tuple[int, int]]:
        """The row and the column of each shear in L."""
        return [(row, column) for row in self._linear_axes for column in self._linear_axes if column < row]

    def _unpack(self, parameters: Array) -> _Components:
        shape = (-1, self.parameters_per_component)
        rows = parameters.reshape(shape) if isinstance(parameters, np.ndarray) else tf.reshape(parameters, shape)
        widths_start = 1 + len(self.periodic)
        shears_start = 1 + 2 * len(self.periodic)
        return _Components(
            rows[:, 0], rows[:, 1:widths_start], rows[:, widths_start:shears_start], rows[:, shears_start:]
        )

    def compute_log_density(self, parameters: Array, points: Array) -> Array:
        """Return the log density at `points`.

        Each exponent is linear in a few features of the point, so one matrix product gives all of them.
        """
        components = self._unpack(parameters)
        coordinates = tf.unstack(points - np.float64(0.5), axis=1)
        means = tf.unstack(components.means - np.float64(0.5), axis=1)
        inverse_widths = tf.unstack(1 / (tf.exp(components.log_widths) + np.float64(self.min_width)), axis=1)

        cholesky = {(axis, axis): inverse_widths[axis] for axis in self._linear_axes}
        for index, (row, column) in enumerate(self._shear_indices):
            cholesky[row, column] = components.shears[:, index] * inverse_widths[column]
        constant, terms = self._expand_quadratic_form(components.log_heights, cholesky, coordinates, means)

        for axis in self._periodic_axes:
            concentration = (inverse_widths[axis] / (2 * np.pi)) ** 2
            constant -= concentration
            for harmonic in (tf.cos, tf.sin):
                feature = harmonic(2 * np.pi * coordinates[axis])
                terms.append(_Term(feature, concentration * harmonic(2 * np.pi * means[axis])))

        terms.insert(0, _Term(tf.ones_like(coordinates[0]), constant))
        features = tf.stack([term.feature for term in terms])
        coefficients = tf.stack([term.coefficient for term in terms])
        exponents = tf.matmul(coefficients, features, transpose_a=True)
        return tf.math.log(tf.reduce_sum(tf.exp(tf.clip_by_value(exponents, -_MAX_EXPONENT, _MAX_EXPONENT)), axis=0))

    def _expand_quadratic_form(
        self, log_heights: Array, cholesky: dict[tuple[int, int], Array], coordinates: list[Array], means: list[Array]
    ) -> tuple[Array, list[_Term]]:
        """Return the constant and the other terms of log h - |L (x - m)|^2 / 2 on the axes that are not periodic.

        `cholesky` holds the entries of L by row and column. `coordinates` and `means` have one entry for each axis.
        """
        axes = self._linear_axes
        whitened_means = {
            row: tf.add_n([cholesky[row, column] * means[column] for column in axes if column <= row]) for row in axes
        }
        constant = log_heights
        terms = []
        for index, axis in enumerate(axes):
            rows = axes[index:]
            constant -= whitened_means[axis] ** 2 / 2
            linear_coefficient = tf.add_n([cholesky[row, axis] * whitened_means[row] for row in rows])
            terms.append(_Term(coordinates[axis], linear_coefficient))
            for other_axis in axes[: index + 1]:
                precision = tf.add_n([cholesky[row, axis] * cholesky[row, other_axis] for row in rows])
                factor = -0.5 if axis == other_axis else -1.0
                terms.append(_Term(coordinates[axis] * coordinates[other_axis], precision * factor))
        return constant, terms

    def compute_penalty(self, parameters: Array) -> Array:
        """Return a weak Gaussian penalty, which only keeps undetermined parameters from diverging."""
        components = self._unpack(parameters)
        pulls = (
            components.log_heights / 10,
            (components.means - 0.5) / 5,
            (components.log_widths + 1) / 4,
            components.shears / 20,
        )
        return tf.add_n([tf.reduce_sum(tf.square(pull)) for pull in pulls]) / 2

    def compute_parameter_scales(self, parameters: np.ndarray) -> np.ndarray:
        components = self._unpack(parameters)
        widths = np.minimum(np.exp(components.log_widths) + self.min_width, 0.4)
        # The error of a parameter falls with the square root of the approximate fraction of events in its component.
        fractions = np.clip(np.exp(components.log_heights) * (2.5 * widths).prod(axis=1), 3e-3, 1)
        scales = _Components(
            log_heights=np.ones(len(widths)),
            means=widths,
            log_widths=np.ones(widths.shape),
            shears=np.ones(components.shears.shape),
        )
        return (np.column_stack(scales) / fractions[:, None] ** 0.5).ravel()

    def make_component(self, height: float, mean: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Return the parameters of one component without shears."""
        return np.r_[math.log(height), mean, np.log(widths), np.zeros(len(self._shear_indices))]

    def compute_moments(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each component's untruncated integral (up to a common factor), mean and covariance matrix."""
        components = self._unpack(parameters)
        shear_matrices = np.tile(np.eye(len(self.periodic)), (len(components.means), 1, 1))
        for index, (row, column) in enumerate(self._shear_indices):
            shear_matrices[:, row, column] = components.shears[:, index]
        widths = np.exp(components.log_widths) + self.min_width
        inverse_cholesky = np.linalg.inv(shear_matrices / widths[:, None])
        integrals = np.exp(components.log_heights) * np.linalg.det(inverse_cholesky)
        means = np.where(self.periodic, components.means % 1, components.means)
        return integrals, means, inverse_cholesky @ inverse_cholesky.transpose(0, 2, 1)


def fit_mixture(fit: BinnedFit, model: GaussianMixtureModel, component_count: int | None, seed: int) -> np.ndarray:
    """Return the parameters of a mixture of `component_count` components. With None, that count is cross-validated.

    A component that was added early may become redundant, so the mixture is grown beyond its size and then pruned.
    """
    mixtures = _iter_growing_mixtures(fit, model, np.random.default_rng(seed))
    if component_count:
        parameters = _select_with_component_count(fit, model, mixtures, component_count)
    else:
        parameters = _select_by_cross_validation(fit, model, mixtures)
    return fit.minimize_loss(parameters, _PENALTY_STRENGTH, _MAX_FINAL_STEPS)


def _select_with_component_count(
    fit: BinnedFit, model: GaussianMixtureModel, mixtures: Iterator[np.ndarray], component_count: int
) -> np.ndarray:
    """Return the better of two mixtures: the one grown to `component_count`, and one pruned from two more."""
    *_, grown, _, pruned = itertools.islice(mixtures, component_count + 2)
    while len(pruned) > len(grown):
        pruned = _remove_weakest_component(fit, model, pruned)
    return max(grown, pruned, key=fit.compute_log_likelihood)


def _select_by_cross_validation(
    fit: BinnedFit, model: GaussianMixtureModel, mixtures: Iterator[np.ndarray]
) -> np.ndarray:
    """Return the smallest mixture that is not significantly worse on held-out folds than the best of `mixtures`."""
    component_size = model.parameters_per_component
    best = next(mixtures)
    best_predictions = fit.predict_held_out(best, _PENALTY_STRENGTH)
    for larger in itertools.islice(mixtures, _MAX_COMPONENT_COUNT - 1):
        predictions = fit.predict_held_out(larger, _PENALTY_STRENGTH)
        if fit.held_out.is_significantly_better(predictions, best_predictions, fit.variances):
            best = larger
            best_predictions = predictions
        elif len(larger) >= len(best) + _PATIENCE * component_size:
            break

    while len(best) > component_size:
        smaller = _remove_weakest_component(fit, model, best)
        predictions = fit.predict_held_out(smaller, _PENALTY_STRENGTH)
        if fit.held_out.is_significantly_better(best_predictions, predictions, fit.variances):
            break
        best = smaller
    return best


def _iter_growing_mixtures(fit: BinnedFit, model: GaussianMixtureModel, rng: RandomGenerator) -> Iterator[np.ndarray]:
    """Yield the fitted parameters for one component, two components, and so on."""
    counts = np.maximum(fit.cells.counts, 0)
    mean = np.average(fit.points, axis=0, weights=counts)
    widths = np.sqrt(np.average((fit.points - mean) ** 2, axis=0, weights=counts)) + 0.01
    parameters = model.make_component(1.0, mean, 1.5 * widths)
    for _ in iter_with_progress(itertools.count(), "Components"):
        # The second fit restarts with parameter scales that suit the result of the first.
        parameters = fit.minimize_loss(parameters, _PENALTY_STRENGTH, _MAX_WARMUP_STEPS)
        parameters = fit.minimize_loss(parameters, _PENALTY_STRENGTH, _MAX_STEPS)
        yield parameters
        parameters = np.r_[parameters, _make_next_component(fit, model, parameters, rng)]


def _remove_weakest_component(fit: BinnedFit, model: GaussianMixtureModel, parameters: np.ndarray) -> np.ndarray:
    """Return the refitted `parameters` without the component whose removal lowers the likelihood least."""
    rows = parameters.reshape(-1, model.parameters_per_component)
    candidates = (np.delete(rows, index, axis=0).ravel() for index in range(len(rows)))
    return fit.minimize_loss(max(candidates, key=fit.compute_log_likelihood), _PENALTY_STRENGTH, _MAX_STEPS)


class _Excess(NamedTuple):
    """A local excess of the sample over the model. Instances compare by `significance`."""

    significance: float
    cell_index: int
    width_in_cells: float
    height: float


def _make_next_component(
    fit: BinnedFit, model: GaussianMixtureModel, parameters: np.ndarray, rng: RandomGenerator
) -> np.ndarray:
    """Return the starting parameters of a component at the most significant excess over the mixture `parameters`."""
    excess = _find_largest_excess(fit, parameters)
    cell_sizes = [
        np.gradient(coordinate.values)[coordinate.index[excess.cell_index]] if len(coordinate.values) > 1 else 1
        for coordinate in fit.cells.coordinates
    ]
    widths = excess.width_in_cells * np.array(cell_sizes)
    mean = fit.points[excess.cell_index] + widths * rng.normal(0, 0.05, len(model.periodic))
    return model.make_component(max(excess.height, 0.01), mean, widths)


def _find_largest_excess(fit: BinnedFit, parameters: np.ndarray) -> _Excess:
    """Return the most significant peak in the residuals of `parameters`, smoothed with each trial width."""
    from scipy.ndimage import gaussian_filter

    cells = fit.cells
    density = fit.evaluate_model(parameters)
    # The offset keeps single events in the tails from counting as an excess.
    _, information = cells.compute_score_and_information(density + 0.02, np.ones(len(density)))
    information = cells.to_dense(information)
    score = cells.to_dense(cells.counts / cells.exposure - density) * information

    excesses = []
    for width in _TRIAL_WIDTHS_IN_CELLS:
        smoothed_score = gaussian_filter(score, width, mode="constant")[cells.active_mask]
        smoothed_information = gaussian_filter(information, width, mode="constant")[cells.active_mask]
        significances = smoothed_score / np.sqrt(smoothed_information) * width ** (len(fit.model.periodic) / 2)
        index = int(significances.argmax())
        height = smoothed_score[index] / smoothed_information[index]
        excesses.append(_Excess(significances[index], index, width, height))
    return max(excesses)
