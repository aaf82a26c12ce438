"""An orthogonal series estimate: the polynomial with the smallest integrated squared error over the region.

    P(x) = b(x)' G^-1 m

b holds the basis polynomials, G the means of their products over the region (the Gram matrix), and m their weighted
means over the events (the moments).
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ...data.binned_sample import BinnedSample
from ...data.chunks import Chunk
from ...geometry.region import Region
from ...integration.grid_integrals import make_uniform_function
from ...integration.mesh import Mesh
from ...integration.quadrature import build_quadrature_rule
from ...numerics.arrays import take_rows
from ...numerics.grid import Axis, Grid
from ...numerics.polynomials import POINTS_PER_BATCH, PolynomialBasis, PolynomialSeries
from ...utils.validation import validate_integer
from ..cross_validation import split_folds
from .estimate import ParametricEstimate

_MAX_DEGREE = 100
_MAX_TERM_COUNT = 5000
# The same limits if the degree is selected.
_MAX_SELECTED_DEGREE = 24
_MAX_SELECTED_TERM_COUNT = 600
_MAX_SMOOTH_DEGREE = 11  # up to which the mesh need not search for narrow peaks


@dataclass(frozen=True, eq=False)
class BinnedMomentSample(BinnedSample):
    """A binned sample that also gives exact moments.

    `moment_corrections` holds the weighted sum of each basis polynomial over the events, minus that over the nodes.
    """

    moment_corrections: np.ndarray

    @classmethod
    def from_chunks_and_basis(cls, chunks: Iterable[Chunk], grid: Grid, basis: PolynomialBasis) -> BinnedMomentSample:
        """Return `chunks` binned on `grid`, with the corrections for `basis`, in one pass."""
        exact_moments = np.zeros(basis.size)

        def accumulate_moments(chunk: Chunk) -> Chunk:
            for points in chunk.symmetric_points:
                columns = dict(zip(grid.obs, points, strict=True))
                exact_moments[:] += basis.compute_moments(columns, chunk.get_point_weights())
            return chunk

        sample = BinnedSample.from_chunks(map(accumulate_moments, chunks), grid)
        corrections = exact_moments - _compute_binned_moments(basis, sample)
        return cls(grid, sample.fold_sumw, sample.fold_sumw2, sample.totals, corrections)

    def __add__(self, other: BinnedMomentSample) -> BinnedMomentSample:
        return replace(super().__add__(other), moment_corrections=self.moment_corrections + other.moment_corrections)


def estimate_polynomial(sample: BinnedMomentSample, region: Region, degree: int) -> ParametricEstimate:
    """Return the estimate of total `degree`, for which `sample` must hold the corrections."""
    basis = PolynomialBasis(region.axes, degree)
    moments = _compute_binned_moments(basis, sample) + sample.moment_corrections
    coefficients = _compute_inverse_gram_matrix(basis, region) @ moments / moments[0]
    series = PolynomialSeries(basis, coefficients)
    return ParametricEstimate.from_function(series, coefficients, sample, region, smooth=degree <= _MAX_SMOOTH_DEGREE)


def build_polynomial_basis(region: Region, degree: int | None) -> PolynomialBasis:
    """Return the basis of the user's `degree` or, for None, the largest one from which a degree is selected."""
    if degree is None:
        bases = (PolynomialBasis(region.axes, candidate) for candidate in range(_MAX_SELECTED_DEGREE, -1, -1))
        return next(basis for basis in bases if basis.size <= _MAX_SELECTED_TERM_COUNT)
    basis = PolynomialBasis(region.axes, validate_integer(degree, "degree", 0, _MAX_DEGREE))
    if basis.size > _MAX_TERM_COUNT:
        raise ValueError(f"`degree` {degree} in {region.obs} gives {basis.size} terms; the limit is {_MAX_TERM_COUNT}.")
    return basis


def select_degree(basis: PolynomialBasis, region: Region, sample: BinnedSample) -> int:
    """Return the degree, up to that of `basis`, with the best `HeldOutFolds.compute_score`.

    For an orthogonal projection, that score follows from the moments alone.
    """
    gram = _compute_gram_matrix(basis, region)
    fold_moments = basis.compute_grid_moments(sample.grid, sample.fold_sumw)
    held_out_moments, training_moments = split_folds(fold_moments, sample.totals.sumw)

    def compute_score(degree: int) -> float:
        is_included = basis.degrees <= degree
        coefficients = training_moments[:, is_included] @ _invert_gram_matrix(gram[np.ix_(is_included, is_included)])
        return float(np.sum(coefficients * (training_moments - 2 * held_out_moments)[:, is_included]))

    return min(range(basis.degree + 1), key=compute_score)


def convert_to_degree(
    sample: BinnedMomentSample, axes: tuple[Axis, ...], old_degree: int, new_degree: int
) -> BinnedMomentSample:
    """Return `sample` with corrections for `new_degree`. Those of terms above `old_degree` are unknown, and so 0."""
    degrees = PolynomialBasis(axes, max(old_degree, new_degree)).degrees
    corrections = np.zeros(len(degrees))
    corrections[degrees <= old_degree] = sample.moment_corrections
    return replace(sample, moment_corrections=corrections[degrees <= new_degree])


def _compute_binned_moments(basis: PolynomialBasis, sample: BinnedSample) -> np.ndarray:
    return basis.compute_grid_moments(sample.grid, sample.sumw[None])[0]


def _compute_gram_matrix(basis: PolynomialBasis, region: Region) -> np.ndarray:
    """Return the mean over `region` of the product of each two polynomials of `basis`."""
    gram = np.ones((basis.size, basis.size))
    for subregion in region.factorize():
        subbasis, term_indices = basis.select_axes(subregion.axes)
        panel_count = 8 if len(subregion.axes) < 3 else 2
        mesh = Mesh(Mesh.make_uniform(subregion, panel_count).edges, basis.degree + 4)
        rule = build_quadrature_rule(subregion, mesh)
        weights = rule.weights * make_uniform_function(subregion, in_transformed=True)(rule.columns)
        integrals = np.zeros((subbasis.size, subbasis.size))
        for start in range(0, len(rule), POINTS_PER_BATCH):
            rows = slice(start, start + POINTS_PER_BATCH)
            terms = subbasis(take_rows(rule.columns, rows))
            integrals += (terms * weights[rows]) @ terms.T
        gram *= integrals[np.ix_(term_indices, term_indices)] / weights.sum()
    return gram


@functools.lru_cache(maxsize=4)
def _compute_inverse_gram_matrix(basis: PolynomialBasis, region: Region) -> np.ndarray:
    return _invert_gram_matrix(_compute_gram_matrix(basis, region))


def _invert_gram_matrix(gram: np.ndarray) -> np.ndarray:
    # On a region much smaller than its bounding box, some combinations of high terms vanish to round-off.
    return scipy.linalg.pinvh(gram, rtol=1e-12)
