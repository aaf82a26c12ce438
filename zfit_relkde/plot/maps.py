"""Densities, efficiencies and pulls over two variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from zfit.interface import ZfitPDF

from ..data.sample_reader import SampleReader
from ..efficiency.base import BaseEfficiency
from ..estimation.normalization import invert_positive, normalize_sum
from ..geometry.derived import Derived
from ..geometry.region import Region
from ..histograms.adapters import get_adapter
from ..histograms.binning import Binning
from ..histograms.conversion import to_hist
from ..inference.kd_tree import KDTreeBinning, compute_cell_residuals
from ..likelihood.components import get_norm_phase_space, split_cut
from ..likelihood.qmc_rule import build_qmc_rule
from ..numerics.arrays import Columns, add_constant_columns, take_rows
from ..numerics.grid import Axis, Grid
from ..pdfs.building_blocks import UniformPDF
from ..pdfs.model_tree import get_conditional_obs
from ..phase_spaces.base import PhaseSpace
from .axes import get_or_create_axes, get_text_color

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..annotations import Sample, Weights

_PIXELS_PER_AXIS = 300
_BINS_PER_AXIS = 60
_LOG_RANGE = 1e-4
_QMC_POWER = 20
_MAX_CELL_LEVELS = 10
_MAX_PULL = 4


class _Pixels(NamedTuple):
    """The `nodes` along both axes of a plane, all their pairs as `columns`, and whether each pair `is_inside`."""

    nodes: list[np.ndarray]
    columns: Columns
    is_inside: np.ndarray

    @classmethod
    def from_region(cls, plane: Region) -> _Pixels:
        grid = Grid(plane.axes, (_PIXELS_PER_AXIS, _PIXELS_PER_AXIS))
        columns = grid.make_node_columns()
        return cls([*grid.nodes.values()], columns, plane.contains(columns).reshape(grid.shape))


def map2d(
    shape: ZfitPDF | BaseEfficiency,
    obs: Sequence[str | Derived] | PhaseSpace | None = None,
    *,
    at: Mapping[str, float] | None = None,
    log: bool = False,
    ax: Axes | None = None,
    **style: object,
) -> Axes:
    """Draw a PDF or an efficiency over two variables, with the boundary.

    Args:
        shape: Any zfit PDF, or an efficiency.
        obs: The two variables, which may be derived ones, or a square plot. Default: the first two that are not fixed.
        at: Fixed values of other variables. Any that remain are integrated, or for an efficiency averaged.
        log: Whether the color scale is logarithmic.
        ax: Default: the axes of a new figure.
        style: Passed to Matplotlib's `pcolormesh`.

    Returns:
        The axes.

    Examples:
        >>> rk.plot.map2d(efficiency).get_ylabel()
        'y'
    """
    adapter = get_adapter(shape)
    axes = get_or_create_axes(ax)
    fixed_values = dict(at or {})
    space = adapter.phase_space
    region = space.region.slice_at(fixed_values) if fixed_values else space.region
    binning = None
    if len(region.obs) > 2 or obs is not None:
        binning = Binning.from_adapter(adapter, region.obs[:2] if obs is None else obs, _BINS_PER_AXIS, at=fixed_values)
    names = _validate_two_variables(list(binning.edges) if binning else region.obs)

    if binning and (binning.derived or len(region.obs) > 2):
        coordinates = [*binning.edges.values()]
        contents = adapter.make_contents_function(binning, mean=False)()
        areas = 1 if adapter.is_efficiency else _compute_bin_areas(binning, region)
        values = np.where(contents > 0, contents, np.nan) / areas
    else:
        coordinates, columns, is_inside = _Pixels.from_region(region.select_axes(names))
        points = take_rows(add_constant_columns(columns, fixed_values.items()), is_inside.ravel())
        values = np.full(is_inside.shape, np.nan)
        values[is_inside] = adapter.evaluate(points)

    scale = {"norm": "log", "vmin": max(np.nanmin(values), _LOG_RANGE * np.nanmax(values))} if log else {"vmin": 0}
    mesh = axes.pcolormesh(*coordinates, values.T, **{**scale, "rasterized": True, **style})
    axes.figure.colorbar(mesh, ax=axes, label=adapter.quantity)
    _draw_boundary_and_labels(axes, region, names, binning.labels if binning else space.labels)
    return axes


def pulls2d(
    model: ZfitPDF,
    data: Sample,
    obs: Sequence[str | Derived] | PhaseSpace | None = None,
    *,
    weights: Weights = None,
    cut: str | None = None,
    events_per_cell: float = 30,
    ax: Axes | None = None,
) -> Axes:
    """Draw the pulls of the data in cells that each expect equally many events. Shapes are compared, not yields.

    Args:
        model: Any unbinned zfit PDF.
        data, weights, cut: As for `projection`.
        obs, ax: As for `map2d`.
        events_per_cell: The minimum expected number of effective events in a cell. There are at most 1,024 cells.

    Returns:
        The axes.

    Examples:
        >>> rk.plot.pulls2d(rk.UniformPDF(obs=plane), generated).get_xlabel()
        'x'
    """
    space = get_norm_phase_space(model)
    axes = get_or_create_axes(ax)
    cut, region = split_cut(cut, space.region)
    binning = Binning.from_phase_space(space, space.obs[:2] if obs is None else obs, 1, None, None)
    names = _validate_two_variables(list(binning.edges))
    events = SampleReader(region, data, weights, cut).read_events()
    columns = dict(zip(space.obs, events.chunk.points, strict=True))

    rule = build_qmc_rule(region, columns, _QMC_POWER, get_conditional_obs(model))
    nodes = binning.compute_binned_variables(rule.columns)
    node_probabilities = normalize_sum(get_adapter(model).evaluate(rule.columns) * rule.weights)
    levels = int(np.clip(np.log2(events.totals.effective_event_count / events_per_cell), 1, _MAX_CELL_LEVELS))
    tree = KDTreeBinning.from_points(nodes, node_probabilities, names, levels)
    cell_probabilities = np.bincount(tree.locate_cells(nodes), node_probabilities, tree.cell_count)
    event_cells = tree.locate_cells(binning.compute_binned_variables(columns))
    excess, variances = compute_cell_residuals(event_cells, events.chunk.weights, cell_probabilities).T
    cell_pulls = excess * np.sqrt(invert_positive(variances))

    if binning.derived:
        plane = Region(tuple(Axis(name, *edges) for name, edges in binning.edges.items()))
    else:
        plane = region.select_axes(names)
    pixels = _Pixels.from_region(plane)
    pulls = cell_pulls[tree.locate_cells(pixels.columns)].reshape(pixels.is_inside.shape)
    style = {"cmap": "RdBu_r", "vmin": -_MAX_PULL, "vmax": _MAX_PULL, "rasterized": True}
    mesh = axes.pcolormesh(*pixels.nodes, np.where(pixels.is_inside, pulls, np.nan).T, **style)
    axes.figure.colorbar(mesh, ax=axes, label="pull")
    _draw_boundary_and_labels(axes, region, names, binning.labels)
    return axes


def _validate_two_variables(names: Sequence[str]) -> tuple[str, ...]:
    if len(names) != 2:
        raise ValueError(f"A map shows two variables, not {names}; `projection` shows one.")
    return tuple(names)


def _compute_bin_areas(binning: Binning, region: Region) -> np.ndarray:
    """Return the area of each bin within `region`, so that a density does not seem to fall at the boundary."""
    if binning.derived:
        return np.outer(*map(np.diff, binning.edges.values()))
    space = PhaseSpace(region.select_axes(list(binning.edges)))
    areas = to_hist(UniformPDF(obs=space), bins=binning.edges).values() * space.volume
    return np.where(areas > 0, areas, np.nan)


def _draw_boundary_and_labels(ax: Axes, region: Region, names: Sequence[str], labels: Mapping[str, str]) -> None:
    if set(names) <= set(region.obs):
        pixels = _Pixels.from_region(region.select_axes(names))
        if not pixels.is_inside.all():
            ax.contour(*pixels.nodes, pixels.is_inside.T, [0.5], colors=get_text_color(), linewidths=0.8)
    ax.set(xlabel=labels[names[0]], ylabel=labels[names[1]])
