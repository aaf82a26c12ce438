"""The noise of one sample, as relative residuals of its template at some nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ..estimation.normalization import invert_positive
from ..likelihood.perturbed_template import PerturbedTemplate
from ..pdfs.base import Density
from ..pdfs.overrides import DensityFactory

type FoldJacobians = Sequence[np.ndarray] | np.ndarray
"""For each fold, the derivatives of some quantities in the relative residual, of shape (quantities, nodes)."""


@dataclass(frozen=True, eq=False)
class FoldResidual:
    """The residual of some events from a density, with its variances, and the density's probability at each node."""

    get_density: DensityFactory
    relative_residual: np.ndarray
    variances: np.ndarray
    node_probabilities: np.ndarray


class SampleResiduals:
    """The base of each kind of sample. A subclass sets the attributes, whose arrays have one entry for each node.

    Attributes:
        template: The density whose `template_id` the sample's factors multiply.
        get_density: Its density in this experiment.
        grid: The nodes, with a `shape` and a `size`, as `Expression.compute_vjp` takes them.
        node_probabilities: The expected part of the sample at each node, and 0 where the fit cannot resolve it.
        fold_residuals: One for the whole sample; or after `split_into_folds`, perhaps one for each fold.
        replica_residuals: Those due to noise that no events represent, of shape (replicas, nodes).
        has_events: Whether the residuals come from events, and so remove the bias of smoothing.
        has_folds: Whether the template can be rebuilt without a fold of its events.
        scale_noise_ratio: The standard deviation of the overall scale, relative to that for independent nodes.
    """

    template: Density
    get_density: DensityFactory
    grid: Any
    node_probabilities: np.ndarray
    fold_residuals: Sequence[FoldResidual]
    replica_residuals: np.ndarray
    has_events: bool
    has_folds: bool = False
    scale_noise_ratio: float = 1.0

    def perturb(self, get_density: DensityFactory, factors: np.ndarray) -> DensityFactory:
        """Return the override that multiplies `get_density()` by the flat array `factors`."""
        return PerturbedTemplate(get_density, self.grid, factors.reshape(self.grid.shape))

    def compute_held_out_residual(self) -> FoldResidual | None:
        """Return the residual of one fold from the template rebuilt without it, or None without folds."""
        return None

    def split_into_folds(self) -> None:
        """Make `fold_residuals` those of all folds, if there are any."""

    def get_fold_residual(self, fold: int) -> FoldResidual:
        return self.fold_residuals[fold % len(self.fold_residuals)]

    def compute_covariance(self, jacobians: FoldJacobians) -> np.ndarray:
        """Return the covariance of the mean over folds of `jacobians[fold] @ relative_residual`."""
        fold_sum = np.zeros(())
        for fold, jacobian in enumerate(map(self._reduce_scale_noise, jacobians)):
            fold_sum = fold_sum + jacobian * self.get_fold_residual(fold).variances.ravel() @ jacobian.T
        fold_covariance = fold_sum / (len(jacobians) * len(self.fold_residuals))
        return fold_covariance + self._compute_replica_covariance(np.mean(jacobians, axis=0))

    def _reduce_scale_noise(self, jacobian: np.ndarray) -> np.ndarray:
        if self.scale_noise_ratio == 1:
            return jacobian
        return jacobian - (1 - self.scale_noise_ratio) * np.outer(jacobian.sum(axis=1), self.node_probabilities)

    def _compute_replica_covariance(self, jacobian: np.ndarray) -> np.ndarray:
        shifts = jacobian @ self.replica_residuals.T
        return shifts @ shifts.T / max(len(self.replica_residuals), 1)

    def orthonormalize(self, functions: np.ndarray, basis: np.ndarray, min_variance: float) -> np.ndarray:
        """Return what `functions` add to the orthonormal `basis`, as far as its relative variance is `min_variance`."""
        probabilities = self.node_probabilities.ravel()
        remainders = functions - (functions * probabilities @ basis.T) @ basis
        variances, vectors = np.linalg.eigh(remainders * probabilities @ remainders.T)
        is_retained = variances > min_variance * np.max(functions**2 @ probabilities, initial=0)
        return (vectors[:, is_retained] / np.sqrt(variances[is_retained])).T @ remainders

    def compute_moment_jacobians(self, functions: np.ndarray) -> list[np.ndarray]:
        """Return the Jacobians of the means of `functions`, which have the shape (functions, nodes)."""
        return [functions * residual.node_probabilities.ravel() for residual in self.fold_residuals]

    def compute_moment_shifts(self, functions: np.ndarray) -> np.ndarray:
        """Return the means of `functions` over the events, minus those under the template."""
        return functions @ (self.compute_mean_residual() * self.node_probabilities.ravel())

    def compute_mean_residual(self) -> np.ndarray:
        """Return the flat relative residual of all events from the template."""
        observed = np.mean(
            [fold.node_probabilities * (1 + fold.relative_residual) for fold in self.fold_residuals], axis=0
        )
        return np.ravel((observed - self.node_probabilities) * invert_positive(self.node_probabilities))

    def compute_noise_level(self, jacobian: np.ndarray) -> float:
        """Return c such that independent residuals of variance c / probability resemble the noise in `jacobian`."""
        variances = [np.sum(fold.variances * fold.node_probabilities**2) for fold in self.fold_residuals]
        unit_variances = jacobian**2 @ invert_positive(self.node_probabilities).ravel()
        replica_levels = self._compute_replica_covariance(jacobian).diagonal() * invert_positive(unit_variances)
        replica_level = replica_levels.sum() / max(np.count_nonzero(unit_variances), 1)
        return float(np.mean(variances) / len(variances) + replica_level)

    def compute_influence(self, jacobians: FoldJacobians) -> np.ndarray:
        """Return the change of each quantity if all of the sample's weight lay at one node."""
        probabilities = np.mean([residual.node_probabilities for residual in self.fold_residuals], axis=0)
        return self._reduce_scale_noise(np.mean(jacobians, axis=0)) * invert_positive(probabilities).ravel()

    def compute_smooth_influence(
        self, jacobian: np.ndarray, probabilities: np.ndarray, node_count: float
    ) -> np.ndarray:
        """Return `jacobian / probabilities`, with both averaged over about `node_count` adjacent nodes."""
        dimension = len(self.grid.shape)
        width = node_count ** (1 / dimension) / np.sqrt(4 * np.pi)  # a Gaussian with that effective number of nodes
        stacked = np.vstack([jacobian * (probabilities.ravel() > 0), probabilities.ravel()])
        smoothed = scipy.ndimage.gaussian_filter(stacked.reshape(-1, *self.grid.shape), (0, *[width] * dimension))
        smoothed = smoothed.reshape(len(stacked), -1)
        return smoothed[:-1] * invert_positive(smoothed[-1])
