"""The few changes of each template that stand for all noise of its sample in a profiled loss.

Two kinds matter for each parameter: the influence of the sample on it, and the least favorable change, which best
mimics it. Without the latter, the data would seem to measure the former. With v those directions, orthonormal under a
template, it is multiplied by (1 + nu . v / 2)^2. The root of a Poisson mean has uniform noise, so a Gaussian
constraint on nu also holds where a sample has few events.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import numpy as np
import scipy
import zfit

from ..estimation.normalization import invert_positive
from ..likelihood.nuisances import ShapeNuisances, TemplateNuisance
from .efficient_scores import compute_whitening
from .joint_minimum import find_joint_minimum
from .linearized_fit import LinearizedFit
from .model_response import ModelResponse
from .sample_residuals import SampleResiduals

# Variances in units of a parameter's total one.
_NEGLIGIBLE_VARIANCE = 1e-3
_MIN_VARIANCE_FOR_LEAST_FAVORABLE = 0.05
_MAX_MISSING_VARIANCE = 0.02
_MAX_CG_ITERATIONS = 100
# Variances relative to that of the leading direction.
_MIN_LEAST_FAVORABLE_VARIANCE = 1e-6
_MIN_INFLUENCE_VARIANCE = 1e-3
_MIN_RELATIVE_NUISANCE_VARIANCE = 1e-4
_MIN_SCALE_DERIVATIVE = 1e-3
_SHIFT_RCOND = 0.03
_MIN_ROOT = 0.5
_MIN_FACTOR = 0.01
# Of the data with exact templates to the information that remains. Above it, the joint minimum is needed.
_MAX_INFORMATION_RATIO = 10


def create_nuisances(fit: LinearizedFit, sample_names: Sequence[str], used_names: Collection[str]) -> ShapeNuisances:
    """Return the nuisances of the samples of `fit`, named after `sample_names`, and unlike any of `used_names`."""
    samples = fit.samples
    correction = fit.solve()
    whitening = compute_whitening(correction.total_covariance)
    to_pulls = whitening @ correction.residual_response
    directions, base_changes = _select_directions(fit, whitening @ correction.total_covariance, to_pulls)
    moments = np.concatenate([sample.compute_moment_shifts(v) for sample, v in zip(samples, directions, strict=True)])
    owners = np.repeat(np.arange(len(samples)), list(map(len, directions)))

    def compute_changes(moments: np.ndarray) -> list[np.ndarray]:
        return [base_changes[index] + moments[owners == index] @ basis for index, basis in enumerate(directions)]

    # A factor changes by its root times the root's change, so the variances must not count that root again.
    triples = zip(samples, directions, compute_changes(moments), strict=True)
    root_directions = [basis / np.maximum(_to_roots(sample, change), _MIN_ROOT) for sample, basis, change in triples]
    factor = _factorize_covariance(_compute_moment_covariance(fit, root_directions, owners))

    # The smallest further shift of the moments that gives the fit exactly the cross-fitted correction.
    pairs = zip(fit.template_jacobians, directions, strict=True)
    jacobian = np.hstack([jacobians.mean(axis=0) @ functions.T for jacobians, functions in pairs])
    scales = invert_positive(np.linalg.norm(jacobian @ factor, axis=1))
    missing_residual = scales * (-fit.template_residual - jacobian @ moments)
    shift, *_ = np.linalg.lstsq(scales[:, None] * (jacobian @ factor), missing_residual, rcond=_SHIFT_RCOND)
    changes = compute_changes(moments + factor @ shift)

    factor = _drop_negligible_columns(factor, to_pulls @ jacobian, owners)
    counters = [itertools.count() for _ in samples]
    params = []
    for owner in owners[np.abs(factor).argmax(axis=0)] if factor.size else ():
        names = (f"{sample_names[owner]}_stat_{index}" for index in counters[owner])
        params.append(zfit.Parameter(next(name for name in names if name not in used_names), 0.0, stepsize=0.3))
    effects = [
        _create_effect(sample, change, factor[owners == index].T @ functions, params)
        for index, (sample, change, functions) in enumerate(zip(samples, changes, directions, strict=True))
    ]
    return ShapeNuisances(tuple(params), tuple(effects))


def _select_directions(
    fit: LinearizedFit, steps: np.ndarray, to_pulls: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return each sample's directions, and the fixed relative change of its template that is orthogonal to them.

    The rows of `steps` are parameter changes of one standard deviation. `to_pulls` maps a residual to those units.
    """
    samples = fit.samples
    pull_jacobians = [to_pulls @ jacobians for jacobians in fit.template_jacobians]
    response = fit.nominal
    changes = [np.zeros(sample.grid.size) for sample in samples]
    if np.linalg.eigvalsh(steps @ fit.scores.information @ steps.T).max() > _MAX_INFORMATION_RATIO:
        no_directions = [np.zeros((0, sample.grid.size)) for sample in samples]
        influences = list(map(_compute_directions, samples, pull_jacobians, no_directions, strict=True))
        point, changes = find_joint_minimum(fit, influences)
        pairs = zip(samples, changes, strict=True)
        densities = [sample.perturb(sample.get_density, _to_roots(sample, change) ** 2) for sample, change in pairs]
        response = ModelResponse(response.layout, fit.builder, point, samples, densities)
    directions = []
    remainders = []
    for sample, jacobians, change, least_favorable in zip(
        samples, pull_jacobians, changes, _solve_least_favorable(fit, response, steps), strict=True
    ):
        basis = _compute_directions(sample, jacobians, least_favorable * _to_roots(sample, change))
        directions.append(basis)
        remainders.append(change - basis @ (change * sample.node_probabilities.ravel()) @ basis)
    return directions, remainders


