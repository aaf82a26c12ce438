"""A density from a classifier that separates the sample from a uniform one (B. Viaud, EPJ Plus 131 (2016) 191):

    P(x) ~ p(x) / (1 - p(x))

p is the predicted probability that an event at x belongs to the sample. All points are in the unit cube of the
(transformed) ranges, with shape (points, axes).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..data.event_sample import EventSample
from ..geometry.region import Region
from ..integration.grid_integrals import compute_uniform_node_integrals
from ..numerics.arrays import RandomGenerator
from ..numerics.floor import apply_floor, warn_if_negative
from ..numerics.grid import Grid
from ..numerics.interpolation import LinearGridInterpolator
from ..utils.lazy_imports import import_optional_module
from ..utils.progress import iter_with_progress
from .approximation.coordinates import list_linear_coordinates
from .normalization import invert_positive

_UNIFORM_POINTS_PER_EVENT = 4
_MIN_UNIFORM_POINT_COUNT = 2**13
_MAX_UNIFORM_POINT_COUNT = 2**20
_MAX_SOBOL_EXPONENT = 23  # limits the points in the bounding box, before those outside the region are dropped
_MIN_PROBABILITY = 1e-12
_MAX_ODDS = 1e4
_MIN_EVENT_COUNT = 20
_DEFAULT_ENSEMBLE_SIZE = 4


class ProbabilisticClassifier(Protocol):
    """A scikit-learn classifier that predicts probabilities."""

    def predict_proba(self, features: np.ndarray, /) -> np.ndarray: ...


class _TrainableClassifier(ProbabilisticClassifier, Protocol):
    def fit(self, features: np.ndarray, labels: np.ndarray, /) -> object: ...


@dataclass(frozen=True)
class UnstoredClassifier:
    """The placeholder for a user's classifier in a file, which stores only its `description`."""

    description: str


def estimate_with_classifier(
    events: EventSample,
    region: Region,
    grid: Grid,
    classifier: ProbabilisticClassifier | UnstoredClassifier | None,
    seed: int,
) -> LinearGridInterpolator:
    """Return the estimate on `grid`, with a mean of 1 in the transformed variables.

    Events of positive and of negative weight are learned separately, by clones of `classifier`. For None, the result is
    the mean of several gradient-boosted tree models.
    """
    if isinstance(classifier, UnstoredClassifier):
        raise ValueError(
            f"The file did not keep the classifier {classifier.description}, so it cannot be trained again."
        )
    points = events.unit_coordinates
    weights = events.get_point_weights()
    positive_count = np.count_nonzero(weights > 0)
    if positive_count < _MIN_EVENT_COUNT:
        raise ValueError(f"A classifier needs {_MIN_EVENT_COUNT} distinct events or more, not {positive_count}.")

    rng = np.random.default_rng(seed)
    node_integrals = compute_uniform_node_integrals(region, grid)
    node_features = _compute_features(region, np.argwhere(np.ones(grid.shape, bool)) / (np.array(grid.shape) - 1))
    sign_masks = [mask for mask in (weights > 0, weights < 0) if np.count_nonzero(mask) >= _MIN_EVENT_COUNT]
    ensemble_size = _DEFAULT_ENSEMBLE_SIZE if classifier is None else 1

    values = np.zeros(grid.shape)
    for mask in iter_with_progress(sign_masks * ensemble_size, "Training"):
        trained = _train_classifier(classifier, region, points[mask], np.abs(weights[mask]), rng)
        odds = _predict_odds(trained, node_features).reshape(grid.shape)
        values += odds / np.average(odds, weights=node_integrals) * weights[mask].sum()
    if 0 < np.count_nonzero(weights < 0) < _MIN_EVENT_COUNT:
        values += ensemble_size * _smooth_negative_events(events, grid, node_integrals)
    values /= np.average(values, weights=node_integrals)

    negative_fraction = -np.average(np.minimum(values, 0), weights=node_integrals)
    warn_if_negative(negative_fraction, "Check the weights, or use a RelativeKDE.")
    return LinearGridInterpolator(grid, apply_floor(values))


def _smooth_negative_events(events: EventSample, grid: Grid, node_integrals: np.ndarray) -> np.ndarray:
    """Return a kernel estimate of the events of negative weight, if those are too few to train on.

    It has Scott's bandwidth, and its mean on `grid` is their sum of weights.
    """
    from scipy.ndimage import gaussian_filter

    negative_events = EventSample(events.axes, events.chunk.filter_rows(events.chunk.weights_or_ones < 0))
    points = negative_events.unit_coordinates
    stds = (points if len(points) > 1 else events.unit_coordinates).std(axis=0)
    widths = stds * len(points) ** (-1 / (len(grid.axes) + 4)) * (np.array(grid.shape) - 1)
    modes = ["wrap" if axis.periodic else "constant" for axis in grid.axes]
    sumw = gaussian_filter(negative_events.to_binned(grid).sumw, widths, mode=modes)
    values = sumw * invert_positive(gaussian_filter(node_integrals, widths, mode=modes))
    return values * negative_events.totals.sumw / np.average(values, weights=node_integrals)


