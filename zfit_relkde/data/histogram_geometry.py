"""The bins of a histogram on a region: their allowed volumes, and their images under the region's symmetries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..geometry.region import Region
from ..geometry.traits import FoldSymmetry, LinearReflection, MirrorSymmetry
from ..integration.grid_integrals import compute_bin_integrals
from ..integration.mesh import Mesh
from ..integration.quadrature import QuadratureRule, iter_quadrature_chunks
from .readers.histograms import HistogramData

_COVERAGE_TOLERANCE = 1e-3
"""Relative to the range of the axis."""

_EDGE_TOLERANCE = 1e-6
"""Edges that are closer, relative to the narrowest bin, are equal."""

_TARGET_NODE_COUNT = 5e5
_MIN_QUADRATURE_ORDER = 2
_MAX_QUADRATURE_ORDER = 16


def require_coverage(histogram: HistogramData, region: Region) -> None:
    """Raise ValueError unless `histogram` spans the range of each axis of `region`."""
    for axis, (lower, upper) in zip(region.axes, histogram.bounds.values(), strict=True):
        tolerance = _COVERAGE_TOLERANCE * (axis.upper - axis.lower)
        if lower > axis.lower + tolerance or upper < axis.upper - tolerance:
            raise ValueError(
                f"The histogram spans [{lower:g}, {upper:g}] in {axis.name!r}, which does not cover the "
                f"phase space's [{axis.lower:g}, {axis.upper:g}]. Check the units and the order of the axes."
            )


def iter_bin_rules(mesh: Mesh, region: Region) -> Iterator[QuadratureRule]:
    """Return the chunks of a quadrature rule on `mesh`, of higher order if constraints may cut its panels."""
    if region.constraints:
        refinement = (_TARGET_NODE_COUNT / mesh.node_count) ** (1 / len(mesh.edges))
        order = int(np.clip(refinement * mesh.order, _MIN_QUADRATURE_ORDER, _MAX_QUADRATURE_ORDER))
        mesh = replace(mesh, order=order)
    return iter_quadrature_chunks(region, mesh)


def compute_allowed_volumes(histogram: HistogramData, region: Region) -> np.ndarray:
    """Return the volume inside `region` of each bin, with the shape of `histogram.values`."""
    rules = iter_bin_rules(Mesh(histogram.edges, 1), region)
    return compute_bin_integrals(lambda _: 1.0, rules, histogram.edges)


def get_linear_symmetries(region: Region) -> list[MirrorSymmetry | FoldSymmetry]:
    """Return the symmetries of `region` whose reflection is linear, and so maps bins to bins."""
    symmetries: list[MirrorSymmetry | FoldSymmetry] = [
        *region.get_traits(MirrorSymmetry),
        *region.get_traits(FoldSymmetry),
    ]
    return [symmetry for symmetry in symmetries if isinstance(symmetry.reflection, LinearReflection)]


def remove_linear_folds(region: Region) -> Region:
    """Return `region` with both halves of every plot that is folded along a straight line."""
    halves = [
        symmetry.retained_half for symmetry in get_linear_symmetries(region) if isinstance(symmetry, FoldSymmetry)
    ]
    constraints = tuple(constraint for constraint in region.constraints if constraint not in halves)
    return replace(region, constraints=constraints)


def apply_symmetries(histogram: HistogramData, region: Region) -> HistogramData:
    """Return `histogram` with both halves of each symmetric plot of `region` filled, on symmetric bins.

    Sums are averaged with their images. Means are copied to the images that are empty.
    """
    for symmetry in get_linear_symmetries(region):
        histogram = _apply_symmetry(histogram, symmetry)
    return histogram


def _apply_symmetry(histogram: HistogramData, symmetry: MirrorSymmetry | FoldSymmetry) -> HistogramData:
    reflected_edges = symmetry.reflection(histogram.edges)
    merged_edges = {name: _merge_edges(edges, reflected_edges[name]) for name, edges in histogram.edges.items()}
    shape = [len(edges) - 1 for edges in merged_edges.values()]
    refined = HistogramData(merged_edges, np.zeros(shape), are_means=histogram.are_means)

    density = histogram if histogram.are_means else histogram.with_values(histogram.values / histogram.volumes)
    centers = refined.get_center_grid()
    values = density.lookup_values(centers)
    image_values = density.lookup_values(symmetry.reflection(centers))
    if histogram.are_means:
        return refined.with_values(np.where(values != 0, values, image_values))
    return refined.with_values((values + image_values) * refined.volumes / 2)


def _merge_edges(edges: np.ndarray, other_edges: np.ndarray) -> np.ndarray:
    """Return the sorted union of `edges` and `other_edges`, without duplicates up to round-off."""
    union = np.union1d(edges, other_edges)
    is_distinct = np.r_[True, np.diff(union) > _EDGE_TOLERANCE * np.diff(edges).min()]
    return union[is_distinct]
