"""The effects of nuisance parameters on the shape and on the yield of a template.

Each parameter t gives its up variation the weight (q + t) / 2, and its down variation (q - t) / 2. Here q is |t| beyond
-1 and 1, and in between the polynomial that joins that with two derivatives. The weights apply to the logarithm of the
yield, to the ratio of a reweighted shape, and to the difference of another sample's PDF.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from zfit.interface import ZfitParameter

from ..geometry.region import Region
from ..numerics.arrays import Array, as_tensor, gather_along_axis, get_backend, sum_along_axis, unstack_rows
from ..numerics.grid import Grid
from ..numerics.interpolation import LinearGridInterpolator
from ..utils.cache import LRUCache
from .composed_parameters import Operands, StoredParameter, create_unique_name
from .model_tree import has_descendant_among
from .parameters import get_current_value
from .unnormalized.base import UnnormalizedDensity
from .unnormalized.varied import MixedDensity, ReweightedDensity, continue_positive, get_unweighted_part

if TYPE_CHECKING:
    from .base import Density

_MIXTURE_CACHE_SIZE = 8  # what is cached for a mixture then serves all values of the other parameters


@dataclass(frozen=True, eq=False)
class Variation:
    """A template at -1 or +1 of a parameter: with its yield times `scale`, and with at most one of the following.

    Attributes:
        ratio: A factor on the shape, with a mean of 1. All those of a template are on one grid.
        pdf: Another shape on the template's phase space. Its yield, if it has one, replaces the template's.
    """

    scale: float = 1.0
    ratio: LinearGridInterpolator | None = None
    pdf: Density | None = None


class Systematic(NamedTuple):
    param: ZfitParameter
    down: Variation
    up: Variation

    @property
    def key(self) -> str:
        """That of `param` in the `params` of a PDF or a yield."""
        return f"systematic_{self.param.name}"


def compute_variation_weights(values: Sequence[Array]) -> Array:
    """Return the weights of the down and the up variations, of shape (2, parameters), at the parameters' `values`."""
    backend = get_backend(*values)
    t = np.array(values) if backend is np else backend.stack(values)
    clipped = backend.minimum(backend.maximum(t, np.float64(-1)), np.float64(1))
    squared = clipped * clipped
    q = t * clipped * (15 + squared * (3 * squared - 10)) / 8
    return backend.stack([q - t, q + t]) / 2


