"""A sample binned across a ridge, and the one-dimensional factor that is fitted to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...data.binned_sample import BinnedSample
from ...data.chunks import Chunk
from ...data.event_sample import EventSample
from ...geometry.region import Region
from ...geometry.ridge_coordinates import RidgeCoordinate
from ...integration.grid_integrals import make_uniform_function
from ...integration.mesh import Mesh
from ...integration.quadrature import iter_quadrature_chunks
from ...numerics.binning import add_to_grid
from ...numerics.functions import Function, RidgeFunction
from ...numerics.grid import Axis
from ...numerics.splines import Spline
from .model import ApproximationModel, Ridge

RIDGE_NODE_COUNT = 513
_NODES_PER_PANEL = 8
_PANELS_PER_AXIS = 128
_MAX_QUADRATURE_NODES = 2**18
_FACTOR_FLOOR = 1e-6


@dataclass(frozen=True, eq=False)
class BinnedRidge:
    """A `sample` on the grid of a `ridge`, with the `node_integrals` of a uniform density there."""

    ridge: Ridge
    sample: BinnedSample
    node_integrals: np.ndarray

    @classmethod
    def from_events(cls, ridge: Ridge, events: EventSample, region: Region) -> BinnedRidge:
        node_integrals = _integrate_uniform_density(ridge, region)
        sample = project_events(events, ridge.direction, ridge.grid.axes[0]).to_binned(ridge.grid)
        return cls(ridge, sample, node_integrals)

    def with_model(self, model: ApproximationModel) -> BinnedRidge:
        return replace(self, ridge=replace(self.ridge, model=model))

    @cached_property
    def spline(self) -> Spline:
        """The ridge's model fitted to the sample, and divided by a log-linear trend so that it is 1 at both ends."""
        grid = self.ridge.grid
        grid_values = self.ridge.model.fit_grid_values(self.sample, self.node_integrals) + _FACTOR_FLOOR
        log_ends = np.log(grid_values[[0, -1]])
        # An end on the region's boundary need not be 1, as there is nothing beyond it to be continuous with.
        touches_lower, touches_upper = self.ridge.touches_boundary
        if touches_lower:
            log_ends[0] = log_ends[1]
        elif touches_upper:
            log_ends[1] = log_ends[0]
        trend = np.exp(np.interp(grid.unit_nodes[0], [0, 1], log_ends))
        return Spline.approximate(grid, grid_values / trend, grid.obs)

    @cached_property
    def factor(self) -> Function:
        """The `spline` as a function of the region's variables. It is 1 outside the ridge's range."""
        return RidgeFunction(self.spline, self.ridge.direction, self.ridge.grid.axes[0])

    @property
    def panel_edges(self) -> np.ndarray:
        """The edges of quadrature panels that resolve the factor."""
        return self.ridge.grid.axes[0].make_nodes(RIDGE_NODE_COUNT // _NODES_PER_PANEL + 1)


def project_events(events: EventSample, direction: RidgeCoordinate, axis: Axis) -> EventSample:
    """Return the values of `direction` that are within `axis`, as events with their original weights and folds."""
    values = direction(events.columns)
    chunk = Chunk(
        values[None], events.get_point_weights(), variances=events.get_point_weights(2), fixed_folds=events.folds
    )
    return EventSample((axis,), chunk.filter_rows((values >= axis.lower) & (values <= axis.upper)))


def _integrate_uniform_density(ridge: Ridge, region: Region) -> np.ndarray:
    """Return the node integrals on the grid of `ridge` of a density that is uniform in `region`."""
    direction = ridge.direction
    (axis,) = ridge.grid.axes
    block = next(block for block in region.factorize([direction.obs]) if direction.obs[0] in block.obs)
    edges = Mesh.make_uniform(block, _PANELS_PER_AXIS).coarsen_to(_MAX_QUADRATURE_NODES).edges
    mesh = Mesh(edges, 2, ridge_edges={direction: axis.make_nodes(RIDGE_NODE_COUNT)})
    uniform_density = make_uniform_function(block, in_transformed=True)
    node_integrals = np.zeros(ridge.grid.shape)
    for rule in iter_quadrature_chunks(block, mesh):
        values = direction(rule.columns)
        in_range = (values >= axis.lower) & (values <= axis.upper)
        weights = rule.weights * uniform_density(rule.columns)
        add_to_grid(node_integrals, ridge.grid, values[None, in_range], weights[in_range])
    return node_integrals
