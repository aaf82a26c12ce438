"""The fit fractions of a coherent sum, and their errors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import zfit

from ..compat.parameters import restore_parameters
from ..efficiency.estimate import EfficiencyPDF
from ..likelihood.finite_differences import FunctionExpression
from ..likelihood.loss_spec import use_fitted_values
from ..likelihood.parameter_space import ParameterSpace
from ..pdfs.coherent.product import CoherentProduct, get_coherent_product
from ..pdfs.derived.product import JointProductPDF
from ..pdfs.model_tree import walk_model
from .effects_result import TemplateEffects

if TYPE_CHECKING:
    from ..pdfs.coherent.coherent_sum import CoherentSum


def compute_fit_fractions(model: CoherentSum, result: Any) -> pd.DataFrame:
    """Return the table of `CoherentSum.compute_fit_fractions`."""
    if isinstance(result, TemplateEffects):
        product = _build_produced_product(model, result.models)
        entry = result.propagate(lambda: _compute_fractions(product))
        sources = {"value": entry["value"], "error": entry["error"]} | dict(entry["impacts"].items())
        columns = {name: np.ravel(values) for name, values in sources.items() if name != "total"}
    else:
        with use_fitted_values(result):
            product = _build_produced_product(model, result.loss.model)
            columns = _propagate_covariance(lambda: _compute_fractions(product), result)
    names = product.amplitudes.names
    return pd.DataFrame(columns, [*names, *(" x ".join(pair) for pair in itertools.combinations(names, 2))])


def _build_produced_product(model: CoherentSum, fit_models: Sequence[Any]) -> CoherentProduct:
    """Return `model` without vetoes and efficiencies, but with any other factors that it has in `fit_models`."""
    sum_product = model.coherent_product
    pdfs = list(walk_model(*fit_models))
    if not any(get_coherent_product(pdf) is sum_product for pdf in pdfs):
        raise ValueError(f"{model!r} is not part of the fit's model, which a pickled result has lost too.")
    joint_pdfs = [pdf for pdf in pdfs if isinstance(pdf, JointProductPDF)]
    blocks = (block for pdf in joint_pdfs for block in pdf.coherent_blocks)
    fitted_product = next((block for block in blocks if block.amplitudes is sum_product.amplitudes), sum_product)
    factors = [
        factor
        for factor in fitted_product.factors
        if not any(factor is pdf.efficiency for pdf in joint_pdfs)
        and not any(isinstance(child, EfficiencyPDF) for child in walk_model(factor))
    ]
    region = model.region
    if not region.constraints:  # a box, which ends at the boundary that the fit has
        region = region.add_constraints(*fitted_product.region.select_axes(model.obs).constraints)
    for factor in factors:
        region = region * factor.region.drop_axes(region.obs)
    return sum_product.multiply(factors, region.remove_vetoes())


def _compute_fractions(product: CoherentProduct) -> np.ndarray:
    factors = [factor.evaluator.get_active_density() for factor in product.factors]
    matrix = product.get_nodes(product.region).get_matrix(factors).compute()
    couplings = product.read_couplings().numpy()
    terms = np.real(np.outer(couplings, couplings.conj()) * matrix)
    return np.r_[terms.diagonal(), 2 * terms[np.triu_indices(len(terms), 1)]] / terms.sum()


def _propagate_covariance(function: Callable[[], np.ndarray], result: zfit.result.FitResult) -> dict[str, np.ndarray]:
    """Return the value of `function()`, and its error from the covariance of `result`."""
    space = ParameterSpace(list(result.params))

    def evaluate(point: np.ndarray) -> np.ndarray:
        space.assign_point(point)
        return function()

    point = space.read_point()
    expression = FunctionExpression(evaluate, range(len(point)), space)
    with restore_parameters(space.params):
        values = expression.evaluate(point)
        jacobian = expression.compute_jacobian(point)
    covariance = np.asarray(result.covariance(), float)
    return {"value": values, "error": np.sqrt(np.einsum("in,ij,jn->n", jacobian, covariance, jacobian))}
