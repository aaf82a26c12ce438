"""Tensor products of piecewise polynomial bases, with integrals in closed form."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ..utils.lazy_imports import enter_eager_scope, is_tensor
from .arrays import (
    Array,
    Columns,
    apply_in_batches,
    as_tensor,
    as_tensors,
    convert_nested_arrays,
    gather_along_axis,
    get_backend,
    get_length,
    sum_along_axis,
)
from .grid import Axis
from .piecewise_basis import PiecewiseBasis, evaluate_polynomials

_VALUES_PER_ARRAY_BATCH = 2**18  # keeps the temporaries in the CPU cache
_VALUES_PER_TENSOR_BATCH = 2**22


class TensorSpline:
    """A function of the variables of `axes`, with one of `bases` for each. Its values are at least `floor`.

    `coefficients` is flat, in C order. It is a tensor if and only if the fields of `bases` are. Without any axis, it
    holds the one value of the function.
    """

    def __init__(
        self, axes: Sequence[Axis], bases: Sequence[PiecewiseBasis], coefficients: Array, floor: Array
    ) -> None:
        self.axes = axes
        self.bases = bases
        self.coefficients = coefficients
        self._floor = floor
        if len(bases) == 1:  # one polynomial for each panel is faster to evaluate than the basis
            (basis,) = bases
            panel_coefficients = gather_along_axis(coefficients, basis.indices, 0)
            self._polynomials = sum_along_axis(basis.polynomials * panel_coefficients, 1)

    @cached_property
    def _tensor_spline(self) -> TensorSpline:
        """The same function with tensors in place of arrays."""
        if is_tensor(self.coefficients):
            return self
        with enter_eager_scope():
            return TensorSpline(self.axes, convert_nested_arrays(self.bases), as_tensor(self.coefficients), self._floor)

    def __call__(self, columns: Columns) -> Array:
        columns = {axis.name: wrap_periodic(columns[axis.name], axis) for axis in self.axes}
        stencil_size = math.prod(basis.indices.shape[0] for basis in self.bases)
        if get_backend(self.coefficients, *columns.values()) is np:
            return apply_in_batches(self._evaluate_batch, columns, _VALUES_PER_ARRAY_BATCH // stencil_size)
        evaluate = self._tensor_spline._evaluate_batch
        return apply_in_batches(evaluate, as_tensors(columns), _VALUES_PER_TENSOR_BATCH // stencil_size)

    def _evaluate_batch(self, columns: Columns) -> Array:
        if len(self.bases) == 1:
            panels, offsets = self.bases[0].locate(*columns.values())
            values = evaluate_polynomials(gather_along_axis(self._polynomials, panels, 1), offsets)
        else:
            values = self._contract_stencils(list(columns.values()))
        return get_backend(values).maximum(values, self._floor)

    def _contract_stencils(self, coordinates: Sequence[Array]) -> Array:
        backend = get_backend(self.coefficients)
        point_count = get_length(coordinates[0])
        stencils = [basis.evaluate(x) for basis, x in zip(self.bases, coordinates, strict=True)]
        flat_indices = stencils[0][0]
        stencil_size = flat_indices.shape[0]
        for basis, (indices, _) in zip(self.bases[1:], stencils[1:], strict=True):
            stencil_size *= indices.shape[0]
            flat_indices = backend.reshape(flat_indices[:, None] * basis.size + indices, [stencil_size, point_count])

        values = gather_along_axis(self.coefficients, flat_indices, 0)
        for _, weights in stencils:
            stencil_size //= weights.shape[0]
            values = backend.reshape(values, [weights.shape[0], stencil_size, point_count])
            values = sum_along_axis(values * weights[:, None], 0)
        return values[0]

    def integrate(self, limits: Mapping[str, Array]) -> TensorSpline:
        """Return the function of the other variables: the integral between the pair of `limits` of each given one."""
        backend = get_backend(self.coefficients, *limits.values())
        spline = self if backend is np else self._tensor_spline
        coefficients = spline.coefficients
        remaining_axes, remaining_bases = [], []
        remaining_size = 1
        for axis, basis in zip(self.axes, spline.bases, strict=True):
            if axis.name in limits:
                axis_limits = limits[axis.name] if backend is np else as_tensor(limits[axis.name])
                weights = integrate_basis(basis, axis, axis_limits)
                blocks = backend.reshape(coefficients, [remaining_size, basis.size, -1])
                coefficients = backend.reshape(sum_along_axis(blocks * weights[:, None], 1), [-1])
            else:
                remaining_axes.append(axis)
                remaining_bases.append(basis)
                remaining_size *= basis.size
        return TensorSpline(remaining_axes, remaining_bases, coefficients, np.float64(0))


def wrap_periodic(x: Array, axis: Axis) -> Array:
    """Return `x` wrapped into the range of `axis` if that is periodic, and otherwise `x` itself."""
    if not axis.periodic:
        return x
    return np.float64(axis.lower) + (x - np.float64(axis.lower)) % np.float64(axis.upper - axis.lower)


def integrate_basis(basis: PiecewiseBasis, axis: Axis, limits: Array) -> Array:
    """Return the integral of each function of `basis` between two `limits`, which wrap on a periodic `axis`."""
    if not axis.periodic:
        return basis.integrate(limits)
    wrapped_limits = wrap_periodic(limits, axis)
    period_counts = get_backend(limits).round((limits - wrapped_limits) / np.float64(axis.upper - axis.lower))
    return basis.integrate(wrapped_limits, period_counts[1] - period_counts[0])
