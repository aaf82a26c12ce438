"""The bases on which a template is tabulated, selected so that they resolve it."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import scipy

from ...numerics.grid import Axis, Grid
from ...numerics.knots import (
    MIN_SPACING_MARGIN,
    SPLINE_TEST_NODES,
    Accuracy,
    LineScan,
    select_lagrange_edges,
    select_spline_knots,
)
from ...numerics.piecewise_basis import PiecewiseBasis, build_cubic_spline_basis, build_lagrange_basis
from ...numerics.smearing import DiffusionModes, compute_diffusion_modes, compute_fourier_modes
from ...utils.cache import LRUCache
from .probing import Tails, TemplateProbe, get_min_spacing

MAX_PRECISE_DIMENSION = 3
"""A table has a relative error of 1e-3 in up to this many variables. In more, a large one has 1e-2."""

# The arguments are the tolerance, the neighbor and the mean fraction, the growth, and the panel count.
_EXACT_UNSMEARED_1D = Accuracy(1e-5, 0.1, 1e-40, 0.3, 128)
_ESTIMATED_UNSMEARED_1D = Accuracy(1e-4, 0.1, 1e-4, 0.3, 128)
_EXACT_1D = Accuracy(2e-4, 0.1, 1e-4, 0.08, 128)
_ESTIMATED_1D = Accuracy(5e-4, 0.3, 0.02, 0.1, 128)
_EXACT_2D_OR_3D = Accuracy(4e-4, 0.1, 0.01, 0.15, 24)
_ESTIMATED_2D_OR_3D = Accuracy(5e-4, 0.3, 0.1, 0.15, 24)
_HIGH_DIM = Accuracy(2.5e-3, 0.3, 0.1, 0.3, 16, panels_per_width=1.2)

_LINEAR_NODES = np.array([0.0, 1.0])
_CUBIC_NODES = (np.array([-1, -(0.2**0.5), 0.2**0.5, 1]) + 1) / 2  # Gauss-Lobatto
_MAX_UNRESOLVED_PROBABILITY = 1e-3
_RECHECK_MARGIN = 2  # on the errors at other values of the template's parameters

_MAX_KNOT_COUNT = 1500
_MAX_KNOT_RATIO_FOR_ANY_WIDTH = 5  # to the smallest count
_MAX_UNIFORM_KNOT_COUNT = 2**18
# From this count on, uniform knots are faster than adaptive ones, unless they are more by the factor below.
_MIN_KNOT_COUNT_FOR_FFT = 500
_MAX_KNOT_RATIO_FOR_FFT = 10
_MAX_LAGRANGE_PANEL_COUNT = 4096
_MAX_PRECISE_TABLE_SIZE_HIGH_DIM = 1_000_000


class TableTooLargeError(ValueError):
    """A template cannot be resolved by a table of the allowed size."""


@dataclass(frozen=True, eq=False)
class AxisLayout:
    """The basis along one `axis`: cubic B-splines if the variable is moved, and otherwise a Lagrange basis.

    Attributes:
        unit_nodes: The points of a panel on which its error is estimated. A Lagrange basis interpolates at them.
        min_spacing: Panels of this width need not resolve the template, because the smearing is wider.
        min_width: The smallest standard deviation of the smearing for which the table is accurate.
        modes: Those of a smeared spline.
        inverse_gram_matrix: That of an unsmeared spline.
    """

    axis: Axis
    basis: PiecewiseBasis
    unit_nodes: np.ndarray
    min_spacing: float
    min_width: float = 0.0
    modes: DiffusionModes | None = None
    inverse_gram_matrix: np.ndarray | None = None

    @property
    def is_spline(self) -> bool:
        return self.modes is not None or self.inverse_gram_matrix is not None

    @property
    def is_finest(self) -> np.ndarray:
        """The mask of the panels that have `min_spacing`."""
        return np.diff(self.basis.edges) < MIN_SPACING_MARGIN * self.min_spacing


@dataclass(frozen=True, eq=False)
class Layout:
    """The bases along all `axes` of a template, the `accuracy` that they have, and a `cache` of what they determine."""

    axes: tuple[AxisLayout, ...]
    accuracy: Accuracy
    cache: LRUCache = field(default_factory=lambda: LRUCache(4), repr=False)

    def supports(self, widths: Mapping[str, float]) -> bool:
        """Return whether the table is accurate for a smearing with the standard deviations `widths`."""
        return all(abs(widths.get(layout.axis.name, 0)) >= layout.min_width for layout in self.axes)

    def resolves(self, probe: TemplateProbe, tails: Tails) -> bool:
        """Return whether the bases still resolve a template whose parameters have changed."""
        for layout in self.axes:
            scan = probe.scan_axis(layout.axis.name, tails)
            errors = scan.estimate_errors(layout.basis.edges, layout.unit_nodes, self.accuracy).relative
            if np.any((errors > _RECHECK_MARGIN) & ~layout.is_finest):
                return False
        return True


def list_accuracies(dimension_count: int, is_smeared: bool, is_estimated: bool) -> list[Accuracy]:
    """Return the target accuracies, the preferred one first. An estimate's are lower in its noisy tails."""
    if dimension_count == 1 and is_smeared:
        return [_ESTIMATED_1D if is_estimated else _EXACT_1D]
    if dimension_count == 1:
        return [_ESTIMATED_UNSMEARED_1D if is_estimated else _EXACT_UNSMEARED_1D]
    precise = _ESTIMATED_2D_OR_3D if is_estimated else _EXACT_2D_OR_3D
    if dimension_count <= MAX_PRECISE_DIMENSION:
        return [precise]
    return [precise._replace(max_table_size=_MAX_PRECISE_TABLE_SIZE_HIGH_DIM), _HIGH_DIM]


