"""The product of an efficiency and a model, normalized by the model's mean over simulated events that passed."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from zfit.interface import ZfitPDF

from ...compat.minimizer import get_attached_cache
from ...data.event_sample import EventSample
from ...estimation.normalization import normalize_sum
from ...geometry.region import Region
from ...integration.rejection import SampleColumns
from ...numerics.arrays import Array, Columns, RandomGenerator, as_tensor, as_tensors
from ...numerics.grid import Grid
from ...phase_spaces.base import PhaseSpace
from ...utils.diagnostics import skip_accuracy_checks
from ..base import Density
from ..coherent.product import CoherentProduct, get_coherent_product
from ..unnormalized.base import FunctionDensity, UnnormalizedDensity
from .product import JointProductPDF
from .simulated_efficiency import SimulatedEfficiency

# The Monte Carlo integral may differ from the quadrature by this many standard errors plus this relative amount.
_MAX_STANDARD_ERRORS = 5.0
_RELATIVE_TOLERANCE = 0.03


class _MonteCarloNormalizedDensity(FunctionDensity):
    """The density `joint`, with the result of `compute_integral` as its integral over `region`."""

    def __init__(self, joint: UnnormalizedDensity, region: Region, compute_integral: Callable[[], tf.Tensor]) -> None:
        super().__init__(joint, joint.mesh, joint.is_constant)
        self._joint = joint
        self._full_region = region
        self._compute_full_integral = compute_integral

    def _integrate(self, region: Region) -> tf.Tensor:
        if region == self._full_region:
            return self._compute_full_integral()
        return self._joint.integrate(region)

    def compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        node_integrals = as_tensor(self._joint.compute_node_integrals(grid, region))
        if region == self._full_region:
            return node_integrals * (self._compute_full_integral() / tf.reduce_sum(node_integrals))
        return node_integrals

    def evaluate_numpy(self, columns: Columns) -> np.ndarray:
        return self._joint.evaluate_numpy(columns)

    def as_constant(self) -> UnnormalizedDensity:
        return _MonteCarloNormalizedDensity(self._joint.as_constant(), self._full_region, self._compute_full_integral)

    def sample(self, region: Region, count: int, rng: RandomGenerator) -> SampleColumns:
        return self._joint.sample(region, count, rng)


class MonteCarloNormalizedPDF(Density):
    """The result of `Efficiency.apply` with `points`.

    Attributes:
        simulation: The template for the efficiency and the `events`. Models that are given the same ones share it.
        joint: The product, normalized by a quadrature.
    """

    _kind_text = "a density that is normalised on simulated events"

    def __init__(
        self, efficiency: Density, model: ZfitPDF, events: EventSample, *, obs: PhaseSpace, **options: Any
    ) -> None:
        self._efficiency = efficiency
        with skip_accuracy_checks():  # the quadrature is used only for checks, plots and sampling
            self.simulation = _get_simulation(efficiency, events, obs)
            self.joint = JointProductPDF([self.simulation, model], obs=obs)
        self.joint.efficiency = self.simulation
        super().__init__(obs, children=[self.joint], **options)
        self._validate_events()

    def _validate_events(self) -> None:
        """Raise ValueError if the Monte Carlo integral is incompatible with the quadrature."""
        simulation = self.simulation
        density = self.joint.evaluator.get_nominal_density()
        terms = density.evaluate_numpy(simulation.events.columns) * simulation.volumes
        relative_terms = terms / float(density.integrate(self.region))
        integral_ratio = relative_terms.sum()
        weight_fractions = normalize_sum(simulation.events.get_point_weights())
        standard_error = np.linalg.norm(relative_terms - integral_ratio * weight_fractions)
        if abs(integral_ratio - 1) > _MAX_STANDARD_ERRORS * standard_error + _RELATIVE_TOLERANCE:
            raise ValueError(
                f"The model's integral from `points` is {integral_ratio:.3g} times that from the efficiency. `points` "
                f"must be simulated events that passed, and were generated uniformly in {self.obs} or have `weights` "
                "that make them uniform."
            )
        if self.coherent_product:  # so that the fit finds the interference matrix
            self.evaluator.get_nominal_density().integrate(self.region)

    @property
    def coherent_product(self) -> CoherentProduct | None:
        """The product of a `CoherentSum`, with the active events as its nodes."""
        product = get_coherent_product(self.joint)
        if product is None:
            return None
        simulation = self.simulation.get_active_simulation()
        create_product = functools.partial(product.with_points, simulation.events.columns, simulation.volumes)
        return get_attached_cache(simulation).get_or_compute(product, create_product)

    def get_state(self) -> dict[str, Any]:
        _, model = self.joint.pdfs
        events = self.simulation.events
        return {"efficiency": self._efficiency, "model": model, "events": events, "obs": self.phase_space}

    def _build_density(self) -> UnnormalizedDensity:
        density = self.joint.evaluator.get_active_density()
        if product := self.coherent_product:
            get_nodes = functools.partial(product.get_nodes, self.region)
            integrate = functools.partial(product.build_density().integrate_on_nodes, get_nodes)
        else:
            integrate = functools.partial(_sum_over_events, density, self.simulation.get_active_simulation())
        return _MonteCarloNormalizedDensity(density, self.region, integrate)


def _get_simulation(efficiency: Density, events: EventSample, space: PhaseSpace) -> SimulatedEfficiency:
    def create_simulation() -> SimulatedEfficiency:
        is_on_space = efficiency.phase_space == space
        return SimulatedEfficiency(efficiency if is_on_space else JointProductPDF([efficiency], obs=space), events)

    values = np.vstack([events.chunk.points, events.chunk.weights_or_ones])
    digest = hashlib.sha1(np.ascontiguousarray(values), usedforsecurity=False).digest()
    return get_attached_cache(efficiency).get_or_compute((id(efficiency), digest, space.region), create_simulation)


def _sum_over_events(density: UnnormalizedDensity, simulation: SimulatedEfficiency) -> tf.Tensor:
    columns, volumes = get_attached_cache(simulation).get_or_compute(
        "tensors", lambda: (as_tensors(simulation.events.columns), as_tensor(simulation.volumes))
    )
    return tf.reduce_sum(density(columns) * volumes)
