"""The interface of an unnormalized density, with generic implementations by quadrature and rejection sampling."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
import zfit

from ...compat.graphs import can_call_python
from ...compat.spaces import Bounds
from ...compat.tracing import call_python_eagerly
from ...data.chunks import CHUNK_SIZE
from ...geometry.region import Region
from ...integration.grid_integrals import compute_node_integrals
from ...integration.mesh import MAX_NODES_PER_SLICE, Mesh, find_interior_point
from ...integration.quadrature import QuadratureRule, concatenate_rules, iter_quadrature_chunks
from ...integration.quasi_monte_carlo import ImportanceSampledMesh
from ...integration.rejection import Envelope, SampleColumns, sample_by_rejection, sample_conditional_by_rejection
from ...integration.slices import build_slice_mesh
from ...numerics.arrays import (
    Array,
    Columns,
    RandomGenerator,
    apply_in_batches,
    as_tensor,
    as_tensors,
    find_unique_rows,
    take_rows,
)
from ...numerics.dense_evaluation import evaluate_sorted_points
from ...numerics.grid import Grid
from ...numerics.interpolation import bin_tensor_weights
from ...utils.cache import LRUCache
from .adaptive_mesh import compute_nodes_at_run_time

MAX_NODES_IN_GRAPH = 4_000_000
# A constant density is integrated only once, and chunk by chunk.
_MAX_NODES_IF_CONSTANT = 4 * MAX_NODES_IN_GRAPH
_MAX_NODES_PER_BATCH = 1_000_000
_CACHE_SIZE = 8


class ParameterDependence(NamedTuple):
    """The `params` of a density, and the function that returns it at their current values, also while a graph runs."""

    params: Sequence[zfit.Parameter]
    rebuild: Callable[[], UnnormalizedDensity]


class UnnormalizedDensity(ABC):
    """A non-negative function on a region. The `region` argument of every method is a subset of that region.

    The methods work for any function that `mesh` resolves. Subclasses override those for which they have a faster or
    more accurate algorithm: `_integrate` and `_compute_node_integrals` are the hooks whose results are cached.

    Attributes:
        obs: The names of the variables.
        is_constant: Whether the density depends on no parameter, so that its results are cached.
        dependence: If it is set, a graph uses the meshes for the parameter values at which it runs.
    """

    has_direct_sampler: ClassVar[bool] = False
    """Whether `sample` needs no rejection envelope."""

    _has_derived_mesh: ClassVar[bool] = False
    """Whether `mesh` is that of another density, and so may change with the parameters."""

    dependence: ParameterDependence | None = None

    def __init__(self, obs: tuple[str, ...], is_constant: bool) -> None:
        self.obs = obs
        self.is_constant = is_constant
        self._cache = LRUCache(_CACHE_SIZE)

    @property
    @abstractmethod
    def mesh(self) -> Mesh:
        """A quadrature mesh that resolves the density."""

    @abstractmethod
    def __call__(self, columns: Columns) -> tf.Tensor:
        """Return the values at the tensors `columns`, which lie in the region. Columns not in `obs` are ignored."""

    def evaluate_numpy(self, columns: Columns) -> np.ndarray:
        """Return the values at the arrays `columns`, which lie in the region."""
        return np.asarray(self(as_tensors(columns)))

    def evaluate_masked_numpy(self, region: Region, columns: Columns) -> np.ndarray:
        """Return the values at the arrays `columns`, and zero outside `region`."""
        is_inside = region.contains(columns)
        values = np.zeros(len(is_inside))
        rows = np.flatnonzero(is_inside)
        if len(rows):
            values[rows] = self.evaluate_numpy(columns if len(rows) == len(is_inside) else take_rows(columns, rows))
        return values

    def evaluate_masked(self, region: Region, columns: Columns) -> tf.Tensor:
        """Return the values at the tensors `columns`, and zero outside `region`."""
        if tf.executing_eagerly():
            is_inside = apply_in_batches(
                region.contains, {name: np.asarray(columns[name]) for name in self.obs}, CHUNK_SIZE
            )
            if is_inside.all():
                return self(columns)
        else:
            is_inside = region.contains(columns)
        is_inside = as_tensor(is_inside)
        interior_point = find_interior_point(region)
        if interior_point is None:
            return tf.zeros_like(is_inside, tf.float64)
        # A NaN at an outside point would pass through `where` into the gradient, so those points are replaced.
        safe_columns = {
            name: tf.where(is_inside, columns[name], np.float64(value)) for name, value in interior_point.items()
        }
        return tf.where(is_inside, self(safe_columns), np.float64(0))

    def smooth_along(self, obs: Sequence[str]) -> Callable[[Columns], tf.Tensor]:
        """Return a function of arrays or tensors that has no interpolation kinks along the variables `obs`."""
        return self._evaluate_arrays_or_tensors

    def _evaluate_arrays_or_tensors(self, columns: Columns) -> Array:
        if self.is_constant and not any(map(tf.is_tensor, columns.values())):
            return self.evaluate_numpy(columns)
        return self(as_tensors(columns))

    def extend_beyond(self, region: Region) -> UnnormalizedDensity:
        """Return a density with the same values in `region`, which continues them beyond its constraints."""
        return self

    def as_non_constant(self) -> UnnormalizedDensity:
        """Return the same density without cached results, for use while one of its inputs is overridden."""
        return FunctionDensity(self.__call__, self.mesh, is_constant=False) if self.is_constant else self

    def as_constant(self) -> UnnormalizedDensity:
        """Return the same density with cached results, for use while no parameter changes."""
        return self if self.is_constant else FunctionDensity(self, self.mesh, is_constant=True)

    def integrate(self, region: Region) -> tf.Tensor:
        """Return the scalar integral over `region`."""
        return self._cache_if_constant(("integral", region), lambda: self._integrate(region))

    def _integrate(self, region: Region) -> tf.Tensor:
        if self._has_derived_mesh and self._is_traced_with_parameters:
            return self._integrate_on_current_mesh(region)
        max_nodes = _MAX_NODES_IF_CONSTANT if self.is_constant else MAX_NODES_IN_GRAPH
        mesh = self.mesh
        chunks = self._get_rule_tensors(region, lambda: self.mesh.iter_rules(region, max_nodes))
        while True:
            partial_sums = [tf.reduce_sum(self(columns) * weights) for columns, weights in chunks]
            finer_mesh = mesh.refine_if_inaccurate(region, partial_sums) if tf.executing_eagerly() else None
            if finer_mesh is None:
                return tf.add_n(partial_sums)
            mesh = finer_mesh
            chunks = map(_to_tensors, mesh.iter_rules(region, max_nodes))

    @property
    def _is_traced_with_parameters(self) -> bool:
        return self.dependence is not None and not tf.executing_eagerly() and can_call_python()

    def _integrate_on_current_mesh(self, region: Region) -> tf.Tensor:
        def get_rules(mesh: Mesh) -> list[QuadratureRule]:
            return mesh.cache.get_or_compute(("rules", region), lambda: [*mesh.iter_rules(region, MAX_NODES_IN_GRAPH)])

        _, terms = self._compute_terms_at_run_time(get_rules)
        return tf.reduce_sum(terms)

    def _compute_terms_at_run_time(
        self, iter_rules: Callable[[Mesh], Iterable[QuadratureRule]]
    ) -> tuple[Columns, tf.Tensor]:
        """Return the nodes of `iter_rules(mesh)` for the mesh when the graph runs, and the weighted values at them."""
        assert self.dependence is not None
        params, rebuild = self.dependence

        def compute_nodes() -> list[np.ndarray]:
            return self._to_weights_and_columns(concatenate_rules(iter_rules(rebuild().mesh)))

        dtypes = [np.float64] * (1 + len(self.obs))
        (weights, *tensors), nan_flag = compute_nodes_at_run_time(compute_nodes, params, dtypes)
        columns = dict(zip(self.obs, tensors, strict=True))
        return columns, self(columns) * weights + nan_flag

    def draw_weighted_points(self, batch_index: int) -> QuadratureRule:
        """Return one batch of the points of an `ImportanceSampledMesh`, whose weights include the density's values."""
        mesh = self.mesh
        assert isinstance(mesh, ImportanceSampledMesh)
        rule = mesh.get_rule(batch_index)
        return replace(rule, weights=rule.weights * self.evaluate_numpy(rule.columns))

    def integrate_symbolic_bounds(self, region: Region, bounds: Bounds) -> tf.Tensor:
        """Return the scalar integral over the part of `region` within `bounds`, which may be symbolic tensors."""

        def compute_nodes(limits: np.ndarray) -> list[np.ndarray]:
            clipped_region = region.clip_to_bounds(dict(zip(bounds, limits, strict=True)))
            rule = concatenate_rules(self.mesh.iter_rules(clipped_region, _MAX_NODES_PER_BATCH))
            return self._to_weights_and_columns(rule)

        limits = tf.stack([tf.stack([tf.cast(limit, tf.float64) for limit in pair]) for pair in bounds.values()])
        weights, *tensors = call_python_eagerly(compute_nodes, [limits], [np.float64] * (1 + len(self.obs)))
        return tf.reduce_sum(self._evaluate_positional(tensors) * weights)

    def compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        """Return the integral over `region` against each node's linear-binning basis function, of `grid.shape`."""
        key = ("node integrals", grid, region)
        return self._cache_if_constant(key, lambda: self._compute_node_integrals(grid, region))

    def _compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        if self.is_constant:
            return compute_node_integrals(self.evaluate_numpy, self.mesh, grid, region)
        chunks = self._get_rule_tensors(
            (region, grid), lambda: iter_quadrature_chunks(region, self.mesh.get_aligned_mesh(grid))
        )
        return tf.add_n([bin_tensor_weights(grid, columns, self(columns) * weights) for columns, weights in chunks])

    def evaluate_marginal(self, region: Region, columns: Columns) -> tf.Tensor:
        """Return the integral over the variables that `columns` lacks, which may be all, some or none of `obs`."""
        fixed_columns = {name: columns[name] for name in self.obs if name in columns}
        if not fixed_columns:
            return self.integrate(region)
        if len(fixed_columns) == len(self.obs):
            return self.evaluate_masked(region, fixed_columns)
        return self.integrate_partial(region, fixed_columns)

    def integrate_partial(self, region: Region, columns: Columns) -> tf.Tensor:
        """Return the integral over the other variables at each row of `columns`, without a gradient in `columns`."""
        dtypes = [np.int32] + [np.float64] * (1 + len(self.obs))
        initial_mesh = self.get_slice_mesh(region, tuple(columns))
        dependence = self.dependence if self._is_traced_with_parameters else None
        param_values = tf.stack([param.value() for param in dependence.params] if dependence else [np.float64(0)])
        latest_mesh = LRUCache(1)

        def build_mesh() -> Mesh:
            return dependence.rebuild().get_slice_mesh(region, tuple(columns)) if dependence else initial_mesh

        def compute_nodes(values: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
            mesh = latest_mesh.get_or_compute(values.tobytes(), build_mesh)
            batch = dict(zip(columns, arrays, strict=True))
            rule = concatenate_rules(mesh.iter_rules(region, MAX_NODES_PER_SLICE, batch))
            return [rule.rows, *self._to_weights_and_columns(rule)]

        def integrate_batch(batch: Columns) -> tf.Tensor:
            inputs = list(batch.values())
            rows, weights, *tensors = call_python_eagerly(compute_nodes, [param_values, *inputs], dtypes)
            terms = self._evaluate_positional(tensors) * weights
            return tf.math.unsorted_segment_sum(terms, rows, tf.size(inputs[0]))

        batch_size = max(_MAX_NODES_PER_BATCH // initial_mesh.count_nodes_per_slice(region, columns), 1)
        if not tf.executing_eagerly():
            return apply_in_batches(integrate_batch, columns, batch_size, allow_dynamic_loop=True)
        # The nodes of an outer quadrature repeat each slice many times.
        unique_columns, row_indices = find_unique_rows({name: np.asarray(column) for name, column in columns.items()})

        def integrate_rows(rows: Columns) -> tf.Tensor:
            return apply_in_batches(integrate_batch, as_tensors(rows), batch_size)

        if len(columns) > 1 or not self.is_constant:
            return tf.gather(integrate_rows(unique_columns), row_indices)
        ((name, x),) = unique_columns.items()
        integrals = evaluate_sorted_points(
            lambda nodes: np.asarray(integrate_rows({name: nodes})), x, self.mesh.edges[name]
        )
        return as_tensor(integrals[row_indices])

    def get_slice_mesh(self, region: Region, fixed_obs: tuple[str, ...]) -> Mesh:
        """Return a mesh that resolves the slices of `region` at fixed values of `fixed_obs`.

        While a graph is traced, a density with parameters has no values yet. It then gets the latest such mesh.
        """
        key = ("slice mesh", region, fixed_obs)
        if self.is_constant:
            return self._cache.get_or_compute(key, lambda: self._build_slice_mesh(region, fixed_obs))
        latest = self.mesh.cache.get_or_compute(key, lambda: [self.mesh])
        if tf.executing_eagerly():
            latest[0] = self._build_slice_mesh(region, fixed_obs)
        return latest[0]

    def _build_slice_mesh(self, region: Region, fixed_obs: tuple[str, ...]) -> Mesh:
        return build_slice_mesh(self.evaluate_numpy, region, self.mesh, fixed_obs)

    def sample(self, region: Region, count: int, rng: RandomGenerator) -> SampleColumns:
        """Return `count` independent events in `region`."""
        if find_interior_point(region) is None:
            raise ValueError(f"Cannot sample: no part of the phase space lies within the limits {region.bounds}.")
        evaluate = functools.partial(self.evaluate_masked_numpy, region)
        return sample_by_rejection(evaluate, self._get_envelope(region), count, rng)

    def sample_conditional(self, region: Region, columns: Columns, rng: RandomGenerator) -> SampleColumns:
        """Return one draw of the other variables for each row of the arrays `columns`."""
        evaluate = functools.partial(self.evaluate_masked_numpy, region)
        return sample_conditional_by_rejection(evaluate, region, self.mesh, self._get_envelope(region), columns, rng)

    def _get_envelope(self, region: Region) -> Envelope:
        key = ("envelope", region)
        return self._cache_if_constant(key, lambda: Envelope.from_density(self.evaluate_numpy, region, self.mesh))

    def _cache_if_constant[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        return self._cache.get_or_compute(key, compute) if self.is_constant else compute()

    def _get_rule_tensors(
        self, key: Hashable, iter_rules: Callable[[], Iterator[QuadratureRule]]
    ) -> Iterable[tuple[Columns, tf.Tensor]]:
        """Return the nodes and the weights of each of `iter_rules()`, as tensors.

        A density with parameters needs the same rule at every step of a fit, so the mesh caches it under `key`.
        """
        if self.is_constant:
            return map(_to_tensors, iter_rules())
        return self.mesh.cache.get_or_compute(key, lambda: list(map(_to_tensors, iter_rules())))

    # A callback from a graph returns a flat list of arrays, so these two methods convert columns to and from one.

    def _to_weights_and_columns(self, rule: QuadratureRule) -> list[np.ndarray]:
        return [rule.weights, *(rule.columns[name] for name in self.obs)]

    def _evaluate_positional(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        return self(dict(zip(self.obs, tensors, strict=True)))


def _to_tensors(rule: QuadratureRule) -> tuple[Columns, tf.Tensor]:
    return as_tensors(rule.columns), as_tensor(rule.weights)


class FunctionDensity(UnnormalizedDensity):
    """An arbitrary `function` of tensors, with a `mesh` that resolves it."""

    def __init__(self, function: Callable[[Columns], tf.Tensor], mesh: Mesh, is_constant: bool) -> None:
        super().__init__(tuple(mesh.edges), is_constant)
        self._function = function
        self._mesh = mesh

    @property
    def mesh(self) -> Mesh:
        return self._mesh

    def __call__(self, columns: Columns) -> tf.Tensor:
        return self._function({name: columns[name] for name in self.obs})
