"""The phase space of a decay to four bodies, in the variables of Cabibbo and Maksymowicz."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..geometry.constraints import KinematicLimit
from ..geometry.four_vectors import compute_four_body_variables, compute_invariant_mass
from ..geometry.region import Region
from ..numerics.grid import Axis
from .base import PhaseSpace
from .validation import validate_variable_names

if TYPE_CHECKING:
    from ..pdfs.base import Density

_RELATIVE_MASS_TOLERANCE = 0.05


class FourBodyPhaseSpace(PhaseSpace):
    """The decay to daughters a, b, c and d, as the pairs ab and cd.

    The variables are m(ab) and m(cd), not squared; the cosine between a and the direction of ab, in the frame of ab;
    the same for c and cd; and the angle from the normal a x b to the normal c x d about the direction of ab, in the
    mother's frame, from -pi to pi.

    Args:
        obs: The five names, in that order.
        mother: The mother's mass.
        daughters: The masses of a, b, c and d.

    Raises:
        ValueError: If the masses allow no decay.

    Examples:
        >>> rk.FourBodyPhaseSpace(["m1", "m2", "c1", "c2", "phi"], mother=5.28, daughters=[0.14] * 4).mother
        5.28
    """

    _EXTRA_STATE_KEYS = ("masses",)

    def __init__(self, obs: Sequence[str], *, mother: float, daughters: Sequence[float]) -> None:
        ab_mass_name, cd_mass_name, ab_cosine_name, cd_cosine_name, phi_name = validate_variable_names(obs, 5)
        self._masses = (float(mother), *map(float, daughters))
        if len(daughters) != 4 or not (min(daughters) >= 0 and sum(daughters) < mother < math.inf):
            raise ValueError(
                f"A four-body decay needs four masses whose sum is below `mother` ({mother:g}), not {daughters}. "
                "Are all in the same units?"
            )
        ab_threshold = sum(self.daughters[:2])
        cd_threshold = sum(self.daughters[2:])
        axes = (
            Axis(ab_mass_name, ab_threshold, self.mother - cd_threshold),
            Axis(cd_mass_name, cd_threshold, self.mother - ab_threshold),
            Axis(ab_cosine_name, -1.0, 1.0),
            Axis(cd_cosine_name, -1.0, 1.0),
            Axis(phi_name, -math.pi, math.pi, periodic=True),
        )
        mass_sum_limit = KinematicLimit((ab_mass_name, cd_mass_name), self.mother, math.inf, (1.0, 1.0))
        super().__init__(Region(axes, (mass_sum_limit,)))

    @property
    def mother(self) -> float:
        """The mother's mass."""
        return self._masses[0]

    @property
    def daughters(self) -> tuple[float, ...]:
        """The masses of a, b, c and d."""
        return self._masses[1:]

    def flat(self) -> Density:
        """Return the density of pure phase space: the product of the three break-up momenta.

        Returns:
            A PDF, for `FactorisedPDF` with a squared amplitude, or as an `Efficiency`'s `generated`.

        Examples:
            >>> rk.FourBodyPhaseSpace(["m1", "m2", "c1", "c2", "phi"], mother=5.28, daughters=[0.14] * 4).flat().n_obs
            5
        """
        from ..pdfs.building_blocks import FormulaPDF

        ab_mass, cd_mass = (f"`{name}`" for name in self.obs[:2])
        factors = [
            _format_breakup_momentum(self.mother, ab_mass, cd_mass),
            _format_breakup_momentum(ab_mass, *self.daughters[:2]),
            _format_breakup_momentum(cd_mass, *self.daughters[2:]),
        ]
        return FormulaPDF(" * ".join(factors), obs=self, name="PhaseSpace")

    def from_momenta(self, a: ArrayLike, b: ArrayLike, c: ArrayLike, d: ArrayLike) -> dict[str, np.ndarray]:
        """Return the five variables, computed from the daughters' four-momenta in any frame.

        Args:
            a, b, c, d: Each of shape (events, 4), with the components (px, py, pz, E), or (E, px, py, pz).

        Returns:
            The columns by name.

        Raises:
            ValueError: If the invariant mass of the four momenta differs from `mother` by 5% or more in the median.

        Examples:
            >>> space = rk.FourBodyPhaseSpace(["m1", "m2", "c1", "c2", "phi"], mother=4, daughters=[0] * 4)
            >>> momenta = [0.8, 0, 0.6, 1], [-0.8, 0, 0.6, 1], [0, 0.8, -0.6, 1], [0, -0.8, -0.6, 1]
            >>> space.from_momenta(*([row] for row in momenta))["phi"].round(3).tolist()
            [-1.571]
        """
        momenta = _stack_momenta(a, b, c, d)
        median_mass = np.nanmedian(compute_invariant_mass(momenta.sum(axis=0)))
        if not abs(median_mass / self.mother - 1) < _RELATIVE_MASS_TOLERANCE:
            raise ValueError(
                f"The momenta add up to a mass of {median_mass:.5g}, not {self.mother:g}. Are the units the same?"
            )
        return dict(zip(self.obs, compute_four_body_variables(momenta), strict=True))


def _format_breakup_momentum(parent: float | str, first: float | str, second: float | str) -> str:
    """Return the formula of twice the break-up momentum, for the masses of a `parent` and its two daughters."""
    kallen_function = f"({parent}^2 - ({first} + {second})^2) * ({parent}^2 - ({first} - {second})^2)"
    return f"sqrt(max({kallen_function}, 0)) / {parent}"


def _stack_momenta(*daughters: ArrayLike) -> np.ndarray:
    """Return the momenta of `daughters` with shape (daughters, 4, events), and the energy as the first component."""
    momenta = np.array(daughters, float)
    if momenta.ndim != 3 or momenta.shape[2] != 4:
        raise ValueError(f"Each daughter needs an array of shape (events, 4), not {momenta.shape[1:]}.")
    is_energy_first = np.nanmean(momenta[..., 0] - momenta[..., 3]) > 0  # no component exceeds the energy
    if not is_energy_first:
        momenta = np.roll(momenta, 1, axis=2)
    return np.moveaxis(momenta, 2, 1)
