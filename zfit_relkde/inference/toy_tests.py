"""p-values from toys, which redraw the data and the observation of each constraint, those of the samples included.

The toys of all hypotheses are pooled, and weighted by their likelihood ratios (the balance heuristic of multiple
importance sampling). So the toys of one hypothesis fill the far tail of another.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri_exp

from ..compat.graphs import disable_graphs
from ..exceptions import RelKDEWarning
from ..likelihood.engine import Experiment
from ..likelihood.newton import try_evaluate
from ..utils.diagnostics import warn
from ..utils.progress import iter_with_progress
from .limit_scan import BAND_SIGMAS, CLsValues
from .profile_likelihood import FIT_TOLERANCE, FitError, ProfileLikelihood, ProfilePoint
from .search import Search
from .toy_constraints import build_observation_terms
from .toy_data import create_data_sampler

type Statistic = Callable[[ProfileLikelihood], float]

_TIE_TOLERANCE = 10 * FIT_TOLERANCE
_MAX_FAILED_FRACTION = 0.01
_MIN_TAIL_COUNT = 5
_MAX_NULL_TOY_FACTOR = 16


class _ToyGenerator:
    """The toys for `value` of the parameter of interest, with all other parameters fitted to the real data."""

    def __init__(self, search: Search, value: float, seed: Sequence[int]) -> None:
        self._search = search
        self._seed = seed
        self._description = f"a toy for {search.parameter.name} = {value:g}"
        self.truth = search.observed.fit_at(value).point
        # With a signal, the loss has derivatives in all parameters.
        self._start = search.observed.fit_at(max(value, search.observed.estimate_upper_error())).point
        self._true_residuals = [residual.evaluate(self.truth) for residual in search.constraint_residuals]
        self._best_fits: dict[int, ProfilePoint] = {}
        spec = search.likelihood.spec
        search.likelihood.space.assign_point(self.truth)
        with disable_graphs():
            self._samplers = list(map(create_data_sampler, spec.channels, spec.models, spec.channel_data, strict=True))

    def fit_toys(self, count: int, compute_statistic: Statistic, truths: Sequence[np.ndarray]) -> np.ndarray:
        """Return a row for each valid toy: its statistic, and its log-likelihood at each of `truths`."""
        rows = []
        failures = []
        for toy_index in iter_with_progress(range(count), "Toys"):
            profile = self._draw_toy(toy_index)
            losses = np.array([try_evaluate(profile.objective, truth) for truth in truths])
            try:
                rows.append([compute_statistic(profile), *-np.nan_to_num(losses, nan=np.inf)])
                self._best_fits[toy_index] = profile.fit_freely()
            except FitError as error:
                failures.append(error)
                if len(failures) > _MAX_FAILED_FRACTION * count:
                    raise FitError(f"{len(failures)} of the first {toy_index + 1} toys have failed. {error}") from None
        if failures:
            warn(f"{len(failures)} of {count} toys are omitted. {failures[0]}", RelKDEWarning)
        return np.array(rows)

    def _draw_toy(self, toy_index: int) -> ProfileLikelihood:
        search = self._search
        rng = np.random.default_rng([*self._seed, toy_index])
        constraint_terms = build_observation_terms(search.constraint_residuals, map(rng.normal, self._true_residuals))
        search.likelihood.space.assign_point(self.truth)
        with disable_graphs():
            channel_data = [draw(rng) for draw in self._samplers]
        objective = search.likelihood.build_objective(Experiment(channel_data, {}, constraint_terms))
        return ProfileLikelihood(
            objective, search.index, self._start, self._description, self._best_fits.get(toy_index)
        )


class _ToyPool:
    """The pooled `toys`, each an array from `fit_toys`. Their `truths` begin with those that generated them."""

    def __init__(self, toys: Sequence[np.ndarray]) -> None:
        rows = np.concatenate(toys)
        self._statistics = rows[:, 0]
        log_mixture = logsumexp(rows[:, 1 : len(toys) + 1], b=list(map(len, toys)), axis=1, keepdims=True)
        self._log_weights = rows[:, 1:] - log_mixture

    def get_tail_weights(self, threshold: float) -> np.ndarray:
        """Return the log-weights, of shape (toys, hypotheses), of the toys whose statistic reaches `threshold`."""
        return self._log_weights[self._statistics >= threshold - _TIE_TOLERANCE]


def _compute_quantiles(toys: np.ndarray, probabilities: np.ndarray | float) -> np.ndarray:
    return np.quantile(toys[:, 0], probabilities, method="inverted_cdf")


class ToyCLs:
    """CLs with the statistic q-tilde, from `toy_count` toys with a signal and as many without, for all values."""

    def __init__(self, search: Search, toy_count: int, seed: int) -> None:
        self._search = search
        self._toy_count = self._null_toy_count = toy_count
        self._null_generator = _ToyGenerator(search, 0.0, (seed, 0))
        self._signal_generator = _ToyGenerator(search, search.select_reference_value(), (seed, 1))

    def __call__(self, value: float) -> CLsValues:
        def compute_statistic(profile: ProfileLikelihood) -> float:
            return profile.compute_limit_statistic(value)

        observed = compute_statistic(self._search.observed)
        truths = [self._null_generator.truth, self._signal_generator.truth, self._search.observed.fit_at(value).point]
        signal_toys = self._signal_generator.fit_toys(self._toy_count, compute_statistic, truths)
        while True:
            null_toys = self._null_generator.fit_toys(self._null_toy_count, compute_statistic, truths)
            pool = _ToyPool([null_toys, signal_toys])
            if len(pool.get_tail_weights(observed)) >= _MIN_TAIL_COUNT:
                break
            self._add_null_toys(len(pool.get_tail_weights(observed)))

        thresholds = [observed, *_compute_quantiles(null_toys, ndtr(-np.array(BAND_SIGMAS)))]
        tails = [pool.get_tail_weights(threshold)[:, [0, 2]] for threshold in thresholds]
        log_p_values = np.array([logsumexp(tail, axis=0) for tail in tails])
        relative_error = np.linalg.norm(np.diff(np.exp(tails[0] - log_p_values[0])))
        return CLsValues(np.minimum(np.diff(log_p_values)[:, 0], 0), float(relative_error))

    def _add_null_toys(self, tail_count: int) -> None:
        if self._null_toy_count >= _MAX_NULL_TOY_FACTOR * self._toy_count:
            raise ValueError(
                f"Only {tail_count} of {self._null_toy_count} toys without a signal have a deficit like that of the "
                "data. Check the background model, or raise `toys`."
            )
        self._null_toy_count *= 4


def compute_toy_significances(search: Search, signal_value: float, toy_count: int, seed: int) -> tuple[float, float]:
    """Return the observed significance, and the median one if the parameter of interest has `signal_value`."""
    compute_statistic = ProfileLikelihood.compute_discovery_statistic
    observed = compute_statistic(search.observed)
    values = (0.0, search.observed.fit_freely().value, signal_value)
    generators = [_ToyGenerator(search, value, (seed, stream)) for stream, value in enumerate(values)]
    truths = [generator.truth for generator in generators]
    toys = [generator.fit_toys(toy_count, compute_statistic, truths) for generator in generators]
    pool = _ToyPool(toys)

    def compute_significance(statistic: float) -> float:
        if statistic == np.inf:
            return np.inf
        log_p_value = logsumexp(pool.get_tail_weights(statistic)[:, 0])
        return max(0.0, -float(ndtri_exp(min(log_p_value, 0))))

    return compute_significance(observed), compute_significance(float(_compute_quantiles(toys[-1], 0.5)))
