"""Tables as a morph evaluates them: without steps, and beyond the constraints of their region."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
import scipy

from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...numerics.arrays import Array, Columns, gather_along_axis, get_namespace
from ...numerics.functions import PiecewiseConstant
from ...numerics.grid import Grid
from ...numerics.piecewise_basis import PiecewiseBasis, build_cubic_spline_basis
from ...numerics.tensor_spline import TensorSpline
from .base import FunctionDensity

_FIT_ITERATIONS = 30
_MIN_PERIODIC_BIN_COUNT = 4


class StepDensity(FunctionDensity):
    """The piecewise constant function `steps` on `region`."""

    def __init__(self, steps: PiecewiseConstant, mesh: Mesh, region: Region) -> None:
        super().__init__(steps, mesh, is_constant=True)
        self._steps = steps
        self._region = region

    def smooth_along(self, obs: Sequence[str]) -> Callable[[Columns], Array]:
        """Return the non-negative cubic spline along `obs` that is closest to the steps."""
        if set(obs).isdisjoint(self._steps.edges):
            return self._steps
        axes = [self._region.get_axis(name) for name in self._steps.edges]
        bases = []
        values = self._steps.values
        for axis, edges in zip(axes, self._steps.edges.values(), strict=True):
            bin_count = len(edges) - 1
            values = values.reshape(bin_count, -1)
            if axis.name in obs:
                basis = build_cubic_spline_basis(edges, axis.periodic and bin_count >= _MIN_PERIODIC_BIN_COUNT)
                values = _fit_non_negative_spline(basis, values)
            else:
                basis = PiecewiseBasis.from_polynomials(edges, np.ones((1, 1, bin_count)), np.arange(bin_count)[None])
            bases.append(basis)
            values = values.T
        return TensorSpline(axes, bases, values.ravel(), np.float64(0))


def _fit_non_negative_spline(basis: PiecewiseBasis, bin_values: np.ndarray) -> np.ndarray:
    """Return the least-squares coefficients for each column of `bin_values`, by multiplicative updates."""
    bins = np.broadcast_to(np.arange(len(bin_values)), basis.indices.shape)
    overlaps = scipy.sparse.csr_array((basis.panel_integrals.ravel(), (basis.indices.ravel(), bins.ravel())))
    integrals = overlaps @ bin_values
    gram_matrix = basis.build_gram_matrix()
    coefficients = integrals / overlaps.sum(axis=1)[:, None]
    for _ in range(_FIT_ITERATIONS):
        coefficients *= integrals / np.maximum(gram_matrix @ coefficients, np.finfo(float).tiny)
    return coefficients


def fill_exterior_nodes(values: Array, grid: Grid, block: Region, margins: Sequence[float]) -> Array:
    """Return the node `values`, with those over `margins` nodes outside `block` replaced by the nearest other one."""
    xp = get_namespace(values)
    block_axes = [grid.obs.index(name) for name in block.obs]
    leading_axes = list(range(len(block_axes)))
    indices = _find_source_node_indices(grid.select_axes(block.obs), block, tuple(margins[axis] for axis in block_axes))
    values = xp.moveaxis(values, block_axes, leading_axes)
    rows = gather_along_axis(xp.reshape(values, [len(indices), -1]), indices, 0)
    return xp.moveaxis(xp.reshape(rows, values.shape), leading_axes, block_axes)


@functools.lru_cache(maxsize=8)
def _find_source_node_indices(grid: Grid, block: Region, margins: tuple[float, ...]) -> np.ndarray:
    """Return, for each node, the flat index of the nearest one that lies within `margins` nodes of `block`."""
    from scipy.ndimage import distance_transform_edt

    is_outside = ~block.contains(grid.make_node_columns()).reshape(grid.shape)
    is_replaced = distance_transform_edt(is_outside, sampling=np.reciprocal(margins)) > 1
    nearest = distance_transform_edt(is_replaced, return_distances=False, return_indices=True)
    return np.ravel_multi_index(tuple(nearest), grid.shape).ravel()
