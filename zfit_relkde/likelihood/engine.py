"""A zfit loss as an objective in NumPy, its fit, and its check against zfit's own value."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import iminuit
import numpy as np
import zfit

from ..compat.minimizer import evaluate_loss
from ..pdfs.model_tree import find_fit_templates
from ..pdfs.overrides import TemplateOverrides
from .channel_data import ChannelData
from .channels import UnbinnedChannel
from .compression import NODES_PER_PANEL, compress_events
from .constraints import build_constraint_terms, is_gaussian
from .expression_builder import NO_PARAMETERS, ExpressionBuilder
from .loss_spec import LossSpec, validate_minimum
from .migrad import MinuitConfig, minimize_objective
from .newton import compute_inverse_errors, solve_damped
from .objective import Objective, Term
from .parameter_space import ParameterSpace

_PANEL_COUNTS = (256, 2048)
_MIN_COMPRESSION_RATIO = 2
_REFERENCE_PANEL_COUNT = 5000
# What the compression may cost, relative to Minuit's tolerance. The default is then 0.02 standard deviations.
_COMPRESSION_TOLERANCE = 0.2
_MAX_LOSS_FOR_WARM_START = 1.0
# zfit's value may differ by this much, and by this much for each event, as two quadratures can normalize one PDF.
_ABSOLUTE_TOLERANCE = 1e-3
_TOLERANCE_PER_EVENT = 1e-7
_UNCHANGED_TOLERANCE = 1e-5


class Experiment(NamedTuple):
    """What differs between the toys of one loss: the data, the templates and the observations of the constraints."""

    channel_data: Sequence[ChannelData]
    overrides: TemplateOverrides
    constraint_terms: Sequence[Term]


class Fit(NamedTuple):
    """`minuit` has minimized `objective`, whose data may be compressed. `minimum` is the full loss at `point`."""

    minuit: iminuit.Minuit
    objective: Objective
    point: np.ndarray
    minimum: float


class Likelihood:
    """The loss `spec` as a function of `params`. Evaluating it may assign those, and reads all others from zfit."""

    def __init__(self, spec: LossSpec, params: Sequence[zfit.Parameter]) -> None:
        self.spec = spec
        self.space = ParameterSpace(params)
        self.builder = ExpressionBuilder(self.space, find_fit_templates(*spec.models))
        self.constraints = [
            Objective(build_constraint_terms(constraint, self.builder), self.space) for constraint in spec.constraints
        ]
        constraint_terms = [term for constraint in self.constraints for term in constraint.terms]
        self.observed = Experiment(spec.channel_data, {}, constraint_terms)

    @classmethod
    def from_result(cls, result: zfit.result.FitResult) -> Likelihood:
        """Return the likelihood of `result`, checked against zfit. The parameters must have their fitted values.

        `Minuit` has already made that check, which holds while the engine's value is still the same.
        """
        loss = result.loss
        spec = LossSpec.from_loss(loss)
        if (checked_minimum := result.info.get("engine_minimum")) is not None:
            likelihood = cls(spec, list(result.params))
            value = likelihood.build_objective(likelihood.observed).evaluate(likelihood.space.read_point())
            if math.isclose(value, checked_minimum, rel_tol=1e-12, abs_tol=_UNCHANGED_TOLERANCE):
                return likelihood
        zfit_value = compute_zfit_value(loss)
        validate_minimum(result, zfit_value + compute_poisson_constant(spec))
        for variant in spec.iter_variants():
            likelihood = cls(variant, list(result.params))
            value = likelihood.build_objective(likelihood.observed).evaluate(likelihood.space.read_point())
            if likelihood.agrees_with(value, zfit_value):
                return likelihood
        raise ValueError(
            f"zfit gives the loss {zfit_value:.4f}, but its models, data and constraints add up to {value:.4f}. "
            "Check that every event has a positive density, and that each PDF gives the same values at every call."
        )

    def agrees_with(self, value: float, exact_value: float) -> bool:
        total_weight = sum(np.abs(data.weights).sum() for data in self.spec.channel_data)
        return abs(value - exact_value) <= _ABSOLUTE_TOLERANCE + _TOLERANCE_PER_EVENT * total_weight

    def build_objective(self, experiment: Experiment) -> Objective:
        builder = self.builder.with_overrides(experiment.overrides)
        pairs = zip(self.spec.channels, experiment.channel_data, strict=True)
        terms = [term for channel, data in pairs for term in channel.build_terms(builder, data)]
        return Objective([*terms, *experiment.constraint_terms], self.space)

    def fit(
        self,
        experiment: Experiment,
        start: np.ndarray,
        config: MinuitConfig,
        evaluate_exact: Callable[[np.ndarray], float] | None = None,
    ) -> Fit:
        """Minimize from `start`. Compressed data are used if the full data confirm their minimum.

        `evaluate_exact` returns the loss on all events at a point, for a caller that needs that value anyway.
        """
        get_exact = functools.cache(lambda: self.build_objective(experiment))
        evaluate_exact = evaluate_exact or (lambda point: get_exact().evaluate(point))
        for panel_count in _PANEL_COUNTS:
            objective = self._build_compressed(experiment, panel_count)
            if objective is None:
                break
            minuit = minimize_objective(objective, start, config)
            if not minuit.valid:
                continue
            point = self.space.move_inside(np.array(minuit.values))
            # A component that all nodes miss is fitted at a limit, where it does not show in the value.
            is_at_limit = minuit.fmin.has_parameters_at_limit  # type: ignore[union-attr]
            reference = None if is_at_limit else self._build_compressed(experiment, _REFERENCE_PANEL_COUNT)
            if reference is None or not self.agrees_with(reference.evaluate(point), evaluate_exact(point)):
                reference = get_exact()
            excess_loss = _estimate_excess_loss(objective, reference, point)
            if excess_loss < _COMPRESSION_TOLERANCE * config.tolerance:
                return Fit(minuit, objective, point, reference.evaluate(point))
            if excess_loss < _MAX_LOSS_FOR_WARM_START:
                start = point
        minuit = minimize_objective(get_exact(), start, config)
        point = self.space.move_inside(np.array(minuit.values))
        return Fit(minuit, get_exact(), point, get_exact().evaluate(point))

    def _build_compressed(self, experiment: Experiment, panel_count: int) -> Objective | None:
        """Return the objective with each large sample in one variable compressed, or None if there is none."""
        min_event_count = _MIN_COMPRESSION_RATIO * NODES_PER_PANEL * panel_count
        channel_data = []
        for channel, data in zip(self.spec.channels, experiment.channel_data, strict=True):
            if isinstance(channel, UnbinnedChannel) and len(data.columns) == 1 and len(data.weights) > min_event_count:
                data = compress_events(data, channel.region, panel_count)
            channel_data.append(data)
        if channel_data == list(experiment.channel_data):
            return None
        return self.build_objective(experiment._replace(channel_data=channel_data))


def _estimate_excess_loss(compressed: Objective, reference: Objective, point: np.ndarray) -> float:
    """Return how far above its own minimum `reference` lies at `point`, the minimum of `compressed`."""
    gradient_error = reference.compute_gradient(point) - compressed.compute_gradient(point)
    hessian = compressed.compute_hessian(point)
    if not np.isfinite(hessian).all():
        return np.inf
    return gradient_error @ solve_damped(hessian, compute_inverse_errors(hessian, reference.space), gradient_error) / 2


def validate_result(result: zfit.result.FitResult) -> None:
    """Raise a ValueError if the loss of `result`, of any class, has changed. It needs the fitted values."""
    try:
        spec = LossSpec.from_loss(result.loss)
    except TypeError, ValueError:
        validate_minimum(result, float(result.loss.value(full=True)))
    else:
        validate_minimum(result, compute_zfit_value(result.loss) + compute_poisson_constant(spec))


def compute_zfit_value(loss: Any, eager: bool = True) -> float:
    """Return zfit's value of `loss` at the current parameter values, without `compute_poisson_constant`."""
    # zfit takes longer for one Gaussian constraint than for a whole model, so these are added in closed form.
    builder = ExpressionBuilder.create_constant()
    gaussians = list(filter(is_gaussian, loss.constraints))
    terms = [term for constraint in gaussians for term in build_constraint_terms(constraint, builder)]
    gaussian_value = Objective(terms, builder.space).evaluate(NO_PARAMETERS)
    others = [constraint for constraint in loss.constraints if not is_gaussian(constraint)]
    # zfit integrates bin by bin, for which a graph pays off at once.
    is_eager = eager and not isinstance(loss.model[0], zfit.interface.ZfitBinnedPDF)
    return evaluate_loss(loss, others, eager=is_eager) + gaussian_value


def compute_poisson_constant(spec: LossSpec) -> float:
    """Return the sum of `log(n!)` over the Poisson terms, in Stirling's approximation as in zfit's full loss."""
    pairs = zip(spec.channels, spec.channel_data, strict=True)
    counts = np.concatenate([channel.get_poisson_counts(data) for channel, data in pairs])
    if np.any(counts < 0):
        return np.nan
    counts = counts[counts > 1]
    return np.sum(counts * np.log(counts) - counts + np.log(2 * np.pi * counts) / 2)
