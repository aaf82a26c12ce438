"""The estimates of format 1 that are one function with parameters: polynomials, mixtures and networks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.linalg

from ...data.binned_sample import BinnedSample
from ...geometry.region import Region
from ...integration.grid_integrals import make_uniform_function
from ...integration.mesh import Mesh
from ...integration.quadrature import build_quadrature_rule
from ...integration.quasi_monte_carlo import SobolMesh
from ...integration.refinement import build_adaptive_mesh
from ...numerics.functions import Floored, Function, Product
from ...numerics.polynomials import PolynomialBasis, PolynomialSeries
from ..schema import create_value
from .common import DENSITY_FLOOR, MIN_SOBOL_DIMENSIONS

_SOBOL_POINT_COUNT = 2**18
_BATCH_SIZE = 2**15
_MIXTURE_MIN_WIDTH = 2e-3
_NETWORK_INPUT_SPAN = 8.0
_MODEL_TOLERANCE = 1e-5
_MAX_SMOOTH_DEGREE = 11


def estimate_polynomial(sample: Any, region: Region, settings: Mapping[str, Any], _fit: None) -> Any:
    """Return the orthogonal projection of a sample of the kind "moment_sums" on polynomials."""
    basis = PolynomialBasis(region.axes, settings["degree"])
    moments = basis.compute_grid_moments(sample.grid, sample.sumw[None])[0] + sample.moment_corrections
    coefficients = scipy.linalg.pinvh(_compute_gram_matrix(basis, region), rtol=1e-12) @ moments / moments[0]
    series = PolynomialSeries(basis, coefficients)
    return _create_estimate(series, coefficients, sample, region, smooth=basis.degree <= _MAX_SMOOTH_DEGREE)


def _compute_gram_matrix(basis: PolynomialBasis, region: Region) -> np.ndarray:
    """Return the mean over `region` of the product of any two terms of `basis`."""
    gram = np.ones((basis.size, basis.size))
    for block in region.factorize():
        block_basis, term_indices = basis.select_axes(block.axes)
        edges = Mesh.make_uniform(block, 8 if len(block.axes) < 3 else 2).edges
        rule = build_quadrature_rule(block, Mesh(edges, basis.degree + 4))
        weights = rule.weights * np.asarray(make_uniform_function(block, in_transformed=True)(rule.columns))
        products = np.zeros((block_basis.size, block_basis.size))
        for start in range(0, len(rule), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            terms = block_basis(rule[rows].columns)
            products += (terms * weights[rows]) @ terms.T
        gram *= products[np.ix_(term_indices, term_indices)] / weights.sum()
    return gram


def estimate_mixture(sample: BinnedSample, region: Region, _settings: Mapping[str, Any], fit: np.ndarray) -> Any:
    periodic = tuple(axis.periodic for axis in region.axes)
    model = create_value("mixture", periodic=periodic, narrowest=_MIXTURE_MIN_WIDTH)
    function = create_value("fitted_model", model=model, parameters=fit, axes=region.axes)
    return _create_estimate(function, fit, sample, region, tolerance=_MODEL_TOLERANCE)


def estimate_network(sample: BinnedSample, region: Region, settings: Mapping[str, Any], fit: np.ndarray) -> Any:
    periodic = tuple(axis.periodic for axis in region.axes)
    model = create_value("network", periodic=periodic, layers=settings["layers"], input_span=_NETWORK_INPUT_SPAN)
    function = create_value("fitted_model", model=model, parameters=fit, axes=region.axes)
    return _create_estimate(function, fit, sample, region, tolerance=_MODEL_TOLERANCE)


def _create_estimate(
    unfloored: Function, parameters: np.ndarray, sample: BinnedSample, region: Region, **refinement: Any
) -> Any:
    function = Product((Floored(unfloored, DENSITY_FLOOR), make_uniform_function(region, in_transformed=True)))
    if len(region.axes) < MIN_SOBOL_DIMENSIONS:
        mesh = build_adaptive_mesh(lambda columns: np.asarray(function(columns)), region, "the estimate", **refinement)
    else:
        panels = Mesh.make_uniform(region, 4)
        mesh = SobolMesh.adapt_to_events(panels, region, sample.compute_percentiles(), _SOBOL_POINT_COUNT)
    return create_value("function_estimate", function=function, mesh=mesh, fit=parameters)
