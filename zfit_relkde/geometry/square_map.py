"""The map between a Dalitz plot and its square Dalitz plot, as Laura++ defines it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, Columns, get_namespace
from .constraints import Constraint, intersect_masks
from .three_body import DalitzBoundary, get_crossed_pair, normalize_pair
from .traits import KinematicBoundary, Reflection

_PI = np.float64(math.pi)
_COSINE_TOLERANCE = 1e-6
_TINY = np.float64(1e-300)


@dataclass(frozen=True)
class SquareMap(KinematicBoundary):
    """The map between the Dalitz plot `plot` and the unit square of `obs`, which are m' and theta' of `pair`."""

    plot: DalitzBoundary
    pair: str

    @property
    def _pairs(self) -> tuple[str, str]:
        """The pair of m', and the pair whose mass varies with theta'."""
        return normalize_pair(self.pair), get_crossed_pair(self.pair)

    @property
    def _mass_range(self) -> np.ndarray:
        return np.array(self.plot.decay.get_mass_range(self.pair))

    def _compute_pair_mass(self, m_prime: Array) -> Array:
        min_mass, max_mass = self._mass_range
        return (get_namespace(m_prime).cos(m_prime * _PI) + 1) * ((max_mass - min_mass) / 2) + min_mass

    def to_dalitz(self, columns: Columns) -> dict[str, Array]:
        """Return the columns of the Dalitz plot for points on the square."""
        m_prime, theta_prime = (columns[name] for name in self.obs)
        s = self._compute_pair_mass(m_prime) ** 2
        center, half_length = self.plot.decay.compute_chord(self.pair, s)
        t = center - half_length * get_namespace(s).cos(theta_prime * _PI)
        return self.plot.convert_from_pairs(self._pairs, [s, t])

    def from_dalitz(self, columns: Columns) -> dict[str, Array]:
        """Return the columns of the square for points on the Dalitz plot. A forbidden point gives NaN."""
        squared_masses = self.plot.compute_squared_masses(columns)
        s, t = (squared_masses[pair] for pair in self._pairs)
        min_mass, max_mass = self._mass_range
        center, half_length = self.plot.decay.compute_chord(self.pair, s)
        with np.errstate(all="ignore"):
            mass_cosine = 2 * (get_namespace(s).sqrt(s) - min_mass) / (max_mass - min_mass) - 1
            angle_cosine = (center - t) / (half_length + _TINY)
        mass_name, angle_name = self.obs
        return {mass_name: _to_unit_angle(mass_cosine), angle_name: _to_unit_angle(angle_cosine)}

    def compute_jacobian(self, columns: Columns) -> Array:
        """Return the area of the Dalitz plot per area of the square, at points on the square."""
        m_prime, theta_prime = (columns[name] for name in self.obs)
        xp = get_namespace(m_prime)
        min_mass, max_mass = self._mass_range
        mass = self._compute_pair_mass(m_prime)
        _, half_length = self.plot.decay.compute_chord(self.pair, mass**2)
        scale = _PI**2 * (max_mass - min_mass)
        return mass * half_length * xp.sin(m_prime * _PI) * xp.sin(theta_prime * _PI) * scale

    def contains(self, columns: Columns) -> np.ndarray:
        return intersect_masks([(columns[name] >= 0) & (columns[name] <= 1) for name in self.obs])

    def build_input_error_hypotheses(self, columns: Columns) -> dict[str, Columns]:
        plot_columns = {plot_name: columns[name] for plot_name, name in zip(self.plot.obs, self.obs, strict=True)}
        return {
            "the columns hold squared masses, which `from_dalitz` converts": self.from_dalitz(plot_columns),
            "the angles are not divided by pi": {name: columns[name] / _PI for name in self.obs},
        }


def _to_unit_angle(cosine: Array) -> Array:
    """Return arccos(`cosine`) / pi, or NaN where `cosine` lies outside [-1, 1] by more than round-off.

    Round-off must not move an allowed point off the square, and clipping must not move a forbidden point onto it.
    """
    xp = get_namespace(cosine)
    clipped_cosine = xp.where(abs(cosine) < 1 + _COSINE_TOLERANCE, xp.clip(cosine, -1.0, 1.0), np.nan)
    return xp.arccos(clipped_cosine) / _PI


@dataclass(frozen=True)
class ConstraintOnSquare(Constraint):
    """A `constraint` on a Dalitz plot, expressed in the variables of its square."""

    constraint: Constraint
    square_map: SquareMap

    @property
    def is_veto(self) -> bool:
        return self.constraint.is_veto

    def contains(self, columns: Columns) -> Array:
        return self.constraint.contains(self.square_map.to_dalitz(columns))

    def classify_side(self, columns: Columns) -> np.ndarray:
        return self.constraint.classify_side(self.square_map.to_dalitz(columns))


@dataclass(frozen=True)
class ReflectionOnSquare(Reflection):
    """A `reflection` of a Dalitz plot, expressed in the variables of its square."""

    reflection: Reflection
    square_map: SquareMap

    def __call__(self, columns: Columns) -> dict[str, Array]:
        plot_images = self.reflection(self.square_map.to_dalitz(columns))
        return {**columns, **self.square_map.from_dalitz(plot_images)}
