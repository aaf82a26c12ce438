"""The nearest-neighbor density estimate (Loftsgaarden and Quesenberry):

    P(x) = W(x) / (V(x) * sum_i w_i)

V is the volume, within the region, of the ball around x that reaches the k-th nearest event, and W is the sum of
weights of the k - 1 events inside it. Excluding the k-th event makes the estimate unbiased for a uniform density.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.event_sample import EventSample
from ...geometry.region import Region
from ...numerics.kernels import compute_ball_volume
from ...numerics.neighbors import NeighborSearch
from .boundary_correction import (
    build_boundary_factors,
    build_boundary_grid,
    compute_inside_fractions,
    validate_boundary_resolution,
)
from .estimate import UnbinnedEstimate, VarianceTerms
from .meshes import adapt_mesh_to_events, build_kernel_mesh
from .sample_statistics import resolve_neighbor_count, validate_neighbor_count

# Limits on the default: fewer neighbors give 1 / V heavy tails, and more are too slow.
_MIN_NEIGHBOR_COUNT = 30
_MAX_NEIGHBOR_COUNT = 300
# The estimate is rough, so its mesh resolves widths of a ball's radius divided by this, by number of dimensions.
_MESH_REFINEMENTS = {1: 40, 2: 6}
_MESH_REFINEMENT_HIGH_DIM = 3


@dataclass(frozen=True, eq=False)
class NearestNeighborSum:
    """The `EventSum` W(x) / V(x), with V the volume of the whole ball that reaches `neighbor_count` events."""

    events: EventSample
    neighbor_count: int

    @cached_property
    def _neighbor_search(self) -> NeighborSearch:
        return NeighborSearch(self.events.unit_coordinates, self.events.periodic)

    def query_balls(self, points: np.ndarray, power: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum of weights**`power` inside the ball of each point, and the offset to its k-th neighbor.

        The shapes are (points,) and (points, axes).
        """
        weights = self.events.get_point_weights(power)
        search = self._neighbor_search

        def summarize_balls(batch: np.ndarray, neighbor_indices: np.ndarray) -> np.ndarray:
            inner_sums = weights[neighbor_indices[:, :-1]].sum(axis=1)
            offsets = search.compute_offsets(batch, neighbor_indices[:, -1:])[:, 0]
            return np.column_stack([inner_sums, offsets])

        summaries = search.reduce_neighbors(points, self.neighbor_count, summarize_balls)
        return summaries[:, 0], summaries[:, 1:]

    def compute_radii(self, points: np.ndarray) -> np.ndarray:
        """Return the distance from each of `points` to its k-th neighbor."""
        _, offsets = self.query_balls(points)
        return np.linalg.norm(offsets, axis=1)

    def __call__(self, points: np.ndarray, log_widths: np.ndarray, derivative_count: int) -> np.ndarray:
        point_count, dimensions = points.shape
        sumw, offsets = self.query_balls(points)
        squared_radii = np.square(offsets).sum(axis=1, keepdims=True)
        values = sumw[:, None] / (compute_ball_volume(dimensions) * squared_radii ** (dimensions / 2))
        if not derivative_count:
            return values
        # The derivatives of radius^-dimensions for fixed neighbors, divided by its value.
        gradient = dimensions * offsets / squared_radii
        outer_term = (1 + 2 / dimensions) * gradient[:, :, None] * gradient[:, None]
        hessian = outer_term - (dimensions / squared_radii)[:, :, None] * np.eye(dimensions)
        return values * np.column_stack([np.ones(point_count), gradient, hessian.reshape(point_count, dimensions**2)])

    def compute_variance_terms(self, points: np.ndarray, nodes: np.ndarray, node_weights: np.ndarray) -> VarianceTerms:
        """Return the terms in the approximation that the kernels of all events have the same integral."""
        dimensions = points.shape[1]
        sumw2, offsets = self.query_balls(points, power=2)
        inverse_volumes = 1 / (compute_ball_volume(dimensions) * np.linalg.norm(offsets, axis=1) ** dimensions)
        kernel_integral = self(nodes, np.empty(0), 0)[:, 0] @ node_weights / self.events.totals.sumw
        return VarianceTerms(
            variance=sumw2 * inverse_volumes**2,
            covariance=sumw2 * inverse_volumes * kernel_integral,
            kernel_integrals=np.full(len(self.events.unit_coordinates), kernel_integral),
        )


def resolve_ball_neighbor_count(events: EventSample, neighbours: int | None) -> int:
    """Return the validated `neighbours`. Default: twice the square root of the event count."""
    default = int(np.clip(2 * math.sqrt(len(events.unit_coordinates)), _MIN_NEIGHBOR_COUNT, _MAX_NEIGHBOR_COUNT))
    return resolve_neighbor_count(neighbours, default, events)


def estimate_nearest_neighbors(events: EventSample, region: Region, neighbours: int) -> UnbinnedEstimate:
    """Return the estimate for k = `neighbours`, with its boundary correction."""
    dimensions = len(region.axes)
    event_sum = NearestNeighborSum(events, validate_neighbor_count(neighbours, events))
    radii = event_sum.compute_radii(events.unit_coordinates)

    def compute_scale_matrices(nodes: np.ndarray) -> np.ndarray:
        return event_sum.compute_radii(nodes)[:, None, None] * np.eye(dimensions)

    grid = build_boundary_grid(region, float(np.median(radii)) / 2)
    inside_fractions = compute_inside_fractions(region, grid, compute_scale_matrices, is_ball=True)
    validate_boundary_resolution(events, radii / 2, grid, inside_fractions)
    pre_factor, post_factor = build_boundary_factors(region, events, grid, inside_fractions)

    widths = radii[:, None] / _MESH_REFINEMENTS.get(dimensions, _MESH_REFINEMENT_HIGH_DIM)
    mesh = adapt_mesh_to_events(build_kernel_mesh(region, events.unit_coordinates, widths), region, events)
    return UnbinnedEstimate(event_sum, pre_factor, post_factor, mesh, grid)
