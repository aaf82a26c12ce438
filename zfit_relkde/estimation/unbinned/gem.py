"""The Gaussian expansion method (S. Towers, "Kernel probability density estimation methods"):

    P(x) = sum_i w_i N(x; x_i, V) / sum_i w_i

V is the covariance of the events nearest to x_i (anchor "sample") or, as in the paper, to x (anchor "query").
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.event_sample import EventSample
from ...geometry.region import Region
from ...numerics.kernel_sums import KernelSet
from ...numerics.kernels import Gaussian
from ...numerics.neighbors import NeighborSearch
from .boundary_correction import (
    build_boundary_factors,
    build_boundary_grid,
    compute_inside_fractions,
    validate_boundary_resolution,
)
from .estimate import KernelSum, UnbinnedEstimate, VarianceTerms
from .gem_corrections import compute_variance_factor, tabulate_boundary_response
from .meshes import adapt_mesh_to_events, build_kernel_mesh
from .sample_statistics import compute_sample_covariance, resolve_neighbor_count, validate_neighbor_count

# Limits on the default: fewer neighbors do not determine a covariance, and more are too slow.
_MIN_NEIGHBOR_COUNT = 30
_MAX_NEIGHBOR_COUNT = 200
# The boundary correction at a node uses the mean covariance of this many nearest events.
_BOUNDARY_NEIGHBOR_COUNT = 8


@dataclass(frozen=True, eq=False)
class GEMSum(KernelSum):
    """A sum of Gaussians whose covariance is that of `neighbor_count` events, with the widths times `scale`.

    `matrices` holds the covariance at each event. With `anchor="query"`, the sum does not use it.
    """

    neighbor_count: int
    scale: tuple[float, ...]
    anchor: str

    @cached_property
    def neighbor_search(self) -> NeighborSearch:
        return NeighborSearch(self.events.unit_coordinates, self.events.periodic)

    @cached_property
    def kernels(self) -> KernelSet:
        event_matrices = self.matrices if self.anchor == "sample" else None
        return KernelSet(Gaussian(), self.events.unit_coordinates, self.events.periodic, event_matrices)

    def get_query_matrices(self, points: np.ndarray) -> np.ndarray | None:
        if self.anchor == "sample":
            return None
        return self.neighbor_search.compute_covariances(points, self.neighbor_count) * np.outer(self.scale, self.scale)

    def compute_variance_terms(self, points: np.ndarray, nodes: np.ndarray, node_weights: np.ndarray) -> VarianceTerms:
        terms = super().compute_variance_terms(points, nodes, node_weights)
        if self.anchor != "sample":
            return terms
        # The covariances respond to fluctuations in the number of events, but not to those in their weights.
        weights = self.events.get_point_weights()
        weighted_sums = self.kernels.compute_sums(points, weights, power=2)[:, 0]
        unweighted_sums = self.kernels.compute_sums(points, np.ones(len(weights)), power=2)[:, 0]
        variance_factor = compute_variance_factor(len(self.scale), float(np.mean(self.scale)))
        excess_variance = (variance_factor - 1) * weighted_sums**2 / (unweighted_sums + 1e-300)
        return terms._replace(variance=terms.variance + excess_variance)


def resolve_gem_neighbor_count(events: EventSample, neighbours: int | None) -> int:
    """Return the validated `neighbours`. Default: the square root of the event count, to balance bias and variance."""
    default = int(np.clip(math.sqrt(len(events.unit_coordinates)), _MIN_NEIGHBOR_COUNT, _MAX_NEIGHBOR_COUNT))
    return resolve_neighbor_count(neighbours, default, events)


def estimate_gem(
    events: EventSample, region: Region, neighbours: int, scale: tuple[float, ...], anchor: str
) -> UnbinnedEstimate:
    """Return the estimate with its boundary correction. `neighbours`, `scale` and `anchor` are those of `GEM`."""
    validate_neighbor_count(neighbours, events)
    compute_sample_covariance(events)  # raises if the events do not span all directions
    centers = events.unit_coordinates
    search = NeighborSearch(centers, events.periodic)
    covariances = search.compute_covariances(centers, neighbours) * np.outer(scale, scale)
    conditional_widths = np.diagonal(np.linalg.inv(covariances), axis1=1, axis2=2) ** -0.5

    def average_covariances(_points: np.ndarray, neighbor_indices: np.ndarray) -> np.ndarray:
        return covariances[neighbor_indices].mean(axis=1)

    def compute_scale_matrices(nodes: np.ndarray) -> np.ndarray:
        count = min(_BOUNDARY_NEIGHBOR_COUNT, len(centers))
        return np.linalg.cholesky(search.reduce_neighbors(nodes, count, average_covariances))

    grid = build_boundary_grid(region, float(np.median(conditional_widths)))
    inside_fractions = compute_inside_fractions(region, grid, compute_scale_matrices, is_ball=False)
    validate_boundary_resolution(events, np.median(conditional_widths, axis=1), grid, inside_fractions)
    if anchor == "sample":
        inside_fractions = np.interp(inside_fractions, *tabulate_boundary_response(len(scale), float(np.mean(scale))))
    pre_factor, post_factor = build_boundary_factors(region, events, grid, inside_fractions)

    refinement = 1 if anchor == "sample" else 2  # with "query" the estimate has discontinuities
    mesh = adapt_mesh_to_events(build_kernel_mesh(region, centers, conditional_widths / refinement), region, events)
    event_sum = GEMSum(events, "gaussian", covariances, neighbours, scale, anchor)
    return UnbinnedEstimate(event_sum, pre_factor, post_factor, mesh, grid)
