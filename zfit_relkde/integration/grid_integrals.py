"""Integrals of a function against the linear-binning basis of a grid, and over the bins of a histogram."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

import numpy as np

from ..geometry.region import Region
from ..numerics.arrays import compute_bin_index, compute_outer_product
from ..numerics.binning import add_to_grid
from ..numerics.functions import Function, Jacobian
from ..numerics.grid import Grid
from .mesh import Mesh
from .quadrature import QuadratureRule, iter_quadrature_chunks
from .refinement import build_adaptive_mesh


def compute_node_integrals(function: Function, mesh: Mesh, grid: Grid, region: Region) -> np.ndarray:
    """Return the integral over `region` of `function` times the linear-binning basis function of each node.

    The result has shape `grid.shape`. It is the expectation of linearly binned events that follow `function`.
    """
    node_integrals = np.zeros(grid.shape)
    for rule in iter_quadrature_chunks(region, mesh.get_aligned_mesh(grid)):
        points = np.stack([rule.columns[name] for name in grid.obs])
        add_to_grid(node_integrals, grid, points, rule.weights * function(rule.columns))
    return node_integrals


def compute_bin_integrals(
    function: Function, rules: Iterable[QuadratureRule], edges: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Return the integral of `function` over each bin of `edges`. No panel of `rules` may cross a bin edge."""
    bin_integrals = np.zeros([len(axis_edges) - 1 for axis_edges in edges.values()])
    for rule in rules:
        terms = rule.weights * function(rule.columns)
        bin_indices = compute_bin_index(edges, rule.columns)
        bin_integrals += np.bincount(bin_indices, terms, bin_integrals.size).reshape(bin_integrals.shape)
    return bin_integrals


def make_uniform_function(region: Region, in_transformed: bool) -> Jacobian:
    """Return the unnormalized density that is uniform in the variables of `region`.

    If `in_transformed` is set, it is uniform in the transformed variables instead.
    """
    return Jacobian(tuple(axis for axis in region.axes if in_transformed and axis.is_transformed))


@functools.lru_cache(maxsize=64)
def build_uniform_density_mesh(block: Region, in_transformed: bool) -> Mesh:
    """Return a mesh that resolves `make_uniform_function(block, in_transformed)`."""
    return build_adaptive_mesh(make_uniform_function(block, in_transformed), block, "a flat density", smooth=True)


def compute_uniform_node_integrals(region: Region, grid: Grid, in_transformed: bool = True) -> np.ndarray:
    """Return `compute_node_integrals` of `make_uniform_function(region, in_transformed)`.

    The integrals of each block are cached, so that estimators on the same phase space integrate it only once.
    """
    blocks = region.factorize()
    block_integrals = []
    for block in blocks:
        # Without a transformed axis, both values of `in_transformed` use the same cache entry.
        has_jacobian = bool(make_uniform_function(block, in_transformed).axes)
        block_integrals.append(_compute_block_node_integrals(block, grid.select_axes(block.obs), has_jacobian))
    return compute_outer_product(block_integrals, [block.obs for block in blocks], grid.obs)


@functools.lru_cache(maxsize=24)
def _compute_block_node_integrals(block: Region, grid: Grid, in_transformed: bool) -> np.ndarray:
    function = make_uniform_function(block, in_transformed)
    mesh = build_uniform_density_mesh(block, in_transformed)
    return compute_node_integrals(function, mesh, grid, block)
