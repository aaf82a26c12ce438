"""Variables that are functions of the two variables of a Dalitz plot, for histograms and figures."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..numerics.arrays import Array, Columns
from ..numerics.grid import Axis
from .ridge_coordinates import LinearCombination, RidgeCoordinate
from .square_map import SquareMap
from .three_body import DalitzBoundary, normalize_pair

_SEGMENTS_PER_LINE = 24
_BISECTION_STEPS = 25
_BOUNDARY_INSET = 1e-9  # as a fraction of the chord
_OUTER_PANEL_COUNT = 128


@dataclass(frozen=True)
class Derived(RidgeCoordinate):
    """A function of a Dalitz plot's variables, accepted wherever a histogram or a figure takes a variable's name.

    Call it with named columns to get its values.
    """

    plot: DalitzBoundary
    name: str
    label: str = field(compare=False)

    @property
    @abstractmethod
    def axis(self) -> Axis:
        """The name and the range of the variable."""

    def contours(self, values: np.ndarray) -> Mapping[str | RidgeCoordinate, np.ndarray]:
        """Return the panel edges, by coordinate, with which a quadrature separates bins whose edges are `values`."""
        outer_range = self.plot.decay.get_squared_mass_range(self.plot.pairs[0])
        return {self: values, self.obs[0]: np.linspace(*outer_range, _OUTER_PANEL_COUNT + 1)}

    def find_intersections(self, levels: np.ndarray, axis: Axis, fixed_columns: Columns) -> np.ndarray:
        """Return the intersections inside the plot, found by bisection in each of a few segments of a line."""
        (fixed_name,) = set(self.obs) - {axis.name}
        fixed_values = fixed_columns[fixed_name]
        chord_ends = self.plot.find_intersections(axis, fixed_columns)
        unit_edges = np.linspace(_BOUNDARY_INSET, 1 - _BOUNDARY_INSET, _SEGMENTS_PER_LINE + 1)
        segment_edges = chord_ends[:, :1] + np.diff(chord_ends) * unit_edges

        edge_columns = {fixed_name: fixed_values[:, None] + 0 * segment_edges, axis.name: segment_edges}
        is_above = self(edge_columns)[..., None] > levels  # (lines, edges, levels)
        line_indices, segment_indices, level_indices = np.nonzero(is_above[:, 1:] != is_above[:, :-1])

        lower = segment_edges[line_indices, segment_indices]
        upper = segment_edges[line_indices, segment_indices + 1]
        is_lower_above = is_above[line_indices, segment_indices, level_indices]
        for _ in range(_BISECTION_STEPS):
            midpoints = (lower + upper) / 2
            midpoint_values = self({fixed_name: fixed_values[line_indices], axis.name: midpoints})
            is_on_lower_side = (midpoint_values > levels[level_indices]) == is_lower_above
            lower = np.where(is_on_lower_side, midpoints, lower)
            upper = np.where(is_on_lower_side, upper, midpoints)

        indices_in_line = np.arange(len(line_indices)) - np.searchsorted(line_indices, line_indices)
        intersections = np.full((len(segment_edges), indices_in_line.max(initial=0) + 1), np.nan)
        intersections[line_indices, indices_in_line] = lower
        return intersections


@dataclass(frozen=True)
class PairMass(Derived):
    """The mass of one pair or, for two `pairs`, the smaller or the larger of their masses."""

    pairs: tuple[str, ...]
    is_squared: bool
    is_larger: bool = False

    @property
    def axis(self) -> Axis:
        exponent = 2 if self.is_squared else 1
        ranges = np.array([self.plot.decay.get_mass_range(pair) for pair in self.pairs]) ** exponent
        return Axis(self.name, *self._reduce_over_pairs(ranges).tolist())

    def _reduce_over_pairs(self, values: Array) -> np.ndarray:
        return np.max(values, axis=0) if self.is_larger else np.min(values, axis=0)

    def __call__(self, columns: Columns) -> Array:
        squared_masses = self.plot.compute_squared_masses({name: np.asarray(columns[name]) for name in self.obs})
        squared_mass = self._reduce_over_pairs([squared_masses[pair] for pair in self.pairs])
        return squared_mass if self.is_squared else np.sqrt(np.maximum(squared_mass, 0))

    def contours(self, values: np.ndarray) -> Mapping[str | RidgeCoordinate, np.ndarray]:
        squared_masses = values if self.is_squared else np.maximum(values, 0) ** 2
        return _compute_mass_contours(self.plot, self.pairs, squared_masses)


def _compute_mass_contours(
    plot: DalitzBoundary, pairs: Sequence[str], squared_masses: np.ndarray
) -> dict[str | RidgeCoordinate, np.ndarray]:
    """Return the panel edges, by coordinate, at which the squared mass of each of `pairs` is in `squared_masses`."""
    edges: dict[str | RidgeCoordinate, np.ndarray] = {
        name: squared_masses for name, pair in zip(plot.obs, plot.pairs, strict=True) if pair in pairs
    }
    if plot.third_pair in pairs:
        edges[LinearCombination(plot.obs)] = np.sort(plot.decay.sum_of_squares - squared_masses)
    return edges


@dataclass(frozen=True)
class SquareVariable(Derived):
    """A square Dalitz variable of `pair`: m' ("mass"), theta' ("angle") or cos(pi theta') ("cosine")."""

    pair: str
    kind: Literal["mass", "angle", "cosine"]

    @property
    def axis(self) -> Axis:
        return Axis(self.name, -1.0 if self.kind == "cosine" else 0.0, 1.0)

    @property
    def _square_map(self) -> SquareMap:
        return SquareMap(("mass", "angle"), self.plot, self.pair)

    def __call__(self, columns: Columns) -> Array:
        square_columns = self._square_map.from_dalitz({name: np.asarray(columns[name]) for name in self.obs})
        if self.kind == "cosine":
            return np.cos(np.pi * square_columns["angle"])
        return square_columns[self.kind]

    def contours(self, values: np.ndarray) -> Mapping[str | RidgeCoordinate, np.ndarray]:
        if self.kind != "mass":
            return super().contours(values)
        pair = normalize_pair(self.pair)
        # The mass decreases with m', so the reversed values give increasing edges.
        plot_columns = self._square_map.to_dalitz({"mass": values[::-1], "angle": 0 * values})
        return _compute_mass_contours(self.plot, [pair], self.plot.compute_squared_masses(plot_columns)[pair])
