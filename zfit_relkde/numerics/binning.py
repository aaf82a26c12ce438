"""Linear binning of events, and their assignment to folds by hash."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .grid import Axis, Grid

# Empty arrays stand for None in the compiled loop, so that one specialization serves all calls.
_NO_WEIGHTS = np.empty(0)
_NO_LAYERS = np.empty(0, np.uint32)


def add_to_grid(
    sums: np.ndarray, grid: Grid, points: np.ndarray, weights: np.ndarray | None, layers: np.ndarray | None = None
) -> None:
    """Distribute the weight of each of `points[axis, event]` over the corners of its cell, adding to `sums` in place.

    `sums` has the shape `grid.shape`, or (layers, *grid.shape) if `layers` gives each event's layer index.
    """
    from .event_loops import accumulate_linear_bins

    points = _transform_points(points, grid.axes)
    weights = _NO_WEIGHTS if weights is None else np.require(weights, np.float64, ["C", "W"])
    layers = _NO_LAYERS if layers is None else layers
    flat_sums = sums.reshape(-1, grid.size)
    accumulate_linear_bins(flat_sums, grid.shape, grid.start, 1 / grid.spacing, points, weights, layers)


def assign_folds(points: np.ndarray, axes: Sequence[Axis], fold_count: int) -> np.ndarray:
    """Return a fold index for each of `points[axis, event]`, from a hash of its unit coordinates.

    The fold depends neither on the order of the events nor on their units, and duplicates get the same fold.
    """
    from .event_loops import hash_to_folds

    axes = [axis.unwarped for axis in axes]
    starts = np.array([axis.start for axis in axes])
    lengths = np.array([axis.length for axis in axes])
    return hash_to_folds(_transform_points(points, axes), starts, lengths, fold_count)


def hash_events(values: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each event in `values[column, event]`. Events with equal values have equal hashes."""
    from .event_loops import hash_bits

    canonical_values = np.add(values, 0.0, order="C")  # converts -0.0 to 0.0
    return hash_bits(canonical_values.view(np.uint64))


def _transform_points(points: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    if any(axis.is_transformed for axis in axes):
        points = np.stack([axis.transform.forward(column) for axis, column in zip(axes, points, strict=True)])
    # numba would compile the loops again for each other memory layout.
    return np.require(points, np.float64, ["C", "W"])
