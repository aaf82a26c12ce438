"""The protocol for resampling a template, and the variance of any quantity over its replicas."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Literal, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike

from ..numerics.arrays import RandomGenerator
from ..utils.progress import iter_with_progress
from ..utils.validation import validate_integer
from .overrides import DensityFactory, override_templates
from .rng import create_rng

if TYPE_CHECKING:
    from .base import Density

type ResamplingScheme = Literal["bootstrap", "fixed_settings", "parametric"]


class Resampler(Protocol):
    """The statistical uncertainty of a template, as replicas. `Density.resampler` returns it."""

    @property
    def schemes(self) -> Collection[ResamplingScheme]:
        """The values of `scheme` that `resample` supports."""

    @property
    def seed(self) -> int:
        """A hash of the sample, which saving and loading preserve."""

    @property
    def includes_selection(self) -> bool:
        """Whether settings were selected automatically, so that they too vary between replicas."""

    def resample(self, rng: RandomGenerator, scheme: ResamplingScheme = "bootstrap") -> Density:
        """Return one replica of the template.

        Args:
            rng: The source of all random numbers.
            scheme: "bootstrap" resamples the events and varies any automatically selected settings. "fixed_settings"
                resamples the events only. "parametric" draws new events from the estimate, at fixed settings.
        """

    def get_replica_densities(self, count: int | None = None) -> Sequence[DensityFactory]:
        """Return reproducible bootstrap replicas for `override_templates`.

        `count` is a request, which a resampler with costly replicas may ignore. Default: the resampler's own number.
        """


def get_resampler(template: Density) -> Resampler:
    """Return the resampler of `template`, which must have one, as all results of `find_templates` do."""
    resampler = template.resampler
    if resampler is None:
        raise TypeError(f"{template!r} is not estimated from a sample, so it cannot be resampled.")
    return resampler


class ReplicaSequence[T](Sequence[T]):
    """`count` results of `build(rng)`, each with its own random stream derived from `seed`.

    Replicas are built on access and cached by weak reference, so a sequence of thousands takes no memory.
    """

    def __init__(self, build: Callable[[RandomGenerator], T], count: int, seed: int | None) -> None:
        self._build = build
        self._count = validate_integer(count, "n", 0)
        self._entropy = int(create_rng(seed).integers(2**62))
        self._cache: weakref.WeakValueDictionary[int, T] = weakref.WeakValueDictionary()

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> T | list[T]:
        indices = range(self._count)  # resolves negative indices, and raises IndexError
        if isinstance(index, slice):
            return [self[i] for i in indices[index]]
        index = indices[index]
        replica = self._cache.get(index)
        if replica is None:
            seed_sequence = np.random.SeedSequence(self._entropy, spawn_key=(index,))
            replica = self._build(np.random.default_rng(seed_sequence))
            self._cache[index] = replica
        return replica


def compute_replica_variance(
    evaluate: Callable[[], ArrayLike],
    templates: Sequence[Density],
    count: int | None = None,
    resamplers: Sequence[Resampler] | None = None,
) -> np.ndarray:
    """Return the variance of `evaluate()` over about `count` joint replicas of `templates`.

    If any template has automatically selected settings, the result is the mean squared deviation from the nominal
    value, because the mean offset of the replicas then estimates a bias. `resamplers` has one entry for each template,
    and defaults to their own.
    """
    nominal = np.asarray(evaluate())
    resamplers = resamplers or [get_resampler(template) for template in templates]
    replicas = {
        template.evaluator.template_id: resampler.get_replica_densities(count)
        for template, resampler in zip(templates, resamplers, strict=True)
    }
    replica_count = min(map(len, replicas.values()))
    deviation_sum = np.zeros(())
    squared_deviation_sum = np.zeros(())
    for index in iter_with_progress(range(replica_count), "Replicas"):
        with override_templates({template_id: factories[index] for template_id, factories in replicas.items()}):
            deviation = np.asarray(evaluate()) - nominal
        deviation_sum = deviation_sum + deviation
        squared_deviation_sum = squared_deviation_sum + deviation**2
    if any(resampler.includes_selection for resampler in resamplers):
        return squared_deviation_sum / replica_count
    return np.maximum(squared_deviation_sum - deviation_sum**2 / replica_count, 0) / (replica_count - 1)
