"""A PDF with some of its variables integrated out."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import tensorflow as tf
from zfit.interface import ZfitParameter, ZfitSpace

from ...compat.spaces import to_region
from ...geometry.region import Region
from ...geometry.traits import MirrorSymmetry
from ...integration.marginal import Marginal
from ...integration.mesh import Mesh, find_interior_point
from ...integration.quasi_monte_carlo import SobolMesh
from ...integration.rejection import SampleColumns
from ...numerics.arrays import Columns, RandomGenerator
from ...numerics.functions import Function
from ...phase_spaces.base import PhaseSpace
from ..base import Density
from ..unnormalized.base import UnnormalizedDensity
from ..unnormalized.numerical_derivatives import evaluate_with_derivatives

if TYPE_CHECKING:
    from ...annotations import Names, Obs


class ProjectedDensity(UnnormalizedDensity):
    """The marginal of `parent` in `obs`, with the other variables integrated over `region`.

    Integrals and samples are delegated to `parent`, which is faster and more accurate than using marginal values.
    """

    def __init__(self, parent: UnnormalizedDensity, region: Region, obs: tuple[str, ...]) -> None:
        super().__init__(obs, parent.is_constant)
        self._parent = parent
        self._integration_region = region

    @property
    def mesh(self) -> Mesh:
        parent_mesh = self._parent.mesh
        return parent_mesh.cache.get_or_compute(self.obs, lambda: parent_mesh.select_axes(self.obs))

    def __call__(self, columns: Columns) -> tf.Tensor:
        integrate = functools.partial(self.integrate_partial, self._integration_region)
        return evaluate_with_derivatives(integrate, {name: columns[name] for name in self.obs}, lambda: self.mesh)

    def integrate_partial(self, region: Region, fixed_columns: Columns) -> tf.Tensor:
        return self._parent.integrate_partial(self._integration_region & region, fixed_columns)

    def _integrate(self, region: Region) -> tf.Tensor:
        return self._parent.integrate(self._integration_region & region)

    def integrate_symbolic_bounds(self, region: Region, bounds: Any) -> tf.Tensor:
        return self._parent.integrate_symbolic_bounds(self._integration_region & region, bounds)

    def sample(self, region: Region, count: int, rng: RandomGenerator) -> SampleColumns:
        columns = self._parent.sample(self._integration_region & region, count, rng)
        return {name: columns[name] for name in self.obs}


class ProjectedPDF(Density):
    """The result of `Density.create_projection_pdf`: `parent` in the variables `obs`, integrated over `limits`."""

    _kind_text = "a projection"

    def __init__(
        self,
        parent: Density,
        obs: Names | Obs | None,
        limits: Names | Obs | None,
        *,
        label: str | None,
        **options: Any,
    ) -> None:
        if obs is None and limits is None:
            raise ValueError("A projection needs `obs`, the variables to keep, or `limits`, those to integrate.")
        region, integrated_obs = _apply_limits(parent.region, limits)
        region, projected_obs = _apply_limits(region, obs)
        if not projected_obs:
            projected_obs = tuple(name for name in parent.obs if name not in integrated_obs)
        if not 0 < len(projected_obs) < len(parent.obs) or set(projected_obs) & set(integrated_obs):
            raise ValueError(
                f"Cannot keep {projected_obs} and integrate {integrated_obs or 'the rest'} of {parent.obs}."
            )
        if find_interior_point(region) is None:
            raise ValueError(f"No part of the phase space lies within the projection's limits {region.bounds}.")

        self._parent = parent
        self._integration_region = region
        projected_region = region.select_axes(projected_obs)
        traits = tuple(trait for trait in projected_region.traits if not isinstance(trait, MirrorSymmetry))
        phase_space = PhaseSpace(replace(projected_region, traits=traits), parent.phase_space.labels)
        parent_conditional_obs = parent.evaluator.conditional_obs
        if not set(parent_conditional_obs) < set(projected_obs):
            hint = "Keep them and another variable, fix them with `at`, or use `rk.to_hist` with `data`."
            parent.evaluator.require_joint(f"The projection on {projected_obs}", hint)
        if region == parent.region:
            self._conditional_obs = parent_conditional_obs
        super().__init__(phase_space, children=[parent], label=label or parent.label, **options)

    def get_state(self) -> dict[str, Any]:
        integrated_obs = [name for name in self._parent.obs if name not in self.obs]
        return {
            "parent": self._parent,
            "obs": PhaseSpace(self._integration_region.select_axes(self.obs)),
            "limits": PhaseSpace(self._integration_region.select_axes(integrated_obs)),
        }

    def _create_expected_yield(self) -> ZfitParameter | None:
        return self._parent.evaluator.get_expected_yield_within(self._integration_region & self.evaluator.norm_region)

    def _build_density(self) -> UnnormalizedDensity:
        return ProjectedDensity(self._parent.evaluator.get_active_density(), self._integration_region, self.obs)

    def _build_numpy_function(self) -> Function | None:
        function = self._parent.evaluator.get_numpy_function()
        if function is None:
            return None
        mesh = self._parent.evaluator.get_active_density().get_slice_mesh(self._integration_region, self.obs)
        if isinstance(mesh, SobolMesh):  # its subclasses cannot be stored
            mesh = SobolMesh(mesh.edges, importance_edges=mesh.importance_edges)
        return Marginal(function, self._integration_region, mesh, self.obs)


def _apply_limits(region: Region, variables: Names | Obs | None) -> tuple[Region, tuple[str, ...]]:
    """Return `region` restricted to any limits that `variables` has, and the names in `variables`."""
    if isinstance(variables, PhaseSpace | ZfitSpace):
        limits = variables.region if isinstance(variables, PhaseSpace) else to_region(variables)
        return region & limits, region.select_axes(limits.obs).obs
    names = [variables] if isinstance(variables, str) else variables
    return region, region.select_axes(names or ()).obs
