"""Sobol points that follow the marginals of a function, for integrals and samples in four or more variables."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import scipy.ndimage

from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...integration.quadrature import QuadratureRule, concatenate_rules
from ...integration.quasi_monte_carlo import ImportanceSampledMesh, SobolMesh, generate_sobol_points, map_unit_points
from ...integration.rejection import Envelope, SampleColumns, sample_by_rejection
from ...numerics.arrays import Columns, RandomGenerator
from ...numerics.functions import Function
from ...numerics.grid import Axis

type Edges = Mapping[str, np.ndarray]
"""For each variable, the edges of panels that get equal numbers of points."""

_PANEL_COUNT = 256
_PILOT_POINT_COUNT = 2**16
_ADAPTATION_COUNT = 5
_UNIFORM_FRACTION = 0.15  # of the points along each axis, which find what the pilot has missed
_SMOOTHING_WIDTH = 2.0  # in panels
_GAUSS_EDGE_STRIDE = 16


def adapt_edges(evaluate_terms: Callable[[QuadratureRule], np.ndarray], region: Region) -> Edges:
    """Return edges that follow the marginals of a function. `evaluate_terms` gives it times the weights of a rule."""
    edges = {axis.name: axis.make_nodes(_PANEL_COUNT + 1) for axis in region.axes}
    for _ in range(_ADAPTATION_COUNT):
        mesh = SobolMesh(edges, importance_edges=edges, point_count=_PILOT_POINT_COUNT)
        rule = concatenate_rules(mesh.iter_rules(region, _PILOT_POINT_COUNT))
        terms = evaluate_terms(rule)
        edges = {axis.name: _move_edges(axis, edges[axis.name], rule.columns[axis.name], terms) for axis in region.axes}
    return edges


def _move_edges(axis: Axis, edges: np.ndarray, values: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return the quantiles of `values` with the weights `terms`, mixed with a uniform distribution."""
    positions = axis.to_unit_interval(edges)
    integrals = scipy.ndimage.gaussian_filter1d(np.histogram(values, edges, weights=terms)[0], _SMOOTHING_WIDTH)
    probabilities = integrals / max(integrals.sum(), np.finfo(float).tiny)
    cdf = np.r_[0, np.cumsum((1 - _UNIFORM_FRACTION) * probabilities + _UNIFORM_FRACTION * np.diff(positions))]
    quantiles = np.interp(np.arange(1, _PANEL_COUNT) / _PANEL_COUNT * cdf[-1], cdf, positions)
    return np.r_[axis.lower, axis.from_unit_interval(quantiles), axis.upper]


def create_importance_mesh(region: Region, edges: Edges, point_count: int) -> ImportanceSampledMesh:
    """Return the mesh with `point_count` Sobol points in the box of `region`."""
    gauss_edges = {name: values[::_GAUSS_EDGE_STRIDE] for name, values in edges.items()}
    get_rule = functools.partial(_build_rule, region, edges, point_count)
    return ImportanceSampledMesh(gauss_edges, importance_edges=edges, point_count=point_count, get_rule=get_rule)


def _build_rule(region: Region, edges: Edges, point_count: int, batch_index: int) -> QuadratureRule:
    """Return the rule over the box of `region`, from the Sobol points that `batch_index` scrambles."""
    unit_points = generate_sobol_points(len(region.axes), point_count.bit_length() - 1, batch_index)
    rule = map_unit_points(region, edges, unit_points)
    return replace(rule, weights=rule.weights / point_count)


class MappedSampler:
    """Samples the NumPy function `density`, which is 0 outside `region`, in the coordinates where it is flat."""

    def __init__(self, density: Function, region: Region, edges: Edges) -> None:
        self._density = density
        self._region = region
        self._edges = Mesh(edges).clip_to_region(region).edges
        unit_cube = Region(tuple(Axis(name, 0.0, 1.0) for name in region.obs))
        self._envelope = Envelope.from_density(self._evaluate_mapped, unit_cube, Mesh.make_uniform(unit_cube, 1))

    def draw(self, count: int, rng: RandomGenerator) -> SampleColumns:
        return self._map_points(sample_by_rejection(self._evaluate_mapped, self._envelope, count, rng)).columns

    def _map_points(self, unit_columns: Columns) -> QuadratureRule:
        """Return the points in the variables of the region, with the Jacobian as their weights."""
        return map_unit_points(self._region, self._edges, np.array([unit_columns[name] for name in self._region.obs]))

    def _evaluate_mapped(self, unit_columns: Columns) -> np.ndarray:
        rule = self._map_points(unit_columns)
        return self._density(rule.columns) * rule.weights
