"""A fit's model at all nodes and events, and its first-order response to the parameters and to the templates.

A *function* is a row of values at the nodes of all channels, followed by those at the events of all channels.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..likelihood.expression_builder import ExpressionBuilder
from ..likelihood.expressions import Expression
from ..likelihood.objective import invert_intensity
from ..pdfs.overrides import DensityFactory
from .fit_quadrature import ChannelQuadrature
from .sample_residuals import SampleResiduals

# Small parts of a change keep every template positive. The second leaves room for differences in the parameters.
_PERTURBATION_FOR_VALUES = 1e-5
_PERTURBATION_FOR_JACOBIANS = 1e-3


class _Block(NamedTuple):
    """The nodes or the events of one channel, as `columns` of a function."""

    quadrature: ChannelQuadrature
    columns: slice
    is_events: bool

    def build_intensity(self, builder: ExpressionBuilder) -> Expression:
        return self.quadrature.build_at_events(builder) if self.is_events else self.quadrature.build_at_nodes(builder)


class FitLayout:
    """The points of a function. `volumes` belong to the columns `nodes`, and the weights to the columns `events`."""

    def __init__(self, quadratures: Sequence[ChannelQuadrature]) -> None:
        self.volumes = np.concatenate([quadrature.volumes for quadrature in quadratures])
        self.weights = np.concatenate([quadrature.data.weights for quadrature in quadratures])
        self.squared_weights = np.concatenate([quadrature.data.squared_weights for quadrature in quadratures])
        self.size = len(self.volumes) + len(self.weights)
        self.nodes = slice(0, len(self.volumes))
        self.events = slice(len(self.volumes), self.size)
        # Only quasi-Monte Carlo nodes, which serve more than one variable, are noisy at the scale of a template's grid.
        noisy_sizes = [len(quadrature.volumes) for quadrature in quadratures if len(quadrature.nodes.columns) > 1]
        self.quadrature_resolution = min(filter(None, noisy_sizes), default=np.inf)
        self.blocks = []
        start = 0
        for is_events, quadrature in itertools.product((False, True), quadratures):
            stop = start + len(quadrature.data.weights if is_events else quadrature.volumes)
            if stop > start:
                self.blocks.append(_Block(quadrature, slice(start, stop), is_events))
            start = stop


class ModelResponse:
    """The model at `point`, with `densities` in place of the templates of `samples`."""

    def __init__(
        self,
        layout: FitLayout,
        builder: ExpressionBuilder,
        point: np.ndarray,
        samples: Sequence[SampleResiduals],
        densities: Sequence[DensityFactory],
    ) -> None:
        self.layout = layout
        self.point = point
        self._samples = samples
        self._densities = densities
        self._template_ids = [sample.template.evaluator.template_id for sample in samples]
        self._builder = builder
        overridden = self._override(densities)
        self._intensities = [block.build_intensity(overridden) for block in layout.blocks]
        self._baselines: dict[int, Expression] = {}

    @functools.cached_property
    def _inverse_intensity(self) -> np.ndarray:
        return invert_intensity(self._intensity)

    @functools.cached_property
    def _intensity(self) -> np.ndarray:
        return np.concatenate([intensity.evaluate(self.point) for intensity in self._intensities])

    @functools.cached_property
    def expected_weights(self) -> np.ndarray:
        """The expected sum of weights at each node."""
        return self._intensity[self.layout.nodes] * self.layout.volumes

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """The derivative of the logarithm of the intensity in each parameter, as functions."""
        jacobian = np.zeros((len(self.point), self.layout.size))
        for block, intensity in zip(self.layout.blocks, self._intensities, strict=True):
            jacobian[intensity.indices, block.columns] = intensity.compute_jacobian(self.point)
        jacobian *= self._inverse_intensity
        return jacobian

    def compute_gram_matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the integrals of the intensity times the products of the functions `left` and `right`."""
        return left[:, self.layout.nodes] * self.expected_weights @ right[:, self.layout.nodes].T

    def compute_excess(self, functions: np.ndarray) -> np.ndarray:
        """Return the sum of each function over the data, minus its expectation."""
        layout = self.layout
        return functions[:, layout.events] @ layout.weights - functions[:, layout.nodes] @ self.expected_weights

    def compute_template_jacobians(self, functions: np.ndarray) -> list[np.ndarray]:
        """Return for each sample the derivatives, (functions, nodes), of the functions' expectations in its factors."""
        grids = {key: sample.grid for key, sample in zip(self._template_ids, self._samples, strict=True)}
        jacobians = {key: np.zeros((len(functions), grid.size)) for key, grid in grids.items()}
        for block, intensity in zip(self.layout.blocks, self._intensities, strict=True):
            if block.is_events or block.quadrature.template_ids.isdisjoint(grids):
                continue
            indices = np.flatnonzero(functions[:, block.columns].any(axis=1))
            if len(indices):
                rows = functions[indices, block.columns] * block.quadrature.volumes
                for key, jacobian in intensity.compute_vjp(self.point, rows, grids).items():
                    jacobians[key][indices] += jacobian
        return list(jacobians.values())

    def compute_relative_change(self, changes: Sequence[np.ndarray], include_events: bool = True) -> np.ndarray:
        """Return the function by which the log-intensity changes if each template is multiplied by 1 + its change."""
        difference = np.zeros(self.layout.size)
        fraction = _PERTURBATION_FOR_VALUES / (max(np.abs(change).max() for change in changes) + 1e-300)
        for block, perturbed, baseline in self._iter_perturbed(changes, fraction, include_events):
            difference[block.columns] = perturbed.evaluate(self.point) - baseline.evaluate(self.point)
        return difference * self._inverse_intensity / fraction

    def compute_sensitivity_change(self, functions: np.ndarray, changes: Sequence[np.ndarray]) -> np.ndarray:
        """Return how those `changes` alter the derivatives of the functions' expectations in the parameters."""
        result = np.zeros((len(functions), len(self.point)))
        fraction = _PERTURBATION_FOR_JACOBIANS / (max(np.abs(change).max() for change in changes) + 1)
        for block, perturbed, baseline in self._iter_perturbed(changes, fraction, include_events=False):
            difference = perturbed.compute_jacobian(self.point) - baseline.compute_jacobian(self.point)
            result[:, perturbed.indices] += functions[:, block.columns] * block.quadrature.volumes @ difference.T
        return result / fraction

    def _iter_perturbed(
        self, changes: Sequence[np.ndarray], fraction: float, include_events: bool
    ) -> Iterator[tuple[_Block, Expression, Expression]]:
        """Yield each block that `changes` affect, with its intensity for `fraction` of them and for none.

        A perturbed template may be normalized by another quadrature, whose error must cancel in the difference.
        """
        builder = self._perturb([fraction * change for change in changes])
        changed_ids = {key for key, change in zip(self._template_ids, changes, strict=True) if change.any()}
        for index, block in enumerate(self.layout.blocks):
            if (block.is_events and not include_events) or changed_ids.isdisjoint(block.quadrature.template_ids):
                continue
            if index not in self._baselines:
                self._baselines[index] = block.build_intensity(self._baseline_builder)
            yield block, block.build_intensity(builder), self._baselines[index]

    @functools.cached_property
    def _baseline_builder(self) -> ExpressionBuilder:
        return self._perturb([np.zeros(sample.grid.size) for sample in self._samples])

    def _perturb(self, changes: Sequence[np.ndarray]) -> ExpressionBuilder:
        triples = zip(self._samples, self._densities, changes, strict=True)
        return self._override([sample.perturb(get_density, 1 + change) for sample, get_density, change in triples])

    def _override(self, densities: Sequence[DensityFactory]) -> ExpressionBuilder:
        overrides = dict(zip(self._template_ids, densities, strict=True))
        return self._builder.with_overrides({**self._builder.overrides, **overrides})
