"""Meerkat's maps, as text or ROOT files: values at evenly spaced nodes, first axis fastest, without axis ranges."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from zfit.interface import ZfitPDF

from ..data.readers.paths import wrap_read_errors
from ..data.readers.root_files import open_root_file, read_root_object
from ..efficiency.base import BaseEfficiency
from ..efficiency.efficiency import Efficiency
from ..estimation.grids import build_user_grid
from ..estimation.tabulated.histogram_interpolation import Interpolation
from ..geometry.region import Region
from ..histograms.adapters import HistogramAdapter, get_adapter
from ..numerics.grid import Axis, Grid
from ..numerics.regridding import extrapolate_missing
from ..pdfs.base import Density
from ..pdfs.building_blocks import restrict_to_phase_space
from ..pdfs.grid_pdf import GridPDF
from ..pdfs.tabulation import build_resolving_grid, tabulate_density
from ..pdfs.unnormalized.composite import UniformDensity
from ..pdfs.unnormalized.grid import GridDensity
from ..phase_spaces.base import as_phase_space
from .atomic_write import update_root_file, write_atomically

if TYPE_CHECKING:
    from typing import Unpack

    from ..annotations import FilePath, Obs, PDFOptions, PerVariable


_MAX_UNCOVERED_FRACTION = 0.02
"""The fraction of the nodes inside the phase space that a map may mark as outside."""

_MAX_DIMENSION_COUNT = 64
"""Bounds the header that is read from a damaged file."""


class _MeerkatMap(NamedTuple):
    """The value at each node of a grid, and Meerkat's flag of whether the node is inside the phase space."""

    values: np.ndarray
    is_inside: np.ndarray


def save_meerkat(shape: ZfitPDF | BaseEfficiency, path: FilePath, bins: PerVariable[int] | None = None) -> None:
    """Write any zfit PDF, scaled to a mean of 1, or an efficiency as a Meerkat map.

    Args:
        shape: The PDF or the efficiency.
        path: A ROOT file if it ends in ".root", and else a text file. Other objects in a ROOT file are preserved.
        bins: The number of nodes: one value, or one for each variable. Default: the nodes of `shape` if it is a
            table, and else enough to resolve it.

    Raises:
        FileExistsError: If writing would destroy another object.

    Examples:
        >>> rk.save_meerkat(efficiency, "efficiency.txt", bins=20)
    """
    adapter = get_adapter(shape)
    density = restrict_to_phase_space(adapter.model, adapter.phase_space)
    region = _remove_transforms(density.region)
    grid, values = _tabulate_map(adapter, density, region, bins)
    meerkat_map = _MeerkatMap(values, _find_inside_nodes(region, grid))
    if _has_root_suffix(path):
        _write_root_map(path, meerkat_map)
    else:
        _write_text_map(path, meerkat_map)


