"""Quasi-Monte Carlo integration on Sobol points, for rough functions of many variables."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..geometry.constraints import count_lines
from ..geometry.region import Region
from ..geometry.renaming import rename_keys
from ..numerics.arrays import Columns
from ..numerics.grid import Axis, Grid
from ..utils.diagnostics import raise_accuracy_error
from .mesh import Mesh
from .quadrature import QuadratureRule
from .refinement import get_guaranteed_accuracy

MIN_SOBOL_DIMENSIONS = 4
"""From this number of variables on, no product of Gauss rules that fits in memory resolves a rough function."""
MAX_SOBOL_PROJECTION_ERROR = 5e-3
"""The relative accuracy that the manual guarantees for a projection by quasi-Monte Carlo."""
MAX_IMPORTANCE_BATCH_COUNT = 16
"""The largest number of batches of an `ImportanceSampledMesh` in one histogram."""

_CHUNK_COUNT = 4
_SOBOL_BLOCK_SIZE = 2**10  # each such block of consecutive points covers the unit cube evenly
_POINTS_PER_SLICE = {1: 2**9, 2: 2**13}  # by the number of free variables
_POINTS_PER_SLICE_HIGH_DIM = 2**15
_PILOT_POINT_COUNT = 2**12
_MAX_POINT_COUNT = 2**22
_REFINEMENT_FACTOR = 4
_CONVERGENCE_EXPONENT = 0.8  # an optimistic rate, by which a hopeless refinement is refused at once
_MIN_INSIDE_FRACTION = 1e-3

_IMPORTANCE_PANEL_COUNT = 128
_QUANTILE_COUNT = 65


@functools.lru_cache(maxsize=2)
def generate_sobol_points(dimension_count: int, log2_point_count: int, seed: int = 0) -> np.ndarray:
    """Return scrambled Sobol points in the unit cube, with shape (`dimension_count`, 2 ** `log2_point_count`)."""
    from scipy.stats import qmc

    return qmc.Sobol(dimension_count, seed=seed).random_base2(log2_point_count).T


def compute_importance_edges(region: Region, events: Columns) -> dict[str, np.ndarray]:
    """Return the panel edges for `map_to_panels`, by variable.

    The panels have equal probability under an equal mixture of the uniform distribution and the marginal
    distribution of `events`.
    """
    levels = np.linspace(0, 1, _QUANTILE_COUNT)
    edge_probabilities = np.arange(1, _IMPORTANCE_PANEL_COUNT) / _IMPORTANCE_PANEL_COUNT
    edges = {}
    for axis in region.axes:
        positions = axis.to_unit_interval(events[axis.name])
        quantiles = np.quantile(positions, levels) if len(positions) else levels
        knots = np.union1d(quantiles.clip(0, 1), levels)
        empirical_cdf = np.interp(knots, quantiles, levels)
        mixture_cdf = np.r_[0, (empirical_cdf + knots)[1:-1] / 2, 1]
        interior_edges = axis.from_unit_interval(np.interp(edge_probabilities, mixture_cdf, knots))
        edges[axis.name] = np.r_[axis.lower, interior_edges, axis.upper]
    return edges


def map_to_panels(axis: Axis, edges: np.ndarray, unit_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `unit_values` in [0, 1) mapped to `axis`, and the derivative of that map at each of them.

    Each panel of `edges` receives an equal part of [0, 1).
    """
    panel_count = len(edges) - 1
    transformed_edges = axis.transform.forward(edges)
    fractional_indices = unit_values * panel_count
    panel_indices = fractional_indices.astype(int)
    widths = np.diff(transformed_edges)[panel_indices]
    values = axis.transform.inverse(transformed_edges[panel_indices] + widths * (fractional_indices - panel_indices))
    return values, widths * panel_count / axis.transform.derivative(values)


