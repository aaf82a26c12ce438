"""The values, integrals and samples of a `Density`, for its zfit hooks and for the other packages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import tensorflow as tf
import zfit
from zfit.interface import ZfitParameter, ZfitPDF

from ..compat.patches import IN_CONVOLUTION
from ..compat.spaces import get_symbolic_bounds, to_region
from ..compat.tracing import cache_in_graph, call_python_eagerly, can_be_differentiated
from ..geometry.region import Region
from ..geometry.traits import MirrorSymmetry
from ..numerics.arrays import Array, Columns
from ..numerics.functions import Composed, Function, Product, Sum
from ..phase_spaces.base import PhaseSpace
from ..utils.cache import LRUCache
from ..utils.memory import require_memory
from .overrides import get_template_overrides, has_override
from .parameters import get_shape_params
from .rng import create_rng_from_uniform
from .unnormalized.base import ParameterDependence, UnnormalizedDensity
from .unnormalized.composite import SymmetrizedDensity

if TYPE_CHECKING:
    from ..annotations import Yield
    from .base import Density

type Norm = zfit.Space | Literal[False] | None
"""zfit's `norm` argument. Only a space with limits requests normalization."""

type BoundFunction = Callable[[Mapping[str, float]], np.ndarray]
"""Maps a value for each key of a density's `params` to its normalized values at fixed points."""

_CACHE_SIZE = 8
_FLOATS_PER_VALUE = 3  # of a sample: in its batches, its columns and its tensor
_SAMPLE_HINT = "Draw fewer events at a time."


