"""Bootstrap replicas of an estimator, and the reselection of its automatic settings."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..data.binned_sample import BinnedSample
from ..data.chunks import Chunk
from ..data.event_sample import EventSample
from ..data.selection import add_mirror_images
from ..estimation.event_multipliers import EventMultipliers
from ..estimation.exposure import SidebandExposure
from ..numerics.arrays import RandomGenerator
from ..numerics.regridding import coarsen_grid
from ..pdfs.base import Density
from ..pdfs.overrides import DensityFactory, RescaledOverride
from ..pdfs.resampling import ReplicaSequence, Resampler, ResamplingScheme
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..utils.diagnostics import suppress_warnings
from ..utils.progress import iter_with_progress
from .state import EstimatorState, SampleSummary

if TYPE_CHECKING:
    from .base import Estimator

RESELECTION_COUNT = 6
"""The number of bootstrap samples on which the automatic settings are selected again."""

REPLICA_COUNT_WITH_SELECTION = 30

RESAMPLER_CACHE_SIZE = RESELECTION_COUNT + 4
"""For each reselected estimator, the Asimov estimator, the exposure resampler, and the plain and joint replicas."""

# By number of variables. These counts give a standard deviation to 4%, 5% and 7%.
_REPLICA_COUNTS = {1: 400, 2: 200}
_REPLICA_COUNT_HIGH_DIM = 100
_MAX_BOOTSTRAP_ATTEMPTS = 100
_SEED_GRID_NODES = 3


class EstimatorResampler[Template: Estimator]:
    """The `Resampler` of an estimator. It is a view: all cached results are kept by the estimator.

    An estimator that selects settings from its sample has a subclass that implements `_reselect_settings`. Any
    `multipliers` decide the draw of the events, so that it agrees with that of other samples.
    """

    schemes: Collection[ResamplingScheme] = ("bootstrap", "fixed_settings", "parametric")

    def __init__(self, estimator: Template, multipliers: EventMultipliers | None = None) -> None:
        self._estimator = estimator
        self._multipliers = multipliers
        self._state = estimator.state
        self._cache = estimator._resampler_cache

    @property
    def includes_selection(self) -> bool:
        """Whether settings were selected from the sample, and so vary between replicas."""
        return bool(self._state.auto_selected)

    @property
    def seed(self) -> int:
        """A checksum of the sample: it survives saving and loading, and differs between samples."""
        grid = coarsen_grid(self._state.finest_grid, _SEED_GRID_NODES)
        fold_sumw = self._state.summary.to_binned(grid).fold_sumw
        return zlib.crc32(fold_sumw.astype(np.float32).tobytes())

    def resample(self, rng: RandomGenerator, scheme: ResamplingScheme = "bootstrap") -> Template:
        """Return a replica of the estimator.

        "fixed_settings" refits a Poisson bootstrap sample. "bootstrap" does so with one of the reselected settings, if
        any were selected. "parametric" refits a sample that is drawn from the estimate itself, at fixed settings.
        """
        if scheme == "parametric":
            return self._resample_parametric(rng)
        if scheme == "bootstrap" and self.includes_selection:
            reselection_index = int(rng.integers(RESELECTION_COUNT))
            return self._resample_reselected(reselection_index, rng)
        return self._estimator._refit(self._draw_bootstrap_state(rng))

    def with_multipliers(self, multipliers: EventMultipliers | None) -> Self:
        return type(self)(self._estimator, multipliers)

    def refit(self, summary: SampleSummary) -> Template:
        """Return the estimator for `summary`, a modified copy of its own, at fixed settings and without warnings."""
        return self._estimator._refit(replace(self._state, summary=summary))

    def get_replica_densities(self, count: int | None = None) -> Sequence[DensityFactory]:
        """Return the densities of `count` reproducible replicas.

        Reselection is expensive. So if settings were selected, `count` is ignored, and a few replicas are cached.
        """
        if self.includes_selection:
            return self._cache.get_or_compute("replica densities", self._build_densities_with_selection)
        return build_replica_densities(self._estimator, self, count)

    def get_reselected_estimator(self, index: int) -> Template:
        """Return the estimator of the nominal sample with the settings that bootstrap sample `index` selects."""
        return self._get_cached_estimator(index, lambda: self._build_reselected_estimator(index))

    def _get_cached_estimator(self, key: Hashable, build: Callable[[], Template]) -> Template:
        """Return the cached `build()` with this estimator's yield, `norm` and name. Its copies share the cache."""
        cached = self._cache.get_or_compute(key, build)
        options = self._estimator.evaluator.zfit_options
        is_unchanged = all(value is options[name] for name, value in cached.evaluator.zfit_options.items())
        return cached if is_unchanged else cached.copy(**options)

    def _reselect_settings(self, bootstrap_sample: Any, rng: RandomGenerator) -> EstimatorState:
        """Return the state of the nominal sample, with the auto-selected settings taken from `bootstrap_sample`.

        `bootstrap_sample` has the type of the estimator's summary.
        """
        raise NotImplementedError

    def _build_reselected_estimator(self, index: int) -> Template:
        rng = np.random.default_rng([self.seed, index])
        with suppress_warnings():
            # A bootstrap sample deviates from the truth with twice the variance, like a sample of half the size.
            bootstrap_sample = self._estimator.resampler._draw_bootstrap_sample(rng).scale_variance(2)
            state = self._reselect_settings(bootstrap_sample, rng)
            return self._estimator._clone(replace(state, auto_selected=()))

    def _resample_reselected(self, index: int, rng: RandomGenerator) -> Template:
        """Return a bootstrap replica of the reselected estimator `index`."""
        resampler = self.get_reselected_estimator(index).resampler.with_multipliers(self._multipliers)
        return resampler.resample(rng, scheme="fixed_settings")

    def _build_densities_with_selection(self) -> list[DensityFactory]:
        rng = np.random.default_rng(self.seed)
        factories: list[DensityFactory] = []
        for index in iter_with_progress(range(REPLICA_COUNT_WITH_SELECTION), "Replicas, with model selection"):
            replica = self._resample_reselected(index % RESELECTION_COUNT, rng)
            factories.append(create_replica_override(self._estimator, replica))
        return factories

    def _draw_bootstrap_sample(self, rng: RandomGenerator) -> Any:
        """Return a Poisson resampling of the summary, of the same type and with a positive sum of weights."""
        # A resampling of very few events may be empty.
        for _ in range(_MAX_BOOTSTRAP_ATTEMPTS):
            summary = self._resample_summary(self._state.summary, rng)
            if summary.totals.sumw > 0:
                return summary
        return self._state.summary

    def _resample_summary(self, summary: SampleSummary, rng: RandomGenerator) -> Any:
        if self._multipliers is None:
            return summary.resample(rng)
        if isinstance(summary, EventSample):
            return self._multipliers.resample_events(summary)
        fold_sumw = summary.fold_sumw + self._multipliers.compute_fluctuation(summary, self._estimator.region)
        # An independent replica supplies the fluctuations of any ridges and networks.
        return replace(summary.resample(rng), totals=summary.totals).with_sums(fold_sumw, summary.fold_sumw2)

    def _draw_bootstrap_state(self, rng: RandomGenerator) -> EstimatorState:
        """Return the state with a bootstrap sample as its summary."""
        return replace(self._state, summary=self._draw_bootstrap_sample(rng))

    def _resample_parametric(self, rng: RandomGenerator) -> Template:
        """Return the estimator of a sample from the estimate, with the size and weights of the nominal sample."""
        summary = self._state.summary
        if isinstance(summary, BinnedSample):
            asimov_estimator = self._get_cached_estimator("asimov estimator", self._build_asimov_estimator)
            return asimov_estimator.resampler.with_multipliers(self._multipliers).resample(rng, scheme="fixed_settings")
        if self._multipliers is not None:  # new events would not be those of the other samples
            return self.resample(rng, scheme="fixed_settings")
        event_count = max(rng.poisson(len(summary.chunk)), 1)
        weight_source = summary.chunk.take_rows(rng.integers(len(summary.chunk), size=event_count))
        region = self._estimator.region
        columns = self._estimator.evaluator.get_nominal_density().sample(region, event_count, rng)
        points = np.array([columns[name] for name in self._estimator.obs])
        chunk = Chunk(points, weight_source.weights, variances=weight_source.variances)
        return self.refit(EventSample(summary.axes, add_mirror_images(chunk, region)))

    def _build_asimov_estimator(self) -> Template:
        """Return the nominal estimate, with the binned sample that it predicts as its summary."""
        asimov_sample = self._state.summary.make_asimov_sample(self._compute_expected_sumw())
        # Its replicas keep the settings, and so must not select them again for their own errors.
        state = replace(self._state, summary=asimov_sample, auto_selected=())
        return self._estimator._clone(state, self._estimator._estimate)

    def _compute_expected_sumw(self) -> np.ndarray:
        """Return the sum of weights that the estimate predicts at each node of the summary, up to a factor."""
        density = self._estimator.evaluator.get_nominal_density()
        return np.asarray(density.compute_node_integrals(self._state.summary.grid, self._estimator.region))


