"""An efficiency together with the simulated events that normalize a model, as one template."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...data.chunks import Chunk
from ...data.event_sample import EventSample
from ...estimation.normalization import invert_positive, normalize_sum
from ...numerics.arrays import RandomGenerator
from ...numerics.grid import Grid
from ...numerics.interpolation import LinearGridInterpolator
from ..base import Density
from ..model_tree import find_templates
from ..overrides import DensityFactory
from ..resampling import ReplicaSequence, Resampler, ResamplingScheme, compute_replica_variance
from ..unnormalized.base import UnnormalizedDensity
from ..unnormalized.grid import GridDensity

_DEFAULT_REPLICA_COUNT = 100
_MAX_NODE_COUNT = 20_000
_MAX_NODES_PER_AXIS = 1025
_EVENTS_PER_REPLICA_NODE = 400
_MIN_REPLICA_FACTOR = 0.1


def build_event_grid(events: EventSample, events_per_node: float) -> Grid:
    """Return a uniform grid with about `events_per_node` effective events for each node."""
    node_count = min(events.totals.effective_event_count / events_per_node, _MAX_NODE_COUNT)
    nodes_per_axis = int(np.clip(round(node_count ** (1 / len(events.axes))), 3, _MAX_NODES_PER_AXIS))
    return Grid(events.axes, (nodes_per_axis,) * len(events.axes))


class _RedrawnDensity(GridDensity):
    """The density of a replica that has other events. It carries them through `override_templates`."""

    simulation: SimulatedEfficiency


class SimulatedEfficiency(Density):
    """The values of `efficiency`, whose noise is that of the passed `events`. Its own samples do not count.

    A `factor` multiplies the values of a replica.
    """

    _kind_text = "an efficiency with simulated events"

    def __init__(self, efficiency: Density, events: EventSample, factor: LinearGridInterpolator | None = None) -> None:
        self.efficiency = efficiency
        self.events = events
        self._factor = factor
        super().__init__(efficiency.phase_space, children=[efficiency], name="points")

    @cached_property
    def volumes(self) -> np.ndarray:
        """The weights that integrate over the region at `events.columns`, which are distributed as the efficiency."""
        density = self.evaluator.get_nominal_density()
        inverse_values = invert_positive(density.evaluate_numpy(self.events.columns))
        return normalize_sum(self.events.get_point_weights()) * float(density.integrate(self.region)) * inverse_values

    @cached_property
    def scale_variance(self) -> float:
        """The relative variance of the efficiency's overall scale, which only the generated events determine."""
        variance = 0.0
        for template in find_templates(self.efficiency):
            exposure = getattr(template, "exposure", None)
            if exposure is None:
                variance += _compute_relative_variance(template)
            elif exposure.is_absolute:
                totals = template.state.summary.totals
                generated = exposure.count or exposure.binned_sample.totals.sumw
                sign = 1 if exposure.sample is not None and exposure.is_independent else -1
                variance += max(1 + sign * totals.sumw / generated, 0) / template.effective_events
        return variance

    def get_active_simulation(self) -> SimulatedEfficiency:
        """Return the replica that overrides this template, if it has other events, and otherwise this template."""
        density = self.evaluator.get_active_density()
        return density.simulation if isinstance(density, _RedrawnDensity) else self

    @property
    def resampler(self) -> Resampler:
        return _SimulationResampler(self)

    def get_state(self) -> dict[str, Any]:
        raise TypeError("The simulated events are stored with the model that they normalize.")

    def _build_density(self) -> UnnormalizedDensity:
        density = self.efficiency.evaluator.get_active_density()
        if self._factor is None:
            return density
        redrawn = _RedrawnDensity(self._factor, density)
        redrawn.simulation = self
        return redrawn

    def _format_description(self) -> str:
        return f"{self.efficiency.describe()} Its uncertainty is that of {self.events.totals.event_count:,} `points`."


def _compute_relative_variance(template: Density) -> float:
    def integrate() -> float:
        return float(template.evaluator.get_active_density().integrate(template.region))

    return float(compute_replica_variance(integrate, [template])) / integrate() ** 2


@dataclass(frozen=True, eq=False)
class _SimulationResampler:
    """Draws other events. The efficiency follows them on a coarse grid, as one that is estimated from them would."""

    template: SimulatedEfficiency
    includes_selection: bool = False

    @property
    def schemes(self) -> tuple[ResamplingScheme, ...]:
        # The density from which weighted events were drawn is unknown.
        is_weighted = np.ptp(self.template.events.get_point_weights()) > 0
        return ("bootstrap", "fixed_settings") if is_weighted else ("bootstrap", "fixed_settings", "parametric")

    @property
    def seed(self) -> int:
        return zlib.crc32(np.ascontiguousarray(self.template.events.chunk.points))

    def resample(self, rng: RandomGenerator, scheme: ResamplingScheme = "bootstrap") -> SimulatedEfficiency:
        template = self.template
        events = template.events
        grid = build_event_grid(events, _EVENTS_PER_REPLICA_NODE)
        density = template.evaluator.get_nominal_density().as_constant()
        expected = normalize_sum(np.asarray(density.compute_node_integrals(grid, template.region)))
        if scheme == "parametric":
            columns = density.sample(template.region, events.totals.event_count, rng)
            new_events = EventSample(events.axes, Chunk(np.array([columns[name] for name in template.obs])))
            baseline = expected
        else:
            new_events = events.resample(rng)
            baseline = normalize_sum(events.to_binned(grid).sumw)
        # A node with few expected events is pulled towards no change.
        damped_expected = expected + _MIN_REPLICA_FACTOR / grid.size
        changes = (normalize_sum(new_events.to_binned(grid).sumw) - baseline) / damped_expected
        factors = np.maximum(1 + changes, _MIN_REPLICA_FACTOR)
        factors *= np.exp(rng.normal() * template.scale_variance**0.5) / np.sum(factors * expected)
        return SimulatedEfficiency(template.efficiency, new_events, LinearGridInterpolator(grid, factors))

    def get_replica_densities(self, count: int | None = None) -> Sequence[DensityFactory]:
        def build_replica(rng: RandomGenerator) -> DensityFactory:
            return self.resample(rng).evaluator.get_nominal_density

        return ReplicaSequence(build_replica, count or _DEFAULT_REPLICA_COUNT, self.seed)
