"""The squared sum of amplitudes times other densities, as tensors and for zfit's graphs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ...compat.graphs import can_call_python, is_any_tape_open
from ...compat.tracing import call_python_eagerly, can_be_differentiated
from ...geometry.region import Region
from ...integration.mesh import Mesh, find_interior_point
from ...integration.quasi_monte_carlo import SobolMesh
from ...integration.rejection import SampleColumns
from ...numerics.arrays import Columns, RandomGenerator, apply_in_batches, as_tensor, as_tensors
from ..unnormalized.adaptive_mesh import compute_nodes_at_run_time
from ..unnormalized.adaptive_quadrature import MIN_DENSITY
from ..unnormalized.base import UnnormalizedDensity
from .amplitudes import AmplitudeSet, AmplitudeTable
from .importance import MappedSampler
from .quadrature import BATCH_SIZE, CoherentQuadrature, Nodes, evaluate_factors


class CoherentDensity(UnnormalizedDensity):
    """`|sum_k c_k A_k|^2` times `factors`, with the couplings c from `get_couplings()`.

    An amplitude is *live* if it is part of the graph or of the tape, for the derivatives in its parameters. All others
    come from tables.
    """

    def __init__(
        self,
        obs: tuple[str, ...],
        amplitudes: AmplitudeSet,
        get_couplings: Callable[[], tf.Tensor],
        factors: Sequence[UnnormalizedDensity],
        quadrature: CoherentQuadrature,
        is_constant: bool,
    ) -> None:
        super().__init__(obs, is_constant)
        self._amplitudes = amplitudes
        self._get_couplings = get_couplings
        self.factors = factors
        self._quadrature = quadrature

    @property
    def mesh(self) -> Mesh:
        return self._quadrature.mesh

    def as_constant(self) -> CoherentDensity:
        return CoherentDensity(self.obs, self._amplitudes, self._get_couplings, self.factors, self._quadrature, True)

    def __call__(self, columns: Columns) -> tf.Tensor:
        tensors = as_tensors({name: columns[name] for name in self.obs})
        if not can_call_python() or can_be_differentiated(list(tensors.values())):
            return self._evaluate(tensors, None, range(len(self._amplitudes)))
        if tf.executing_eagerly():
            arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
            return tf.constant(self._evaluate_table(self._amplitudes.get_table(arrays), arrays))
        return self._call_with_live_rows(lambda live: self._evaluate(tensors, self._look_up(tensors, live), live))

    def evaluate_numpy(self, columns: Columns) -> np.ndarray:
        return apply_in_batches(
            lambda batch: self._evaluate_table(AmplitudeTable(self._amplitudes, batch), batch), columns, BATCH_SIZE
        )

    def _evaluate_table(self, table: AmplitudeTable, columns: Columns) -> np.ndarray:
        couplings = self._get_couplings().numpy()
        total = sum(couplings[index] * table.get_row(index) for index in np.flatnonzero(couplings).tolist())
        squares = self._amplitudes.average_images(total.real**2 + total.imag**2) if couplings.any() else 0.0
        return squares * evaluate_factors(self.factors, columns) + MIN_DENSITY

    def _evaluate(self, columns: Columns, table_values: tf.Tensor | None, live: Sequence[int]) -> tf.Tensor:
        """Return the density from the amplitudes `live`, and from the flattened `table_values` of the others."""
        amplitudes = self._amplitudes
        couplings = self._get_couplings()
        data = amplitudes.create_data(columns) if live else None
        total = sum(couplings[index] * amplitudes.evaluate(index, data) for index in live)
        if tabulated := self._get_tabulated(live):
            rows = tf.reshape(table_values, [len(tabulated), -1])
            total += tf.reduce_sum(tf.gather(couplings, tabulated)[:, None] * rows, axis=0)
        squares = amplitudes.average_images(tf.math.real(total) ** 2 + tf.math.imag(total) ** 2)
        values = math.prod((factor(columns) for factor in self.factors), start=squares)
        return tf.ensure_shape(values, columns[self.obs[0]].shape) + MIN_DENSITY

    def _get_tabulated(self, live: Sequence[int]) -> list[int]:
        return [index for index in range(len(self._amplitudes)) if index not in live]

    def _read_table(self, table: AmplitudeTable, live: Sequence[int]) -> np.ndarray:
        """Return a flat copy of the rows of `table` that are not `live`."""
        return np.ravel([table.get_row(index) for index in self._get_tabulated(live)])

    def _get_param_tensors(self) -> list[tf.Tensor]:
        """Return the inputs that make a callback run whenever the parameters of an amplitude change."""
        return [param.value() for params in self._amplitudes.params for param in params]

    def _look_up(self, columns: Columns, live: Sequence[int]) -> tf.Tensor:
        """Return `_read_table` at `columns`, from a table that the graph keeps until they change."""
        last_table: AmplitudeTable | None = None

        def read_table(*arrays: np.ndarray) -> list[np.ndarray]:
            nonlocal last_table
            table = last_table  # read once, as another thread may replace it
            points = dict(zip(columns, arrays, strict=False))
            if table is None or not all(np.array_equal(points[name], old) for name, old in table.columns.items()):
                table = last_table = self._amplitudes.get_table(points)
            return [self._read_table(table, live)]

        (values,) = call_python_eagerly(read_table, [*columns.values(), *self._get_param_tensors()], [np.complex128])
        return values

    def _call_with_live_rows(self, function: Callable[[Sequence[int]], tf.Tensor]) -> tf.Tensor:
        """Return `function(live)`, for the amplitudes `live` that need derivatives."""
        all_params = self._amplitudes.params
        parametric = [index for index, params in enumerate(all_params) if params]
        if tf.executing_eagerly() or not can_call_python():
            return function(parametric if is_any_tape_open() or not can_call_python() else [])

        def find_floating() -> list[int]:
            return [index for index in parametric if any(param.floating for param in all_params[index])]

        floating = find_floating()
        if floating == parametric:
            return function(floating)
        # zfit keeps its graphs when a fixed parameter is released.
        (is_valid,) = call_python_eagerly(
            lambda *_: [[set(find_floating()) <= set(floating)]], self._get_param_tensors(), [bool]
        )
        return tf.cond(is_valid[0], lambda: function(floating), lambda: function(parametric))

    def _integrate(self, region: Region) -> tf.Tensor:
        return self.integrate_on_nodes(functools.partial(self._quadrature.get_nodes, region))

    def integrate_on_nodes(self, get_nodes: Callable[[], Nodes]) -> tf.Tensor:
        """Return the sum over `get_nodes()`, which a graph calls when it runs if the nodes depend on parameters."""
        return self._call_with_live_rows(functools.partial(self._integrate_with_live_rows, get_nodes))

    def _integrate_with_live_rows(self, get_nodes: Callable[[], Nodes], live: Sequence[int]) -> tf.Tensor:
        def read_matrix() -> list[np.ndarray]:
            return [get_nodes().get_matrix(self.factors).compute().ravel()]

        def contract_matrix(matrix: tf.Tensor) -> tf.Tensor:
            couplings = self._get_couplings()
            products = tf.reshape(couplings[:, None] * tf.math.conj(couplings), [-1])
            return tf.reduce_sum(tf.math.real(products * matrix))

        def read_nodes() -> list[np.ndarray]:
            nodes = get_nodes()
            return [self._read_table(nodes.table, live), nodes.volumes, *(nodes.columns[name] for name in self.obs)]

        def sum_over_nodes(table_values: tf.Tensor, volumes: tf.Tensor, *tensors: tf.Tensor) -> tf.Tensor:
            columns = dict(zip(self.obs, tensors, strict=True))
            return tf.reduce_sum(self._evaluate(columns, table_values, live) * volumes)

        if not live and all(factor.is_constant for factor in self.factors):
            return self._reduce_arrays(read_matrix, [np.complex128], contract_matrix)
        return self._reduce_arrays(read_nodes, [np.complex128] + [np.float64] * (1 + len(self.obs)), sum_over_nodes)

    def _reduce_arrays(
        self, read: Callable[[], list[np.ndarray]], dtypes: Sequence[type], reduce: Callable[..., tf.Tensor]
    ) -> tf.Tensor:
        """Return `reduce` of the arrays `read()` as tensors, or NaN where a graph finds no accurate mesh."""
        adaptive_mesh = self._quadrature.adaptive_mesh
        if adaptive_mesh is None or not can_call_python():
            with tf.init_scope():
                tensors = [as_tensor(np.asarray(array, dtype)) for array, dtype in zip(read(), dtypes, strict=True)]
            return reduce(*tensors)
        tensors, nan_flag = compute_nodes_at_run_time(read, adaptive_mesh.params, dtypes)
        return tf.cond(tf.math.is_nan(nan_flag), lambda: nan_flag, lambda: reduce(*tensors))

    def sample(self, region: Region, count: int, rng: RandomGenerator) -> SampleColumns:
        mesh = self.mesh
        if not isinstance(mesh, SobolMesh) or find_interior_point(region) is None:
            return super().sample(region, count, rng)
        evaluate = functools.partial(self.evaluate_masked_numpy, region)
        create_sampler = functools.partial(MappedSampler, evaluate, region, mesh.importance_edges)
        return self._cache_if_constant(("sampler", region), create_sampler).draw(count, rng)
