"""The geometry of a phase space: a bounding box, constraints and traits."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Array, Columns
from ..numerics.grid import Axis
from .constraints import Constraint, SlicedConstraint, Veto, intersect_masks
from .traits import FoldSymmetry, Trait


@dataclass(frozen=True, eq=False)
class Region:
    """The points in the box of `axes` that satisfy all `constraints`.

    Regions are immutable. Their equality and hash ignore the order of `constraints` and `traits`.
    """

    axes: tuple[Axis, ...]
    constraints: tuple[Constraint, ...] = ()
    traits: tuple[Trait, ...] = ()

    def _get_comparison_key(self) -> tuple[object, ...]:
        return self.axes, frozenset(self.constraints), frozenset(self.traits)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self._get_comparison_key() == other._get_comparison_key()

    def __hash__(self) -> int:
        return hash(self._get_comparison_key())

    def __mul__(self, other: Region) -> Region:
        """Return the Cartesian product with a region in other variables."""
        return Region(self.axes + other.axes, self.constraints + other.constraints, self.traits + other.traits)

    def __and__(self, other: Region) -> Region:
        """Return the intersection with a region in some or all of the variables."""
        return self.clip_to_bounds(other.bounds).add_constraints(*other.constraints)

    @property
    def obs(self) -> tuple[str, ...]:
        """The names of the variables."""
        return tuple(axis.name for axis in self.axes)

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The (lower, upper) limits of the bounding box, by variable."""
        return {axis.name: (axis.lower, axis.upper) for axis in self.axes}

    @property
    def boundary_values(self) -> dict[str, list[float]]:
        """For each variable, its lower and upper limit, followed by those of each veto in that variable alone."""
        values = {axis.name: [axis.lower, axis.upper] for axis in self.axes}
        for constraint in self.constraints:
            if isinstance(constraint, Veto) and len(constraint.obs) == 1 and constraint.obs[0] in values:
                values[constraint.obs[0]] += [constraint.lower, constraint.upper]
        return values

    def get_axis(self, name: str) -> Axis:
        """Return the axis of the variable `name`, or raise ValueError."""
        if name not in self.obs:
            raise ValueError(f"{name!r} is not one of the variables {self.obs}.")
        return self.axes[self.obs.index(name)]

    def get_traits[T](self, trait_type: type[T]) -> list[T]:
        """Return the traits that are instances of `trait_type`."""
        return [trait for trait in self.traits if isinstance(trait, trait_type)]

    def contains(self, columns: Columns) -> Array:
        """Return the mask of the points that lie in the region. `columns` may hold arrays or tensors."""
        masks = []
        for axis in self.axes:
            masks.append(columns[axis.name] >= np.float64(axis.lower))
            masks.append(columns[axis.name] <= np.float64(axis.upper))
        with np.errstate(all="ignore"):  # a constraint need not be defined outside the box
            return intersect_masks(masks + [constraint.contains(columns) for constraint in self.constraints])

    def select_axes(self, obs: Sequence[str]) -> Region:
        """Return the region of the variables `obs`, with the constraints and traits that involve no others."""
        return Region(
            tuple(map(self.get_axis, obs)),
            tuple(constraint for constraint in self.constraints if set(constraint.obs) <= set(obs)),
            tuple(trait for trait in self.traits if set(trait.obs) <= set(obs)),
        )

    def drop_axes(self, obs: Iterable[str]) -> Region:
        """Return `select_axes` of the variables that are not in `obs`."""
        dropped_obs = set(obs)
        return self.select_axes([name for name in self.obs if name not in dropped_obs])

    def slice_at(self, values: Mapping[str, float]) -> Region:
        """Return the region of the remaining variables when those in `values` are fixed."""
        fixed_region = self.select_axes(list(values))
        if not 0 < len(values) < len(self.axes):
            raise ValueError(f"A slice fixes some of the variables {self.obs}, but not all; got {list(values)}.")
        point = {name: np.array([value], float) for name, value in values.items()}
        if not fixed_region.contains(point)[0]:
            raise ValueError(
                f"The slice at {dict(values)} lies outside the phase space {fixed_region.bounds}, or in a veto."
            )

        free_region = self.drop_axes(values)
        fixed_values = tuple((name, float(value)) for name, value in values.items())
        sliced_constraints = []
        for constraint in self.constraints:
            if constraint not in free_region.constraints and constraint not in fixed_region.constraints:
                free_obs = tuple(name for name in constraint.obs if name not in values)
                sliced_constraints.append(SlicedConstraint(free_obs, constraint, fixed_values))
        return free_region.add_constraints(*sliced_constraints)

    def factorize(self, linked_obs: Iterable[Sequence[str]] = ()) -> list[Region]:
        """Return the smallest regions, called blocks, whose product is this region.

        The variables of each group in `linked_obs` stay in one block. Blocks are ordered by their first variable.
        """
        groups = [{name} for name in self.obs]
        for coupled_obs in [*(constraint.obs for constraint in self.constraints), *linked_obs]:
            overlapping_groups = [group for group in groups if group.intersection(coupled_obs)]
            if overlapping_groups:
                groups = [group for group in groups if group not in overlapping_groups]
                groups.append(set().union(*overlapping_groups))
        obs_by_block = [[name for name in self.obs if name in group] for group in groups]
        obs_by_block.sort(key=lambda obs: self.obs.index(obs[0]))
        return [self.select_axes(obs) for obs in obs_by_block]

    def clip_to_bounds(self, bounds: Mapping[str, tuple[float, float]]) -> Region:
        """Return the part of the region within `bounds`, which may omit variables. The result may be empty."""
        axes = []
        for axis in self.axes:
            lower, upper = bounds.get(axis.name, (axis.lower, axis.upper))
            if lower > axis.lower or upper < axis.upper:
                lower, upper = np.clip([lower, upper], axis.lower, axis.upper).tolist()
                axis = replace(axis, lower=lower, upper=upper, periodic=False)
            axes.append(axis)
        return replace(self, axes=tuple(axes))

    def remove_vetoes(self, bounds: Mapping[str, tuple[float, float]] | None = None) -> Region:
        """Return the region without its vetoes, and in the box of `bounds` if that is given. Folds are kept."""
        fold_constraints = [fold.retained_half for fold in self.get_traits(FoldSymmetry)]
        constraints = tuple(
            constraint for constraint in self.constraints if not constraint.is_veto or constraint in fold_constraints
        )
        axes = tuple(Axis(name, *bounds[name]) for name in self.obs) if bounds else self.axes
        return Region(axes, constraints, self.traits)

    def add_constraints(self, *constraints: Constraint) -> Region:
        """Return the region with `constraints` appended, and duplicates removed."""
        return replace(self, constraints=tuple(dict.fromkeys(self.constraints + constraints)))


@dataclass(frozen=True)
class RegionUnion(Constraint):
    """Keeps the points that lie in any of `regions`."""

    regions: tuple[Region, ...]

    def contains(self, columns: Columns) -> Array:
        return functools.reduce(operator.or_, (region.contains(columns) for region in self.regions))

    def classify_side(self, columns: Columns) -> np.ndarray:
        labels = (region.contains(columns) * label for label, region in enumerate(self.regions, start=1))
        return sum(labels, np.zeros(1, int))

    def find_intersections(self, axis: Axis, fixed_columns: Columns) -> np.ndarray:
        intersections = [np.array([region.bounds[axis.name]]) for region in self.regions]
        for region in self.regions:
            for constraint in region.constraints:
                if axis.name in constraint.obs:
                    intersections.append(constraint.find_intersections(axis, fixed_columns))
        line_count = max(len(values) for values in intersections)
        return np.hstack([np.broadcast_to(values, (line_count, values.shape[1])) for values in intersections])
