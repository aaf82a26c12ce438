"""The Asimov data of a hypothesis: data, and observations of the constraints, that equal their expectations.

An unbinned channel becomes the nodes of a quadrature rule, each with the Poisson term of its volume. The hypothesis is
then the exact minimum on any rule, and the rule's error enters a test statistic only as a relative one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from ..integration.mesh import Mesh
from ..integration.quadrature import QuadratureRule, build_quadrature_rule
from ..integration.quasi_monte_carlo import MIN_SOBOL_DIMENSIONS
from ..likelihood.array_components import Points
from ..likelihood.channel_data import ChannelData
from ..likelihood.channels import BinnedChannel, Channel, UnbinnedChannel
from ..likelihood.components import build_model_mesh, get_norm_phase_space
from ..likelihood.expression_builder import ExpressionBuilder
from ..likelihood.expressions import Constant, Expression, multiply
from ..likelihood.objective import MIN_INTENSITY, LogTerm, Objective, SumTerm, Term
from ..likelihood.qmc_rule import build_qmc_rule
from ..pdfs.model_tree import get_conditional_obs
from .profile_likelihood import ProfileLikelihood
from .search import Search
from .toy_constraints import build_observation_terms

# The base-2 logarithm of the number of nodes.
_INITIAL_GAUSS_POWERS = {1: 8, 2: 12, 3: 13}
_INITIAL_QMC_POWER = 14
_MAX_POWER = 22
_QUANTILE_LEVELS = np.linspace(0, 1, 200)

_RELATIVE_TOLERANCE = 4e-3  # of a test statistic; a limit or a significance has half of that error
_ABSOLUTE_TOLERANCE = 1e-5
_MAX_MISSING_FRACTION = 0.02


class _AsimovBins(NamedTuple):
    """The `expected` contents of bins or nodes, and their `observed` ones under the hypothesis."""

    expected: Expression
    observed: np.ndarray

    def build_terms(self) -> list[Term]:
        return [LogTerm(self.expected, self.observed, self.observed), SumTerm(self.expected)]

    def compute_deviance(self, point: np.ndarray) -> float:
        expected = np.maximum(self.expected.evaluate(point), 0) + MIN_INTENSITY
        return 2 * float(scipy.special.kl_div(self.observed, expected).sum())

    def compute_changes(self, point: np.ndarray) -> np.ndarray:
        return self.expected.evaluate(point) - self.observed


class _AsimovChannel:
    """One channel under the hypothesis `truth`. Fits use the `coarse` rule, and the `fine` one checks their results."""

    def __init__(self, channel: Channel, data: ChannelData, builder: ExpressionBuilder, truth: np.ndarray) -> None:
        self._channel = channel
        self._data = data
        self._builder = builder
        self._truth = truth
        if isinstance(channel, BinnedChannel):
            self.coarse = self.fine = self._create_bins(channel.build_intensity(builder, data))
            return
        self._yield = builder.build_yield(channel.model) if channel.is_extended else Constant(0)
        self._rules = _iter_rules(channel, data)
        self.fine = self._build_next_rule()
        self.refine()

    def refine(self) -> None:
        self.coarse, self.fine = self.fine, self._build_next_rule()

    def estimate_error(self, point: np.ndarray) -> float:
        """Return the error of the deviance at `point`. A peak that both rules miss shows in the number of events."""
        if self.coarse is self.fine:
            return 0.0
        changes = self.fine.compute_changes(point)
        missing_count = abs(changes.sum() - (self._yield.evaluate(point) - self._yield.evaluate(self._truth))[0])
        is_complete = missing_count <= _MAX_MISSING_FRACTION * np.abs(changes).sum()
        difference = abs(self.fine.compute_deviance(point) - self.coarse.compute_deviance(point))
        return difference if is_complete else difference + 2 * missing_count

    def _build_next_rule(self) -> _AsimovBins:
        self._builder.space.assign_point(self._truth)  # a mesh follows the values in zfit
        rule = next(self._rules, None)
        if rule is None:
            raise ValueError(
                f"The Asimov data of {self._channel.model.name} do not converge on 2^{_MAX_POWER} nodes. The model "
                "must be normalized on its range. For a very narrow structure, use method='toys'."
            )
        intensity = self._channel.build_intensity(self._builder, self._data, Points(rule.columns))
        return self._create_bins(multiply(Constant(rule.weights), intensity))

    def _create_bins(self, expected: Expression) -> _AsimovBins:
        observed = expected.evaluate(self._truth)
        if not np.all(observed >= 0):
            raise ValueError(
                f"The fitted model {self._channel.model.name} is negative or NaN where there are no events, so it has "
                "no Asimov data. Give its parameters limits that keep it positive."
            )
        return _AsimovBins(expected, observed)


def _iter_rules(channel: UnbinnedChannel, data: ChannelData) -> Iterator[QuadratureRule]:
    """Yield ever finer rules on the range of `channel`, whose nodes are dense where its model has structure."""
    region = channel.region
    given = get_conditional_obs(channel.model)
    if given and not len(data.weights):
        raise ValueError(f"{channel.model.name} takes the distribution of {given} from its data, which are empty.")
    columns = data.columns
    if not given:
        mesh = build_model_mesh(channel.model, get_norm_phase_space(channel.model)).clip_to_region(region)
        if len(region.obs) < MIN_SOBOL_DIMENSIONS:
            for power in range(_INITIAL_GAUSS_POWERS[len(region.obs)], _MAX_POWER + 1, max(len(region.obs), 2)):
                yield build_quadrature_rule(region, _resize_mesh(mesh, 2**power))
            return
        columns = {name: _mix_quantiles(edges, columns[name]) for name, edges in mesh.edges.items()}
    for power in range(_INITIAL_QMC_POWER, _MAX_POWER + 1, 2):
        yield build_qmc_rule(region, columns, power, given)


def _resize_mesh(mesh: Mesh, max_nodes: int) -> Mesh:
    """Return `mesh`, coarsened or bisected to the most nodes that stay within about `max_nodes`."""
    while 2 ** len(mesh.edges) * mesh.node_count <= max_nodes:
        mesh = functools.reduce(Mesh.bisect_panels, mesh.coordinate_edges, mesh)
    return mesh.coarsen_to(max_nodes)


def _mix_quantiles(*samples: np.ndarray) -> np.ndarray:
    """Return values that follow each of the non-empty `samples` in equal parts."""
    return np.concatenate([np.quantile(sample, _QUANTILE_LEVELS) for sample in samples if len(sample)])


class AsimovData:
    """The Asimov data for `value` of the parameter of interest, with all other parameters fitted to the real data."""

    def __init__(self, search: Search, value: float) -> None:
        likelihood = search.likelihood
        self._search = search
        self._truth = search.observed.fit_at(value).point
        self._channels = [
            _AsimovChannel(channel, data, likelihood.builder, self._truth)
            for channel, data in zip(likelihood.spec.channels, likelihood.spec.channel_data, strict=True)
        ]
        residuals = search.constraint_residuals
        observations = [residual.evaluate(self._truth) for residual in residuals]
        self._constraints = Objective(build_observation_terms(residuals, observations), likelihood.space)
        self._profile = self._build_profile()

    def compute_statistic(self, value: float) -> float:
        """Return twice the log-likelihood ratio of the hypothesis to `value`, on rules that are refined as needed."""
        while True:
            _, point, loss = self._profile.fit_at(value)
            if loss == np.inf:
                return np.inf
            deviance = sum(channel.fine.compute_deviance(point) for channel in self._channels)
            statistic = deviance + 2 * self._constraints.evaluate(point)
            errors = np.array([channel.estimate_error(point) for channel in self._channels])
            if errors.sum() <= _RELATIVE_TOLERANCE * statistic + _ABSOLUTE_TOLERANCE:
                return max(statistic, 0.0)
            for channel, error in zip(self._channels, errors, strict=True):
                if not error < errors.mean() / 2:
                    channel.refine()
            self._profile = self._build_profile()

    def count_added_events(self, value: float) -> float:
        """Return how many events `value` adds to the hypothesis, or NaN if it removes some anywhere."""
        point = self._truth.copy()
        point[self._search.index] = value
        changes = np.concatenate([channel.fine.compute_changes(point) for channel in self._channels])
        return float(changes.sum()) if changes.min() >= -1e-9 * changes.max() else np.nan

    def _build_profile(self) -> ProfileLikelihood:
        terms = [term for channel in self._channels for term in channel.coarse.build_terms()]
        objective = Objective([*terms, *self._constraints.terms], self._constraints.space)
        return ProfileLikelihood(objective, self._search.index, self._truth, "the Asimov data")
