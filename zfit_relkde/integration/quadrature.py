"""Gauss-Legendre rules that follow the boundary of a region.

The integrals over the variables are nested. Each line is split where it intersects the boundary, and each outer line
also where the inner integral has a kink, so that the integrand is smooth in every panel.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..geometry.constraints import Constraint, count_lines, intersect_masks
from ..geometry.region import Region
from ..numerics.arrays import Columns, take_rows
from ..numerics.grid import Axis
from .line_segments import (
    find_kinks,
    merge_breakpoints,
    select_line_constraints,
    stack_breakpoints,
)

if TYPE_CHECKING:
    from .mesh import Mesh

_MAX_NODES_PER_CHUNK = 2**20

# Where the boundary is tangent to the inner lines, their length behaves as a square root. Panels shrink geometrically
# towards such points. These are the offsets of the additional edges, in units of the mean panel width.
_GRADING_OFFSETS = np.r_[-(0.25 ** np.arange(4)), 0, 0.25 ** np.arange(4)]
_SINGULAR_GRADING_OFFSETS = np.r_[-(0.3 ** np.arange(14)), 0, 0.3 ** np.arange(14)]


@dataclass(frozen=True)
class QuadratureRule:
    """The nodes, as `columns`, and the `weights` of a rule. Each array has one entry for each node."""

    columns: dict[str, np.ndarray]
    weights: np.ndarray
    rows: np.ndarray
    """For a rule over slices, the index of the slice that each node belongs to. Otherwise 0."""

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: np.ndarray | slice) -> QuadratureRule:
        return QuadratureRule(take_rows(self.columns, index), self.weights[index], self.rows[index])

    def __mul__(self, other: QuadratureRule) -> QuadratureRule:
        """Return the tensor product with a rule in other variables. `rows` is taken from the left operand."""
        columns = {name: np.repeat(column, len(other)) for name, column in self.columns.items()}
        columns |= {name: np.tile(column, len(self)) for name, column in other.columns.items()}
        weights = np.outer(self.weights, other.weights).ravel()
        return QuadratureRule(columns, weights, np.repeat(self.rows, len(other)))


def concatenate_rules(rules: Iterable[QuadratureRule]) -> QuadratureRule:
    """Return one rule with the nodes of all `rules`, of which there must be at least one."""
    rules = list(rules)
    if len(rules) == 1:
        return rules[0]
    return QuadratureRule(
        columns={name: np.concatenate([rule.columns[name] for rule in rules]) for name in rules[0].columns},
        weights=np.concatenate([rule.weights for rule in rules]),
        rows=np.concatenate([rule.rows for rule in rules]),
    )


def build_quadrature_rule(region: Region, mesh: Mesh, fixed_columns: Columns | None = None) -> QuadratureRule:
    """Return the rule of `mesh` over `region`, or over its slice at each row of `fixed_columns`."""
    return functools.reduce(operator.mul, _build_block_rules(region, mesh, fixed_columns or {}))


def iter_quadrature_chunks(region: Region, mesh: Mesh) -> Iterator[QuadratureRule]:
    """Return the rule of `mesh` over `region` in chunks, so that memory stays bounded in many dimensions."""
    return _iter_product_chunks(_build_block_rules(region, mesh, {}))


@functools.cache
def get_unit_gauss_rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `order` nodes and weights of the Gauss-Legendre rule on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def _iter_product_chunks(factors: Sequence[QuadratureRule]) -> Iterator[QuadratureRule]:
    """Yield the tensor product of `factors` in chunks of at most `_MAX_NODES_PER_CHUNK` nodes, at least one chunk."""
    outer_rule, *inner_rules = factors
    inner_node_count = int(np.prod([float(len(rule)) for rule in inner_rules]))
    outer_chunk_size = _MAX_NODES_PER_CHUNK // max(inner_node_count, 1)
    for start in range(0, max(len(outer_rule), 1), max(outer_chunk_size, 1)):
        if outer_chunk_size:
            yield functools.reduce(operator.mul, inner_rules, outer_rule[start : start + outer_chunk_size])
        else:  # a single outer node already exceeds the chunk size
            yield from _iter_product_chunks([outer_rule[start : start + 1] * inner_rules[0], *inner_rules[1:]])


def _build_block_rules(region: Region, mesh: Mesh, fixed_columns: Columns) -> list[QuadratureRule]:
    """Return one rule for each independent block of `region`. The block with the fixed variables comes first."""
    linked_obs = [tuple(fixed_columns), *(ridge.obs for ridge in mesh.ridge_edges)]
    blocks = sorted(region.factorize(linked_obs), key=lambda block: set(block.obs).isdisjoint(fixed_columns))
    with np.errstate(all="ignore"):
        return [
            _build_nested_rule(block, mesh, fixed_columns if index == 0 else {}) for index, block in enumerate(blocks)
        ]


def _build_nested_rule(block: Region, mesh: Mesh, fixed_columns: Columns) -> QuadratureRule:
    """Return the rule over `block`, built from one node for each slice by adding one free axis at a time."""
    slice_count = count_lines(fixed_columns)
    rule = QuadratureRule(dict(fixed_columns), np.ones(slice_count), np.arange(slice_count))
    if fixed_columns:
        rule = rule[block.select_axes(tuple(fixed_columns)).contains(fixed_columns)]
    for axis in block.axes:
        if axis.name not in fixed_columns:
            rule = _extend_rule(rule, axis, block, mesh)
    return rule


def _extend_rule(rule: QuadratureRule, axis: Axis, region: Region, mesh: Mesh) -> QuadratureRule:
    """Return `rule` with each node replaced by the Gauss nodes of the line along `axis` through that node."""
    if not len(rule) or axis.lower >= axis.upper:
        return QuadratureRule({**rule.columns, axis.name: rule.weights}, rule.weights, rule.rows)[:0]

    line_indices, lower, upper = find_line_panels(region, mesh, axis, rule.columns)
    nodes, weights = compute_panel_nodes(axis, lower, upper, mesh.order)
    outer_rule = rule[np.repeat(line_indices, mesh.order)]
    return QuadratureRule({**outer_rule.columns, axis.name: nodes}, outer_rule.weights * weights, outer_rule.rows)


def find_line_panels(
    region: Region, mesh: Mesh, axis: Axis, fixed_columns: Columns
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the line index, lower limit and upper limit of each panel that the constraints on `axis` allow.

    Each row of `fixed_columns` defines a line along `axis`. The panels are sorted by line, then by position.
    """
    constraints = select_line_constraints(region, axis, fixed_columns)
    edges = _find_panel_edges(fixed_columns, axis, region, mesh, constraints)
    line_indices, panel_indices = np.nonzero(edges[:, 1:] > edges[:, :-1])
    lower = edges[line_indices, panel_indices]
    upper = edges[line_indices, panel_indices + 1]
    if not constraints:
        return line_indices, lower, upper
    midpoints = {**take_rows(fixed_columns, line_indices), axis.name: (lower + upper) / 2}
    is_inside = intersect_masks([constraint.contains(midpoints) for constraint in constraints])
    return line_indices[is_inside], lower[is_inside], upper[is_inside]