@dataclass(frozen=True, eq=False)
class SobolMesh(Mesh):
    """A mesh whose `iter_rules` uses `point_count` Sobol points in the bounding box.

    The points are distributed equally over the panels of `importance_edges`. All other methods use `edges`.
    """

    importance_edges: Mapping[str, np.ndarray] = field(default_factory=dict)
    point_count: int = _PILOT_POINT_COUNT

    @classmethod
    def adapt_to_events(cls, mesh: Mesh, region: Region, events: Columns, target_point_count: float) -> SobolMesh:
        """Return `mesh` with about `target_point_count` Sobol points in `region`, concentrated near `events`."""
        pilot_mesh = cls(mesh.edges, importance_edges=compute_importance_edges(region, events))
        inside_fraction = sum(map(len, pilot_mesh.iter_rules(region, _PILOT_POINT_COUNT))) / _PILOT_POINT_COUNT
        point_count = target_point_count / max(inside_fraction, _MIN_INSIDE_FRACTION)
        return replace(pilot_mesh, point_count=int(min(point_count, _MAX_POINT_COUNT)))

    def rename_variables(self, new_names: Mapping[str, str]) -> Self:
        mesh = super().rename_variables(new_names)
        return replace(mesh, importance_edges=rename_keys(self.importance_edges, new_names))

    def count_nodes_per_slice(self, region: Region, fixed_columns: Columns) -> int:
        return _POINTS_PER_SLICE.get(len(region.obs) - len(fixed_columns), _POINTS_PER_SLICE_HIGH_DIM)

    def iter_rules(
        self, region: Region, max_nodes: int, fixed_columns: Columns | None = None
    ) -> Iterator[QuadratureRule]:
        """Yield chunks that each cover all of `region`, so that the scatter of their integrals estimates the error."""
        fixed_columns = fixed_columns or {}
        free_region = region.drop_axes(fixed_columns)
        edges = Mesh(self.importance_edges).clip_to_region(free_region).edges
        point_count = self.count_nodes_per_slice(region, fixed_columns) if fixed_columns else self.point_count
        log2_point_count = round(math.log2(min(max_nodes, point_count)))

        slice_count = count_lines(fixed_columns)
        slice_weights = np.full(slice_count, 0.5**log2_point_count)
        slice_rule = QuadratureRule(dict(fixed_columns), slice_weights, np.arange(slice_count))
        unit_points = generate_sobol_points(len(free_region.axes), log2_point_count)
        for unit_chunk in np.split(unit_points, _CHUNK_COUNT, axis=1):
            rule = slice_rule * map_unit_points(free_region, edges, unit_chunk)
            yield rule[region.contains(rule.columns)]

    def refine_if_inaccurate(self, region: Region, chunk_integrals: Sequence[float]) -> Mesh | None:
        is_normalization = all(
            np.array_equal(limits, self.importance_edges[name][[0, -1]]) for name, limits in region.bounds.items()
        )
        if not is_normalization:
            return None
        relative_error = np.std(chunk_integrals, ddof=1) * _CHUNK_COUNT**0.5 / np.sum(chunk_integrals)
        tolerance = get_guaranteed_accuracy(len(region.axes))
        if not relative_error > tolerance:
            return None
        if relative_error * (self.point_count / self._max_point_count) ** _CONVERGENCE_EXPONENT < tolerance:
            return replace(self, point_count=min(self.point_count * _REFINEMENT_FACTOR, _MAX_POINT_COUNT))
        raise_accuracy_error(
            f"The estimate has structure so narrow that it is normalised only to about {relative_error:.0e}. "
            "Increase the smoothing."
        )
        return None

    @property
    def _max_point_count(self) -> int:
        return _MAX_POINT_COUNT

    def get_finer_slice_meshes(self) -> list[Mesh]:
        return [_RefinedSliceMesh(self.edges, importance_edges=self.importance_edges)]


@dataclass(frozen=True, eq=False)
class _RefinedSliceMesh(SobolMesh):
    """A mesh for slices only, with `point_factor` times the default number of points in each."""

    point_factor: int = _REFINEMENT_FACTOR

    def count_nodes_per_slice(self, region: Region, fixed_columns: Columns) -> int:
        return self.point_factor * super().count_nodes_per_slice(region, fixed_columns)

    def get_finer_slice_meshes(self) -> list[Mesh]:
        return [replace(self, point_factor=self.point_factor * _REFINEMENT_FACTOR)]


def map_unit_points(region: Region, edges: Mapping[str, np.ndarray], unit_points: np.ndarray) -> QuadratureRule:
    """Return `unit_points`, of shape (axes, points), mapped to the box of `region` and weighted by the Jacobian."""
    columns = {}
    derivatives = []
    for axis, unit_values in zip(region.axes, unit_points, strict=True):
        columns[axis.name], axis_derivatives = map_to_panels(axis, edges[axis.name], unit_values)
        derivatives.append(axis_derivatives)
    weights = np.prod(derivatives, axis=0)
    return QuadratureRule(columns, weights, np.zeros(len(weights), int))


@dataclass(frozen=True, eq=False)
class ImportanceSampledMesh(SobolMesh):
    """The mesh of a density that can map uniform points to its own distribution.

    Integrals over the region use the mapped points, and so resolve the density however narrow it is.
    """

    get_rule: Callable[[int], QuadratureRule] = field(kw_only=True)
    """Maps the index of a batch to an independent rule over the entire region. Integrals use the batch 0."""

    def rename_variables(self, new_names: Mapping[str, str]) -> Self:
        def get_renamed_rule(batch_index: int) -> QuadratureRule:
            rule = self.get_rule(batch_index)
            return replace(rule, columns=rename_keys(rule.columns, new_names))

        return replace(super().rename_variables(new_names), get_rule=get_renamed_rule)

    @property
    def _max_point_count(self) -> int:
        return self.point_count

    def get_aligned_mesh(self, grid: Grid) -> Mesh:
        return self

    def iter_rules(
        self, region: Region, max_nodes: int, fixed_columns: Columns | None = None
    ) -> Iterator[QuadratureRule]:
        if fixed_columns:
            yield from super().iter_rules(region, max_nodes, fixed_columns)
            return
        rule = self.get_rule(0)
        chunk_indices = np.arange(len(rule)) // _SOBOL_BLOCK_SIZE % _CHUNK_COUNT
        is_inside = region.contains(rule.columns)
        for chunk_index in range(_CHUNK_COUNT):
            yield rule[is_inside & (chunk_indices == chunk_index)]


def merge_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Return a cached mesh for a sum of similar functions with `meshes`. No Gauss rule can replace Sobol points."""
    first, *others = meshes
    if sobol_meshes := [mesh for mesh in meshes if isinstance(mesh, SobolMesh)]:
        return sobol_meshes[0]
    return first.cache.get_or_compute(tuple(others), lambda: Mesh.from_union(meshes).select_axes(tuple(first.edges)))
