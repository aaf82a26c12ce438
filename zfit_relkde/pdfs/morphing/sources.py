"""A template as a function that can be evaluated at moving points, also beyond its range."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import zfit

from ...geometry.region import Region
from ...geometry.traits import MirrorSymmetry
from ...numerics.arrays import Array, Columns, get_backend
from ...numerics.functions import Function
from ...numerics.grid import Grid
from ...numerics.interpolation import build_binning_matrix
from ...numerics.tails import Extrapolated, map_to_anchors
from ...numerics.tensor_spline import wrap_periodic
from ...utils.cache import LRUCache
from ..base import Density
from ..model_tree import find_templates
from ..overrides import get_template_overrides
from ..parameters import get_shape_params
from ..systematics import Systematics
from ..unnormalized.base import UnnormalizedDensity
from .moved import Values
from .probing import Tails, TemplateProbe, replace_invalid_values

_VARIED_CACHE_SIZE = 128  # the points of a numerical Hessian in about 14 parameters

type Widths = Mapping[str, Array]
"""The standard deviations of a smearing, by variable."""


@dataclass(frozen=True, eq=False)
class ActiveTemplate:
    """The nominal or an overriding `density` of the template of `source`, with a `cache` of what it determines."""

    source: TemplateSource
    density: UnnormalizedDensity
    cache: LRUCache = field(default_factory=lambda: LRUCache(6), repr=False)

    def get_function(self, widths: Widths | None = None) -> Function:
        """Return the unnormalized density, smeared by `widths`. It takes arrays or tensors."""
        return self.source.build_function(self, widths or {})

    def integrate(self, region: Region) -> Array:
        """Return the integral of the unsmeared `get_function` over `region`."""
        return self.cache_if_constant(region, lambda: self.source.integrate(self, region))

    def cache_if_constant[T](self, key: object, compute: Callable[[], T]) -> T:
        return self.cache.get_or_compute(key, compute) if self.density.is_constant else compute()


class TemplateSource(ABC):
    """Evaluates `template` at any values of the variables `moved_obs`.

    Along `smoothed_obs`, a table is interpolated without kinks, which would distort the errors of a fit.

    Raises:
        ValueError: If the template has a step along one of `smoothed_obs`.
    """

    def __init__(self, template: Density, moved_obs: Sequence[str], smoothed_obs: Sequence[str]) -> None:
        self.template = template
        self._moved_obs = tuple(moved_obs)
        self._smoothed_obs = tuple(smoothed_obs)
        self._is_estimated = bool(find_templates(template))
        self._cache = LRUCache(4)
        self._varied_templates = LRUCache(_VARIED_CACHE_SIZE if template.n_obs == 1 else 4)
        self.systematics = get_bindable_systematics(template)
        self.template_params = get_unbound_params(template)
        bounded_obs = [name for name in moved_obs if not template.region.get_axis(name).periodic]
        self.tails: Tails = {}
        if bounded_obs or smoothed_obs:
            probe = self._get_nominal_probe()
            self._require_no_steps(probe)
            self.tails = {name: probe.select_tails(name, self._is_estimated) for name in bounded_obs}

    def _require_no_steps(self, probe: TemplateProbe) -> None:
        for name in self._smoothed_obs:
            if (position := probe.find_step(name)) is not None:
                raise ValueError(
                    f"{self.template.name} has a step at {name} = {position:.6g}. The likelihood jumps whenever a "
                    "parameter moves that past an event, and so cannot be minimized. Give it a `smear`, such as the "
                    "resolution."
                )

    def bind_template(self) -> Callable[[Values], ActiveTemplate]:
        """Return the template, with the overrides that are active now, as a function of the systematics' values."""
        systematics = self.systematics
        if systematics is None or self.template.evaluator.template_id in get_template_overrides():
            density = self.template.evaluator.get_active_density()
            active = ActiveTemplate(self, density)
            if density.is_constant:
                active = self._cache.get_or_compute(density, lambda: active)
            return lambda _: active
        densities = systematics.get_active_densities()

        def get_template(values: Values) -> ActiveTemplate:
            def build_template() -> ActiveTemplate:
                return ActiveTemplate(self, systematics.build_density(values, densities))

            numbers = [values[key] for key in systematics.params]
            if get_backend(*numbers) is not np or not all(density.is_constant for density in densities):
                return build_template()
            return self._varied_templates.get_or_compute((*densities, *numbers), build_template)

        return get_template

    @abstractmethod
    def build_function(self, active: ActiveTemplate, widths: Widths) -> Function:
        """Return the density of `active`, smeared by `widths`."""

    @abstractmethod
    def compute_vjp(
        self, active: ActiveTemplate, widths: Widths, columns: Columns, rows: np.ndarray, grid: Grid
    ) -> np.ndarray:
        """Return the derivatives of `rows @ log(function(columns))` in factors on `grid`, for one variable."""

    def _to_anchors(self, name: str, x: np.ndarray) -> np.ndarray:
        """Return the points in the range on whose values those at `x` depend."""
        if name not in self.tails:
            return wrap_periodic(x, self.template.region.get_axis(name))
        return map_to_anchors(x, *self.tails[name])

    def integrate(self, active: ActiveTemplate, region: Region) -> Array:
        """Return the integral of the density of `active` over `region`: a number, unless that is not constant."""
        integral = active.density.integrate(region)
        return np.float64(integral) if active.density.is_constant else integral

    def _smooth(self, density: UnnormalizedDensity) -> Function:
        """Return `density` as a function of arrays or tensors, on the whole bounding box."""
        region = self.template.region
        if not (region.constraints and self._moved_obs):
            return density.smooth_along(self._smoothed_obs)
        function = density.extend_beyond(region).smooth_along(self._smoothed_obs)
        return lambda columns: replace_invalid_values(function(columns))

    def _get_probe_density(self) -> UnnormalizedDensity:
        if self.systematics is None:
            return self.template.evaluator.get_nominal_density()
        return self.systematics.build_probe_density()

    def _get_nominal_probe(self) -> TemplateProbe:
        def build_probe() -> TemplateProbe:
            density = self._get_probe_density()
            function = self._smooth(density)
            return TemplateProbe(density, lambda columns: np.asarray(function(columns)), self.template.region)

        parts = [self.template] if self.systematics is None else self.systematics.pdfs
        is_constant = all(pdf.evaluator.is_constant for pdf in parts)
        return self._cache.get_or_compute("probe", build_probe) if is_constant else build_probe()


