"""The parameters and the templates at which data far more numerous than the samples put the likelihood's minimum.

A few nuisance directions mimic the parameters only near the point where they were found, and such data would measure
the slightest mismatch. They would also multiply it by their misfit in all other directions. So the directions must be
found at this minimum, and the templates must have their shapes there.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import scipy

from ..numerics.grid import Grid
from ..numerics.regridding import compute_marginal_sums
from .efficient_scores import invert_semidefinite
from .linearized_fit import LinearizedFit
from .sample_residuals import SampleResiduals

_MAX_ORDERS = {1: 16, 2: 6, 3: 3}  # of the cosines, summed over the variables
_MAX_ORDER_HIGH_DIM = 2
_MIN_VARIANCE = 1e-2
_MAX_FRACTION_TO_LIMIT = 0.9


def find_joint_minimum(fit: LinearizedFit, directions: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the point and each template's relative change after one Newton step in `directions` and smooth changes."""
    samples = fit.samples
    bases = [
        np.vstack([basis, _build_cosines(sample, basis)]) for sample, basis in zip(samples, directions, strict=True)
    ]
    rows = [fit.nominal.scores]
    precisions = [fit.constraint_hessian]
    pulls = [-fit.constraint_gradient]
    for sample, basis, level in zip(samples, bases, fit.scores.noise_levels, strict=True):
        for change in basis:
            changes = [change if other is sample else np.zeros(other.grid.size) for other in samples]
            rows.append(fit.nominal.compute_relative_change(changes)[None])
        precisions.append(np.eye(len(basis)) / (level + 1e-100))
        pulls.append(precisions[-1] @ sample.compute_moment_shifts(basis))
    functions = np.vstack(rows)
    hessian = fit.nominal.compute_gram_matrix(functions, functions) + scipy.linalg.block_diag(*precisions)
    solution = invert_semidefinite(hessian) @ (fit.nominal.compute_excess(functions) + np.concatenate(pulls))
    step, *coefficients = np.split(solution, np.cumsum(list(map(len, precisions)))[:-1])
    step_limits = _MAX_FRACTION_TO_LIMIT * (np.array([fit.space.lower, fit.space.upper]) - fit.point)
    return fit.point + np.clip(step, *step_limits), list(map(np.matmul, coefficients, bases, strict=True))


def _build_cosines(sample: SampleResiduals, directions: np.ndarray) -> np.ndarray:
    """Return smooth functions in the template's marginal quantiles, orthonormal to `directions` and the constant."""
    if not isinstance(sample.grid, Grid):
        return np.zeros((0, sample.grid.size))
    dimension = len(sample.grid.shape)
    marginals = [compute_marginal_sums(sample.node_probabilities, axis) for axis in range(dimension)]
    angles = np.meshgrid(*(np.pi * (np.cumsum(marginal) - marginal / 2) for marginal in marginals), indexing="ij")
    max_order = _MAX_ORDERS.get(dimension, _MAX_ORDER_HIGH_DIM)
    all_orders = [
        orders for orders in itertools.product(range(max_order + 1), repeat=dimension) if sum(orders) <= max_order
    ]
    functions = np.array(
        [
            np.prod([np.cos(k * angle) for k, angle in zip(orders, angles, strict=True)], axis=0).ravel()
            for orders in all_orders
        ]
    )
    probabilities = sample.node_probabilities.ravel()
    functions -= (functions @ probabilities)[:, None]
    return sample.orthonormalize(functions, directions, _MIN_VARIANCE)
