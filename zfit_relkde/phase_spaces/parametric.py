"""A phase space with one additional variable, which lies between two functions of the others."""

from __future__ import annotations

import functools
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from ..formula import Formula
from ..geometry.constraints import Bound, BoundsConstraint
from ..geometry.region import Region
from ..integration.mesh import Mesh
from ..integration.quadrature import build_quadrature_rule
from ..numerics.arrays import Array, Columns
from .base import OneDimPhaseSpace, PhaseSpace, as_phase_space
from .validation import require_overlap, validate_variable_names

if TYPE_CHECKING:
    from ..annotations import Obs

_SCAN_PANEL_COUNT = 256
_MAX_SCAN_NODES = 50_000

# The random search for the extrema of the bounds. Radii are fractions of each axis's range.
_SEARCH_STEP_COUNT = 90
_SEARCH_POINTS_PER_STEP = 255
_INITIAL_SEARCH_RADIUS = 0.25
_SEARCH_RADIUS_DECAY = 0.7


class ParametricPhaseSpace(PhaseSpace):
    """The points with `lower(base) <= obs <= upper(base)`. Where `lower` exceeds `upper` there are none.

    Args:
        base: A phase space or `zfit.Space`.
        obs: The new variable's name.
        lower, upper: Each a number, a ROOT formula in the base's variables, or a function that takes one NumPy
            array for each of those variables, in their order.
        limits: The range of the new variable, as Meerkat takes it: a map's nodes span this. Default: the smallest
            range that contains all points.

    Examples:
        >>> round(rk.ParametricPhaseSpace(line, "y", 0, "1 - x").volume, 9)
        0.5
    """

    def __init__(
        self,
        base: Obs,
        obs: str,
        lower: float | str | Callable[..., Array],
        upper: float | str | Callable[..., Array],
        limits: tuple[float, float] | None = None,
    ) -> None:
        base = as_phase_space(base)
        (name,) = validate_variable_names(obs, 1)
        bounds = (_parse_bound(lower, base), _parse_bound(upper, base))
        argument_obs = [variable for variable in base.obs if any(_uses_variable(bound, variable) for bound in bounds)]
        constraint = BoundsConstraint((*(argument_obs or base.obs), name), *bounds)

        extent = _compute_extent(constraint, base.region)
        interval = OneDimPhaseSpace(name, *(extent if limits is None else limits)).region
        require_overlap(f"The range of {name!r}", *interval.bounds[name], extent)

        region = base.region * interval
        is_plain_product = not argument_obs and interval.bounds[name] == extent
        if not is_plain_product:
            region = region.add_constraints(constraint)
        super().__init__(region, base.labels)


def _parse_bound(bound: float | str | Callable[..., Array], base: PhaseSpace) -> Bound:
    """Return the argument `lower` or `upper` as a float, a `Formula` in the variables of `base`, or a function."""
    if isinstance(bound, str):
        formula = Formula(bound)
        formula.validate_variables(base.obs)
        return formula
    if callable(bound):
        return bound
    if not isinstance(bound, Real):
        raise TypeError(f"A limit must be a number, a formula string or a function, not {bound!r}.")
    return float(bound)


def _uses_variable(bound: Bound, variable: str) -> bool:
    """Return whether `bound` may depend on `variable`. A Python function receives all variables."""
    if isinstance(bound, Formula):
        return variable in bound.get_variables([variable])
    return callable(bound)


def _compute_extent(constraint: BoundsConstraint, base: Region) -> tuple[float, float]:
    """Return the minimum and the maximum of the variable that `constraint` bounds, over the region `base`."""
    *argument_obs, name = constraint.obs
    block = next(block for block in base.factorize([argument_obs]) if argument_obs[0] in block.obs)
    mesh = Mesh.make_uniform(block, _SCAN_PANEL_COUNT).coarsen_to(_MAX_SCAN_NODES)
    nodes = build_quadrature_rule(block, mesh).columns
    _validate_bounds(constraint, nodes)

    def evaluate_objective(columns: Columns, *, is_upper: bool) -> np.ndarray:
        lower, upper = constraint.evaluate_bounds(columns)
        is_feasible = block.contains(columns) & (lower <= upper)
        return np.where(is_feasible, upper if is_upper else -lower, -np.inf)

    minimum = -_maximize(functools.partial(evaluate_objective, is_upper=False), block, nodes)
    maximum = _maximize(functools.partial(evaluate_objective, is_upper=True), block, nodes)
    if not np.isfinite([minimum, maximum]).all():
        raise ValueError(f"The limits of {name!r} are not finite at the boundary of `base`.")
    return minimum, maximum


def _validate_bounds(constraint: BoundsConstraint, nodes: Columns) -> None:
    """Raise ValueError unless the bounds are finite at all `nodes`, and enclose an interval at some of them."""
    name = constraint.obs[-1]
    lower, upper = constraint.evaluate_bounds(nodes)
    is_finite = np.isfinite(lower) & np.isfinite(upper)
    if not is_finite.all():
        point = {variable: float(column[is_finite.argmin()]) for variable, column in nodes.items()}
        raise ValueError(f"The limits of {name!r} are not finite at {point}.")
    if not np.any(lower < upper):
        raise ValueError(f"The lower limit of {name!r} is nowhere below its upper limit.")


def _maximize(objective: Callable[[Columns], np.ndarray], region: Region, candidates: Columns) -> float:
    """Return the maximum of `objective` in the box of `region`, by a random search from the best of `candidates`.

    The maximum often lies on the boundary, where gradient methods do not converge to it.
    """
    rng = np.random.default_rng(0)
    dimension_count = len(region.axes)
    for radius in _INITIAL_SEARCH_RADIUS * _SEARCH_RADIUS_DECAY ** np.arange(_SEARCH_STEP_COUNT):
        best_index = objective(candidates).argmax()
        random_steps = rng.uniform(-radius, radius, (dimension_count, _SEARCH_POINTS_PER_STEP))
        steps = np.hstack([np.zeros((dimension_count, 1)), random_steps])  # the zero step retains the best point
        new_candidates = {}
        for axis, axis_steps in zip(region.axes, steps, strict=True):
            values = candidates[axis.name][best_index] + axis_steps * (axis.upper - axis.lower)
            new_candidates[axis.name] = np.clip(values, axis.lower, axis.upper)
        candidates = new_candidates
    return float(objective(candidates).max())
