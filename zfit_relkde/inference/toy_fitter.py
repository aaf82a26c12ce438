"""One toy at a time: new data, new samples and new observations of the constraints, and their fit."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import zfit

from ..compat.graphs import disable_graphs
from ..compat.parameters import assign_parameters, restore_parameters
from ..estimators.joint_resampler import get_joint_resamplers
from ..estimators.resampler import create_replica_override
from ..estimators.shared_samples import find_sample_links
from ..likelihood.channel_data import ChannelData
from ..likelihood.engine import Experiment, Likelihood
from ..likelihood.loss_spec import LossSpec
from ..likelihood.migrad import MinuitConfig, describe_failure
from ..likelihood.newton import MODEL_ERRORS
from ..likelihood.objective import Objective, Term
from ..pdfs.base import Density
from ..pdfs.model_tree import find_fit_templates
from ..utils.diagnostics import suppress_warnings
from .linearized_fit import LinearizedFit, find_parameters_at_limit
from .toy_constraints import build_observation_terms, build_residuals
from .toy_data import create_data_sampler

_DATA_STREAM = 0
_TEMPLATE_STREAM = 1
_CONSTRAINT_STREAM = 2


@dataclass(frozen=True, eq=False)
class ToyConfig:
    """All that a study needs. It can be sent to another process.

    Attributes:
        params: Those that float in the fit.
        true_values: Of all parameters, floating or not, with which the toys are drawn.
        fixed_values: Of those that are fixed in the fit at another value than the true one.
        graph_mode: That of zfit in the user's process.
    """

    spec: LossSpec
    generators: Sequence[Any]
    params: Sequence[zfit.Parameter]
    true_values: Sequence[tuple[zfit.Parameter, float]]
    fixed_values: Sequence[tuple[zfit.Parameter, float]]
    seed: int
    redraw: bool
    corrected: bool
    graph_mode: bool | str


class ToyResult(NamedTuple):
    """One entry for each floating parameter. `failure` is empty for a valid fit, and otherwise says why it is not."""

    values: np.ndarray
    errors: np.ndarray
    at_limit: np.ndarray
    failure: str
    is_corrected: bool = False


class ToyFitter:
    """Draws and fits the toys of `config`. `draw_data` and `fit_toy` leave the zfit parameters changed."""

    def __init__(self, config: ToyConfig) -> None:
        self.config = config
        spec = config.spec
        self.all_params = [param for param, _ in config.true_values]
        self._templates = find_fit_templates(*spec.models) if config.redraw else []
        self._links = find_sample_links(self._templates)
        self._resamplers = get_joint_resamplers(self._templates, "parametric")
        self._template_seeds = [resampler.seed for resampler in self._resamplers]
        with restore_parameters(self.all_params), disable_graphs():
            assign_parameters(config.true_values)
            self._samplers = list(
                map(create_data_sampler, spec.channels, config.generators, spec.channel_data, strict=True)
            )
            assign_parameters(config.fixed_values)
            self._likelihood = Likelihood(spec, config.params)
            self.true_point = self._likelihood.space.read_point()
            constraints = self._likelihood.constraints
            self._residuals = [
                item for constraint in constraints for item in build_residuals(constraint, self.true_point)
            ]
            self._true_residuals = [residual.evaluate(self.true_point) for residual in self._residuals]

    def draw_data(self, toy_index: int) -> list[ChannelData]:
        rng = self._create_rng(toy_index, _DATA_STREAM)
        assign_parameters(self.config.true_values)
        with disable_graphs():
            return [draw(rng) for draw in self._samplers]

    def fit_toy(self, toy_index: int) -> ToyResult:
        channel_data = self.draw_data(toy_index)
        with suppress_warnings():
            try:
                return self._fit(*self._create_experiment(toy_index, channel_data))
            except MODEL_ERRORS as error:
                missing = np.full(len(self.true_point), np.nan)
                return ToyResult(missing, missing, np.zeros(len(missing), bool), f"{type(error).__name__}: {error}")

    def _create_experiment(self, toy_index: int, channel_data: list[ChannelData]) -> tuple[Experiment, list[Density]]:
        """Return the toy's experiment, and its replicas of the templates."""
        assign_parameters(self.config.fixed_values)
        replicas = self._redraw_templates(toy_index)
        overrides = {
            template.evaluator.template_id: create_replica_override(template, replica)
            for template, replica in zip(self._templates, replicas, strict=True)
        }
        return Experiment(channel_data, overrides, self._redraw_constraints(toy_index)), replicas

    @functools.cached_property
    def _needs_cross_fitting(self) -> bool:
        """Whether the first toy needs it. All toys have samples of the same sizes."""
        try:
            experiment, replicas = self._create_experiment(0, self.draw_data(0))
            return LinearizedFit(
                self._likelihood, experiment, self.true_point, replicas, links=self._links
            ).is_cross_fitted
        except MODEL_ERRORS:
            return True

    def _create_rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.config.seed, *keys])

    def _redraw_templates(self, toy_index: int) -> list[Density]:
        replicas = []
        for template, resampler, sample_seed in zip(
            self._templates, self._resamplers, self._template_seeds, strict=True
        ):
            rng = self._create_rng(toy_index, _TEMPLATE_STREAM, sample_seed)
            replica = resampler.resample(rng, scheme="parametric")
            replica.evaluator.template_id = template.evaluator.template_id
            replicas.append(replica)
        return replicas

    def _redraw_constraints(self, toy_index: int) -> list[Term]:
        rng = self._create_rng(toy_index, _CONSTRAINT_STREAM)
        return build_observation_terms(self._residuals, map(rng.normal, self._true_residuals))

    def _fit(self, experiment: Experiment, replicas: Sequence[Density]) -> ToyResult:
        fit = self._likelihood.fit(experiment, self.true_point, MinuitConfig())
        point = fit.point
        failure = describe_failure(fit.minuit.hesse())
        at_limit, _ = find_parameters_at_limit(fit.objective, point)
        if self.config.corrected and replicas and not failure:
            options: dict[str, Any] = {
                "objective": fit.objective,
                "links": self._links,
                "cross_fit": self._needs_cross_fitting,
            }
            correction = LinearizedFit(self._likelihood, experiment, point, replicas, **options).solve()
            return ToyResult(correction.values, np.sqrt(correction.total_covariance.diagonal()), at_limit, "", True)

        if fit.minuit.covariance is None:
            return ToyResult(point, np.full(len(point), np.nan), at_limit, failure)
        covariance = np.array(fit.minuit.covariance)
        if any(data.is_weighted for data in experiment.channel_data):
            constraint_hessian = Objective(experiment.constraint_terms, fit.objective.space).compute_hessian(point)
            covariance = covariance @ (fit.objective.compute_score_covariance(point) + constraint_hessian) @ covariance
        return ToyResult(point, np.sqrt(np.abs(covariance.diagonal())), at_limit, failure)
