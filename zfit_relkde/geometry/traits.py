"""Traits: the symmetries and kinematic boundaries of a region, which its constraints alone do not express."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Array, Columns
from .constraints import Constraint, Veto


@dataclass(frozen=True)
class Trait:
    """A symmetry or a kinematic boundary in the variables `obs`."""

    obs: tuple[str, ...]


@dataclass(frozen=True)
class KinematicBoundary(Trait, ABC):
    """A boundary outside which no physical event lies, unlike a range or a veto."""

    @abstractmethod
    def contains(self, columns: Columns) -> np.ndarray:
        """Return the mask of the points that are kinematically allowed."""

    @abstractmethod
    def build_input_error_hypotheses(self, columns: Columns) -> dict[str, Columns]:
        """Return `columns` corrected for each common input error, keyed by the description of that error."""


@dataclass(frozen=True)
class Reflection(ABC):
    """An involution of the variables `obs`."""

    obs: tuple[str, ...]

    @abstractmethod
    def __call__(self, columns: Columns) -> dict[str, Array]:
        """Return the images of the points `columns`. Columns that are not in `obs` are passed through."""


class LinearReflection(Reflection):
    """An affine reflection, which maps a `Veto` to another `Veto`."""

    @abstractmethod
    def reflect_veto(self, veto: Veto) -> Veto:
        """Return the image of `veto`."""


class Swap(LinearReflection):
    """Exchanges two variables."""

    def __call__(self, columns: Columns) -> dict[str, Array]:
        first_name, second_name = self.obs
        return {**columns, first_name: columns[second_name], second_name: columns[first_name]}

    def reflect_veto(self, veto: Veto) -> Veto:
        if len(veto.obs) > 1:
            return replace(veto, coefficients=veto.coefficients[::-1])
        return replace(veto, obs=tuple(name for name in self.obs if name not in veto.obs))


class Flip(LinearReflection):
    """Maps one variable on [0, 1] from x to 1 - x."""

    def __call__(self, columns: Columns) -> dict[str, Array]:
        name = self.obs[0]
        return {**columns, name: 1 - columns[name]}

    def reflect_veto(self, veto: Veto) -> Veto:
        return replace(veto, lower=1 - veto.upper, upper=1 - veto.lower)


@dataclass(frozen=True)
class MirrorSymmetry(Trait):
    """Densities are equal at a point and at its image under `reflection`."""

    reflection: LinearReflection


@dataclass(frozen=True)
class FoldSymmetry(Trait):
    """Events outside `retained_half` are replaced by their images under `reflection`."""

    reflection: Reflection
    retained_half: Constraint

    def __call__(self, columns: Columns) -> dict[str, Array]:
        """Return the points `columns`, folded into `retained_half`."""
        is_retained = self.retained_half.contains(columns)
        images = self.reflection(columns)
        return {name: np.where(is_retained, column, images[name]) for name, column in columns.items()}
