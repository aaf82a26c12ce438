"""The mesh: the panels on which a density is integrated, and the order of the Gauss rule on them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..geometry.region import Region
from ..geometry.renaming import rename_keys, rename_variables
from ..geometry.ridge_coordinates import RidgeCoordinate
from ..geometry.traits import Reflection
from ..numerics.arrays import Columns, take_rows
from ..numerics.grid import Grid
from ..utils.cache import LRUCache
from .quadrature import QuadratureRule, build_quadrature_rule, iter_quadrature_chunks

MAX_NODES_PER_SLICE = 1_000_000

_DEFAULT_ORDER = 4
_CACHE_SIZE = 6

# Alignment to a grid. Panel widths are in units of grid cells.
_MAX_ALIGNED_NODES = 1_000_000
_MIN_ALIGNED_ORDER = 2
_NARROW_PANEL_WIDTH = 2
_SMOOTH_PANEL_WIDTH = 8

_VOLUME_NODE_COUNT = 2e5
_VOLUME_PANEL_COUNT_1D = 64
_INTERIOR_POINT_NODE_COUNT = 1e3

Coordinate = str | RidgeCoordinate


@dataclass(frozen=True, eq=False)
class Mesh:
    """The `edges` of the panels along each variable, with `order` Gauss-Legendre nodes in each panel."""

    edges: Mapping[str, np.ndarray]
    order: int = _DEFAULT_ORDER
    singular: bool = False
    """Whether the integrand may be infinite at the boundary, so that panels must shrink towards it."""
    ridge_edges: Mapping[RidgeCoordinate, np.ndarray] = field(default_factory=dict)
    """Additional edges in functions of two variables: on a Dalitz plot, around a peak in the third pair's mass."""
    cache: LRUCache = field(default_factory=lambda: LRUCache(_CACHE_SIZE), init=False, repr=False)
    """Rules and meshes derived from this mesh. They remain valid when the parameters of a density change."""

    @classmethod
    def make_uniform(cls, region: Region, panel_count: int) -> Mesh:
        """Return a mesh with `panel_count` panels along each axis, of equal width in the transformed variable."""
        return cls({axis.name: axis.make_nodes(panel_count + 1) for axis in region.axes})

    @classmethod
    def from_product(cls, meshes: Sequence[Mesh]) -> Mesh:
        """Return the product of `meshes`, which have no variable in common."""
        return cls(
            edges={name: edges for mesh in meshes for name, edges in mesh.edges.items()},
            order=max(mesh.order for mesh in meshes),
            singular=any(mesh.singular for mesh in meshes),
            ridge_edges={ridge: edges for mesh in meshes for ridge, edges in mesh.ridge_edges.items()},
        )

    @classmethod
    def from_coordinate_edges(cls, coordinate_edges: Mapping[Any, np.ndarray]) -> Mesh:
        """Return the mesh with `coordinate_edges`, whose keys are variable names or ridge coordinates."""
        variable_edges = {key: edges for key, edges in coordinate_edges.items() if isinstance(key, str)}
        ridge_edges = {key: edges for key, edges in coordinate_edges.items() if not isinstance(key, str)}
        return Mesh(variable_edges, ridge_edges=ridge_edges)

    @classmethod
    def from_union(cls, meshes: Sequence[Mesh]) -> Mesh:
        """Return the mesh with the edges of all `meshes`, which resolves whatever any of them resolves."""
        edge_arrays: dict[Coordinate, list[np.ndarray]] = {}
        for mesh in meshes:
            for coordinate, edges in mesh.coordinate_edges.items():
                edge_arrays.setdefault(coordinate, []).append(edges)
        merged_edges = {coordinate: np.unique(np.concatenate(arrays)) for coordinate, arrays in edge_arrays.items()}
        return replace(
            cls.from_coordinate_edges(merged_edges),
            order=max(mesh.order for mesh in meshes),
            singular=any(mesh.singular for mesh in meshes),
        )

    @property
    def node_count(self) -> int:
        """The number of nodes in the bounding box. Each ridge edge counts as a panel of its second variable."""
        node_count = 1
        for name, edges in self.edges.items():
            ridge_panel_count = sum(len(levels) for ridge, levels in self.ridge_edges.items() if ridge.obs[1] == name)
            node_count *= (len(edges) - 1 + ridge_panel_count) * self.order
        return node_count

    @property
    def coordinate_edges(self) -> dict[Coordinate, np.ndarray]:
        """The edges in each variable and in each ridge coordinate."""
        return {**self.edges, **self.ridge_edges}  # type: ignore[dict-item]

    def select_axes(self, obs: Sequence[str]) -> Mesh:
        """Return the Gauss mesh of the variables `obs`. All ridge edges are kept."""
        return Mesh({name: self.edges[name] for name in obs}, self.order, self.singular, self.ridge_edges)

    def rename_variables(self, new_names: Mapping[str, str]) -> Self:
        """Return the mesh with its variables renamed. `new_names` is keyed by old name."""
        ridge_edges = {rename_variables(ridge, new_names): edges for ridge, edges in self.ridge_edges.items()}
        return replace(self, edges=rename_keys(self.edges, new_names), ridge_edges=ridge_edges)

    def clip_to_region(self, region: Region) -> Mesh:
        """Return the mesh of the variables of `region`, with its panels clipped to the bounding box."""
        clipped_edges = {}
        for axis in region.axes:
            edges = self.edges[axis.name]
            interior_edges = edges[(edges > axis.lower) & (edges < axis.upper)]
            clipped_edges[axis.name] = np.r_[axis.lower, interior_edges, axis.upper]
        return replace(self, edges=clipped_edges)

    def bisect_panels(self, coordinate: Coordinate, panels: np.ndarray | slice = slice(None)) -> Mesh:
        """Return the mesh with the `panels` of `coordinate` bisected. `panels` is an index; by default, all."""
        edges = self.coordinate_edges[coordinate]
        midpoints = (edges[1:] + edges[:-1])[panels] / 2
        refined_edges = np.union1d(edges, midpoints)
        if isinstance(coordinate, str):
            return replace(self, edges={**self.edges, coordinate: refined_edges})
        return replace(self, ridge_edges={**self.ridge_edges, coordinate: refined_edges})

    def with_panel_counts(self, panel_counts: Mapping[str, int], order: int) -> Mesh:
        """Return a Gauss mesh of `order` with `panel_counts` panels, which are narrow where the current ones are."""
        new_edges = {}
        for name, edges in self.edges.items():
            fractional_indices = np.linspace(0, len(edges) - 1, panel_counts[name] + 1)
            new_edges[name] = np.interp(fractional_indices, np.arange(len(edges)), edges)
        return Mesh(new_edges, order, self.singular, self.ridge_edges)

    def coarsen_to(self, max_nodes: int) -> Mesh:
        """Return this mesh if it has at most `max_nodes` nodes, or else a coarser mesh with about that many."""
        if self.node_count <= max_nodes:
            return self
        scale = (max_nodes / self.node_count) ** (1 / len(self.edges)) * self.order / _DEFAULT_ORDER
        panel_counts = {name: max(round((len(edges) - 1) * scale), 1) for name, edges in self.edges.items()}
        return self.with_panel_counts(panel_counts, _DEFAULT_ORDER)

    def add_reflected_edges(self, reflection: Reflection) -> Mesh:
        """Return the mesh with the images of its edges under `reflection` added."""
        images = reflection(self.edges)
        return replace(self, edges={name: np.union1d(edges, images[name]) for name, edges in self.edges.items()})

    def align_to_grid(self, grid: Grid, max_nodes: int, min_order: int = _MIN_ALIGNED_ORDER) -> Mesh:
        """Return a mesh for the integrand times a function on `grid`, whose kinks at the nodes fall on panel edges.

        Its order is `min_order` if the integrand is smooth over several cells, and otherwise that of this mesh. It is
        then lowered, though not below 2, until the mesh has at most `max_nodes` nodes.
        """
        aligned_edges = {}
        min_panel_width = np.inf
        for axis, (name, grid_nodes) in zip(grid.axes, grid.nodes.items(), strict=True):
            edges = self.edges[name]
            panel_widths = np.diff(axis.to_unit_interval(edges)) * (len(grid_nodes) - 1)
            is_narrow = panel_widths < _NARROW_PANEL_WIDTH
            aligned_edges[name] = np.union1d(grid_nodes, np.r_[edges[:-1][is_narrow], edges[1:][is_narrow]])
            min_panel_width = min(min_panel_width, panel_widths.min())

        is_smooth = min_panel_width >= _SMOOTH_PANEL_WIDTH and not self.ridge_edges
        order = min_order if is_smooth else self.order
        while order > _MIN_ALIGNED_ORDER and Mesh(aligned_edges, order).node_count > max_nodes:
            order -= 1
        return Mesh(aligned_edges, order, self.singular, self.ridge_edges)

    def get_aligned_mesh(self, grid: Grid) -> Mesh:
        """Return the cached result of `align_to_grid` for the default number of nodes."""
        return self.cache.get_or_compute(grid, lambda: self.align_to_grid(grid, _MAX_ALIGNED_NODES))

    def iter_rules(
        self, region: Region, max_nodes: int, fixed_columns: Columns | None = None
    ) -> Iterator[QuadratureRule]:
        """Return the chunks of a rule over `region`, or over its slice at each row of `fixed_columns`.

        The region, or each slice, gets at most about `max_nodes` nodes.
        """
        mesh = self._build_slice_mesh(region, max_nodes, fixed_columns or {})
        if fixed_columns:
            return iter([build_quadrature_rule(region, mesh, fixed_columns)])
        return iter_quadrature_chunks(region, mesh)

    def count_nodes_per_slice(self, region: Region, fixed_columns: Columns) -> int:
        """Return the approximate number of nodes in the slice of `region` at one row of `fixed_columns`."""
        return self._build_slice_mesh(region, MAX_NODES_PER_SLICE, fixed_columns).node_count

    def _build_slice_mesh(self, region: Region, max_nodes: int, fixed_columns: Columns) -> Mesh:
        return self.clip_to_region(region.drop_axes(fixed_columns)).coarsen_to(max_nodes)

    def refine_if_inaccurate(self, region: Region, chunk_integrals: Sequence[float]) -> Mesh | None:
        """Return a finer mesh if the integrals over the chunks of `iter_rules` indicate a large error, or else None.

        The chunks of a Gauss rule carry no information on its error.
        """
        return None

    def get_finer_slice_meshes(self) -> list[Mesh]:
        """Return meshes whose slice integrals together show the error of this one's: one bisected along each axis."""
        return [self.bisect_panels(name) for name in self.edges]