class Systematics:
    """The `entries` of the parameter-free template `nominal`.

    Attributes:
        params: The parameters that change the shape.
        pdfs: `nominal`, followed by the PDFs of other samples.
        ratio_params, mixture_params: Those of `params` that have a ratio, and those that have another PDF.
        grid: That of the ratios, or None if there are none.
    """

    def __init__(self, nominal: Density, entries: Sequence[Systematic]) -> None:
        self.nominal = nominal
        self.entries = tuple(entries)
        self._mixtures = LRUCache(_MIXTURE_CACHE_SIZE)
        reweighted = [entry for entry in entries if entry.down.ratio or entry.up.ratio]
        mixed = [entry for entry in entries if entry.down.pdf or entry.up.pdf]
        self.ratio_params = {entry.key: entry.param for entry in reweighted}
        self.mixture_params = {entry.key: entry.param for entry in mixed}
        self.params = self.ratio_params | self.mixture_params

        other_pdfs = [variation.pdf for variation in _flatten_variations(mixed)]
        self.pdfs = (nominal, *filter(None, other_pdfs))
        self._pdf_indices = np.flatnonzero([pdf is not None for pdf in other_pdfs])

        ratios = [variation.ratio for variation in _flatten_variations(reweighted)]
        self.grid = grid = next((ratio.grid for ratio in ratios if ratio), None)
        if grid is not None:
            tables = np.array([np.ones(grid.size) if ratio is None else ratio.values.ravel() for ratio in ratios])
            self._deviations = tables.reshape(2, -1, grid.size) - 1
            self._thresholds = (1 + self._deviations.min(axis=0).clip(max=0)) / 2

    def get_active_densities(self) -> list[UnnormalizedDensity]:
        return [pdf.evaluator.get_active_density() for pdf in self.pdfs]

    def build_density(self, values: Operands, densities: Sequence[UnnormalizedDensity]) -> UnnormalizedDensity:
        """Return the shape at the `values` of `params`, for one of `densities` for each of `pdfs`.

        It is constant if `values` are numbers and all `densities` are constant.
        """
        if not self.mixture_params:
            return self._reweight_density(densities[0], values)
        mixed_values = [values[key] for key in self.mixture_params]

        def build_mixture() -> MixedDensity:
            weights = compute_variation_weights(mixed_values)
            weights = gather_along_axis(get_backend(weights).reshape(weights, [-1]), self._pdf_indices, 0)
            return self._mix_densities(densities, [1 - sum_along_axis(weights), *unstack_rows(weights)])

        if get_backend(*mixed_values) is not np or not all(density.is_constant for density in densities):
            return self._reweight_density(build_mixture(), values)
        return self._reweight_density(self._mixtures.get_or_compute((*densities, *mixed_values), build_mixture), values)

    def build_probe_density(self) -> UnnormalizedDensity:
        """Return a shape that has the structures of all variations, and so shows which resolution they need."""
        densities = [pdf.evaluator.get_nominal_density() for pdf in self.pdfs]
        coefficients = [np.float64(1 / len(densities))] * len(densities)
        density = self._mix_densities(densities, coefficients) if self.mixture_params else densities[0]
        distinct_values = np.linspace(1, 0.5, len(self.params))  # so that no two variations cancel
        return self._reweight_density(density, dict(zip(self.params, distinct_values, strict=True)))

    def _mix_densities(self, densities: Sequence[UnnormalizedDensity], coefficients: Sequence[Array]) -> MixedDensity:
        integrals = [density.integrate(self.nominal.evaluator.norm_region) for density in densities]
        if all(density.is_constant for density in densities):
            integrals = list(map(np.float64, integrals))
        return MixedDensity(densities, coefficients, [integrals[0] / integral for integral in integrals])

    def _reweight_density(self, density: UnnormalizedDensity, values: Operands) -> UnnormalizedDensity:
        if self.grid is None:
            return density
        factors = self.compute_factors([values[key] for key in self.ratio_params])
        backend = get_backend(factors)
        product = factors.prod(axis=0) if backend is np else backend.exp(sum_along_axis(backend.math.log(factors), 0))
        return ReweightedDensity(LinearGridInterpolator(self.grid, backend.reshape(product, self.grid.shape)), density)

    def compute_factors(self, values: Sequence[Array]) -> Array:
        """Return the factor of each of `ratio_params`, at its entry of `values`, at each node of `grid`."""
        weights = compute_variation_weights(values)
        deviations, thresholds = (self._deviations, self._thresholds) if get_backend(weights) is np else self._tensors
        return continue_positive(1 + sum_along_axis(weights[:, :, None] * deviations, 0), thresholds)

    @functools.cached_property
    def _tensors(self) -> tuple[Array, Array]:
        return as_tensor(self._deviations), as_tensor(self._thresholds)

    def distribute_gradients(
        self, density: UnnormalizedDensity, grids: Mapping[object, Grid], compute_gradient: Callable[[Grid], np.ndarray]
    ) -> dict[object, np.ndarray] | None:
        """Return the derivatives in factors on `grids` that multiply `pdfs`, or None if a descendant has a grid.

        `compute_gradient` returns those in factors that multiply all of `density`, a result of `build_density`.
        """
        if has_descendant_among(self.pdfs, grids):
            return None
        mixture = get_unweighted_part(density)
        gradients: dict[object, np.ndarray] = {}
        for index, pdf in enumerate(self.pdfs):
            if (grid := grids.get(template_id := pdf.evaluator.template_id)) is not None:
                gradient = compute_gradient(grid)
                if isinstance(mixture, MixedDensity):
                    gradient = mixture.pull_back(gradient, index, grid, pdf.region, self.nominal.evaluator.norm_region)
                gradients[template_id] = gradients.get(template_id, 0) + gradient
        return gradients

    def compute_yield_ratios(self, region: Region) -> np.ndarray:
        """Return the yields in `region` at -1 and at +1, of shape (2, entries), relative to the nominal one."""
        nominal_yield = get_current_value(self.nominal.evaluator.get_expected_yield_within(region))
        terms = [self._get_yield_term(variation, region) for variation in _flatten_variations(self.entries)]
        ratios = [factor if param is None else factor * float(param.value()) / nominal_yield for factor, param in terms]
        return np.reshape(ratios, (2, -1))

    def create_expected_yield(self, template: Density) -> VariedYield:
        """Return the yield of the varied `template` in its `norm` range."""
        region = template.evaluator.norm_region
        terms = [self._get_yield_term(variation, region) for variation in _flatten_variations(self.entries)]
        other_yields = {f"yield_{index}": param for index, (_, param) in enumerate(terms) if param is not None}
        nominal_yield = self.nominal.evaluator.get_expected_yield_within(region)
        params = {entry.key: entry.param for entry in self.entries}
        return VariedYield(template, nominal_yield, params, np.log([factor for factor, _ in terms]), other_yields)

    def _get_yield_term(self, variation: Variation, region: Region) -> tuple[float, ZfitParameter | None]:
        """Return a factor and a yield whose product is that of `variation` in `region`. None is the nominal yield."""
        pdf, nominal = variation.pdf, self.nominal
        if variation.ratio is not None:
            node_integrals = nominal.evaluator.get_nominal_density().compute_node_integrals(
                variation.ratio.grid, region
            )
            return variation.scale * float(np.average(variation.ratio.values, weights=node_integrals)), None
        if pdf is None:
            return variation.scale, None
        if pdf.evaluator.zfit_options["extended"] is True:
            return variation.scale, pdf.evaluator.get_expected_yield_within(region)
        if pdf.is_extended:
            return variation.scale * _compute_probability(pdf, region, pdf.evaluator.norm_region), pdf.get_yield()
        probabilities = [_compute_probability(part, region, nominal.evaluator.norm_region) for part in (pdf, nominal)]
        return variation.scale * probabilities[0] / probabilities[1], None