def _solve_least_favorable(fit: LinearizedFit, response: ModelResponse, steps: np.ndarray) -> list[np.ndarray]:
    """Return for each sample the changes, (directions, nodes), that best mimic the parameter `steps`, given all data.

    Each step is one standard deviation long. So a squared residual is the part of a variance that is still missing.
    """
    split_indices = np.cumsum([sample.grid.size for sample in fit.samples])[:-1]
    # In these units, the samples' own information is the identity.
    pairs = zip(fit.samples, fit.scores.noise_levels, strict=True)
    noise = np.concatenate([np.sqrt(level * invert_positive(s.node_probabilities)).ravel() for s, level in pairs])

    def apply_information(scaled_change: np.ndarray) -> np.ndarray:
        changes = np.split(noise * scaled_change, split_indices)
        function = response.compute_relative_change(changes, include_events=False)
        return scaled_change + noise * np.hstack(response.compute_template_jacobians(function[None]))[0]

    information = scipy.sparse.linalg.LinearOperator((len(noise),) * 2, apply_information, dtype=float)
    targets = noise * np.hstack(response.compute_template_jacobians(steps @ response.scores))
    variances, vectors = np.linalg.eigh(targets @ targets.T)
    solutions = [np.zeros((0, len(noise)))]
    for target in vectors[:, variances > _MIN_VARIANCE_FOR_LEAST_FAVORABLE].T @ targets:
        options = {"rtol": 0, "atol": np.sqrt(_MAX_MISSING_VARIANCE), "maxiter": _MAX_CG_ITERATIONS}
        solution, status = scipy.sparse.linalg.cg(information, target, **options)
        if status:
            raise ValueError(
                "The data outnumber the samples by so much that no few nuisance parameters represent those. Take the "
                "errors from `template_effects`, or use larger samples."
            )
        solutions.append(solution[None])
    return np.split(noise * np.vstack(solutions), split_indices, axis=1)


