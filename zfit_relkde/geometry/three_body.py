"""The kinematics of a decay to three daughters a, b and c, in the squared masses of pairs such as "ab"."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, Columns, get_namespace
from ..numerics.grid import Axis
from .constraints import Constraint
from .traits import KinematicBoundary

_DAUGHTERS = "abc"
_PAIRS = ("ab", "ac", "bc")
_MIN_SQUARED_MASS = np.float64(1e-100)  # a pair of massless daughters reaches 0
_MEV2_PER_GEV2 = 1e6


def normalize_pair(pair: str) -> str:
    """Return `pair` with its letters in alphabetical order, or raise ValueError if it names no pair."""
    sorted_pair = "".join(sorted(pair)) if isinstance(pair, str) else None
    if sorted_pair is None or sorted_pair not in _PAIRS:
        raise ValueError(f"A pair is two of the letters a, b and c, such as 'ab', not {pair!r}.")
    return sorted_pair


def get_bachelor(pair: str) -> str:
    """Return the daughter that is not in `pair`."""
    return "".join(daughter for daughter in _DAUGHTERS if daughter not in pair)


def get_crossed_pair(pair: str) -> str:
    """Return the normalized pair that consists of the first daughter of `pair` and the bachelor."""
    return normalize_pair(pair[0] + get_bachelor(pair))


def _get_third_pair(pairs: Sequence[str]) -> str:
    (third_pair,) = set(_PAIRS) - set(pairs)
    return third_pair


@dataclass(frozen=True)
class ThreeBodyDecay:
    """The masses of a mother and of its daughters a, b and c."""

    mother: float
    daughters: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.daughters) != 3:
            raise ValueError(f"A Dalitz plot needs the masses of three daughters, not {self.daughters}.")
        if not all(0 <= mass < math.inf for mass in (self.mother, *self.daughters)):
            raise ValueError(f"Masses must be finite and not negative, not {self.mother} and {self.daughters}.")
        if self.mother <= sum(self.daughters):
            raise ValueError(
                f"Impossible masses: `mother` ({self.mother:g}) must exceed the sum of `daughters` "
                f"({sum(self.daughters):g}). Are all in the same units?"
            )

    @property
    def sum_of_squares(self) -> float:
        """The sum of the squared masses of the three pairs, which is constant over the Dalitz plot."""
        return self.mother**2 + sum(mass**2 for mass in self.daughters)

    def get_daughter_mass(self, daughter: str) -> float:
        """Return the mass of `daughter`, which is "a", "b" or "c"."""
        return self.daughters[_DAUGHTERS.index(daughter)]

    def get_mass_range(self, pair: str) -> tuple[float, float]:
        """Return the kinematic limits of the mass of `pair`."""
        min_mass = sum(map(self.get_daughter_mass, pair))
        max_mass = self.mother - self.get_daughter_mass(get_bachelor(pair))
        return min_mass, max_mass

    def get_squared_mass_range(self, pair: str) -> tuple[float, float]:
        """Return the kinematic limits of the squared mass of `pair`."""
        min_mass, max_mass = self.get_mass_range(pair)
        return min_mass**2, max_mass**2

    def compute_chord_polynomials(self, pair: str, s: Array) -> tuple[Array, Array]:
        """Return `2 s center` and `(2 s half_length)^2` of `compute_chord`.

        Both are polynomials in `s`, and so are defined outside the plot too.
        """
        m1, m2, m3 = (np.float64(self.get_daughter_mass(daughter)) for daughter in pair + get_bachelor(pair))
        mother = np.float64(self.mother)
        scaled_center = (s + (m1**2 - m2**2)) * ((mother**2 - m3**2) - s) + s * (2 * (m1**2 + m3**2))
        discriminant = (s - (m1 + m2) ** 2) * (s - (m1 - m2) ** 2) * (s - (mother - m3) ** 2) * (s - (mother + m3) ** 2)
        return scaled_center, discriminant

    def compute_chord(self, pair: str, s: Array) -> tuple[Array, Array]:
        """Return the center and the half-length of the chord of the plot at the squared mass `s` of `pair`.

        The chord is the allowed range of the squared mass of `get_crossed_pair(pair)`.
        """
        scaled_center, discriminant = self.compute_chord_polynomials(pair, s)
        xp = get_namespace(s)
        denominator = 2 * xp.maximum(s, _MIN_SQUARED_MASS)
        center = scaled_center / denominator
        half_length = xp.sqrt(xp.maximum(discriminant, np.float64(0))) / denominator
        return center, half_length


@dataclass(frozen=True)
class DalitzBoundary(Constraint, KinematicBoundary):
    """The boundary of a Dalitz plot whose variables `obs` are the squared masses of `pairs`."""

    decay: ThreeBodyDecay
    pairs: tuple[str, ...]

    @property
    def third_pair(self) -> str:
        """The pair that is not one of `pairs`."""
        return _get_third_pair(self.pairs)

    def _get_oriented_pair(self, index: int) -> str:
        """Return `pairs[index]`, ordered to begin with the daughter that is in both pairs."""
        other_pair = self.pairs[1 - index]
        return "".join(sorted(self.pairs[index], key=lambda daughter: daughter not in other_pair))

    def contains(self, columns: Columns) -> Array:
        s, t = (columns[name] for name in self.obs)
        scaled_center, discriminant = self.decay.compute_chord_polynomials(self._get_oriented_pair(0), s)
        min_s, max_s = np.array(self.decay.get_squared_mass_range(self.pairs[0]))
        scaled_offset = 2 * s * t - scaled_center
        return (scaled_offset * scaled_offset <= discriminant) & (s >= min_s) & (s <= max_s)

    def find_intersections(self, axis: Axis, fixed_columns: Columns) -> np.ndarray:
        fixed_index = 1 - self.obs.index(axis.name)
        fixed_values = fixed_columns[self.obs[fixed_index]]
        center, half_length = self.decay.compute_chord(self._get_oriented_pair(fixed_index), fixed_values)
        return np.stack([center - half_length, center + half_length], axis=1)

    def compute_squared_masses(self, columns: Columns) -> dict[str, Array]:
        """Return the squared masses of all three pairs at the points `columns`, by pair."""
        return self._complete_squared_masses(self.pairs, [columns[name] for name in self.obs])

    def convert_from_pairs(self, pairs: tuple[str, ...], squared_masses: list[Array]) -> dict[str, Array]:
        """Return the columns of the plot, given the `squared_masses` of any two normalized `pairs`."""
        values_by_pair = self._complete_squared_masses(pairs, squared_masses)
        return {name: values_by_pair[pair] for name, pair in zip(self.obs, self.pairs, strict=True)}

    def _complete_squared_masses(self, pairs: tuple[str, ...], squared_masses: list[Array]) -> dict[str, Array]:
        values_by_pair = dict(zip(pairs, squared_masses, strict=True))
        third_values = np.float64(self.decay.sum_of_squares) - squared_masses[0] - squared_masses[1]
        values_by_pair[_get_third_pair(pairs)] = third_values
        return values_by_pair

    def build_input_error_hypotheses(self, columns: Columns) -> dict[str, Columns]:
        values = np.array([columns[name] for name in self.obs])
        not_squared = "the columns hold masses instead of squared masses"
        corrected_values = {
            not_squared: values**2,
            "the columns are in MeV^2, but the particle masses in GeV": values / _MEV2_PER_GEV2,
            "the columns are in GeV^2, but the particle masses in MeV": values * _MEV2_PER_GEV2,
            f"{not_squared}, and are in MeV while the particle masses are in GeV": values**2 / _MEV2_PER_GEV2,
            f"{not_squared}, and are in GeV while the particle masses are in MeV": values**2 * _MEV2_PER_GEV2,
            "the two columns are swapped": values[::-1],
        }
        hypotheses: dict[str, Columns] = {
            cause: self.convert_from_pairs(self.pairs, list(corrected)) for cause, corrected in corrected_values.items()
        }
        for pairs in itertools.permutations(_PAIRS, 2):
            if set(pairs) != set(self.pairs):
                cause = f"the columns belong to pairs={pairs}, not {self.pairs}"
                hypotheses[cause] = self.convert_from_pairs(pairs, list(values))
        return hypotheses
