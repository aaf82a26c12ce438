"""A PDF in other variables: renamed, on another Dalitz plot of the same decay, or with some variables fixed.

A variable map takes points in the new variables to points in those of the parent.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from zfit.interface import ZfitParameter

from ...geometry.coordinate_maps import PairMap, RenameMap, SliceMap, SquareCoordinateMap, SquareJacobian
from ...geometry.region import Region
from ...geometry.square_map import SquareMap
from ...geometry.three_body import DalitzBoundary
from ...integration.mesh import Mesh
from ...integration.quadrature import QuadratureRule, build_quadrature_rule
from ...integration.refinement import build_adaptive_mesh, get_guaranteed_accuracy
from ...integration.rejection import SampleColumns, collect_accepted_points
from ...numerics.arrays import Columns, RandomGenerator, take_rows
from ...numerics.functions import Composed, Function, Product
from ...phase_spaces.base import PhaseSpace
from ...utils.cache import LRUCache
from ..base import Density
from ..composed_parameters import RangeYield
from ..overrides import has_override
from ..parameters import get_shape_params
from ..unnormalized.adaptive_quadrature import AdaptiveQuadratureDensity
from ..unnormalized.base import UnnormalizedDensity

type InvertibleMap = SquareCoordinateMap | PairMap | RenameMap
type VariableMap = SliceMap | InvertibleMap

_COVERAGE_PANEL_COUNT = 64
_MAX_COVERAGE_NODES = 50_000
_MAX_UNCOVERED_FRACTION = 1e-6
_MESH_TOLERANCE = 1e-5


def transform_to_dalitz_plot(pdf: Density, space: PhaseSpace, jacobian: bool) -> Density:
    """Return `pdf` on `space`, another Dalitz plot or square plot of its decay, with or without the Jacobian."""
    if space == pdf.phase_space:
        return pdf

    variable_map = _find_direct_map(pdf.region, space.region)
    if variable_map is not None:
        if not _is_mapped_inside(variable_map, space.region, pdf.region):
            raise ValueError("`phase_space` has parts that the shape does not cover. Give it the same vetoes.")
        return TransformedPDF(pdf, variable_map, jacobian, obs=space, **pdf.evaluator.zfit_options | {"norm": None})

    # A square plot is mapped to any other plot via the Dalitz plot that defines it.
    intermediate_plot = getattr(pdf.phase_space, "dalitz", None) or getattr(space, "dalitz", None)
    if intermediate_plot is None:
        raise ValueError(
            f"`on` maps between the plots and squares of one decay, but {pdf.obs} and {space.obs} are not those."
        )
    intermediate_pdf = transform_to_dalitz_plot(pdf, intermediate_plot, jacobian)
    return transform_to_dalitz_plot(intermediate_pdf, space, jacobian)


def _find_direct_map(parent_region: Region, region: Region) -> InvertibleMap | None:
    """Return a map from `region` to `parent_region` that takes one step, if there is one."""
    if square := _find_square_map(region, parent_region):
        return SquareCoordinateMap(square, from_dalitz=False)
    if square := _find_square_map(parent_region, region):
        return SquareCoordinateMap(square, from_dalitz=True)

    plot_pairs = itertools.product(region.get_traits(DalitzBoundary), parent_region.get_traits(DalitzBoundary))
    for plot, parent_plot in plot_pairs:
        has_same_other_obs = set(region.obs) - set(plot.obs) == set(parent_region.obs) - set(parent_plot.obs)
        if plot.decay == parent_plot.decay and has_same_other_obs:
            return PairMap(plot, parent_plot)
    return None


def _find_square_map(square_region: Region, dalitz_region: Region) -> SquareMap | None:
    """Return the square plot in `square_region` that belongs to a Dalitz plot in `dalitz_region`, if there is one."""
    for square in square_region.get_traits(SquareMap):
        has_same_other_obs = set(square_region.obs) - set(square.obs) == set(dalitz_region.obs) - set(square.plot.obs)
        if has_same_other_obs and square.plot in dalitz_region.traits:
            return square
    return None


def _is_mapped_inside(variable_map: InvertibleMap, domain: Region, codomain: Region) -> bool:
    """Return whether `variable_map` takes all but a negligible fraction of `domain` into `codomain`."""
    mesh = Mesh.make_uniform(domain, _COVERAGE_PANEL_COUNT).coarsen_to(_MAX_COVERAGE_NODES)
    rule = build_quadrature_rule(domain, mesh)
    covered_fraction = np.average(codomain.contains(variable_map(rule.columns)), weights=rule.weights)
    return bool(covered_fraction > 1 - _MAX_UNCOVERED_FRACTION)


class PullbackDensity(UnnormalizedDensity):
    """The composition of `parent` with `variable_map`, without a Jacobian. `get_mesh` is called on demand."""

    _has_derived_mesh = True

    def __init__(
        self, parent: UnnormalizedDensity, variable_map: VariableMap, obs: tuple[str, ...], get_mesh: Callable[[], Mesh]
    ) -> None:
        super().__init__(obs, parent.is_constant)
        self._parent = parent
        self._variable_map = variable_map
        self._get_mesh = get_mesh

    @property
    def mesh(self) -> Mesh:
        return self._get_mesh()

    def __call__(self, columns: Columns) -> tf.Tensor:
        return self._parent(self._variable_map(columns))


class JacobianPullbackDensity(PullbackDensity):
    """The pullback times the Jacobian: the density of the parent's events in the new variables.

    It samples from the parent on `parent_region`. `full_region` is the image of that region, if it is known: the
    integral over it is the parent's.
    """

    _variable_map: InvertibleMap

    def __init__(
        self,
        parent: UnnormalizedDensity,
        variable_map: VariableMap,
        obs: tuple[str, ...],
        get_mesh: Callable[[], Mesh],
        *,
        parent_region: Region,
        full_region: Region | None,
    ) -> None:
        super().__init__(parent, variable_map, obs, get_mesh)
        self._parent_region = parent_region
        self._full_region = full_region

    def __call__(self, columns: Columns) -> tf.Tensor:
        parent_columns = self._variable_map(columns)
        values = self._parent(parent_columns)
        if isinstance(self._variable_map, SquareCoordinateMap):  # the other maps preserve volume
            return values * SquareJacobian(self._variable_map)(parent_columns)
        return values

    def _integrate(self, region: Region) -> tf.Tensor:
        if region == self._full_region:
            return self._parent.integrate(self._parent_region)
        return super()._integrate(region)

    def draw_weighted_points(self, batch_index: int) -> QuadratureRule:
        rule = self._parent.draw_weighted_points(batch_index)
        columns = self._variable_map.inverse(rule.columns)
        return replace(rule, columns={name: columns[name] for name in self.obs})

    def sample(self, region: Region, count: int, rng: RandomGenerator) -> SampleColumns:
        def draw_batch(batch_size: int) -> SampleColumns:
            parent_columns = self._parent.sample(self._parent_region, batch_size, rng)
            columns = self._variable_map.inverse(parent_columns)
            return take_rows({name: columns[name] for name in self.obs}, region.contains(columns))

        acceptance = float(self.integrate(region) / self._parent.integrate(self._parent_region))
        return collect_accepted_points(draw_batch, count, lambda: acceptance)


class TransformedPDF(Density):
    """The result of `on`, `at` and `rename`: `parent` composed with the variable map `change`.

    With `jacobian=False` it has the parent's values, which is how an efficiency transforms.
    """

    _kind_text = "a slice or a change of variables"

    def __init__(
        self, parent: Density, change: VariableMap, jacobian: bool, *, obs: PhaseSpace, **options: Any
    ) -> None:
        self._parent = parent
        self._variable_map = change
        self._has_jacobian = jacobian
        self._mesh_cache = LRUCache(1)
        if isinstance(change, RenameMap | SliceMap):
            self._covers_parent = isinstance(change, RenameMap)
        else:
            self._covers_parent = _is_mapped_inside(change.inverse, parent.region, obs.region)
        self._conditional_obs = self._find_conditional_obs()
        super().__init__(obs, children=[parent], **options)

    def _find_conditional_obs(self) -> tuple[str, ...]:
        """Return the parent's `given` variables that remain, if the map preserves the normalization at their values."""
        parent_conditional_obs = self._parent.evaluator.conditional_obs
        match self._variable_map:
            case RenameMap() as rename_map:
                new_names = dict(rename_map.inverse.names)
                return tuple(new_names.get(name, name) for name in parent_conditional_obs)
            case SliceMap() as slice_map if (fixed_obs := set(dict(slice_map.values))) <= set(parent_conditional_obs):
                return tuple(name for name in parent_conditional_obs if name not in fixed_obs)
        return parent_conditional_obs if self._has_jacobian and self._covers_parent else ()

    def get_state(self) -> dict[str, Any]:
        return {
            "parent": self._parent,
            "change": self._variable_map,
            "jacobian": self._has_jacobian,
            "obs": self.phase_space,
        }

    def _create_expected_yield(self) -> ZfitParameter | None:
        parent, norm_space = self._parent, PhaseSpace(self.evaluator.norm_region)
        if isinstance(self._variable_map, RenameMap):
            return parent.evaluator.get_expected_yield_within(
                norm_space.rename(**dict(self._variable_map.names)).region
            )
        total = parent.evaluator.get_expected_yield_within(parent.region)
        if total is None or not (self._has_jacobian and self._covers_parent):
            return None
        return (
            total if norm_space.region == self.region else RangeYield(self.copy(extended=total, norm=None), norm_space)
        )

    def with_children(self, parent: Density) -> TransformedPDF:
        """Return the same transformation of a similar `parent`, such as a replica. It reuses this PDF's mesh."""
        clone = copy.copy(self)
        clone._parent = parent
        Density.__init__(clone, self.phase_space, children=[parent], **self.evaluator.zfit_options)
        return clone

    def _build_density(self) -> UnnormalizedDensity:
        if isinstance(self._variable_map, SliceMap) and self._needs_adaptive_mesh:
            return self._get_adaptive_density()
        return self._build_pullback()

    @property
    def _needs_adaptive_mesh(self) -> bool:
        """Whether the mesh must follow the parameters, and that of the parent cannot serve."""
        is_renamed = isinstance(self._variable_map, RenameMap)
        return self.evaluator.has_shape_params and not is_renamed and not has_override(self._parent)

    def _get_adaptive_density(self) -> UnnormalizedDensity:
        """Return the density with a quadrature that follows the parameters."""

        def build_density() -> UnnormalizedDensity:
            params = get_shape_params(self)
            return AdaptiveQuadratureDensity(self._evaluate_pullback, self._get_mesh(), self.region, params, self.name)

        return self.evaluator.cache.get_or_compute("adaptive density", build_density)

    def _get_current_mesh(self) -> Mesh:
        return self._get_adaptive_density().mesh if self._needs_adaptive_mesh else self._get_mesh()

    def _evaluate_pullback(self, columns: Columns) -> tf.Tensor:
        return self._build_pullback()(columns)

    def _build_pullback(self) -> UnnormalizedDensity:
        parent_density = self._parent.evaluator.get_active_density()
        if not self._has_jacobian:
            return PullbackDensity(parent_density, self._variable_map, self.obs, self._get_current_mesh)
        return JacobianPullbackDensity(
            parent_density,
            self._variable_map,
            self.obs,
            self._get_current_mesh,
            parent_region=self._parent.region,
            full_region=self.region if self._covers_parent else None,
        )

    def _build_numpy_function(self) -> Function | None:
        function = self._parent.evaluator.get_numpy_function()
        if function is None:
            return None
        if self._has_jacobian and isinstance(self._variable_map, SquareCoordinateMap):
            function = Product((function, SquareJacobian(self._variable_map)))
        return Composed(function, self._variable_map)

    def _get_mesh(self) -> Mesh:
        """Return a mesh that is derived from the parent's where the map allows it, and otherwise an adaptive one."""
        variable_map = self._variable_map
        if isinstance(variable_map, RenameMap | SliceMap):
            parent_mesh = self._parent.evaluator.get_active_density().mesh
            if isinstance(variable_map, RenameMap):
                new_names = dict(variable_map.inverse.names)
                return parent_mesh.cache.get_or_compute(variable_map, lambda: parent_mesh.rename_variables(new_names))
            is_tensor_product = type(parent_mesh) is Mesh and not parent_mesh.ridge_edges
            if is_tensor_product:
                return parent_mesh.cache.get_or_compute(variable_map, lambda: self._refine_slice_mesh(parent_mesh))
        return self._mesh_cache.get_or_compute("mesh", self._build_adaptive_mesh)

    def _refine_slice_mesh(self, parent_mesh: Mesh) -> Mesh:
        """Return the parent's mesh in the remaining variables, refined if it does not resolve this slice."""
        mesh = parent_mesh.select_axes(self.obs)
        tolerance = get_guaranteed_accuracy(self.n_obs) / 10
        return build_adaptive_mesh(
            self._build_pullback().evaluate_numpy, self.region, self.name, start=mesh, tolerance=tolerance
        )

    def _build_adaptive_mesh(self) -> Mesh:
        variable_map = self._variable_map
        # The square's edges are compressed into the Dalitz plot's boundary, where the Jacobian therefore diverges.
        is_singular = self._has_jacobian and isinstance(variable_map, SquareCoordinateMap) and variable_map.from_dalitz
        return build_adaptive_mesh(
            self._build_pullback().evaluate_numpy,
            self.region,
            self.name,
            singular=is_singular,
            peaked=isinstance(variable_map, PairMap),
            tolerance=_MESH_TOLERANCE,
        )