def _find_panel_edges(
    fixed_columns: Columns, axis: Axis, region: Region, mesh: Mesh, constraints: Sequence[Constraint]
) -> np.ndarray:
    """Return the sorted panel edges of the line along `axis` at each row of `fixed_columns`, as (lines, edges).

    They are the edges of `mesh`, the intersections with `constraints` and with ridge contours, and graded edges
    around kinks and singularities. Edges may be repeated.
    """
    line_count = count_lines(fixed_columns)
    mesh_edges = mesh.clip_to_region(Region((axis,))).edges[axis.name]
    intersections = [constraint.find_intersections(axis, fixed_columns) for constraint in constraints]
    breakpoints = [mesh_edges[None], *intersections]

    kinks = find_kinks(region, axis, fixed_columns)
    if kinks or mesh.singular:
        axis_limits = mesh_edges[None, [0, -1]]
        grading_centers = stack_breakpoints([axis_limits, *intersections, *kinks], line_count)
        mean_panel_width = (axis.upper - axis.lower) / (len(mesh_edges) - 1)
        offsets = mean_panel_width * (_SINGULAR_GRADING_OFFSETS if mesh.singular else _GRADING_OFFSETS)
        breakpoints.append((grading_centers[..., None] + offsets).reshape(line_count, -1))

    for ridge, levels in mesh.ridge_edges.items():
        if axis.name in ridge.obs and set(ridge.obs) <= {*fixed_columns, axis.name}:
            breakpoints.append(ridge.find_intersections(levels, axis, fixed_columns))
    return merge_breakpoints(axis, breakpoints, line_count)


def compute_panel_nodes(axis: Axis, lower: np.ndarray, upper: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and weights of Gauss rules of `order` on the panels from `lower` to `upper`, concatenated.

    The rules are Gaussian in the transformed variable of `axis`. The results are in the original variable.
    """
    unit_nodes, unit_weights = get_unit_gauss_rule(order)
    starts = axis.transform.forward(lower)
    widths = axis.transform.forward(upper) - starts
    nodes = axis.transform.inverse((starts[:, None] + np.outer(widths, unit_nodes)).ravel())
    weights = np.outer(widths, unit_weights).ravel() / axis.transform.derivative(nodes)
    return nodes, weights
