"""The Dalitz plot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from ..geometry.constraints import Veto
from ..geometry.derived import Derived, PairMass, SquareVariable
from ..geometry.region import Region
from ..geometry.three_body import DalitzBoundary, ThreeBodyDecay, normalize_pair
from ..geometry.traits import FoldSymmetry, MirrorSymmetry, Swap
from ..numerics.grid import Axis
from .base import PhaseSpace
from .square_dalitz import SquareDalitzPhaseSpace
from .validation import require_overlap, validate_variable_names


class DalitzPhaseSpace(PhaseSpace):
    """The Dalitz plot of a decay to three daughters a, b and c.

    Args:
        obs: The names of the two variables, which are squared masses.
        mother: The mother's mass, in the unit whose square the variables are in.
        daughters: The masses of a, b and c.
        pairs: The pair of daughters that each variable belongs to.
        symmetric: For a plot whose variables swap when two identical daughters do. "fold" keeps the half where the
            first variable is the smaller, and folds events into it. "mirror" keeps the entire plot, and makes every
            density on it symmetric.

    Raises:
        ValueError: If the masses allow no decay, or `symmetric` needs daughters to be identical that are not.

    Examples:
        >>> rk.DalitzPhaseSpace(("s", "t"), mother=5.279, daughters=[0.494] * 3, symmetric="fold").pairs
        ('ab', 'bc')
    """

    _EXTRA_STATE_KEYS = ("boundary", "symmetric")

    def __init__(
        self,
        obs: Sequence[str],
        *,
        mother: float,
        daughters: Sequence[float],
        pairs: Sequence[str] = ("ab", "bc"),
        symmetric: Literal["fold", "mirror"] | None = None,
    ) -> None:
        names = validate_variable_names(obs, 2)
        if isinstance(pairs, str) or len(pairs) != 2 or normalize_pair(pairs[0]) == normalize_pair(pairs[1]):
            raise ValueError(f"`pairs` must be two different pairs, such as ('ab', 'bc'), not {pairs!r}.")
        decay = ThreeBodyDecay(float(mother), tuple(map(float, daughters)))
        self._boundary = DalitzBoundary(names, decay, tuple(map(normalize_pair, pairs)))
        _validate_symmetry(self._boundary, symmetric)
        self._symmetric = symmetric
        super().__init__(_build_region(self._boundary, symmetric))

    @property
    def mother(self) -> float:
        """The mother's mass."""
        return self._boundary.decay.mother

    @property
    def daughters(self) -> tuple[float, ...]:
        """The masses of a, b and c."""
        return self._boundary.decay.daughters

    @property
    def pairs(self) -> tuple[str, ...]:
        """The pair of each variable, with its letters in alphabetical order."""
        return self._boundary.pairs

    @property
    def symmetric(self) -> str | None:
        """The symmetry of the plot: "fold", "mirror" or None."""
        return self._symmetric

    def veto_mass(self, pair: str, lower: float, upper: float) -> DalitzPhaseSpace:
        """Return the plot without `lower < m(pair) < upper`, for any of the three pairs.

        On a symmetric plot the veto holds for both combinations of the identical daughters.

        Args:
            pair: Such as "ac".
            lower, upper: The limits of the vetoed interval. These are masses, not squared masses.

        Returns:
            A new plot.

        Raises:
            ValueError: If the veto removes nothing, or the entire plot.

        Examples:
            >>> dalitz.veto_mass("ab", 0.95, 1.05).inside([[1.0, 1.0]]).tolist()
            [False]
        """
        pair = normalize_pair(pair)
        decay = self._boundary.decay
        require_overlap(f"The veto on the mass (not squared) of {pair!r}", lower, upper, decay.get_mass_range(pair))
        squared_lower = max(float(lower), 0.0) ** 2
        squared_upper = float(upper) ** 2
        if pair not in self.pairs:
            # The third squared mass is a constant minus the sum of the two variables.
            sum_lower = decay.sum_of_squares - squared_upper
            sum_upper = decay.sum_of_squares - squared_lower
            return self._apply_vetoes(Veto(self.obs, sum_lower, sum_upper, (1.0, 1.0)))
        vetoed_obs = self.obs if self._symmetric else (self.obs[self.pairs.index(pair)],)
        return self._apply_vetoes(*(Veto((name,), squared_lower, squared_upper) for name in vetoed_obs))

    def mass(self, pair: str, *, label: str | None = None) -> Derived:
        """Return the mass of any pair, as a variable for histograms and figures.

        Args:
            pair: Such as "ac"; or "min" or "max", for the smaller or the larger of the masses of `pairs`.
            label: The label for the axis of a figure. Default: the name of the variable, in LaTeX.

        Returns:
            A `Derived`, which is accepted instead of a variable's name. Call it with named columns to get its values.

        Examples:
            >>> dalitz.mass("ab")({"m2ab": [1.44], "m2bc": [1.0]}).tolist()
            [1.2]
        """
        return self._create_mass_variable(pair, label, is_squared=False)

    def mass_squared(self, pair: str, *, label: str | None = None) -> Derived:
        """Return the squared mass of any pair, as a variable for histograms and figures.

        Args:
            pair, label: As for `mass`.

        Returns:
            A `Derived`, which is accepted instead of a variable's name.

        Examples:
            >>> rk.to_hist(rk.UniformPDF(obs=dalitz), dalitz.mass_squared("ac")).axes[0].name
            'm2(ac)'
        """
        return self._create_mass_variable(pair, label, is_squared=True)

    def _create_mass_variable(self, pair: str, label: str | None, *, is_squared: bool) -> Derived:
        pairs = self.pairs if pair in ("min", "max") else (normalize_pair(pair),)
        symbol = "m2" if is_squared else "m"
        latex_symbol = "m^2" if is_squared else "m"
        label = label or rf"${latex_symbol}(\mathrm{{{pair}}})$"
        return PairMass(self.obs, self._boundary, f"{symbol}({pair})", label, pairs, is_squared, pair == "max")

    def helicity(self, pair: str, *, label: str | None = None) -> Derived:
        """Return the cosine between a pair's first daughter and the third particle, in the pair's rest frame.

        Args:
            pair: Such as "ab". With "ba" the cosine has the other sign.
            label: As for `mass`.

        Returns:
            A `Derived`, which is accepted instead of a variable's name.

        Examples:
            >>> rk.to_hist(rk.UniformPDF(obs=dalitz), dalitz.helicity("bc"), bins=2).values().round(3).tolist()
            [0.5, 0.5]
        """
        normalize_pair(pair)  # only validates: the order of the letters sets the sign
        label = label or rf"$\cos\theta(\mathrm{{{pair}}})$"
        return SquareVariable(self.obs, self._boundary, f"helicity({pair})", label, pair, "cosine")

    def square(self, obs: Sequence[str], *, pair: str = "ab") -> SquareDalitzPhaseSpace:
        """Return the square Dalitz plot (m', theta') of a pair, with this plot's vetoes and symmetry.

        Args:
            obs: The names of m' and theta'.
            pair: The pair whose mass gives m'.

        Returns:
            A phase space on the unit square.

        Examples:
            >>> dalitz.square(("m", "theta"), pair="bc").pair
            'bc'
        """
        return SquareDalitzPhaseSpace(self, obs, pair=pair)