@functools.lru_cache(maxsize=256)
def compute_volume(region: Region) -> float:
    """Return the volume of `region`, as the product of the volumes of its blocks."""
    volume = 1.0
    for block in region.factorize():
        if len(block.axes) > 1:
            panel_count = max(_count_panels_per_axis(block, _VOLUME_NODE_COUNT), 2)
        else:
            panel_count = _VOLUME_PANEL_COUNT_1D
        volume *= build_quadrature_rule(block, Mesh.make_uniform(block, panel_count)).weights.sum()
    return float(volume)


@functools.lru_cache(maxsize=256)
def find_interior_point(region: Region) -> dict[str, float] | None:
    """Return a point that lies well inside `region`, or None if the region is empty."""
    point: dict[str, float] = {}
    for block in region.factorize():
        panel_count = max(_count_panels_per_axis(block, _INTERIOR_POINT_NODE_COUNT), 1)
        rule = build_quadrature_rule(block, Mesh.make_uniform(block, panel_count))
        if not len(rule):
            return None
        point |= take_rows(rule.columns, rule.weights.argmax())
    return point


def _count_panels_per_axis(region: Region, node_count: float) -> int:
    """Return the number of panels with which a uniform mesh on `region` has about `node_count` nodes."""
    return round(node_count ** (1 / len(region.axes)) / _DEFAULT_ORDER)