def build_layout(
    probe: TemplateProbe,
    grid: Grid | None,
    tails: Tails,
    moved_obs: Collection[str],
    min_widths: Mapping[str, float],
    can_narrow: bool,
    accuracy: Accuracy,
) -> Layout:
    """Return bases that resolve a template, after any smearing with at least the standard deviations `min_widths`.

    `grid` holds the nodes between which the template is linear, if it has any. If the smearing `can_narrow`, the
    bases serve any width where that takes few knots.

    Raises:
        TableTooLargeError: If no table of the allowed size has `accuracy`.
    """
    layouts = []
    for axis in probe.region.axes:
        scan = probe.scan_axis(axis.name, tails)
        if axis.name in min_widths:
            layouts.append(_build_smeared_layout(scan, axis, accuracy, min_widths[axis.name], can_narrow))
        elif axis.name in moved_obs:
            layouts.append(_build_moved_layout(scan, axis, accuracy._replace(is_bounded=True)))
        else:
            layouts.append(_build_fixed_layout(scan, axis, accuracy, grid))
        sizes = {layout.axis.name: int(layout.basis.size) for layout in layouts}
        if math.prod(sizes.values()) > accuracy.max_table_size:
            raise TableTooLargeError(
                f"its table needs at least {sizes} nodes, and may have {accuracy.max_table_size:,} in all"
            )
    return Layout(tuple(layouts), accuracy)


def _get_padding(axis: Axis) -> float:
    return 0.0 if axis.periodic else axis.upper - axis.lower


def _create_size_error(axis: Axis, max_count: int) -> TableTooLargeError:
    return TableTooLargeError(f"its table needs more than {max_count:,} panels along {axis.name!r}")


