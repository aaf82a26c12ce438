"""The mapping between a `Region` and a `zfit.Space`, in both directions."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import tensorflow as tf
import zfit

from ..geometry.constraints import FunctionalLimit, Veto
from ..geometry.region import Region, RegionUnion
from ..geometry.traits import MirrorSymmetry
from ..numerics.arrays import Array
from ..numerics.grid import Axis
from .internals import LimitFunction, create_functional_space, create_union_space, iter_limits

type Bounds = dict[str, tuple[Array, Array]]
"""The lower and the upper limit by variable name, as numbers or as tensors."""

type _Interval = tuple[float, float]


@dataclass(frozen=True)
class RegionLimit:
    """A region as zfit's functional limit. It includes the box, since zfit compares and applies only the function."""

    region: Region

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        columns = tf.unstack(tf.cast(x, tf.float64), len(self.region.axes), axis=-1)
        return self.region.contains(dict(zip(self.region.obs, columns, strict=True)))


class _RegionLabel(str):
    """A variable's label that references its region. Labels are all that zfit passes on to data and to functors."""

    region: Region

    @classmethod
    def from_text(cls, text: str, region: Region) -> Self:
        label = cls(text)
        label.region = region
        return label


# From a region to a space


@functools.lru_cache(maxsize=128)
def to_zfit_space(region: Region, labels: tuple[str, ...]) -> zfit.Space:
    """Return `region` as a product of one space for each independent block, so that zfit can extract a block again."""
    label_by_name = {name: _RegionLabel.from_text(text, region) for name, text in zip(region.obs, labels, strict=True)}
    with tf.init_scope(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # zfit has deprecated unions and functional limits
        blocks = region.factorize()
        # zfit cannot multiply a union of intervals by a functional limit. If one block needs such a limit, all do.
        use_unions = all(map(_is_interval_union, blocks))
        spaces = [
            _create_block_space(block, [label_by_name[name] for name in block.obs], use_unions) for block in blocks
        ]
        return functools.reduce(operator.mul, spaces).with_obs(region.obs)


def _is_interval_union(block: Region) -> bool:
    return len(block.axes) == 1 and all(isinstance(constraint, Veto) for constraint in block.constraints)


def _create_block_space(block: Region, labels: Sequence[str], use_union: bool) -> zfit.Space:
    if use_union or not block.constraints:
        intervals = _find_allowed_intervals(block)
        return create_union_space(zfit.Space(block.obs, *interval, label=labels) for interval in intervals)
    match block.constraints:
        case [FunctionalLimit() as user_limit] if user_limit.obs == block.obs:
            return create_functional_space(block, user_limit.function, labels)
    return create_functional_space(block, RegionLimit(block), labels)


def _find_allowed_intervals(block: Region) -> list[_Interval]:
    """Return the intervals of the one-dimensional `block` that its vetoes allow, in ascending order."""
    (axis,) = block.axes
    veto_edges = [edge for veto in block.constraints for edge in veto.find_intersections(axis, {})[0]]
    edges = np.unique(np.clip([axis.lower, axis.upper, *veto_edges], axis.lower, axis.upper))
    is_allowed = block.contains({axis.name: (edges[1:] + edges[:-1]) / 2})
    return list(zip(edges[:-1][is_allowed].tolist(), edges[1:][is_allowed].tolist(), strict=True))


# From a space to a region


def to_region(space: zfit.Space) -> Region:
    """Return the region of `space`. A variable without limits is unbounded."""
    pieces = list(dict.fromkeys(_convert_piece(piece) for piece in space))
    return pieces[0] if len(pieces) == 1 else _merge_pieces(pieces)


def restore_region_metadata(region: Region, space: zfit.Space) -> tuple[Region, dict[str, str]]:
    """Return `region`, which is `to_region(space)`, with its periods, transforms and traits; and the labels by name.

    zfit has no such metadata, so it is recovered from the labels that `to_zfit_space` attached.
    """
    piece = next(iter(space))
    labels = dict(zip(piece.obs, piece.labels, strict=True))
    axes = []
    traits = list(region.traits)
    for axis in region.axes:
        label = labels[axis.name]
        if isinstance(label, _RegionLabel) and axis.name in label.region.obs:
            original = label.region
            original_axis = original.get_axis(axis.name)
            if original_axis.lower <= axis.lower and axis.upper <= original_axis.upper:
                (axis,) = Region((original_axis,)).clip_to_bounds(region.bounds).axes
            unchanged_obs = {name for name, bounds in original.bounds.items() if region.bounds.get(name) == bounds}
            traits += [trait for trait in original.traits if set(trait.obs) <= unchanged_obs]
        axes.append(axis)
    restored = Region(tuple(axes), region.constraints, tuple(dict.fromkeys(traits)))
    return restored, {name: str(label) for name, label in labels.items()}


def get_symbolic_bounds(space: zfit.Space) -> Bounds | None:
    """Return the bounds of `space` if any is known only when the graph runs, as in `to_binned`; otherwise None."""
    pieces = list(iter(space))  # `list(space)` would call zfit's deprecated `__len__`
    if len(pieces) > 1:
        return None
    bounds, _ = _read_limits(pieces[0])
    is_symbolic = any(tf.is_tensor(limit) for limits in bounds.values() for limit in limits)
    return bounds if is_symbolic else None


def _read_limits(piece: zfit.Space) -> tuple[Bounds, dict[tuple[str, ...], LimitFunction]]:
    """Return the bounds of a space that is not a union, and its limit functions by their variables."""
    bounds: Bounds = dict.fromkeys(piece.obs, (-math.inf, math.inf))
    functions = {}
    for limit in iter_limits(piece):
        lower = _resolve_static_value(limit.lower)[0]
        upper = _resolve_static_value(limit.upper)[0]
        bounds |= {name: (lower[i], upper[i]) for i, name in enumerate(limit.obs) if name in bounds}
        # zfit retains a function of several variables even when it drops some of them from the space.
        if limit.function is not None and set(limit.obs) <= set(bounds):
            functions[limit.obs] = limit.function
    return bounds, functions


def _resolve_static_value(value: Array) -> Array:
    """Return `value` as an array if it is a tensor whose value is known at trace time, and otherwise unchanged."""
    if not tf.is_tensor(value):
        return value
    static_value = tf.get_static_value(value)
    return value if static_value is None else static_value


def _convert_piece(piece: zfit.Space) -> Region:
    """Return the region of a space that is not a union."""
    bounds, functions = _read_limits(piece)
    blocks = [_convert_limit_function(obs, function, bounds) for obs, function in functions.items()]
    unconstrained_obs = [name for name in piece.obs if not any(name in obs for obs in functions)]
    return functools.reduce(operator.mul, blocks, _create_box(unconstrained_obs, bounds)).select_axes(piece.obs)


def _convert_limit_function(obs: tuple[str, ...], function: LimitFunction, bounds: Bounds) -> Region:
    """Return the region in the variables `obs` where `function` is true, within `bounds`."""
    if not (isinstance(function, RegionLimit) and function.region.obs == obs):
        return _create_box(obs, bounds).add_constraints(FunctionalLimit(obs, function))
    block = function.region.clip_to_bounds(bounds)
    if block == function.region:
        return block
    # A smaller box need not be symmetric.
    return replace(block, traits=tuple(trait for trait in block.traits if not isinstance(trait, MirrorSymmetry)))


def _create_box(obs: Sequence[str], bounds: Bounds) -> Region:
    return Region(tuple(Axis(name, float(bounds[name][0]), float(bounds[name][1])) for name in obs))


def _merge_pieces(pieces: list[Region]) -> Region:
    """Return the union of `pieces`. A Cartesian product of intervals becomes vetoes, so that it still factorizes."""
    first = pieces[0]
    intervals = {name: sorted({piece.bounds[name] for piece in pieces}) for name in first.obs}
    axes = tuple(
        replace(axis, lower=intervals[axis.name][0][0], upper=max(upper for _, upper in intervals[axis.name]))
        for axis in first.axes
    )
    have_same_constraints = all(set(piece.constraints) == set(first.constraints) for piece in pieces)
    is_cartesian_product = math.prod(map(len, intervals.values())) == len(pieces)
    if not (have_same_constraints and is_cartesian_product):
        return Region(axes, (RegionUnion(first.obs, tuple(pieces)),))
    vetoes = [Veto((name,), *gap) for name in first.obs for gap in _find_gaps(intervals[name])]
    return replace(first, axes=axes).add_constraints(*vetoes)


def _find_gaps(intervals: Sequence[_Interval]) -> list[_Interval]:
    """Return the gaps between the sorted `intervals`, which may overlap."""
    gap_starts = itertools.accumulate((upper for _, upper in intervals[:-1]), max)
    gap_ends = (lower for lower, _ in intervals[1:])
    return [(start, end) for start, end in zip(gap_starts, gap_ends, strict=True) if start < end]
