"""Bins on a phase space, and the integrals of densities over them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from zfit.interface import ZfitSpace

from ..data.sample_reader import SampleReader
from ..geometry.constraints import intersect_masks
from ..geometry.derived import Derived
from ..geometry.region import Region
from ..integration.grid_integrals import compute_bin_integrals
from ..integration.mesh import Mesh
from ..integration.quadrature import QuadratureRule, iter_quadrature_chunks
from ..integration.quasi_monte_carlo import (
    MAX_IMPORTANCE_BATCH_COUNT,
    MAX_SOBOL_PROJECTION_ERROR,
    ImportanceSampledMesh,
)
from ..integration.refinement import get_guaranteed_accuracy, report_integration_error
from ..numerics.arrays import Columns, add_constant_columns, as_tensors
from ..numerics.functions import Function
from ..numerics.grid import Axis
from ..pdfs.base import Density
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..pdfs.unnormalized.composite import get_uniform_density
from ..phase_spaces.base import PhaseSpace, as_phase_space
from ..phase_spaces.square_dalitz import SquareDalitzPhaseSpace
from ..utils.diagnostics import raise_accuracy_error
from ..utils.memory import require_memory
from ..utils.validation import broadcast_per_axis
from .conditional_values import ConditionalValues
from .convergence import RefinementLevel

if TYPE_CHECKING:
    import hist

_DEFAULT_BIN_COUNTS = {1: 100, 2: 50}
_DEFAULT_BIN_COUNT_HIGH_DIM = 16

# The initial and the largest number of nodes in the binned variables. In a projection, each node is an integral itself.
_NODE_LIMITS = (400_000, 32_000_000)
_NODE_LIMITS_IN_PROJECTION = (20_000, 100_000)
_MAX_ERROR_FACTOR = 10  # by which the summed error of the bins may miss its target at the largest number of nodes
_COARSE_ORDER = 2


class BinnableModel(Protocol):
    """The members of a histogram adapter that determine a binning."""

    @property
    def phase_space(self) -> PhaseSpace: ...

    @property
    def conditional_obs(self) -> tuple[str, ...]: ...


@dataclass(frozen=True, eq=False)
class Binning:
    """Bins in some variables of a region. The others are integrated over, unless they have `fixed_values`."""

    phase_space: PhaseSpace
    region: Region
    edges: dict[str, np.ndarray]
    fixed_values: Mapping[str, float]
    conditional_values: ConditionalValues | None = None
    """For a conditional model, the data's values of its conditioning variables."""
    use_coarse_rule: bool = False
    """Whether an unchecked rule of few nodes in each bin suffices, as for the variance over replicas."""
    derived: Mapping[str, Derived] = field(default_factory=dict)
    _refinement: RefinementLevel = field(default_factory=RefinementLevel, init=False)
    _batch_refinement: RefinementLevel = field(default_factory=RefinementLevel, init=False)

    @classmethod
    def from_adapter(
        cls,
        adapter: BinnableModel,
        obs: Any = None,
        bins: Any = None,
        limits: Any = None,
        at: Any = None,
        data: Any = None,
        weights: Any = None,
    ) -> Binning:
        """Return the binning for the model of `adapter`. The other arguments are as for `to_hist`."""
        space = adapter.phase_space
        conditional_obs = adapter.conditional_obs
        binning = cls.from_phase_space(space, obs, bins, limits, at)
        if set(conditional_obs) <= set(binning.fixed_values):
            return binning
        if data is None or binning.fixed_values or binning.derived:
            raise ValueError(
                f"The model does not describe {conditional_obs}. Either pass `data` with their values, or fix all of "
                "them with `at`."
            )
        events = SampleReader(space.region, data, weights).read_events().chunk
        columns = {name: events.points[space.obs.index(name)] for name in conditional_obs}
        group_edges = {name: np.union1d(binning.edges.get(name, []), binning.region.bounds[name]) for name in columns}
        return replace(binning, conditional_values=ConditionalValues(columns, events.weights_or_ones, group_edges))

    @classmethod
    def from_phase_space(
        cls, space: PhaseSpace, obs: Any, bins: Any, limits: Any, at: Mapping[str, float] | None
    ) -> Binning:
        """Return the binning on `space`. The other arguments are as for `to_hist`."""
        obs = resolve_variables(space, obs)
        fixed_values = dict(at or {})
        region = space.region
        for subspace in (obs, limits):
            if isinstance(subspace, PhaseSpace | ZfitSpace):
                region = region & as_phase_space(subspace).region
        if fixed_values:
            region.slice_at(fixed_values)  # raises if they lie outside

        if obs is None:
            obs = [name for name in space.obs if name not in fixed_values]
        variables = obs if isinstance(obs, list) else obs.obs
        derived = {variable.name: variable for variable in variables if isinstance(variable, Derived)}
        axes = [variable.axis if isinstance(variable, Derived) else region.get_axis(variable) for variable in variables]
        if fixed_names := {axis.name for axis in axes} & set(fixed_values):
            raise ValueError(f"A variable cannot be both binned and held fixed, but {fixed_names} is.")

        if bins is None and getattr(obs, "binning", None) is not None:
            bins = {axis.name: axis.edges for axis in obs.binning}
        edges = _build_edges(axes, bins)
        bounds = {name: (values[0], values[-1]) for name, values in edges.items() if name not in derived}
        return cls(space, region.clip_to_bounds(bounds), edges, fixed_values, derived=derived)

    @property
    def labels(self) -> dict[str, str]:
        return self.phase_space.labels | {name: variable.label for name, variable in self.derived.items()}

    def get_axis(self, name: str) -> Axis:
        """Return the axis of the binned variable `name`, which may be a derived one."""
        return self.derived[name].axis if name in self.derived else self.region.get_axis(name)

    def compute_binned_variables(self, columns: Columns) -> dict[str, np.ndarray]:
        """Return the columns of the binned variables at the points `columns` of the phase space."""
        return {name: self.derived[name](columns) if name in self.derived else columns[name] for name in self.edges}

    def _add_derived_columns(self, rule: QuadratureRule) -> QuadratureRule:
        """Return the nodes of `rule` that lie within the edges, with the columns of the derived variables."""
        values = self.compute_binned_variables(rule.columns)
        masks = [(values[name] >= edges[0]) & (values[name] <= edges[-1]) for name, edges in self.edges.items()]
        return replace(rule, columns=rule.columns | values)[intersect_masks(masks)]

    def _sum_in_bins(self, function: Function, rules: Iterable[QuadratureRule]) -> np.ndarray:
        if self.derived:
            rules = map(self._add_derived_columns, rules)
        return compute_bin_integrals(function, rules, self.edges)

    @functools.cached_property
    def _binned_region(self) -> Region:
        """The region of those variables of the phase space on which the binned variables depend."""
        required_obs = set(self.edges).union(*(variable.obs for variable in self.derived.values()))
        region = self.region.slice_at(self.fixed_values) if self.fixed_values else self.region
        obs = [name for name in region.obs if name in required_obs]
        if len(self.derived) == len(self.edges) == 1:
            # Bins in the inner variable of a quadrature would put kinks into the outer integral.
            ((name, variable),) = self.derived.items()
            contours = variable.contours(self.edges[name])
            obs.sort(key=lambda variable_name: variable_name not in contours)
        return region.select_axes(obs)

    def _align_mesh(self, mesh: Mesh) -> Mesh:
        """Return `mesh` on `_binned_region`, with panels that cross no bin edge."""
        bin_meshes = [
            Mesh.from_coordinate_edges(self.derived[name].contours(edges) if name in self.derived else {name: edges})
            for name, edges in self.edges.items()
        ]
        return replace(Mesh.from_union([mesh, *bin_meshes]).clip_to_region(self._binned_region), order=mesh.order)

    def integrate_bins(self, density: UnnormalizedDensity) -> np.ndarray:
        """Return the integral of `density` over each bin, on a mesh that is refined until they converge."""
        region = self._binned_region
        initial_node_count, max_node_count = (
            _NODE_LIMITS if len(region.obs) == len(density.obs) else _NODE_LIMITS_IN_PROJECTION
        )
        if isinstance(density.mesh, ImportanceSampledMesh) and not self.fixed_values:
            return self._sum_weighted_points(density)

        def evaluate_marginal(columns: Columns) -> np.ndarray:
            fixed_columns = as_tensors(add_constant_columns(columns, self.fixed_values.items()))
            return np.asarray(density.evaluate_marginal(self.region, fixed_columns))

        def integrate_on_mesh(mesh: Mesh) -> np.ndarray:
            return self._sum_in_bins(evaluate_marginal, iter_quadrature_chunks(region, mesh))

        density_mesh = density.mesh.clip_to_region(region).coarsen_to(initial_node_count)
        if self.use_coarse_rule:
            coarse_mesh = density_mesh if self.derived else Mesh.make_uniform(region, 1)
            return integrate_on_mesh(replace(self._align_mesh(coarse_mesh), order=_COARSE_ORDER))

        mesh = self._align_mesh(density_mesh)
        tolerance = get_guaranteed_accuracy(len(density.obs))
        integrals, error = self._refinement.compute_converged(
            lambda level: integrate_on_mesh(_refine_mesh(mesh, level)),
            tolerance,
            lambda level: _refine_mesh(mesh, level + 1).node_count <= max_node_count,
        )
        if not error <= _MAX_ERROR_FACTOR * tolerance:
            report_integration_error(f"The histogram in {tuple(self.edges)}", error, len(density.obs))
        return integrals

    def _sum_weighted_points(self, density: UnnormalizedDensity) -> np.ndarray:
        """Return `integrate_bins` of a density with an `ImportanceSampledMesh`, from as many batches as it needs."""
        full_region = self.phase_space.region
        integral = float(density.integrate(full_region))

        @functools.cache
        def sum_batch(batch_index: int) -> np.ndarray:
            rule = density.draw_weighted_points(batch_index)
            scale = integral / rule.weights[full_region.contains(rule.columns)].sum()
            return self._sum_in_bins(lambda _: scale, [rule[self.region.contains(rule.columns)]])

        def average_batches(level: int) -> np.ndarray:
            return np.mean([sum_batch(index) for index in (range(2**level) if level >= 0 else [1])], axis=0)

        if self.use_coarse_rule:
            return sum_batch(0)
        integrals, error = self._batch_refinement.compute_converged(
            average_batches, MAX_SOBOL_PROJECTION_ERROR, lambda level: 2**level < MAX_IMPORTANCE_BATCH_COUNT
        )
        if not error <= _MAX_ERROR_FACTOR * MAX_SOBOL_PROJECTION_ERROR:
            raise_accuracy_error(
                f"The bins in {tuple(self.edges)} are known only to about {error:.0e}, because each holds too few "
                "quasi-Monte Carlo points. Lower `bins`, or widen `limits`."
            )
        return integrals

    def compute_bin_probabilities(self, components: Sequence[tuple[float, Density]]) -> list[np.ndarray]:
        """Return, for each (fraction, density) of a sum, the fraction of all events that it has in each bin."""
        if self.conditional_values:
            return self.conditional_values.compute_bin_probabilities(components, self.region, self.edges)
        probabilities = []
        for fraction, pdf in components:
            density = pdf.evaluator.get_active_density()
            normalization = 1.0 if pdf.evaluator.conditional_obs else float(density.integrate(self.phase_space.region))
            probabilities.append(fraction * self.integrate_bins(density) / normalization)
        return probabilities

    @functools.cached_property
    def _volumes(self) -> np.ndarray:
        return self.integrate_bins(get_uniform_density(self.phase_space.region))

    def is_uniform(self, name: str) -> bool:
        """Return whether all bins of the variable `name` have the same width."""
        edges = self.edges[name]
        return np.allclose(np.diff(edges), np.ptp(edges) / (len(edges) - 1), rtol=1e-9, atol=0)

    def divide_by_volume(self, contents: np.ndarray | float) -> np.ndarray:
        """Return `contents` divided by the volume of each bin within the region, and 0 where that is 0."""
        return contents / np.where(self._volumes > 0, self._volumes, np.inf)

    def build_histogram(self, contents: np.ndarray, label: str, variances: np.ndarray | None = None) -> hist.Hist:
        """Return a histogram with these bins, the `contents`, and `variances` only if those are given."""
        import hist

        axes: list[Any] = []
        for name, edges in self.edges.items():
            options: dict[str, Any] = {"name": name, "label": self.labels[name]}
            if self.is_uniform(name):
                axes.append(hist.axis.Regular(len(edges) - 1, edges[0], edges[-1], **options))
            else:
                axes.append(hist.axis.Variable(edges, **options))
        if variances is None:
            # Unless it has been scaled, a histogram reports its contents as their variances.
            return hist.Hist(*axes, data=contents, label=label) * 1.0
        return hist.Hist(*axes, storage=hist.storage.Weight(), data=np.stack([contents, variances], -1), label=label)


