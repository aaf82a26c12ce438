"""A generating PDF, frozen at the parameter values that it had when an efficiency was built."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import zfit
from zfit.interface import ZfitPDF

from ..estimation.normalization import normalize_sum
from ..geometry.region import Region
from ..numerics.arrays import RandomGenerator
from ..numerics.grid import Grid
from ..pdfs.building_blocks import restrict_to_phase_space
from ..pdfs.model_tree import find_templates
from ..pdfs.overrides import DensityFactory, override_templates
from ..pdfs.parameters import get_shape_params
from ..pdfs.resampling import get_resampler
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..phase_spaces.base import PhaseSpace
from ..utils.cache import LRUCache


@dataclass(frozen=True, eq=False)
class FrozenPDF:
    """The PDF that events were generated with, and its parameter values. It implements `GeneratingDensity`."""

    pdf: ZfitPDF
    parameter_values: Mapping[str, float]
    seed: int | None = None
    """If set, the templates within `pdf` are replaced by the replicas that this seed gives."""

    @classmethod
    def from_pdf(cls, pdf: ZfitPDF) -> FrozenPDF:
        return cls(pdf, {param.name: float(param) for param in get_shape_params(pdf)})

    @property
    def label(self) -> str:
        return self.pdf.label

    def resample(self, rng: RandomGenerator) -> FrozenPDF:
        """Return the PDF with replicas of its templates, or itself if it has none."""
        if not find_templates(self.pdf):
            return self
        return replace(self, seed=int(rng.integers(2**62)))

    def compute_node_integrals(self, grid: Grid, region: Region) -> np.ndarray:
        """Return the node integrals on `grid` over `region`, normalized to a sum of 1."""

        def compute_integrals() -> np.ndarray:
            with self._restore_density(region) as density:
                return normalize_sum(np.asarray(density.compute_node_integrals(grid, region)))

        return self._cache.get_or_compute((grid, region), compute_integrals)

    def compute_fraction_after_vetoes(self, region: Region) -> float:
        """Return the integral over `region`, divided by the integral over `region` without its vetoes."""

        def compute_fraction() -> float:
            unvetoed_region = region.remove_vetoes()
            with self._restore_density(unvetoed_region) as density:
                return float(density.integrate(region) / density.integrate(unvetoed_region))

        return self._cache.get_or_compute(region, compute_fraction)

    @functools.cached_property
    def _cache(self) -> LRUCache:
        return LRUCache(4)

    @contextmanager
    def _restore_density(self, region: Region) -> Iterator[UnnormalizedDensity]:
        """Yield the density of `pdf` on `region`, while the frozen parameter values and any replicas are in effect."""
        changed_params = [
            param for param in get_shape_params(self.pdf) if float(param) != self.parameter_values[param.name]
        ]
        frozen_values = [self.parameter_values[param.name] for param in changed_params]
        replicas = self._build_replicas()
        with zfit.param.set_values(changed_params, frozen_values), override_templates(replicas):
            yield restrict_to_phase_space(self.pdf, PhaseSpace(region)).evaluator.get_active_density()

    def _build_replicas(self) -> dict[object, DensityFactory]:
        """Return a replica of each template by its ID, or none if `seed` is None."""
        if self.seed is None:
            return {}
        rng = np.random.default_rng(self.seed)
        return {
            template.evaluator.template_id: get_resampler(template).resample(rng).evaluator.get_nominal_density
            for template in find_templates(self.pdf)
        }