class VariedYield(StoredParameter):
    """The `nominal` yield of `template`, times the effects of `params`.

    `log_factors` has one entry for each variation. Its entry "yield_<index>" of `other_yields` replaces `nominal`.
    """

    def __init__(
        self,
        template: Density,
        nominal: ZfitParameter,
        params: Mapping[str, ZfitParameter],
        log_factors: np.ndarray,
        other_yields: Mapping[str, ZfitParameter],
    ) -> None:
        self.has_other_yields = bool(other_yields)
        self._log_factors = log_factors
        super().__init__(
            create_unique_name(f"{template.name}_expected_yield"),
            functools.partial(_compute_varied_yield, list(params), log_factors),
            {**params, **other_yields, "nominal": nominal},
            {"template": template},
        )

    def compute_factors(self, values: Sequence[float]) -> np.ndarray:
        """Return the factor of each parameter at its entry of `values`, as a column. It omits any other yields."""
        return np.exp(np.sum(compute_variation_weights(values) * self._log_factors.reshape(2, -1), axis=0))[:, None]

    @classmethod
    def from_state(cls, template: Density) -> ZfitParameter:
        return template.expected_yield


def _compute_varied_yield(keys: Sequence[str], log_factors: np.ndarray, operands: Operands) -> Array:
    backend = get_backend(*operands.values())
    log = np.log if backend is np else backend.math.log
    weights = backend.reshape(compute_variation_weights([operands[key] for key in keys]), [-1])
    exponent = sum_along_axis(weights * log_factors)
    for index in range(len(log_factors)):
        if (other_yield := operands.get(f"yield_{index}")) is not None:
            exponent += weights[index] * log(other_yield / operands["nominal"])
    return backend.exp(exponent) * operands["nominal"]


def _flatten_variations(entries: Sequence[Systematic]) -> list[Variation]:
    """Return the down variations and then the up variations: the order of `compute_variation_weights`."""
    return [entry.down for entry in entries] + [entry.up for entry in entries]


def _compute_probability(pdf: Density, region: Region, norm_region: Region) -> float:
    density = pdf.evaluator.get_nominal_density()
    return float(density.integrate(region) / density.integrate(norm_region))