def _compute_features(region: Region, points: np.ndarray) -> np.ndarray:
    """Return the classifier's inputs in [-2, 2], with shape (points, features).

    They are the oblique coordinates of `region`, and each axis or, if it is periodic, its cosine and sine.
    """
    coordinates = list(points.T)
    features = [oblique_coordinate(coordinates) for oblique_coordinate in list_linear_coordinates(region)]
    for axis, coordinate in zip(region.axes, coordinates, strict=True):
        if axis.periodic:
            angle = 2 * np.pi * (coordinate % 1)
            features += [(1 + np.cos(angle)) / 2, (1 + np.sin(angle)) / 2]
        else:
            features.append(coordinate)
    return 4 * np.column_stack(features) - 2


def _train_classifier(
    prototype: ProbabilisticClassifier | None,
    region: Region,
    points: np.ndarray,
    weights: np.ndarray,
    rng: RandomGenerator,
) -> ProbabilisticClassifier:
    """Return a clone of `prototype`, trained on `points` with positive `weights` against a uniform sample."""
    seed = int(rng.integers(2**31))
    classifier = _create_boosted_trees(len(points), seed) if prototype is None else _clone_with_seed(prototype, seed)
    validation = import_optional_module("sklearn.utils.validation", "classifier")
    supports_weights = validation.has_fit_parameter(classifier, "sample_weight")
    if not supports_weights:
        is_accepted = rng.uniform(0, weights.max(), len(weights)) <= weights
        points = points[is_accepted]

    uniform_points = _generate_uniform_points(region, len(points), rng)
    features = _compute_features(region, np.vstack([points, uniform_points]))
    labels = np.r_[np.ones(len(points), int), np.zeros(len(uniform_points), int)]
    options: dict[str, Any] = {}
    if supports_weights:
        uniform_weight = min(_UNIFORM_POINTS_PER_EVENT * len(points) / len(uniform_points), 1)
        options["sample_weight"] = np.r_[weights / weights.mean(), np.full(len(uniform_points), uniform_weight)]
    classifier.fit(features, labels, **options)
    return classifier


def _predict_odds(classifier: ProbabilisticClassifier, features: np.ndarray) -> np.ndarray:
    probabilities = np.clip(classifier.predict_proba(features)[:, 1], _MIN_PROBABILITY, 1 - 1 / _MAX_ODDS)
    return probabilities / (1 - probabilities)


def _create_boosted_trees(event_count: int, seed: int) -> _TrainableClassifier:
    return import_optional_module("sklearn.ensemble", "classifier").HistGradientBoostingClassifier(
        max_iter=600,
        max_depth=3,
        min_samples_leaf=40,
        max_bins=int(np.clip(math.sqrt(event_count), 16, 255)),
        early_stopping=True,
        validation_fraction=0.25,
        tol=1e-5,
        random_state=seed,
    )


def _clone_with_seed(prototype: ProbabilisticClassifier, seed: int) -> _TrainableClassifier:
    """Return an untrained copy of `prototype` in which every unset `random_state` is `seed`."""
    classifier = import_optional_module("sklearn.base", "classifier").clone(prototype)
    parameters = classifier.get_params()
    seeds = {name: seed for name, value in parameters.items() if name.endswith("random_state") and value is None}
    return classifier.set_params(**seeds)


def _generate_uniform_points(region: Region, event_count: int, rng: RandomGenerator) -> np.ndarray:
    """Return Sobol points in `region` to train `event_count` events against. They add less noise than random ones."""
    from scipy.stats import qmc

    dimensions = len(region.axes)
    target_count = np.clip(_UNIFORM_POINTS_PER_EVENT * event_count, _MIN_UNIFORM_POINT_COUNT, _MAX_UNIFORM_POINT_COUNT)
    volume = compute_uniform_node_integrals(region, Grid(region.axes, (2,) * dimensions)).sum()
    inside_fraction = volume / math.prod(axis.length for axis in region.axes)
    exponent = min(round(math.log2(target_count / inside_fraction)), _MAX_SOBOL_EXPONENT)
    points = qmc.Sobol(dimensions, seed=rng).random_base2(exponent)
    columns = {
        axis.name: axis.from_unit_interval(coordinate) for axis, coordinate in zip(region.axes, points.T, strict=True)
    }
    return points[region.contains(columns)]