def _refine_mesh(mesh: Mesh, level: int) -> Mesh:
    """Return `mesh` with all panels bisected `level` times. The level -1 has another order, and checks the level 0."""
    if level < 0:
        return replace(mesh, order=mesh.order - 1 if mesh.order > _COARSE_ORDER + 1 else mesh.order + 1)
    return functools.reduce(Mesh.bisect_panels, list(mesh.edges) * level, mesh)


def _build_edges(axes: Sequence[Axis], bins: Any) -> dict[str, np.ndarray]:
    """Return the bin edges on each of `axes`, by name, from the argument `bins` of `to_hist`."""
    names = tuple(axis.name for axis in axes)
    if bins is None:
        bins = _DEFAULT_BIN_COUNTS.get(len(axes), _DEFAULT_BIN_COUNT_HIGH_DIM)
    if len(axes) == 1 and not isinstance(bins, Mapping) and np.ndim(bins) == 1 and len(bins) > 1:
        bins = [bins]
    bins_by_axis = [getattr(value, "edges", value) for value in broadcast_per_axis(bins, names, "bins")]
    bin_count = math.prod(float(value) if isinstance(value, Integral) else np.size(value) for value in bins_by_axis)
    require_memory(8 * bin_count, "The histogram", "Lower `bins`.")

    edges = {}
    for axis, value in zip(axes, bins_by_axis, strict=True):
        axis_edges = axis.make_nodes(max(int(value), 0) + 1) if isinstance(value, Integral) else np.array(value, float)
        if axis_edges.ndim != 1 or len(axis_edges) < 2 or not np.all(np.diff(axis_edges) > 0):
            raise ValueError(f"`bins` on {axis.name!r} must be a positive whole number or rising edges, not {value!r}.")
        edges[axis.name] = axis_edges
    return edges


def resolve_variables(space: PhaseSpace, obs: Any) -> Any:
    """Return `obs` as a list of names and derived variables, or unchanged if it is None or a subspace of `space`."""
    if isinstance(obs, SquareDalitzPhaseSpace) and not set(obs.obs) <= set(space.obs):
        obs = obs.derived_variables
    if obs is None or isinstance(obs, PhaseSpace | ZfitSpace):
        return obs
    variables = [obs] if isinstance(obs, str | Derived) else list(obs)
    for variable in variables:
        if isinstance(variable, Derived) and variable.plot not in space.region.traits:
            raise ValueError(
                f"{variable.name} belongs to a Dalitz plot in {variable.obs} that the model's phase space lacks."
            )
    return variables
