"""The part of a grid estimator that deals with `systematics`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from zfit.interface import ZfitParameter

from ..data.blocks import extract_columns
from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..estimation.exposure import Exposure
from ..exceptions import RelKDEWarning
from ..geometry.traits import MirrorSymmetry
from ..numerics.arrays import Columns, as_tensors
from ..numerics.functions import Function, Product
from ..pdfs.base import Density
from ..pdfs.bound_systematics import BoundSystematics
from ..pdfs.model_tree import find_templates
from ..pdfs.parameters import get_current_value
from ..pdfs.resampling import ReplicaSequence, compute_replica_variance
from ..pdfs.systematics import Systematic, Systematics
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..pdfs.unnormalized.varied import ReweightedDensity
from ..phase_spaces.base import PhaseSpace
from ..utils.diagnostics import warn
from .base import Estimator, create_estimator
from .configs import RelativeKDEConfig
from .reweighting import ReweightableEstimator
from .state import EstimatorState
from .summary_text import format_systematics
from .variation_arguments import SystematicsArgument, are_scales_implausible

if TYPE_CHECKING:
    from ..annotations import Points, Sample, SystematicPairs, Weights


class VariableEstimator(ReweightableEstimator):
    """A relative estimator that may have systematics.

    With those it is no template itself. Its first child is the plain estimator, to which it delegates, and which the
    overrides of template effects, toys and bands replace.
    """

    def _initialize_from_reader(
        self,
        space: PhaseSpace,
        reader: SampleReader,
        config: RelativeKDEConfig,
        exposure: Exposure,
        systematics: SystematicPairs | None,
        **options: Any,
    ) -> None:
        """Read the sample, and finish the constructor."""
        argument = SystematicsArgument({} if systematics is None else systematics, space)
        state = self._summarize_sample(replace(reader, varied_weights=argument.varied_weights), config, exposure)
        if not systematics:
            Estimator.__init__(self, space, state, **options)
            return
        nominal = create_estimator(type(self), space, state, **options | {"extended": None})
        self._initialize_varied(argument.create_systematics(nominal), **options)

    def _initialize_varied(self, systematics: Systematics, **options: Any) -> None:
        self._systematics = systematics
        self.state = self._nominal.state
        Density.__init__(
            self, self._nominal.phase_space, params=systematics.params, children=systematics.pdfs, **options
        )

    @classmethod
    def _from_systematics(cls, systematics: Systematics, **options: Any) -> Self:
        estimator = cls.__new__(cls)
        estimator._initialize_varied(systematics, **options)
        return estimator

    @property
    def _nominal(self) -> Self:
        assert self._systematics is not None
        return self._systematics.nominal

    def _with_nominal(self, nominal: Self) -> Self:
        """Return the estimator with the same systematics and zfit options for another `nominal` estimator."""
        assert self._systematics is not None
        return self._from_systematics(Systematics(nominal, self._systematics.entries), **self.evaluator.zfit_options)

    @property
    def resampler(self) -> Any:
        return super().resampler if self._systematics is None else None

    def get_state(self) -> dict[str, Any]:
        if self._systematics is None:
            return super().get_state()
        return {"nominal": self._nominal, "systematics": self._systematics.entries}

    @classmethod
    def from_state(cls, *, nominal: Self | None = None, systematics: Sequence[Any] = (), **state: Any) -> Self:
        if nominal is None:
            return super().from_state(**state)
        return cls._from_systematics(Systematics(nominal, [Systematic(*entry) for entry in systematics]), **state)

    def _build_density(self) -> UnnormalizedDensity:
        if (systematics := self._systematics) is None:
            return super()._build_density()
        values = {key: param.value() for key, param in systematics.params.items()}
        return systematics.build_density(values, systematics.get_active_densities())

    def _build_numpy_function(self) -> Function | None:
        if (systematics := self._systematics) is None:
            return super()._build_numpy_function()
        function = self._nominal.evaluator.get_numpy_function()
        if function is None or len(systematics.pdfs) > 1:
            return None
        values = {key: get_current_value(param) for key, param in systematics.params.items()}
        density = systematics.build_density(values, [self._nominal.evaluator.get_nominal_density()])
        return Product((function, density.interpolator)) if isinstance(density, ReweightedDensity) else function

    def _bind_points(self, columns: Columns) -> BoundSystematics | None:
        norm_region = self.evaluator.norm_region
        if self._systematics is None or (self.region.get_traits(MirrorSymmetry) and norm_region != self.region):
            return None
        densities = self._systematics.get_active_densities()
        if not all(density.is_constant for density in densities):
            return None
        return BoundSystematics(self._systematics, densities, norm_region, columns)

    def _create_expected_yield(self) -> ZfitParameter | None:
        if (systematics := self._systematics) is None:
            return super()._create_expected_yield()
        ratios = systematics.compute_yield_ratios(self.evaluator.norm_region)
        for entry, (down, up) in zip(systematics.entries, ratios.T, strict=True):
            if (entry.down.pdf or entry.up.pdf) and are_scales_implausible(down, up):
                warn(
                    f"The PDFs of the systematic {entry.param.name!r} have {down:.3g} and {up:.3g} times the yield of "
                    f"{self.name!r}. Weight all samples to one luminosity, or pass their yields as `extended`.",
                    RelKDEWarning,
                )
        return systematics.create_expected_yield(self)

    def _format_description(self) -> str:
        if self._systematics is None:
            return super()._format_description()
        return f"{self._nominal.describe()} {format_systematics(self._systematics, self.evaluator.norm_region)}"

    def _clone(self, state: EstimatorState, estimate: Any = None) -> Self:
        if self._systematics is None:
            return super()._clone(state, estimate)
        return self._with_nominal(self._nominal._clone(state, estimate))

    def variations(self) -> dict[str, Self]:
        if self._systematics is None:
            return super().variations()
        return {name: self._with_nominal(nominal) for name, nominal in self._nominal.variations().items()}

    def bootstrap(self, n: int, seed: int | None = None) -> Sequence[Self]:
        if self._systematics is None:
            return super().bootstrap(n, seed)
        return ReplicaSequence(lambda rng: self._with_nominal(self._nominal.resampler.resample(rng)), n, seed)

    def uncertainty(self, points: Points) -> np.ndarray:
        if self._systematics is None:
            return super().uncertainty(points)
        if not any(map(get_current_value, self._systematics.params.values())):
            return self._nominal.copy(norm=self.evaluator.zfit_options["norm"]).uncertainty(points)
        tensors = as_tensors(extract_columns(points, self.region))
        return np.sqrt(
            compute_replica_variance(lambda: self.evaluator.evaluate_normalized(tensors), find_templates(self))
        )

    def rebuild(
        self,
        sample: Sample,
        weights: Weights = None,
        *,
        cut: str | None = None,
        groups: Weights = None,
        outside: ForbiddenEventPolicy = "error",
        systematics: SystematicPairs | None = None,
    ) -> Self:
        """As `Estimator.rebuild`. It keeps the relative effects of systematics, unless `systematics` replaces them."""
        argument = SystematicsArgument({} if systematics is None else systematics, self.phase_space)
        reader = SampleReader(self.region, sample, weights, cut, outside, groups, argument.varied_weights)
        plain = self if self._systematics is None else self._nominal
        rebuilt = plain._clone(plain._summarize_rebuilt_sample(reader))
        options = self.evaluator.zfit_options
        if systematics:
            nominal = rebuilt.copy(extended=None, norm=options["norm"])
            return self._from_systematics(argument.create_systematics(nominal), **options)
        if self._systematics is None:
            return rebuilt
        return self._with_nominal(rebuilt) if systematics is None else rebuilt.copy(**options)