def load_meerkat(
    path: FilePath,
    *,
    obs: Obs,
    efficiency: bool = False,
    interpolation: Interpolation = "linear",
    **options: Unpack[PDFOptions],
) -> GridPDF | Efficiency:
    """Read a Meerkat map as a `GridPDF` or an `Efficiency`. `pdf(x, norm=False)` gives Meerkat's values.

    Args:
        path: A ROOT file if it ends in ".root", and else a text file.
        obs: The phase space of the map, with any vetoes, which the file does not store. A `ParametricPhaseSpace`
            needs the `limits` that Meerkat was given.
        efficiency: Whether the map is an efficiency.
        interpolation, options: As for `GridPDF`.

    Returns:
        The map, which stores no events.

    Raises:
        ValueError: If the file is damaged, or does not match the phase space.

    Examples:
        >>> rk.save_meerkat(efficiency, "efficiency.txt", bins=20)
        >>> loaded = rk.load_meerkat("efficiency.txt", obs=plane, efficiency=True)
        >>> (loaded([[0.5, 0.5]]) / efficiency([[0.5, 0.5]])).round(2).tolist()
        [1.0]
    """
    phase_space = as_phase_space(obs)
    region = phase_space.region
    if region != _remove_transforms(region):
        raise ValueError("Meerkat's nodes are evenly spaced, so `obs` must be a phase space without `transform`.")
    file_name = os.fspath(path)
    meerkat_map = _read_root_map(file_name) if _has_root_suffix(path) else _read_text_map(file_name)
    values = meerkat_map.values
    if values.ndim != len(region.obs):
        raise ValueError(
            f"The map {file_name!r} has {values.ndim} dimensions, but the phase space the variables {region.obs}."
        )
    is_inside = _find_inside_nodes(region, Grid(region.axes, values.shape))
    if _count_interior_nodes(is_inside & ~meerkat_map.is_inside) > _MAX_UNCOVERED_FRACTION * is_inside.sum():
        raise ValueError(
            f"The map {file_name!r} marks nodes as outside that lie inside the phase space. Check the particle masses, "
            "the ranges (a ParametricPhaseSpace needs Meerkat's `limits`) and the order of the variables."
        )
    if efficiency:
        values = _prepare_efficiency_values(values, is_inside, file_name)
    density = GridPDF(values, obs=phase_space, interpolation=interpolation, **options)
    return Efficiency.from_density(density) if efficiency else density