def _validate_symmetry(boundary: DalitzBoundary, symmetric: str | None) -> None:
    """Raise ValueError unless `symmetric` is a valid option that the masses of the daughters permit."""
    if symmetric not in (None, "fold", "mirror"):
        raise ValueError(f"`symmetric` must be 'fold', 'mirror' or None, not {symmetric!r}.")
    # Exchanging the two daughters of the third pair swaps the variables of the plot.
    exchanged_daughters = tuple(boundary.third_pair)
    first_mass, second_mass = map(boundary.decay.get_daughter_mass, exchanged_daughters)
    if symmetric and first_mass != second_mass:
        raise ValueError(
            f"With pairs={boundary.pairs}, symmetric={symmetric!r} needs daughters {exchanged_daughters} to be "
            f"identical, but the masses are {boundary.decay.daughters}. Each pair must contain one of the two "
            "identical daughters."
        )


def _build_region(boundary: DalitzBoundary, symmetric: str | None) -> Region:
    """Return the region inside `boundary`, with the constraint and the trait that `symmetric` implies."""
    obs = boundary.obs
    ranges = map(boundary.decay.get_squared_mass_range, boundary.pairs)
    axes = tuple(Axis(name, *limits) for name, limits in zip(obs, ranges, strict=True))
    if symmetric == "fold":
        retained_half = Veto(obs, 0.0, math.inf, (1.0, -1.0))
        return Region(axes, (boundary, retained_half), (boundary, FoldSymmetry(obs, Swap(obs), retained_half)))
    if symmetric == "mirror":
        return Region(axes, (boundary,), (boundary, MirrorSymmetry(obs, Swap(obs))))
    return Region(axes, (boundary,), (boundary,))
