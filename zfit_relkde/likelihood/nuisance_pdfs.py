"""The models of a profiled loss: whole models whose templates depend on nuisance parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
import zfit
from zfit.interface import ZfitPDF, ZfitSpace

from ..compat.internals import BaseBinnedPDF, BinnedFromUnbinnedPDF
from ..compat.parameters import assign_parameters, restore_parameters
from ..numerics.arrays import Columns, as_tensor
from ..pdfs.base import Density
from ..pdfs.rng import create_rng
from ..pdfs.unnormalized.base import FunctionDensity, UnnormalizedDensity
from ..phase_spaces.base import PhaseSpace
from .binned_models import build_bin_rule
from .components import build_model_mesh, get_fit_region, get_norm_phase_space
from .nuisances import ShapeNuisances
from .qmc_rule import to_zfit_data


class NuisancePDF(Density):
    """The unbinned `model`, normalized on any `fit_range`. Its zfit space is a plain box, which can be binned."""

    _kind_text = "a model with nuisance parameters"

    def __init__(self, model: ZfitPDF, nuisances: ShapeNuisances, fit_range: zfit.Space | None) -> None:
        self.model = model
        self.nuisances = nuisances
        self.fit_range = fit_range
        self._toy_count = 0
        space = PhaseSpace(get_fit_region(model, fit_range), get_norm_phase_space(model).labels)
        options = {"extended": nuisances.apply_to_yield(model), "name": f"{model.name}_profiled", "label": model.label}
        super().__init__(space, params=nuisances.params_by_name, children=[model], **options)

    @property
    def _zfit_space(self) -> zfit.Space:
        return self.phase_space.box

    def get_state(self) -> dict[str, Any]:
        raise TypeError("The model of a profiled loss cannot be stored. Store its shapes, and profile the fit again.")

    def _evaluate(self, columns: Columns) -> tf.Tensor:
        with self.nuisances.apply_to_templates():
            return self.model.pdf(to_zfit_data(columns, self.obs), norm=self.fit_range)

    def _build_density(self) -> UnnormalizedDensity:
        mesh = self.evaluator.cache.get_or_compute("mesh", lambda: build_model_mesh(self.model, self.phase_space))
        return FunctionDensity(self._evaluate, mesh, is_constant=False)

    def _normalize_values(self, values: tf.Tensor, unnormalized: UnnormalizedDensity, norm: Any) -> tf.Tensor:
        is_normalized = not isinstance(norm, ZfitSpace) or norm is self.norm or not norm.has_limits
        return values if is_normalized else super()._normalize_values(values, unnormalized, norm)

    def sample(self, n: Any = None, *arguments: Any, params: Any = None, **options: Any) -> zfit.Data:
        self._toy_count += 1
        with _enter_toy(self, self._toy_count, n, params) as count:
            return super().sample(count, *arguments, **options)

    def create_sampler(self, n: Any = None, *arguments: Any, **options: Any) -> Any:
        # hepstats passes one number for all toys, drawn around the observed one and not around the tested yield.
        return super().create_sampler(None if self.is_extended else n, *arguments, **options)

    def to_binned(self, space: Any, *arguments: Any, **options: Any) -> BinnedNuisancePDF:
        return BinnedNuisancePDF(BinnedFromUnbinnedPDF(self, space), replace(self.nuisances, effects=()))


class BinnedNuisancePDF(BaseBinnedPDF):
    """The binned `model`."""

    def __init__(self, model: Any, nuisances: ShapeNuisances) -> None:
        super().__init__(
            obs=model.space,
            params=nuisances.params_by_name,
            extended=nuisances.apply_to_yield(model),
            name=f"{model.name}_profiled",
            label=model.label,
        )
        self.model = model
        self.nuisances = nuisances
        self._toy_count = 0
        self._compute_probabilities = _make_bin_probability_function(model)
        self.add_cache_deps([model])

    def _get_params(self, *arguments: Any, **options: Any) -> Any:
        return self.model.get_params(*arguments, **options).union(super()._get_params(*arguments, **options))

    @zfit.supports(norm=True)
    def _rel_counts(self, x: Any, norm: Any) -> tf.Tensor:
        with self.nuisances.apply_to_templates():
            return tf.reshape(self._compute_probabilities(), self.space.binning.size)

    @zfit.supports(norm=True)
    def _counts(self, x: Any, norm: Any) -> tf.Tensor:
        return self._rel_counts(x, norm) * self.get_yield().value()

    def create_sampler(self, n: Any = None, *arguments: Any, **options: Any) -> Any:
        sampler = super().create_sampler(n, *arguments, **options)
        if self.is_extended:  # as for `NuisancePDF`
            sampler.n = None
        return sampler

    def sample(self, n: Any = None, *arguments: Any, params: Any = None, **options: Any) -> Any:
        self._toy_count += 1
        with _enter_toy(self, self._toy_count, n, params) as count:
            return super().sample(count, *arguments, **options)

    def to_binneddata(self, **options: Any) -> Any:
        # hepstats does not move the constraints for its Asimov data, so only nuisances of 0 are fitted back.
        with zfit.param.set_values(list(self.nuisances.params), np.zeros(len(self.nuisances.params))):
            return super().to_binneddata(**options)


@contextmanager
def _enter_toy(pdf: NuisancePDF | BinnedNuisancePDF, toy_index: int, count: Any, params: Any) -> Iterator[Any]:
    """Set `params` and the toy's nuisances. Yield `count`, or without one a Poisson variate of the yield there."""
    by_name = {param.name: param for param in pdf.get_params(floating=None, is_yield=None)}
    values = {getattr(key, "name", key): float(value) for key, value in (params or {}).items()}
    with restore_parameters(by_name[name] for name in values):
        assign_parameters((by_name[name], value) for name, value in values.items())
        with pdf.nuisances.use_toy_values(toy_index):
            is_random = pdf.is_extended and (count is None or isinstance(count, str))
            yield create_rng(None).poisson(float(pdf.get_yield().value())) if is_random else count


def _make_bin_probability_function(model: Any) -> Callable[[], tf.Tensor]:
    """Return a function for the flattened `model.rel_counts()`. zfit integrates bin by bin, which is far slower."""
    if isinstance(model, zfit.pdf.BinnedSumPDF):
        functions = [_make_bin_probability_function(child) for child in model.pdfs]
        terms = list(zip(model.params.values(), functions, strict=True))
        return lambda: tf.add_n([fraction.value() * function() for fraction, function in terms])
    if not isinstance(model, BinnedFromUnbinnedPDF):
        return lambda: tf.reshape(model.rel_counts(), [-1])

    (pdf,) = model.pdfs
    rule = build_bin_rule(model)
    nodes = to_zfit_data(rule.columns, pdf.obs)
    weights = as_tensor(rule.weights)
    bin_indices = as_tensor(rule.rows)

    def compute_probabilities() -> tf.Tensor:
        integrals = tf.math.unsorted_segment_sum(
            weights * pdf.pdf(nodes), bin_indices, np.prod(model.space.binning.size)
        )
        return integrals / tf.reduce_sum(integrals)

    return compute_probabilities
