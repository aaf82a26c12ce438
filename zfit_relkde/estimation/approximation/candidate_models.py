"""The kinds of regression model that an approximation averages."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...numerics.grid import Grid
from .basis_functions import Term
from .cells import PoissonCells
from .coordinates import CoordinateSystem, LinearCoordinate, tabulate_terms
from .gaussian_process import SpectralDesign, Windows, tabulate_modes, warp_cells
from .polynomial_process import InputWarps, build_polynomial_design, tabulate_polynomials
from .regression import DenseDesign, Design, Link, RegressionFit, apply_inverse_link, fit_regression

_MAX_OVERSHOOT = 2.0  # of the values at the nodes, relative to the maximum over the cells


@dataclass(frozen=True)
class CandidateModel(ABC):
    """A regression model with a Gaussian prior on its coefficients, and its `weight` in the model average."""

    weight: float
    link: Link
    prior_variances: tuple[float, ...]
    coefficients: tuple[float, ...]
    """The fit to the sample that the model was selected on. Fits to other samples start from it."""
    prior_means: tuple[float, ...] = field(default=(), kw_only=True)
    """Empty for a prior about 0. A replica has random ones."""

    @abstractmethod
    def _build_design(self, cells: PoissonCells, linear_coordinates: Sequence[LinearCoordinate]) -> Design: ...

    @abstractmethod
    def _tabulate_predictor(
        self, coefficients: np.ndarray, grid: Grid, linear_coordinates: Sequence[LinearCoordinate]
    ) -> np.ndarray: ...

    @property
    def is_network_correction(self) -> bool:
        """Whether the model is a factor on the density of the networks."""
        return False

    def fit_coefficients(self, cells: PoissonCells, linear_coordinates: Sequence[LinearCoordinate]) -> RegressionFit:
        design = self._build_design(cells, linear_coordinates)
        variances, means = np.array(self.prior_variances), np.array(self.prior_means or 0.0)
        return fit_regression(cells, self.link, design, variances, np.array(self.coefficients), means)

    def tabulate_fit(
        self, fit: RegressionFit, grid: Grid, linear_coordinates: Sequence[LinearCoordinate]
    ) -> np.ndarray:
        """Return the density of `fit` on `grid`. It is capped, as no data constrain it outside the region."""
        grid_values = apply_inverse_link(
            self.link, self._tabulate_predictor(fit.coefficients, grid, linear_coordinates)
        )
        return np.minimum(grid_values, _MAX_OVERSHOOT * apply_inverse_link(self.link, fit.predictor.max()))

    def compute_effective_dof(
        self, fit: RegressionFit, cells: PoissonCells, linear_coordinates: Sequence[LinearCoordinate], sumw2: np.ndarray
    ) -> float:
        """Return Takeuchi's effective number of coefficients of `fit`, given the `sumw2` of each cell."""
        expected = apply_inverse_link(self.link, fit.predictor) * cells.exposure + cells.poisson_offset
        regularized_expected = expected + 1e-3 * np.abs(cells.counts) + 1e-300
        score_variances = fit.information * cells.poisson_scale * sumw2 / regularized_expected
        score_covariance = self._build_design(cells, linear_coordinates).compute_gram(score_variances)
        return float(np.trace(np.linalg.solve(fit.hessian, score_covariance)))


@dataclass(frozen=True)
class SparseBasisModel(CandidateModel):
    """A generalized linear model in a few `terms`."""

    terms: tuple[Term, ...]
    multiplies_networks: bool = False

    @property
    def is_network_correction(self) -> bool:
        return self.multiplies_networks

    def _build_design(self, cells: PoissonCells, linear_coordinates: Sequence[LinearCoordinate]) -> Design:
        return DenseDesign(CoordinateSystem.from_cells(cells, linear_coordinates).evaluate_terms(self.terms))

    def _tabulate_predictor(
        self, coefficients: np.ndarray, grid: Grid, linear_coordinates: Sequence[LinearCoordinate]
    ) -> np.ndarray:
        return tabulate_terms(self.terms, coefficients, grid, linear_coordinates)

    def __str__(self) -> str:
        prefix = "networks times " if self.multiplies_networks else ""
        term_count = len(self.terms) - 1  # without the constant term
        noun = "terms" if term_count > 1 else "term"
        return f"{prefix}{self.link} of {term_count} {noun}" if term_count else f"{prefix}constant"


@dataclass(frozen=True)
class SpectralGaussianProcess(CandidateModel):
    """A reduced-rank Gaussian process, with one coefficient for each column of `orders[axis][term]`."""

    orders: tuple[tuple[int, ...], ...]
    windows: Windows
    input_warp: tuple[float, ...] = ()
    """In one dimension, a monotone map of [0, 1] onto itself, at equidistant points. Empty for the identity."""

    def _build_design(self, cells: PoissonCells, linear_coordinates: Sequence[LinearCoordinate]) -> Design:
        design = SpectralDesign(warp_cells(cells, self.input_warp), np.array(self.orders), self.windows)
        # With one axis there is nothing to factorize, and the plain matrix is faster.
        return DenseDesign(design.to_matrix()) if len(self.orders) == 1 else design

    def _tabulate_predictor(
        self, coefficients: np.ndarray, grid: Grid, linear_coordinates: Sequence[LinearCoordinate]
    ) -> np.ndarray:
        return tabulate_modes(np.array(self.orders), self.windows, coefficients, grid, self.input_warp)

    def __str__(self) -> str:
        variant = "adaptive" if self.input_warp else "smooth"
        return f"{variant} field of {len(self.prior_variances)} waves"


@dataclass(frozen=True)
class PolynomialProcess(CandidateModel):
    """Polynomials under a prior that shrinks high degrees, with one coefficient for each column of `orders`."""

    orders: tuple[tuple[int, ...], ...]
    input_warps: InputWarps

    def _build_design(self, cells: PoissonCells, linear_coordinates: Sequence[LinearCoordinate]) -> Design:
        return build_polynomial_design(cells, np.array(self.orders), self.input_warps)

    def _tabulate_predictor(
        self, coefficients: np.ndarray, grid: Grid, linear_coordinates: Sequence[LinearCoordinate]
    ) -> np.ndarray:
        return tabulate_polynomials(np.array(self.orders), self.input_warps, coefficients, grid)

    def __str__(self) -> str:
        return f"shrunk polynomial of {len(self.prior_variances)} terms"
