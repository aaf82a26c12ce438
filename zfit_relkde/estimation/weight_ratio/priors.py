"""The Gaussian priors of a ratio: Matérn-like spectra on cosine bases, in plain and in equalized coordinates."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...data.varied_sums import VariedSums
from ...numerics.axis_products import multiply_along_axes


class _Spectrum(NamedTuple):
    """The variance of the cosine of order j is (1 + (j / cutoff)^2)^-exponent."""

    cutoff: float
    exponent: float


_SPECTRA = (_Spectrum(1, 5), _Spectrum(3, 5), _Spectrum(8, 4), _Spectrum(2, 1))  # the last one allows steps
_JOINT_SPECTRA = (_Spectrum(1, 4), _Spectrum(3, 3))
_ORDER_COUNT = 96
_JOINT_TERM_COUNT = 300
_MARGIN = 0.15  # at each end of the cosines' interval, as their slope vanishes there
_QUANTILE_LEVELS = np.r_[0, 0.003, 0.01, np.linspace(0.03, 0.97, 24), 0.99, 0.997, 1]
_MIN_SPAN = 1e-12


@dataclass(frozen=True, eq=False)
class AxisBasis:
    """Functions of one unit coordinate, mapped by linear interpolation from `knots` to `mapped_knots` in [0, 1].

    They are a constant, a line and cosines; or on a `periodic` axis a Fourier series. Beyond `knots` they are constant.
    """

    knots: np.ndarray
    mapped_knots: np.ndarray
    periodic: bool

    @classmethod
    def from_events(cls, coordinates: np.ndarray, counts: np.ndarray, periodic: bool, equalize: bool) -> AxisBasis:
        """Return the basis on the span of `coordinates`. With `equalize`, it is finer where they are dense."""
        lower, upper = (0.0, 1.0) if periodic else (coordinates.min(), coordinates.max() + _MIN_SPAN)
        quantiles = np.quantile(coordinates, _QUANTILE_LEVELS[1:-1], weights=counts, method="inverted_cdf")
        knots = np.unique(np.r_[lower, quantiles if equalize else [], upper])
        return cls(knots, ((knots - lower) / (upper - lower) + np.linspace(0, 1, len(knots))) / 2, periodic)

    def evaluate(self, coordinates: np.ndarray, size: int) -> np.ndarray:
        """Return the first `size` functions at `coordinates`, of shape (points, size)."""
        x = np.interp(coordinates, self.knots, self.mapped_knots)[:, None]
        indices = np.arange(size)
        if self.periodic:
            return np.cos(2 * np.pi * ((indices + 1) // 2) * x - np.pi / 2 * (indices % 2))
        values = np.cos(np.pi * np.maximum(indices - 1, 0) * (_MARGIN + (1 - 2 * _MARGIN) * x))
        values[:, 1:2] = 2 * x - 1
        return values


def _compute_variances(spectrum: _Spectrum) -> np.ndarray:
    """Return the prior variance of each function of an `AxisBasis`. The constant, and the next two, have 1."""
    orders = np.maximum(np.arange(_ORDER_COUNT) - 1, 1)
    variances = (1 + (orders / spectrum.cutoff) ** 2) ** -float(spectrum.exponent)
    return variances / variances[0]


@dataclass(frozen=True, eq=False)
class ProductBasis:
    """Products of one function of each of `axis_bases`, whose indices are the columns of `indices`.

    `prior_variances` has one row for each alternative prior on their coefficients.
    """

    axis_bases: Sequence[AxisBasis]
    indices: np.ndarray
    prior_variances: np.ndarray

    def _evaluate_axes(self, coordinates: Sequence[np.ndarray]) -> list[np.ndarray]:
        sizes = self.indices.max(axis=1) + 1
        return list(map(AxisBasis.evaluate, self.axis_bases, coordinates, sizes, strict=True))

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """Return the functions at the unit coordinates `points`, of shape (points, functions)."""
        pairs = zip(self._evaluate_axes(list(points)), self.indices, strict=True)
        return functools.reduce(np.multiply, [values[:, indices] for values, indices in pairs if indices.any()])

    def evaluate_on_grid(self, coefficients: np.ndarray, nodes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the series for each row of `coefficients` on the product of `nodes`. Unused axes have length 1."""
        tensor = np.zeros((len(coefficients), *self.indices.max(axis=1) + 1))
        tensor[:, *self.indices] = coefficients
        nodes = [x if indices.any() else x[:1] for x, indices in zip(nodes, self.indices, strict=True)]
        return multiply_along_axes(self._evaluate_axes(nodes), tensor)


def iter_bases(sums: VariedSums) -> Iterator[ProductBasis]:
    """Yield the bases for a ratio that depends on one variable of `sums`, for each of them, and then on all."""
    dimensions = len(sums.axes)
    for equalize in (False, True):
        axis_bases = [
            AxisBasis.from_events(coordinates, sums.counts, axis.periodic, equalize)
            for axis, coordinates in zip(sums.axes, sums.centroids, strict=True)
        ]
        for unit_vector in np.eye(dimensions, dtype=int):
            indices = np.outer(unit_vector, np.arange(_ORDER_COUNT))
            yield ProductBasis(axis_bases, indices, np.array(list(map(_compute_variances, _SPECTRA))))
        if dimensions > 1:
            indices = _select_joint_terms(dimensions)
            variances = [_compute_joint_variances(spectrum, indices) for spectrum in _JOINT_SPECTRA]
            yield ProductBasis(axis_bases, indices, np.array(variances))


def _compute_joint_variances(spectrum: _Spectrum, indices: np.ndarray) -> np.ndarray:
    """Return the variances of the products `indices`. Each variable in a product lowers it."""
    variances = _compute_variances(spectrum)
    variances[1:] /= 2 * len(indices)
    return variances[indices].prod(axis=0)


@functools.cache
def _select_joint_terms(dimensions: int) -> np.ndarray:
    """Return the indices, of shape (dimensions, terms), of the products with the largest prior variances."""
    indices = np.zeros((0, 1), int)
    for _ in range(dimensions):
        new_row = np.tile(np.arange(_ORDER_COUNT), indices.shape[1])
        indices = np.vstack([np.repeat(indices, _ORDER_COUNT, axis=1), new_row])
        order = np.argsort(-_compute_joint_variances(_JOINT_SPECTRA[-1], indices), kind="stable")
        indices = indices[:, order[:_JOINT_TERM_COUNT]]
    return indices