def _build_fixed_layout(scan: LineScan, axis: Axis, accuracy: Accuracy, grid: Grid | None) -> AxisLayout:
    unit_nodes = _CUBIC_NODES if grid is None else _LINEAR_NODES
    initial_edges = (
        axis.make_nodes(3) if grid is None else np.unique(grid.nodes[axis.name].clip(axis.lower, axis.upper))
    )
    spacing = get_min_spacing(axis)
    edges = select_lagrange_edges(scan, initial_edges, unit_nodes, accuracy, spacing, _MAX_LAGRANGE_PANEL_COUNT)
    if edges is None:
        raise _create_size_error(axis, _MAX_LAGRANGE_PANEL_COUNT)
    return AxisLayout(axis, build_lagrange_basis(edges, unit_nodes), unit_nodes, spacing)


def _build_moved_layout(scan: LineScan, axis: Axis, accuracy: Accuracy) -> AxisLayout:
    spacing = get_min_spacing(axis)
    selection = select_spline_knots(
        scan, (axis.lower, axis.upper), _get_padding(axis), accuracy, spacing, _MAX_KNOT_COUNT
    )
    if selection is None:
        raise _create_size_error(axis, _MAX_KNOT_COUNT)
    knots, _ = selection
    basis = build_cubic_spline_basis(knots, axis.periodic)
    inverse = scipy.sparse.linalg.splu(basis.build_gram_matrix()).solve(np.eye(basis.size))
    return AxisLayout(axis, basis, SPLINE_TEST_NODES, spacing, inverse_gram_matrix=inverse)


def _build_smeared_layout(
    scan: LineScan, axis: Axis, accuracy: Accuracy, min_width: float, can_narrow: bool
) -> AxisLayout:
    padding = _get_padding(axis)
    select_knots = functools.partial(select_spline_knots, scan, (axis.lower, axis.upper), padding, accuracy)
    spacing = get_min_spacing(axis)
    selection = select_knots(spacing, _MAX_KNOT_RATIO_FOR_ANY_WIDTH * accuracy.panel_count) if can_narrow else None
    if selection is None:
        spacing = max(min_width / accuracy.panels_per_width, spacing)
        selection = select_knots(spacing, _MAX_KNOT_COUNT)
    else:
        min_width = 0.0

    uniform_count = (axis.upper - axis.lower + 2 * padding) / spacing
    if selection is not None:
        knots, _ = selection
        if len(knots) < _MIN_KNOT_COUNT_FOR_FFT or uniform_count > _MAX_KNOT_RATIO_FOR_FFT * len(knots):
            basis = build_cubic_spline_basis(knots, axis.periodic)
            min_width = min_width if np.diff(knots).min() < MIN_SPACING_MARGIN * spacing else 0.0
            return AxisLayout(axis, basis, SPLINE_TEST_NODES, spacing, min_width, modes=compute_diffusion_modes(basis))

    count = scipy.fft.next_fast_len(math.ceil(min(uniform_count, _MAX_UNIFORM_KNOT_COUNT)), real=True)
    knots = np.linspace(axis.lower - padding, axis.upper + padding, count + 1)
    if uniform_count > count:
        _require_only_steps_unresolved(scan, axis, accuracy, knots)
        min_width = 0.0
    basis = build_cubic_spline_basis(knots, periodic=True)
    return AxisLayout(
        axis, basis, SPLINE_TEST_NODES, knots[1] - knots[0], min_width, modes=compute_fourier_modes(basis)
    )


def _require_only_steps_unresolved(scan: LineScan, axis: Axis, accuracy: Accuracy, knots: np.ndarray) -> None:
    """Raise unless `knots` misplace little probability, as at a step when a fit takes the smearing to 0."""
    if scan.evaluate(knots[:1], 0)[0].size == 1:  # in more variables, the table would be too large
        edges = knots[(knots >= axis.lower) & (knots <= axis.upper)]
        values, _ = scan.evaluate(edges, 0)
        errors = scan.estimate_errors(edges, SPLINE_TEST_NODES, accuracy).absolute
        if errors.sum() * np.average(values, weights=values) < _MAX_UNRESOLVED_PROBABILITY * values.sum():
            return
    raise _create_size_error(axis, _MAX_KNOT_COUNT)
