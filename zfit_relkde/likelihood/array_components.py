"""The components of a model that are evaluated with NumPy alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy
import zfit

from ..compat.spaces import to_region
from ..numerics.arrays import Columns, as_tensors, get_first_column
from ..numerics.grid import Grid
from ..numerics.interpolation import build_binning_matrix
from ..pdfs.base import Density
from ..pdfs.overrides import DensityFactory, TemplateOverrides, override_templates
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..utils.cache import LRUCache
from .expressions import TemplateGrids, TemplateJacobians
from .perturbed_template import PerturbedTemplate

type ArrayFunction = Callable[[Mapping[str, float]], np.ndarray]
"""Maps values for the keys of `pdf.params` to the normalized density at fixed points."""

type ArrayBinder = Callable[[Points, TemplateOverrides], ArrayFunction | None]

_CACHE_SIZE = 64


class Points:
    """The arrays `columns`, with a `cache` of what has been computed at them."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.cache = LRUCache(_CACHE_SIZE)

    def get_columns(self, obs: tuple[str, ...]) -> Columns:
        return self.cache.get_or_compute(obs, lambda: {name: self.columns[name] for name in obs})

    def get_tensors(self, obs: tuple[str, ...]) -> Columns:
        return self.cache.get_or_compute(("tensors", obs), lambda: as_tensors(self.get_columns(obs)))

    def get_values(self, pdf: Density, density: UnnormalizedDensity) -> np.ndarray:
        """Return the constant, unnormalized `density`, which takes the place of `pdf`."""
        columns = self.get_columns(pdf.obs)
        return self.cache.get_or_compute(density, lambda: density.evaluate_masked_numpy(pdf.region, columns))

    def get_interpolation_matrix(self, grid: Grid) -> Any:
        """Return the sparse matrix, of shape (points, nodes), that interpolates values on `grid` linearly."""
        ones = np.ones(len(get_first_column(self.columns)))
        return self.cache.get_or_compute(grid, lambda: build_binning_matrix(grid, self.columns, ones))


def is_plain_template(pdf: Any) -> bool:
    return isinstance(pdf, Density) and pdf.resampler is not None and not pdf.evaluator.has_shape_params


def find_array_binder(pdf: Any) -> ArrayBinder | None:
    """Return a function that binds `pdf` to points, or None if only zfit can evaluate `pdf`."""
    if isinstance(pdf, Density):
        if is_plain_template(pdf):
            return functools.partial(_BoundTemplate, pdf)
        return functools.partial(_bind_derived_density, pdf)
    formula = _FORMULAS.get(type(pdf))
    if formula is None or not pdf.norm.has_limits or to_region(pdf.norm).constraints:
        return None
    (limits,) = to_region(pdf.norm).bounds.values()
    return lambda points, _: functools.partial(formula, points.columns[pdf.obs[0]], *limits)


def _bind_derived_density(pdf: Density, points: Points, overrides: TemplateOverrides) -> ArrayFunction | None:
    with override_templates(overrides):
        return pdf.evaluator.bind_points(points.get_columns(pdf.obs))


class _BoundTemplate:
    """A template without parameters, at fixed points.

    With s the template, h_k the basis function of node k and m_k the integral of s h_k, factors t give the density

        s(x) sum_k t_k h_k(x) / sum_k t_k m_k
    """

    def __init__(self, pdf: Density, points: Points, overrides: TemplateOverrides) -> None:
        self._pdf = pdf
        self._points = points
        self._get_density: DensityFactory = overrides.get(pdf.evaluator.template_id, pdf.evaluator.get_nominal_density)

    def __call__(self, _values: Mapping[str, float]) -> np.ndarray:
        get_density = self._get_density
        region = self._pdf.evaluator.norm_region
        if not isinstance(get_density, PerturbedTemplate):
            density = get_density()
            return self._evaluate(density) / float(density.integrate(region))
        base = get_density.get_base_density()
        factors = get_density.factors.ravel()
        integral = np.ravel(base.compute_node_integrals(get_density.grid, region)) @ factors
        return self._evaluate(base) * (self._points.get_interpolation_matrix(get_density.grid) @ (factors / integral))

    def _evaluate(self, density: UnnormalizedDensity) -> np.ndarray:
        return self._points.get_values(self._pdf, density)

    def compute_vjp(self, _values: Mapping[str, float], rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        template_id = self._pdf.evaluator.template_id
        if template_id not in grids:
            return {}
        density = self._get_density()
        node_integrals = np.ravel(density.compute_node_integrals(grids[template_id], self._pdf.evaluator.norm_region))
        terms = rows * (self._evaluate(density) / node_integrals.sum())
        numerator_term = terms @ self._points.get_interpolation_matrix(grids[template_id])
        return {template_id: numerator_term - np.outer(terms.sum(axis=1), node_integrals / node_integrals.sum())}


def _evaluate_gaussian(x: np.ndarray, lower: float, upper: float, values: Mapping[str, float]) -> np.ndarray:
    mean = values["mu"]
    sigma = np.float64(values["sigma"])
    # The CDF keeps its precision only in the left tail.
    direction = 1 if mean > (lower + upper) / 2 else -1
    lower_cdf, upper_cdf = scipy.special.ndtr(direction * (np.array([lower, upper]) - mean) / sigma)
    probability = direction * (upper_cdf - lower_cdf)
    return np.exp(-0.5 * ((x - mean) / sigma) ** 2) / (np.sqrt(2 * np.pi) * abs(sigma) * probability)


def _evaluate_exponential(x: np.ndarray, lower: float, upper: float, values: Mapping[str, float]) -> np.ndarray:
    slope = values["lambda"]
    peak_position = upper if slope > 0 else lower
    integral = (upper - lower) * scipy.special.exprel(-abs(slope) * (upper - lower))
    return np.exp(slope * (x - peak_position)) / integral


# To trace one of these most common PDFs takes longer than a whole fit. Subclasses are left to zfit.
_FORMULAS = {zfit.pdf.Gauss: _evaluate_gaussian, zfit.pdf.Exponential: _evaluate_exponential}
