"""The square Dalitz plot, as Laura++ defines it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..data.blocks import extract_columns
from ..geometry.constraints import Veto
from ..geometry.derived import Derived, SquareVariable
from ..geometry.region import Region
from ..geometry.square_map import ConstraintOnSquare, ReflectionOnSquare, SquareMap
from ..geometry.three_body import normalize_pair
from ..geometry.traits import Flip, FoldSymmetry, MirrorSymmetry
from ..numerics.arrays import Array, Columns, get_namespace
from ..numerics.grid import Axis
from .base import PhaseSpace
from .validation import validate_variable_names

if TYPE_CHECKING:
    from ..annotations import Points
    from .dalitz import DalitzPhaseSpace


class SquareDalitzPhaseSpace(PhaseSpace):
    """A Dalitz plot mapped to the unit square. `DalitzPhaseSpace.square` creates it.

    For the pair "ab", m' = acos(2 (m_ab - min) / (max - min) - 1) / pi, and theta' is the angle between a and c in
    the rest frame of ab, divided by pi. The order of the letters matters: for "ba" the angle is between b and c.

    Args:
        dalitz: The plot.
        obs, pair: As for `DalitzPhaseSpace.square`.

    Examples:
        >>> rk.SquareDalitzPhaseSpace(dalitz, ("m", "theta")) == square
        True
    """

    _EXTRA_STATE_KEYS = ("dalitz", "map")

    def __init__(self, dalitz: DalitzPhaseSpace, obs: Sequence[str], *, pair: str = "ab") -> None:
        names = validate_variable_names(obs, 2)
        self._dalitz = dalitz
        self._map = SquareMap(names, dalitz._boundary, pair)
        super().__init__(_build_region(dalitz, self._map))

    @property
    def dalitz(self) -> DalitzPhaseSpace:
        """The Dalitz plot that is mapped to this square."""
        return self._dalitz

    @property
    def pair(self) -> str:
        """The pair whose mass gives m'."""
        return self._map.pair

    @property
    def derived_variables(self) -> list[Derived]:
        """m' and theta' as functions of the variables of `dalitz`."""
        plot = self._map.plot
        mass_name, angle_name = self.obs
        return [
            SquareVariable(plot.obs, plot, mass_name, self._labels[mass_name], self.pair, "mass"),
            SquareVariable(plot.obs, plot, angle_name, self._labels[angle_name], self.pair, "angle"),
        ]

    def to_dalitz(self, points: Points) -> Array:
        """Return the squared masses of points on the square, with shape (n, 2).

        Args:
            points: Columns are matched by name, or by position in a plain array or tensor.

        Returns:
            An array, or a tensor for a tensor.

        Examples:
            >>> dalitz.inside(square.to_dalitz([[0.5, 0.5]])).tolist()
            [True]
        """
        return _stack_columns(self._map.to_dalitz(extract_columns(points, self.region)))

    def from_dalitz(self, points: Points) -> Array:
        """Return (m', theta') of points on the Dalitz plot, with shape (n, 2). A forbidden point gives NaN.

        Args:
            points: Columns are matched by name, or by position in a plain array or tensor.

        Returns:
            An array, or a tensor for a tensor.

        Examples:
            >>> square.from_dalitz(square.to_dalitz([[0.3, 0.6]])).round(9).tolist()
            [[0.3, 0.6]]
        """
        return _stack_columns(self._map.from_dalitz(extract_columns(points, self._dalitz.region)))

    def jacobian(self, points: Points) -> Array:
        """Return the area of the Dalitz plot per area of the square, at points on the square.

        Args:
            points: Columns are matched by name, or by position in a plain array or tensor.

        Returns:
            One value for each point.

        Examples:
            >>> points = (np.mgrid[:100, :100].reshape(2, -1).T + 0.5) / 100
            >>> round(float(square.jacobian(points).mean()), 3), round(dalitz.volume, 3)
            (3.143, 3.143)
        """
        return self._map.compute_jacobian(extract_columns(points, self.region))


def _stack_columns(columns: Columns) -> Array:
    return get_namespace(*columns.values()).stack(list(columns.values()), axis=1)


def _build_region(dalitz: DalitzPhaseSpace, square_map: SquareMap) -> Region:
    """Return the unit square of `square_map`, with the images of the vetoes and of the symmetry of `dalitz`."""
    obs = square_map.obs
    angle_obs = obs[1:]
    # If `pair` consists of the two identical daughters, their exchange maps theta' to 1 - theta'.
    identical_pair = square_map.plot.third_pair
    symmetry_flips_angle = normalize_pair(square_map.pair) == identical_pair

    region = Region(tuple(Axis(name, 0.0, 1.0) for name in obs), traits=(square_map,))
    plot_constraints = [constraint for constraint in dalitz.region.constraints if constraint != square_map.plot]

    if dalitz.symmetric == "mirror":
        if not symmetry_flips_angle:
            raise ValueError(f"The square of a mirrored plot needs pair={identical_pair!r}.")
        region = replace(region, traits=(square_map, MirrorSymmetry(angle_obs, Flip(angle_obs))))

    for plot_fold in dalitz.region.get_traits(FoldSymmetry):
        retained_half = ConstraintOnSquare(obs, plot_fold.retained_half, square_map)
        if symmetry_flips_angle:
            plot_constraints.remove(plot_fold.retained_half)
            region, fold = _fold_angle(region, retained_half)
        else:
            fold = FoldSymmetry(obs, ReflectionOnSquare(obs, plot_fold.reflection, square_map), retained_half)
        region = replace(region, traits=(square_map, fold))

    return region.add_constraints(*(ConstraintOnSquare(obs, constraint, square_map) for constraint in plot_constraints))


def _fold_angle(region: Region, retained_half: ConstraintOnSquare) -> tuple[Region, FoldSymmetry]:
    """Return `region` clipped to the half of theta' that `retained_half` contains, and the fold into that half."""
    mass_name, angle_name = region.obs
    angle_obs = (angle_name,)
    point_in_lower_half = {mass_name: np.array([0.5]), angle_name: np.array([0.25])}
    if retained_half.contains(point_in_lower_half)[0]:
        retained_range = (0.0, 0.5)
        veto = Veto(angle_obs, 0.5, math.inf)
    else:
        retained_range = (0.5, 1.0)
        veto = Veto(angle_obs, -math.inf, 0.5)
    return region.clip_to_bounds({angle_name: retained_range}), FoldSymmetry(angle_obs, Flip(angle_obs), veto)