def get_bindable_systematics(template: Density) -> Systematics | None:
    """Return any systematics of `template` whose values a source takes as arguments. Those skip the symmetrization."""
    return None if template.region.get_traits(MirrorSymmetry) else template.evaluator.systematics


def get_unbound_params(template: Density) -> list[zfit.Parameter]:
    """Return the shape parameters of `template` that a source reads from zfit."""
    systematics = get_bindable_systematics(template)
    return get_shape_params(template) if systematics is None else get_shape_params(*systematics.pdfs)


class DirectSource(TemplateSource):
    """Evaluates the template itself at each point. It cannot smear."""

    def build_function(self, active: ActiveTemplate, widths: Widths) -> Function:
        function = active.cache_if_constant("function", lambda: Extrapolated(self._smooth(active.density), self.tails))
        axes = [self.template.region.get_axis(name) for name in self._moved_obs]

        def evaluate(columns: Columns) -> Array:
            if not axes and get_backend(*columns.values()) is np:  # a fit passes the same points at each step
                return active.cache_if_constant(id(columns), lambda: (columns, function(columns)))[1]
            return function({**columns, **{axis.name: wrap_periodic(columns[axis.name], axis) for axis in axes}})

        return evaluate

    def compute_vjp(
        self, active: ActiveTemplate, widths: Widths, columns: Columns, rows: np.ndarray, grid: Grid
    ) -> np.ndarray:
        anchors = {name: self._to_anchors(name, x) for name, x in columns.items()}
        return rows @ build_binning_matrix(grid, anchors, np.ones(rows.shape[1]))
