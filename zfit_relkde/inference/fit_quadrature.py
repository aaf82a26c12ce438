"""The intensity of each channel at its events, and at quadrature nodes that integrate it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..geometry.region import Region
from ..integration.mesh import Mesh
from ..integration.quadrature import QuadratureRule, build_quadrature_rule
from ..integration.quasi_monte_carlo import compute_importance_edges
from ..likelihood.array_components import Points
from ..likelihood.channel_data import ChannelData
from ..likelihood.channels import BinnedChannel, Channel, UnbinnedChannel
from ..likelihood.expression_builder import ExpressionBuilder
from ..likelihood.expressions import Expression, TemplateGrids
from ..likelihood.qmc_rule import build_qmc_rule
from ..numerics.arrays import Columns
from ..numerics.grid import Grid
from ..pdfs.derived.monte_carlo_normalized import MonteCarloNormalizedPDF
from ..pdfs.model_tree import find_fit_templates, get_conditional_obs, walk_model

# The base-2 logarithm of the number of nodes, by the number of variables.
_INITIAL_POWERS = {1: 13, 2: 16}
_INITIAL_POWER_HIGH_DIM = 19
_MAX_POWER = 22
_TOLERANCE = 0.03
# In one variable, nodes are cheap, and are added down to this error while that falls.
_TARGET_ERROR_1D = 1e-3
_MIN_PANEL_COUNT = 256
_PANEL_COUNT_FOR_OTHER_VARIABLES = 2048
_GUIDE_POINT_COUNT = 1000


@dataclass(frozen=True, eq=False)
class ChannelQuadrature:
    """The `events` of `data`, and `nodes` with their `volumes`. A bin is both an event and a node of volume 1."""

    channel: Channel
    data: ChannelData
    events: Points
    nodes: Points
    volumes: np.ndarray
    template_ids: frozenset[object]

    @classmethod
    def create(
        cls, channel: Channel, data: ChannelData, builder: ExpressionBuilder, point: np.ndarray, grids: TemplateGrids
    ) -> ChannelQuadrature:
        """Return the quadrature that resolves `grids`, and that integrates the derivatives at `point`."""
        events = Points(data.columns)
        template_ids = frozenset(template.evaluator.template_id for template in find_fit_templates(channel.model))
        if isinstance(channel, BinnedChannel):
            return cls(channel, data, events, events, np.ones(len(data.weights)), template_ids)

        given = get_conditional_obs(channel.model)
        if given and not len(data.weights):
            return cls(channel, data, events, events, np.zeros(0), template_ids)
        channel_grids = [grid for key, grid in grids.items() if key in template_ids and isinstance(grid, Grid)]
        has_gauss_rule = channel.model.n_obs == 1 and not given
        if has_gauss_rule:
            rules = _iter_gauss_rules(channel.region, data.columns, channel_grids)
        else:
            rules = _iter_qmc_rules(channel.region, data.columns, channel_grids, given)
        has_points = any(isinstance(pdf, MonteCarloNormalizedPDF) for pdf in walk_model(channel.model))
        previous_error = np.inf
        for rule in rules:
            quadrature = cls(channel, data, events, Points(rule.columns), rule.weights, template_ids)
            error = quadrature._estimate_error(channel, builder, point)
            is_improving = has_gauss_rule and _TARGET_ERROR_1D < error < previous_error / 2
            if error < _TOLERANCE and not is_improving:
                return quadrature
            if has_points and abs(error - previous_error) < _TOLERANCE / 3:  # the error is that of the points
                return quadrature
            previous_error = error
        if error < _TOLERANCE:
            return quadrature
        raise ValueError(
            f"The derivatives of {channel.model.name} integrate to its yield's only within {error:.0%} on {len(rule)} "
            "nodes. The model must be normalized on its range, and have no narrow structure far from all events."
        )

    def build_at_events(self, builder: ExpressionBuilder) -> Expression:
        return self.channel.build_intensity(builder, self.data, self.events)

    def build_at_nodes(self, builder: ExpressionBuilder) -> Expression:
        return self.channel.build_intensity(builder, self.data, self.nodes)

    def _estimate_error(self, channel: UnbinnedChannel, builder: ExpressionBuilder, point: np.ndarray) -> float:
        """Return the largest relative error with which a derivative of the intensity integrates to the yield's."""
        intensity = self.build_at_nodes(builder)
        expected = np.zeros(len(point))
        if channel.is_extended:
            total = builder.build_yield(channel.model)
            expected[total.indices] = total.compute_jacobian(point)[:, 0]
        jacobian = intensity.compute_jacobian(point)
        errors = jacobian @ self.volumes - expected[intensity.indices]
        # A parameter that cancels in the normalization leaves only rounding noise.
        noise_floor = 1e-6 * (intensity.evaluate(point) @ self.volumes) / (np.abs(point) + builder.space.step_sizes)
        scales = np.abs(jacobian) @ self.volumes + noise_floor[intensity.indices] + 1e-300
        return np.max(np.abs(errors) / scales, initial=0)


def _iter_gauss_rules(region: Region, events: Columns, grids: Sequence[Grid]) -> Iterator[QuadratureRule]:
    """Yield ever finer rules in one variable, whose panels follow the events and end at the nodes of `grids`."""
    (axis,) = region.axes
    grid_nodes = [grid.nodes[axis.name] for grid in grids if axis.name in grid.obs]
    panel_count = _MIN_PANEL_COUNT if len(grid_nodes) == len(grids) else _PANEL_COUNT_FOR_OTHER_VARIABLES
    event_edges = compute_importance_edges(region, events)[axis.name]
    edges = np.unique(np.concatenate([axis.make_nodes(panel_count + 1), event_edges, *grid_nodes]))
    edges = edges[(axis.lower <= edges) & (edges <= axis.upper)]
    while 2 * len(edges) < 2**_MAX_POWER:
        yield build_quadrature_rule(region, Mesh({axis.name: edges}, order=2))
        edges = np.union1d(edges, (edges[1:] + edges[:-1]) / 2)


def _iter_qmc_rules(
    region: Region, events: Columns, grids: Sequence[Grid], given: Sequence[str]
) -> Iterator[QuadratureRule]:
    """Yield ever finer rules that follow the events, and the nodes of any of `grids` that is warped."""
    guides = dict(events)
    levels = np.linspace(0, 1, _GUIDE_POINT_COUNT)
    for name in set(region.obs) - set(given):
        if grid_nodes := [grid.nodes[name] for grid in grids if grid.is_warped and name in grid.obs]:
            sources = [values for values in (events[name], np.concatenate(grid_nodes)) if len(values)]
            guides[name] = np.concatenate([np.quantile(values, levels) for values in sources])
    for power in range(_INITIAL_POWERS.get(len(region.axes), _INITIAL_POWER_HIGH_DIM), _MAX_POWER + 1, 2):
        yield build_qmc_rule(region, guides, power, given)
