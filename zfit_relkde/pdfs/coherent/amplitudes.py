"""A user's amplitudes: their parameters, their cached values at fixed points, and their interference matrix."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import tensorflow as tf
import zfit
from numpy.typing import ArrayLike

from ...compat.graphs import disable_graphs
from ...compat.internals import read_parameter_value
from ...compat.parameters import call_and_watch_variables
from ...geometry.region import Region
from ...geometry.traits import MirrorSymmetry
from ...integration.mesh import find_interior_point
from ...numerics.arrays import Array, Columns, concatenate_arrays, get_backend, get_first_column, get_length
from ...utils.cache import LRUCache
from ...utils.memory import require_memory

type Amplitude = Callable[[zfit.Data], tf.Tensor | ArrayLike]

_PROBE_POINT_COUNT = 3
_TABLE_CACHE_SIZE = 4
_MAX_CACHED_TABLE_SIZE = 2**22  # values
_ROW_CACHE_SIZE = 6  # holds the steps of the finite differences in a mass and a width


class AmplitudeSet:
    """The `functions`, by name, on `region`.

    On a mirrored plot, values at n points have the length `image_count * n`: first the points, then their images.

    Attributes:
        params: For each amplitude, the independent parameters that it reads.
    """

    def __init__(self, functions: Mapping[str, Amplitude], region: Region) -> None:
        self.names = tuple(functions)
        self.obs = region.obs
        self.mirrors = region.get_traits(MirrorSymmetry)
        self.image_count = 2 ** len(self.mirrors)
        self._functions = tuple(functions.values())
        self._tables = LRUCache(_TABLE_CACHE_SIZE)
        point = find_interior_point(region) or {}
        data = self.create_data({name: np.full(_PROBE_POINT_COUNT, value) for name, value in point.items()})
        self.params = [self._find_params(index, data) for index in range(len(self))]

    def __len__(self) -> int:
        return len(self.names)

    def _find_params(self, index: int, data: zfit.Data) -> list[zfit.Parameter]:
        # A tf.function reports its variables only while a tape is open.
        with disable_graphs(), tf.GradientTape(watch_accessed_variables=False):
            _, variables = call_and_watch_variables(lambda: self.evaluate(index, data))
        return [variable for variable in variables if isinstance(variable, zfit.Parameter)]

    def create_data(self, columns: Columns) -> zfit.Data:
        """Return the arrays or tensors `columns`, followed by their mirror images, as the amplitudes' argument."""
        columns = {name: columns[name] for name in self.obs}
        for mirror in self.mirrors:
            images = mirror.reflection(columns)
            columns = {name: concatenate_arrays([column, images[name]]) for name, column in columns.items()}
        points = get_backend(*columns.values()).stack(list(columns.values()), axis=1)
        return zfit.Data(points, obs=self.obs, guarantee_limits=True)

    def evaluate(self, index: int, data: zfit.Data) -> tf.Tensor:
        """Return the amplitude `index` as a complex vector."""
        values = self._functions[index](data)
        values = tf.cast(values if tf.is_tensor(values) else np.asarray(values, complex), tf.complex128)
        point_count = get_length(data.value())
        if values.shape.num_elements() == 1:
            return tf.fill([point_count], tf.reshape(values, []))
        if tf.executing_eagerly() and values.shape.num_elements() != point_count:
            raise ValueError(
                f"The amplitude {self.names[index]!r} must return one value for each point, but it returns the shape "
                f"{values.shape} for {point_count} points."
            )
        return tf.reshape(values, [point_count])

    def get_table(self, columns: Columns) -> AmplitudeTable:
        """Return the table at the arrays `columns`. Recent ones are kept, as a fit and its check use the same data."""
        points = np.array([columns[name] for name in self.obs])
        create_table = functools.partial(AmplitudeTable, self, dict(zip(self.obs, points, strict=True)))
        if len(self) * points.shape[1] > _MAX_CACHED_TABLE_SIZE:
            return create_table()
        return self._tables.get_or_compute(hashlib.sha1(points, usedforsecurity=False).digest(), create_table)

    def read_values(self, index: int) -> tuple[float, ...]:
        """Return the current values of the parameters of the amplitude `index`."""
        return tuple(map(read_parameter_value, self.params[index]))

    def average_images(self, values: Array) -> Array:
        """Return the mean of `values` over the images of each point."""
        if self.image_count == 1:
            return values
        rows = get_backend(values).reshape(values, [self.image_count, -1])
        return tf.reduce_mean(rows, axis=0) if tf.is_tensor(rows) else rows.mean(axis=0)


class AmplitudeTable:
    """The `amplitudes` at the arrays `columns`. Each is evaluated again only when its own parameters change."""

    def __init__(self, amplitudes: AmplitudeSet, columns: Columns) -> None:
        self.amplitudes = amplitudes
        self.columns = columns
        shape = (len(amplitudes), amplitudes.image_count * len(get_first_column(columns)))
        require_memory(2 * np.prod(shape, dtype=float), f"A table of {shape[0]} amplitudes", "Use fewer points.")
        self._values = np.empty(shape, complex)
        self._keys: list[Hashable] = [None] * len(amplitudes)
        self._recent_rows = [LRUCache(_ROW_CACHE_SIZE if params else 0) for params in amplitudes.params]

    @functools.cached_property
    def _data(self) -> zfit.Data:
        return self.amplitudes.create_data(self.columns)

    def get_row(self, index: int) -> np.ndarray:
        """Return the amplitude `index` at the current parameter values. A later call may overwrite the result."""
        key = self.amplitudes.read_values(index)
        if key != self._keys[index]:
            self._values[index] = self._recent_rows[index].get_or_compute(key, lambda: self._evaluate(index))
            self._keys[index] = key
        return self._values[index]

    def get_values(self) -> np.ndarray:
        """Return all rows, as `get_row` does."""
        for index in range(len(self.amplitudes)):
            self.get_row(index)
        return self._values

    def _evaluate(self, index: int) -> np.ndarray:
        with disable_graphs():
            return np.asarray(self.amplitudes.evaluate(index, self._data))


class InterferenceMatrix:
    """The sum of `weights * A_j * conj(A_k)` over the points of `table`."""

    def __init__(self, table: AmplitudeTable, weights: np.ndarray) -> None:
        amplitudes = table.amplitudes
        self._table = table
        self._weights = np.tile(weights / amplitudes.image_count, amplitudes.image_count)
        self._state: tuple[Sequence[Hashable], np.ndarray] = (
            [None] * len(amplitudes),
            np.zeros((len(amplitudes),) * 2, complex),
        )

    def compute(self) -> np.ndarray:
        """Return the matrix at the current parameter values. Only the rows and columns that changed are computed."""
        last_keys, matrix = self._state
        keys = [self._table.amplitudes.read_values(index) for index in range(len(matrix))]
        changed = [index for index, key in enumerate(keys) if key != last_keys[index]]
        if changed:
            values = self._table.get_values()
            weighted = values[changed]
            weighted *= self._weights
            columns = values @ np.conj(weighted, out=weighted).T
            matrix = matrix.copy()
            matrix[:, changed] = columns
            matrix[changed] = columns.conj().T
            self._state = (keys, matrix)
        return matrix