def _has_root_suffix(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".root"


def _remove_transforms(region: Region) -> Region:
    axes = tuple(Axis(axis.name, axis.lower, axis.upper, axis.periodic) for axis in region.axes)
    return Region(axes, region.constraints, region.traits)


def _find_inside_nodes(region: Region, grid: Grid) -> np.ndarray:
    """Return the mask of the nodes inside `region`, of shape `grid.shape`."""
    return region.contains(grid.make_node_columns()).reshape(grid.shape)


def _count_interior_nodes(mask: np.ndarray) -> int:
    """Return the number of true entries of `mask`, without the outermost nodes, which round-off puts on either side."""
    return int(np.count_nonzero(mask[(slice(1, -1),) * mask.ndim]))


def _tabulate_map(
    adapter: HistogramAdapter, density: Density, region: Region, bins: PerVariable[int] | None
) -> tuple[Grid, np.ndarray]:
    """Return a grid on `region` and the values of `density` at its nodes, with mean 1 unless it is an efficiency."""
    unnormalized = density.evaluator.get_active_density()
    table = None
    if isinstance(unnormalized, GridDensity) and isinstance(unnormalized.base, UniformDensity):
        table = unnormalized

    if bins is not None:
        grid = build_user_grid(region, bins)
    elif table is not None and table.grid.axes == region.axes:
        grid = table.grid
    else:
        grid = build_resolving_grid(density, region)

    if table is not None and table.grid == grid:
        values = np.asarray(table.interpolator.values)
    else:
        values = tabulate_density(density, grid, normalize=False)
    if not adapter.is_efficiency:
        values = values * (density.phase_space.volume / float(unnormalized.integrate(density.region)))
    return grid, values


def _prepare_efficiency_values(values: np.ndarray, is_inside: np.ndarray, file_name: str) -> np.ndarray:
    """Return `values` with the zeros outside the phase space extrapolated, as they would bias the interpolation.

    Raises:
        ValueError: If there are zeros inside.
    """
    is_zero = values <= 0
    zero_count = _count_interior_nodes(is_inside & is_zero)
    if zero_count:
        raise ValueError(
            f"The map {file_name!r} is zero at {zero_count} nodes of the phase space, where its inverse would diverge. "
            "If they mark a veto, give `obs` that veto. To use it unchanged, load it with efficiency=False, and call "
            "Efficiency.from_density."
        )
    is_missing = ~is_inside & is_zero
    return extrapolate_missing(np.where(is_missing, np.nan, values)) if is_missing.any() else values


def _write_root_map(path: FilePath, meerkat_map: _MeerkatMap) -> None:
    trees: dict[str, dict[str, np.ndarray]] = {
        "DimTree": {"bins": np.array(meerkat_map.values.shape, np.int32)},
        "MapTree": {
            "dens": meerkat_map.values.ravel("F").astype(np.float32),
            "inphsp": meerkat_map.is_inside.ravel("F").astype(np.int8),
        },
    }

    def write_trees(file: Any) -> None:
        for tree_name, branches in trees.items():
            tree = file.mktree(tree_name, {name: column.dtype for name, column in branches.items()})
            tree.extend(branches)

    update_root_file(path, dict.fromkeys(trees, ("TTree",)), write_trees)


def _write_text_map(path: FilePath, meerkat_map: _MeerkatMap) -> None:
    shape = meerkat_map.values.shape
    header = "\n".join(map(str, (len(shape), *shape)))
    rows = np.column_stack([meerkat_map.values.ravel("F"), meerkat_map.is_inside.ravel("F")])
    with write_atomically(path) as temporary_path:
        np.savetxt(temporary_path, rows, "%.9g %d", header=header, comments="")


def _read_root_map(file_name: str) -> _MeerkatMap:
    error_description = f"The map {file_name!r} is damaged or truncated"
    with open_root_file(file_name) as directory:
        dimension_tree = read_root_object(directory, "DimTree", ["TTree"], "tree")
        map_tree = read_root_object(directory, "MapTree", ["TTree"], "tree")
        with wrap_read_errors(error_description):
            node_counts = dimension_tree["bins"].array(library="np", entry_stop=_MAX_DIMENSION_COUNT)
        shape = _validate_shape(node_counts, map_tree.num_entries, file_name)
        with wrap_read_errors(error_description):
            values = map_tree["dens"].array(library="np")
            flags = map_tree["inphsp"].array(library="np")
    # Meerkat casts the value itself to the flag, either as a boolean or by truncation to an integer. So a flag of 0
    # means outside only if the cast of the value would not give 0.
    is_boolean_cast = np.any((flags != 0) & (values < 1))
    casts_to_zero = values <= 0 if is_boolean_cast else values < 1
    is_inside = (flags != 0) | casts_to_zero
    return _MeerkatMap(values.astype(np.float64).reshape(shape, order="F"), is_inside.reshape(shape, order="F"))


def _read_text_map(file_name: str) -> _MeerkatMap:
    try:
        text = Path(file_name).expanduser().read_text(encoding="utf-8-sig")
        numbers = np.array(text.split(), float)
    except ValueError as error:
        raise ValueError(f"{file_name!r} is not a Meerkat text map in UTF-8: {error}.") from None
    if not len(numbers) or numbers[0] not in range(1, min(len(numbers), _MAX_DIMENSION_COUNT)):
        raise ValueError(f"The map {file_name!r} must begin with the number of dimensions, and the nodes along each.")
    header_length = 1 + int(numbers[0])
    body = numbers[header_length:]
    shape = _validate_shape(numbers[1:header_length], len(body) // 2, file_name)
    values = body[::2]
    flags = body[1::2]
    if len(values) != len(flags) or not np.isin(flags, (0, 1)).all():
        raise ValueError(f"In the map {file_name!r}, each node needs a value and then a flag of 0 or 1.")
    return _MeerkatMap(values.reshape(shape, order="F"), flags.reshape(shape, order="F") != 0)


def _validate_shape(node_counts: np.ndarray, stored_node_count: int, file_name: str) -> tuple[int, ...]:
    """Return the declared `node_counts` as integers, or raise ValueError unless they give `stored_node_count`."""
    shape = tuple(int(count) if np.isfinite(count) else 0 for count in node_counts)
    if not shape or min(shape) < 2 or math.prod(shape) != stored_node_count:
        raise ValueError(
            f"The map {file_name!r} declares {shape} nodes, but holds {stored_node_count}. It is truncated or damaged."
        )
    return shape