def build_replica_densities(estimator: Estimator, resampler: Resampler, count: int | None) -> Sequence[DensityFactory]:
    """Return `count` bootstrap replicas from `resampler`, each built on access. Default: by the number of variables."""
    count = count or _REPLICA_COUNTS.get(estimator.n_obs, _REPLICA_COUNT_HIGH_DIM)
    return ReplicaSequence(
        lambda rng: create_replica_override(estimator, resampler.resample(rng)), count, resampler.seed
    )


def create_replica_override(template: Density, replica: Any) -> DensityFactory:
    """Return the picklable override of `template` by `replica`, with the scale of that one's sample."""
    get_density = replica.evaluator.get_nominal_density
    state = getattr(template, "state", None)
    # An efficiency and a histogram have that scale in their values.
    if state is not None and state.exposure.is_volume:
        is_sideband = isinstance(state.exposure, SidebandExposure)
        region = state.exposure.observed_region if is_sideband else template.region
        ratio = replica.state.summary.totals.sumw / state.summary.totals.sumw
        get_density = RescaledOverride(get_density, template.evaluator.get_nominal_density, region, ratio)
    if replica.evaluator.has_shape_params:
        return get_density
    # A constant density takes far less memory than its estimator, which can then be freed.
    return functools.partial(_get_constant_density, get_density())


def _get_constant_density(density: UnnormalizedDensity) -> UnnormalizedDensity:
    return density