def _compute_directions(sample: SampleResiduals, jacobians: np.ndarray, least_favorable: np.ndarray) -> np.ndarray:
    """Return functions at the nodes that span both kinds of direction, and are orthonormal under the template.

    The constant is among them if a yield depends on the template's overall scale.
    """
    basis = np.ones((1, sample.grid.size))
    basis = np.vstack([basis, sample.orthonormalize(least_favorable, basis, _MIN_LEAST_FAVORABLE_VARIANCE)])
    influence = sample.compute_influence(jacobians)
    basis = np.vstack([basis, sample.orthonormalize(influence, basis, _MIN_INFLUENCE_VARIANCE)])
    jacobian = jacobians.mean(axis=0)
    has_scale = np.abs(jacobian.sum(axis=1)).max() > _MIN_SCALE_DERIVATIVE * np.abs(jacobian).sum(axis=1).max()
    return basis if has_scale else basis[1:]


def _compute_moment_covariance(fit: LinearizedFit, directions: Sequence[np.ndarray], owners: np.ndarray) -> np.ndarray:
    pairs = zip(fit.samples, directions, strict=True)
    jacobians = [np.array(sample.compute_moment_jacobians(functions)) for sample, functions in pairs]
    covariance = np.zeros((len(owners), len(owners)))
    for (i, k), block in fit.compute_covariance_blocks(jacobians).items():
        covariance[np.ix_(owners == i, owners == k)] = block
    return covariance


def _factorize_covariance(covariance: np.ndarray) -> np.ndarray:
    """Return F with `F @ F.T = covariance`, in which each column is confined to one group of correlated rows."""
    group_count, groups = scipy.sparse.csgraph.connected_components(covariance != 0)
    columns = [np.zeros((len(covariance), 0))]
    for group in range(group_count):
        rows = np.flatnonzero(groups == group)
        variances, vectors = np.linalg.eigh(covariance[np.ix_(rows, rows)])
        is_retained = variances > _MIN_RELATIVE_NUISANCE_VARIANCE * np.median(variances)
        columns.append(np.zeros((len(covariance), np.count_nonzero(is_retained))))
        columns[-1][rows] = vectors[:, is_retained] * np.sqrt(variances[is_retained])
    return np.hstack(columns)


def _drop_negligible_columns(factor: np.ndarray, pull_jacobian: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return `factor` in the order of impact, without the noise that changes neither a pull nor a template."""
    touches_sample = np.array([factor[owners == owner].any(axis=0) for owner in np.unique(owners)])
    if not touches_sample.size:
        return factor
    group_count, groups = scipy.sparse.csgraph.connected_components(touches_sample.T @ touches_sample)
    columns = []
    for group in range(group_count):
        group_factor = factor[:, groups == group]
        effects = np.vstack([pull_jacobian @ group_factor, group_factor])
        _, singular_values, rotation = np.linalg.svd(effects, full_matrices=False)
        variances = singular_values**2
        # A least favorable direction may have no direct effect.
        is_retained = (variances > _NEGLIGIBLE_VARIANCE) | (variances[0] > _MIN_VARIANCE_FOR_LEAST_FAVORABLE)
        is_retained[0] = True
        columns.append(group_factor @ rotation[is_retained].T)
    return np.hstack(columns)


def _to_roots(sample: SampleResiduals, change: np.ndarray, variances: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the roots of the factors 1 + `change`, with their integral. The root of a noisy factor is biased low."""
    probabilities = sample.node_probabilities.ravel()
    factors = np.maximum(1 + change + variances / 4, _MIN_FACTOR)
    return np.sqrt(factors * (1 + change @ probabilities) / (factors @ probabilities))


def _create_effect(
    sample: SampleResiduals, change: np.ndarray, slopes: np.ndarray, params: Sequence[zfit.Parameter]
) -> TemplateNuisance:
    """Return the effect with the relative `change` where `params` are 0, and a row of `slopes` for each of them."""
    is_used = slopes.any(axis=1)
    used_params = tuple(itertools.compress(params, is_used))
    return TemplateNuisance(
        sample.template,
        sample.grid,
        used_params,
        _to_roots(sample, change, np.sum(slopes**2, axis=0)),
        slopes[is_used] / 2,
    )