class DensityEvaluator:
    """The internal interface of one `Density`, available as `density.evaluator`. It calls the subclass hooks.

    Attributes:
        children: The PDFs that the density is built from.
        norm_region: The region on which the density integrates to 1.
        conditional_obs: The `given` variables, at each value of which the density integrates to 1 over the others.
        has_shape_params: Whether it depends on any parameter other than its yield.
        systematics: The variations of an estimator that has any. Its `children` are then their PDFs.
        template_id: The key of the density in `override_templates`.
        cache: Results that depend on no parameter. Subclasses may add theirs.
        stored_normalizations: Integrals that were loaded from a file, and take precedence over the quadrature.
    """

    def __init__(self, pdf: Density, children: tuple[ZfitPDF, ...], has_user_norm: bool) -> None:
        self._pdf = pdf
        self._region = pdf.region
        self.children = children
        self.norm_region = self._region & to_region(pdf.norm) if has_user_norm else self._region
        self.conditional_obs = pdf._conditional_obs
        self.validate_norm_region(self.norm_region)
        self.has_shape_params = bool(get_shape_params(pdf))
        self.systematics = pdf._systematics
        self.template_id = object()
        self.cache = LRUCache(_CACHE_SIZE)
        self.stored_normalizations: dict[Region, float] = {}
        self._uses_expected_yield = False

    def copy_template_state(self, original: DensityEvaluator) -> None:
        """Share the template id and the cached results of `original`, whose density this one is a copy of."""
        self.template_id = original.template_id
        self.cache = original.cache
        self.stored_normalizations = original.stored_normalizations

    @property
    def zfit_options(self) -> dict[str, Any]:
        """The `extended`, `norm`, `name` and `label` arguments that reproduce the density's."""
        pdf = self._pdf
        norm = None if self.norm_region is self._region else pdf.norm
        extended = self._uses_expected_yield or pdf.get_yield()
        return {"extended": extended, "norm": norm, "name": pdf.name, "label": pdf.label}

    @functools.cached_property
    def expected_yield(self) -> ZfitParameter | None:
        """`Density.expected_yield`, or None if no sample determines it."""
        return self._pdf._create_expected_yield()

    def require_expected_yield(self, error_class: type[Exception]) -> ZfitParameter:
        if self.expected_yield is None:
            raise error_class(
                f"{self._pdf.name!r} has no `expected_yield`, as it is not estimated from a sample or derived from one "
                "such template. Pass a number or a parameter as `extended`."
            )
        return self.expected_yield

    def get_expected_yield_within(self, region: Region) -> ZfitParameter | None:
        """Return `expected_yield` for another `norm`: the part of the density's region within `region`."""
        region = self._region & region
        if self.expected_yield is None or region == self.norm_region:
            return self.expected_yield
        return self._pdf.copy(norm=PhaseSpace(region), extended=False).expected_yield

    def resolve_yield(self, extended: Yield) -> Yield:
        """Return the constructor's argument `extended`, with `expected_yield` in place of True."""
        self._uses_expected_yield = extended is True
        return self.require_expected_yield(ValueError) if extended is True else extended

    @property
    def is_constant(self) -> bool:
        """Whether the nominal density depends on no parameter and on no overridden template."""
        return not self.has_shape_params and not has_override(*self.children)

    def get_nominal_density(self) -> UnnormalizedDensity:
        """Return the unnormalized density at the current parameter values, ignoring an override of `template_id`."""
        if self.is_constant:
            return self.cache.get_or_compute("nominal density", self._build_symmetrized_density)
        return self._build_symmetrized_density()

    def get_active_density(self) -> UnnormalizedDensity:
        """Return the override of `template_id` if there is one, and otherwise the nominal density."""
        override = get_template_overrides().get(self.template_id)
        return self.get_nominal_density() if override is None else override()

    def _build_symmetrized_density(self) -> UnnormalizedDensity:
        density = self._pdf._build_density()
        for mirror in self._region.get_traits(MirrorSymmetry):
            density = SymmetrizedDensity(density, mirror, self._region)
        is_traced = self.has_shape_params and not tf.executing_eagerly()
        if is_traced and not density.is_constant and density.dependence is None and not has_override(*self.children):
            density.dependence = ParameterDependence(get_shape_params(self._pdf), self._build_symmetrized_density)
        return density

    def get_numpy_function(self) -> Function | None:
        """Return the nominal density as a function that needs no TensorFlow, or None if it has no such form."""
        function = self._pdf._build_numpy_function()
        if function is None:
            return None
        for mirror in self._region.get_traits(MirrorSymmetry):
            mirrored = Composed(function, mirror.reflection)
            function = Product((Sum((function, mirrored)),), 0.5)
        return function

    def bind_points(self, columns: Columns) -> BoundFunction | None:
        """Return `pdf` at the arrays `columns` as a NumPy function, or None if it has no such form.

        The function reads no parameter, and keeps the overrides of its templates that are active now.
        """
        return None if self.template_id in get_template_overrides() else self._pdf._bind_points(columns)

    def get_region_within(self, limits: zfit.Space) -> Region:
        """Return the intersection of the density's region with `limits`."""
        if limits is self._pdf.norm:
            return self.norm_region
        if limits is self._pdf.space:
            return self._region
        return self._region & to_region(limits)

    def integrate(self, unnormalized: UnnormalizedDensity, limits: zfit.Space) -> tf.Tensor:
        """Return the scalar integral of `unnormalized`, the active density, within `limits`."""
        symbolic_bounds = None if limits is self._pdf.norm else get_symbolic_bounds(limits)
        if symbolic_bounds:
            return unnormalized.integrate_symbolic_bounds(self._region, symbolic_bounds)
        region = self.get_region_within(limits)
        if region in self.stored_normalizations and not has_override(self._pdf):
            return tf.constant(self.stored_normalizations[region], tf.float64)
        return unnormalized.integrate(region)

    def validate_norm_region(self, region: Region) -> None:
        """Raise ValueError if the density cannot be normalized on `region`."""
        if region != self._region:
            self.require_joint("A `norm` other than the phase space", "Use `rk.restrict` for another range.")

    def require_joint(self, operation: str, hint: str) -> None:
        """Raise ValueError if the density is conditional. `operation` is the subject of the message."""
        if self.conditional_obs:
            raise ValueError(
                f"{operation} needs a joint density, but {self._pdf.name!r} is conditional on {self.conditional_obs}, "
                f"and does not describe their distribution. {hint}"
            )

    def compute_normalizations(self) -> dict[Region, float]:
        """Return the integrals over the density's region and over `norm_region`.

        A file stores them, so that a change of the quadrature in a later release does not change its values.
        """
        if self.conditional_obs:
            return {}
        spaces = {self._region: self._pdf.space, self.norm_region: self._pdf.norm}
        return {region: float(self.integrate(self.get_active_density(), space)) for region, space in spaces.items()}

    def evaluate_normalized(self, columns: Columns) -> tf.Tensor:
        """Return `pdf` at the tensors `columns`, without the overhead of zfit's argument conversions."""
        unnormalized = self.get_active_density()
        values = unnormalized.evaluate_masked(self._region, columns)
        return self._pdf._normalize_values(values, unnormalized, self._pdf.norm)

    def evaluate_pdf(self, columns: Columns, norm: Norm) -> tf.Tensor:
        """Return `pdf` at the tensors `columns`, normalized on `norm`."""
        unnormalized = self.get_active_density()
        if IN_CONVOLUTION.get():
            columns = _wrap_periodic_columns(self._region, columns)

        def evaluate(*tensors: tf.Tensor) -> tf.Tensor:
            return unnormalized.evaluate_masked(self._region, dict(zip(columns, tensors, strict=True)))

        tensors = list(columns.values())
        if tf.executing_eagerly() or not unnormalized.is_constant or can_be_differentiated(tensors):
            values = evaluate(*tensors)
        else:  # a fit evaluates the same points at every step
            values = cache_in_graph(evaluate, tensors)
        return self._pdf._normalize_values(values, unnormalized, norm)

    def sample_tensor(self, count: Array, limits: zfit.Space) -> tf.Tensor:
        """Return `count` events within `limits`, of shape (count, n_obs). It also works in a graph."""
        pdf = self._pdf
        region = self.get_region_within(limits)

        def draw(count: np.ndarray, uniform: np.ndarray, *_param_values: np.ndarray) -> list[np.ndarray]:
            require_memory(_FLOATS_PER_VALUE * pdf.n_obs * float(count), f"A sample of {count} events", _SAMPLE_HINT)
            columns = pdf._draw_sample(region, int(count), create_rng_from_uniform(uniform))
            return [np.column_stack([columns[name] for name in pdf.obs]).ravel()]

        inputs = [tf.convert_to_tensor(count), zfit.z.random.uniform([])]
        # `draw` reads the parameters when the graph runs. As inputs, they are assigned before that.
        inputs += [param.value() for param in get_shape_params(pdf)]
        (events,) = call_python_eagerly(draw, inputs, [np.float64])
        return tf.reshape(events, [-1, pdf.n_obs])


def _wrap_periodic_columns(region: Region, columns: Columns) -> Columns:
    """Return `columns` with each periodic variable of `region` wrapped into its range."""
    wrapped = dict(columns)
    for axis in region.axes:
        if axis.periodic:
            lower = np.float64(axis.lower)
            wrapped[axis.name] = lower + (columns[axis.name] - lower) % np.float64(axis.length)
    return wrapped


def extract_tensor_columns(data: zfit.Data, obs: Sequence[str]) -> dict[str, tf.Tensor]:
    """Return the columns `obs` of `data`, each of shape (n,)."""
    if missing := [name for name in obs if name not in data.obs]:
        raise ValueError(f"The points lack the variables {missing}; they have {data.obs}.")
    tensors = tf.unstack(data.value(), len(data.obs), axis=1)
    columns = dict(zip(data.obs, tensors, strict=True))
    return {name: columns[name] for name in obs}
