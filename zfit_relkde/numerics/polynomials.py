"""A tensor-product basis of bounded total degree: Legendre polynomials, or harmonics along a periodic axis."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array, Columns, apply_in_batches, as_tensor, get_first_column, get_namespace
from .grid import Axis, Grid

POINTS_PER_BATCH = 2**15


@dataclass(frozen=True)
class PolynomialBasis:
    """All products of one function per axis whose degrees sum to at most `degree`, in lexicographic order."""

    axes: tuple[Axis, ...]
    degree: int

    @property
    def size(self) -> int:
        """The number of terms, computed without enumerating them."""
        counts_by_degree = np.ones(1)
        for axis in self.axes:
            axis_counts = np.bincount(self._get_axis_degrees(axis))
            counts_by_degree = np.convolve(counts_by_degree, axis_counts)[: self.degree + 1]
        return int(counts_by_degree.sum())

    @property
    def terms(self) -> np.ndarray:
        """The index of each term's function along each axis, as (terms, axes)."""
        return self._terms_and_degrees[0]

    @property
    def degrees(self) -> np.ndarray:
        """The total degree of each term."""
        return self._terms_and_degrees[1]

    def select_axes(self, axes: tuple[Axis, ...]) -> tuple[PolynomialBasis, np.ndarray]:
        """Return the basis on a subset of the axes, and the index in it of the factor of each of `self.terms`."""
        sub_basis = PolynomialBasis(axes, self.degree)
        index_by_term = {tuple(term): index for index, term in enumerate(sub_basis.terms.tolist())}
        factors = self.terms[:, [self.axes.index(axis) for axis in axes]]
        return sub_basis, np.array([index_by_term[tuple(factor)] for factor in factors.tolist()])

    def __call__(self, columns: Columns) -> Array:
        """Return all terms at all points, as (terms, points)."""
        xp = get_namespace(*columns.values())
        product = xp.ones_like(get_first_column(columns))[None]
        for axis, function_indices in zip(self.axes, self.terms.T, strict=True):
            axis_values = xp.stack(self._evaluate_axis_functions(axis, columns[axis.name]))
            product = product * xp.take(axis_values, function_indices, axis=0)
        return product

    def compute_moments(self, columns: Columns, weights: np.ndarray | None) -> np.ndarray:
        """Return the weighted sum of each term over the points, as (terms,)."""
        (left_basis, left_indices), (right_basis, right_indices) = self._factorization
        weighted_left = left_basis(columns) * (1.0 if weights is None else weights)
        return (weighted_left @ right_basis(columns).T)[left_indices, right_indices]

    def compute_grid_moments(self, grid: Grid, node_weights: np.ndarray) -> np.ndarray:
        """Return the moments of `node_weights`, of shape (stack, *grid.shape), as (stack, terms)."""
        moments = node_weights
        for axis in self.axes:
            axis_values = np.stack(self._evaluate_axis_functions(axis, grid.nodes[axis.name]))
            moments = np.tensordot(moments, axis_values, axes=(1, 1))
        return moments[(slice(None), *self.terms.T)]

    def evaluate_series(self, coefficients: np.ndarray, columns: Columns) -> Array:
        """Return the sum of the terms times `coefficients` at each point."""
        (left_basis, left_indices), (right_basis, right_indices) = self._factorization
        matrix = np.zeros((len(left_basis.terms), len(right_basis.terms)))
        matrix[left_indices, right_indices] = coefficients
        xp = get_namespace(*columns.values())
        if xp is not np:
            matrix = as_tensor(matrix)
        return xp.sum(left_basis(columns) * (matrix @ right_basis(columns)), axis=0)

    @cached_property
    def _terms_and_degrees(self) -> tuple[np.ndarray, np.ndarray]:
        terms = np.zeros((1, 0), int)
        degrees = np.zeros(1, int)
        for axis in self.axes:
            total_degrees = degrees[:, None] + self._get_axis_degrees(axis)
            term_indices, function_indices = np.nonzero(total_degrees <= self.degree)
            terms = np.column_stack([terms[term_indices], function_indices])
            degrees = total_degrees[term_indices, function_indices]
        return terms, degrees

    @cached_property
    def _factorization(self) -> tuple[tuple[PolynomialBasis, np.ndarray], tuple[PolynomialBasis, np.ndarray]]:
        """`select_axes` of each half of the axes. It turns sums over all terms into products of small matrices."""
        middle = len(self.axes) // 2
        return self.select_axes(self.axes[:middle]), self.select_axes(self.axes[middle:])

    def _get_axis_degrees(self, axis: Axis) -> np.ndarray:
        """Return the degree of each function of `axis`. The cosine and the sine of harmonic k both have degree k."""
        if axis.periodic:
            return (np.arange(2 * self.degree + 1) + 1) // 2
        return np.arange(self.degree + 1)

    def _evaluate_axis_functions(self, axis: Axis, x: Array) -> list[Array]:
        """Return each function of `axis` at `x`, normalized to a mean square of 1."""
        xp = get_namespace(x)
        u = 2 * axis.to_unit_interval(x) - 1
        if axis.periodic:
            harmonics = [function(k * math.pi * u) for k in range(1, self.degree + 1) for function in (xp.cos, xp.sin)]
            return [xp.ones_like(u), *(math.sqrt(2) * harmonic for harmonic in harmonics)]
        legendre = [xp.ones_like(u), u]
        for k in range(1, self.degree):
            legendre.append(((2 * k + 1) * u * legendre[k] - k * legendre[k - 1]) / (k + 1))
        return [math.sqrt(2 * k + 1) * legendre[k] for k in range(self.degree + 1)]


@dataclass(frozen=True, eq=False)
class PolynomialSeries:
    """The sum of the terms of `basis` times `coefficients`."""

    basis: PolynomialBasis
    coefficients: np.ndarray

    def __call__(self, columns: Columns) -> Array:
        evaluate_batch = functools.partial(self.basis.evaluate_series, self.coefficients)
        return apply_in_batches(evaluate_batch, columns, POINTS_PER_BATCH)
