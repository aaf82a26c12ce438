"""Axes, and regular grids of nodes on them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .arrays import Array, Columns
from .transforms import Identity, SplineTransform, Transform, Warp


@dataclass(frozen=True)
class Axis:
    """A variable and its range in the user's units. Grids and kernels are uniform in the transformed variable."""

    name: str
    lower: float
    upper: float
    periodic: bool = False
    transform: Transform = field(default_factory=Identity)

    @property
    def is_transformed(self) -> bool:
        return not isinstance(self.transform, Identity)

    @cached_property
    def start(self) -> float:
        """The lower limit in the transformed variable."""
        return float(self.transform.forward(np.array([self.lower]))[0])

    @cached_property
    def length(self) -> float:
        """The length of the range in the transformed variable."""
        return float(self.transform.forward(np.array([self.upper]))[0]) - self.start

    @cached_property
    def unwarped(self) -> Axis:
        """The axis to which `with_warp` was applied, or this axis if it has no warp."""
        if isinstance(self.transform, Warp):
            return replace(self, transform=self.transform.inner)
        return self

    def with_warp(self, unit_knots: np.ndarray) -> Axis:
        """Return the axis on which the points with the unit coordinates `unit_knots` are evenly spaced."""
        spacing = SplineTransform.from_knots(0.0, 1.0, self.start + self.length * unit_knots)
        return replace(self, transform=Warp(self.transform, spacing))

    def to_unit_interval(self, x: Array) -> Array:
        """Return the unit coordinates of `x`: the transformed variable, with its range scaled to [0, 1]."""
        return (self.transform.forward(x) - self.start) / self.length

    def from_unit_interval(self, unit_coordinates: np.ndarray) -> np.ndarray:
        """Return the inverse of `to_unit_interval`. Outside [0, 1] it is inf, unless the axis is periodic."""
        if self.periodic:
            unit_coordinates = unit_coordinates % 1
        values = self.transform.inverse(self.start + self.length * np.clip(unit_coordinates, 0, 1))
        is_outside = (unit_coordinates < 0) | (unit_coordinates > 1)
        return np.where(is_outside, np.inf, np.clip(values, self.lower, self.upper))

    def make_nodes(self, node_count: int) -> np.ndarray:
        """Return `node_count` values from `lower` to `upper` that are evenly spaced in the transformed variable."""
        nodes = self.transform.inverse(np.linspace(self.start, self.start + self.length, node_count))
        nodes[[0, -1]] = self.lower, self.upper
        return nodes


@dataclass(frozen=True)
class Grid:
    """Nodes that are evenly spaced in the transformed variables, with both limits included.

    On a periodic axis the last node duplicates the first.
    """

    axes: tuple[Axis, ...]
    shape: tuple[int, ...]

    @property
    def obs(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def start(self) -> np.ndarray:
        """The first node of each axis, in the transformed variable."""
        return np.array([axis.start for axis in self.axes])

    @cached_property
    def spacing(self) -> np.ndarray:
        """The distance between nodes along each axis, in the transformed variable."""
        return np.array([axis.length / (count - 1) for axis, count in zip(self.axes, self.shape, strict=True)])

    @cached_property
    def strides(self) -> np.ndarray:
        """The step of the flat node index along each axis."""
        return np.array([math.prod(self.shape[index + 1 :]) for index in range(len(self.shape))])

    @cached_property
    def nodes(self) -> dict[str, np.ndarray]:
        """The nodes of each axis, in the user's units."""
        return {axis.name: axis.make_nodes(count) for axis, count in zip(self.axes, self.shape, strict=True)}

    @cached_property
    def unit_nodes(self) -> list[np.ndarray]:
        """The nodes of each axis, as unit coordinates of the unwarped axis."""
        unit_nodes = []
        for axis, node_count in zip(self.axes, self.shape, strict=True):
            if axis.unwarped is axis:
                unit_nodes.append(np.linspace(0, 1, node_count))
            else:
                unit_nodes.append(axis.unwarped.to_unit_interval(self.nodes[axis.name]))
        return unit_nodes

    @property
    def is_warped(self) -> bool:
        return any(axis.unwarped is not axis for axis in self.axes)

    @property
    def unwarped(self) -> Grid:
        return Grid(tuple(axis.unwarped for axis in self.axes), self.shape)

    def make_node_columns(self) -> dict[str, np.ndarray]:
        """Return the coordinates of all nodes as columns of shape (size,), in C order."""
        coordinates = np.meshgrid(*self.nodes.values(), indexing="ij")
        return {name: values.ravel() for name, values in zip(self.obs, coordinates, strict=True)}

    def transform_columns(self, columns: Columns) -> list[Array]:
        """Return the transformed variable of each axis at the points `columns`."""
        return [axis.transform.forward(columns[axis.name]) for axis in self.axes]

    def select_axes(self, obs: tuple[str, ...]) -> Grid:
        """Return the grid of the variables `obs`, in that order."""
        indices = [self.obs.index(name) for name in obs]
        return Grid(tuple(self.axes[index] for index in indices), tuple(self.shape[index] for index in indices))
