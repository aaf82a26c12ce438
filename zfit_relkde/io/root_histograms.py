"""TH1, TH2 and TH3 histograms, as RooHistPdf and Laura++ use them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from zfit.interface import ZfitPDF

from ..data.histogram_geometry import apply_symmetries
from ..data.readers.histograms import HistogramData
from ..data.readers.paths import wrap_read_errors
from ..data.readers.root_files import open_root_file, read_root_object, split_location
from ..efficiency.base import BaseEfficiency
from ..efficiency.efficiency import Efficiency
from ..geometry.traits import KinematicBoundary
from ..histograms.adapters import HistogramAdapter, compute_model_variance, get_adapter
from ..histograms.binning import Binning
from ..histograms.conversion import refine_binning
from ..numerics.regridding import extrapolate_missing
from ..pdfs.grid_pdf import GridPDF
from ..phase_spaces.base import PhaseSpace
from .atomic_write import update_root_file

if TYPE_CHECKING:
    from typing import Unpack

    from ..annotations import BinEdges, FilePath, HistogramOptions, Names, Obs, Sample, Weights


_HISTOGRAM_CLASSES = ("TH1", "TH2", "TH3")
_READABLE_CLASSES = (*_HISTOGRAM_CLASSES, "TProfile", "TEfficiency")
_MAX_AXIS_COUNT = 3


def save_hist(
    shape: ZfitPDF | BaseEfficiency,
    location: FilePath,
    bins: BinEdges = None,
    *,
    mean: bool = False,
    errors: bool = True,
    obs: Names | Obs | None = None,
    limits: Obs | None = None,
    at: Mapping[str, float] | None = None,
    data: Sample | None = None,
    weights: Weights = None,
) -> None:
    """Write a PDF or an efficiency to "file.root:name". It replaces a histogram of that name, and nothing else.

    The bins of a PDF hold its integrals, as RooHistPdf expects, and those of an efficiency hold its means. Means are
    extrapolated into vetoes and beyond the boundary, so that interpolation between bins is accurate up to there.

    Args:
        shape: The PDF or the efficiency.
        location: The file and the name of the histogram in it.
        bins: As for `to_hist`. Default: enough uniform bins to resolve `shape`.
        mean: Whether to store the means of a PDF too, as Laura++ expects.
        errors: Whether to store each bin's standard deviation due to the samples behind `shape`. Else they are 0.
            For a default density this repeats the model selection six times, once for all calls.
        obs, limits, at, data, weights: As for `to_hist`.

    Raises:
        FileExistsError: If the name belongs to an object that is not a histogram.

    Examples:
        >>> rk.save_hist(efficiency, "maps.root:efficiency", bins=20, errors=False)
    """
    path, name = _parse_output_location(location)
    adapter = get_adapter(shape)
    binning = Binning.from_adapter(adapter, obs, bins, limits, at, data, weights)
    if len(binning.edges) > _MAX_AXIS_COUNT:
        raise ValueError(
            f"A ROOT histogram has {_MAX_AXIS_COUNT} variables at most, not {len(binning.edges)}. "
            "Select some with `obs`."
        )
    if bins is None and getattr(obs, "binning", None) is None:
        binning = refine_binning(adapter, binning)
    are_means = mean or adapter.is_efficiency
    if are_means:
        _require_uniform_dalitz_bins(binning)

    values = adapter.make_contents_function(binning, mean)()
    variances = _compute_variances(adapter, binning, mean) if errors else None
    if variances is None:
        variances = np.zeros(values.shape)
    if are_means:
        values = _extrapolate_outside(values, binning)
        variances = _extrapolate_outside(variances, binning)

    # Only the title of an axis is written to the file, so it must be the variable's name and not its label.
    unlabeled_binning = replace(binning, phase_space=PhaseSpace(binning.phase_space.region))
    histogram = unlabeled_binning.build_histogram(values, adapter.label, variances)
    update_root_file(path, {name: _HISTOGRAM_CLASSES}, lambda file: file.update({name: histogram}))


def load_hist(
    location: FilePath, *, obs: Obs | None = None, efficiency: bool = False, **options: Unpack[HistogramOptions]
) -> GridPDF | Efficiency:
    """Read a histogram or a profile in a ROOT file as a density or an efficiency.

    Args:
        location: The file and the name of the histogram, as in "file.root:name".
        efficiency: Whether the histogram holds efficiencies. A TEfficiency always does.
        obs, options: As for `GridPDF.from_hist` or `Efficiency.from_hist`.

    Returns:
        A `GridPDF`, or an `Efficiency`.

    Raises:
        ValueError: If the file lacks the histogram, or the histogram does not match the phase space.

    Examples:
        >>> rk.save_hist(pdf, "maps.root:background", bins=20)
        >>> rk.load_hist("maps.root:background", obs=line).obs
        ('x',)
    """
    path, name = split_location(location)
    with open_root_file(os.path.expanduser(path)) as directory:
        histogram = read_root_object(directory, name, _READABLE_CLASSES, "histogram")
    with wrap_read_errors(f"Cannot use the histogram {name!r} of {path!r}"):
        HistogramData.from_histogram(histogram)  # validated here, so that an error names the file
    from_hist: Callable[..., GridPDF | Efficiency] = GridPDF.from_hist
    if efficiency or histogram.classname == "TEfficiency":
        from_hist = Efficiency.from_hist
    return from_hist(histogram, obs, **options)


def _parse_output_location(location: FilePath) -> tuple[str, str]:
    """Return the path and the object name in `location`, which must have a name and no cycle number."""
    path, name = split_location(location)
    name = (name or "").strip("/")
    if not name or ";" in name:
        raise ValueError(f"Name the histogram in `location`, without a cycle, as in '{path}:efficiency'.")
    return path, name


def _require_uniform_dalitz_bins(binning: Binning) -> None:
    boundaries = binning.region.get_traits(KinematicBoundary)
    is_dalitz_plot = any(set(boundary.obs) == set(binning.edges) for boundary in boundaries)
    if is_dalitz_plot and not all(map(binning.is_uniform, binning.edges)):
        raise ValueError(
            "Laura++ takes the bins of a map to be even, and would misread these. Give `bins` as numbers of bins, or "
            "for another program write `to_hist(...)` with uproot."
        )


def _compute_variances(adapter: HistogramAdapter, binning: Binning, mean: bool) -> np.ndarray | None:
    """Return the variance of each bin's content, by a coarse quadrature rule, or None if the model has none."""
    coarse_binning = replace(binning, use_coarse_rule=True)
    return compute_model_variance([adapter.model], adapter.make_contents_function(coarse_binning, mean))


def _extrapolate_outside(means: np.ndarray, binning: Binning) -> np.ndarray:
    """Return `means` with the bins outside the phase space filled from a symmetric image, or else extrapolated."""
    histogram = HistogramData(binning.edges, means, are_means=True)
    symmetric_histogram = apply_symmetries(histogram, binning.region.select_axes(list(binning.edges)))
    image_means = symmetric_histogram.lookup_values(histogram.get_center_grid())
    is_outside = binning.divide_by_volume(np.ones(means.shape)) == 0
    outside_means = np.where(image_means != 0, image_means, np.nan)
    return np.maximum(extrapolate_missing(np.where(is_outside, outside_means, means)), 0)
