"""Projections and slices of any model, as histograms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import zfit
from zfit.interface import ZfitPDF

from ..compat.internals import BinnedFromUnbinnedPDF
from ..efficiency.base import BaseEfficiency
from ..geometry.derived import Derived
from ..likelihood.binned_models import get_bin_edges
from ..pdfs.model_tree import find_templates
from ..pdfs.tabulation import select_unresolved_axes
from .adapters import HistogramAdapter, compute_model_variance, get_adapter
from .binning import Binning

if TYPE_CHECKING:
    import hist

    from ..annotations import BinEdges, Names, Obs, Sample, Weights


def refine_binning(adapter: HistogramAdapter, binning: Binning) -> Binning:
    """Return `binning`, bisected until linear interpolation between the bin centers follows the model."""
    # The coarse rule finds most bisections at little cost, but may miss a narrow peak.
    coarse_binning = _bisect_bins(adapter, replace(binning, use_coarse_rule=True))
    return _bisect_bins(adapter, replace(binning, edges=coarse_binning.edges))


def _bisect_bins(adapter: HistogramAdapter, binning: Binning) -> Binning:
    while True:
        means = adapter.make_contents_function(binning, mean=True)()
        if not means.any():
            return binning
        positive_means = np.where(means > 0, means, np.nan)
        # Halfway between two centers, the interpolation is off by an eighth of the second difference.
        relative_errors = {
            name: np.nansum(np.abs(np.diff(positive_means, 2, axis=index))) / 8 / means.sum()
            for index, name in enumerate(binning.edges)
        }
        finer_edges = {
            name: binning.get_axis(name).make_nodes(2 * len(binning.edges[name]) - 1)
            for name in select_unresolved_axes(relative_errors, means.shape)
        }
        if not finer_edges:
            return binning
        binning = replace(binning, edges=binning.edges | finer_edges)


def to_hist(
    pdf: ZfitPDF | BaseEfficiency,
    obs: Names | Derived | Sequence[Derived] | Obs | None = None,
    bins: BinEdges = None,
    *,
    limits: Obs | None = None,
    at: Mapping[str, float] | None = None,
    mean: bool = False,
    data: Sample | None = None,
    weights: Weights = None,
    errors: bool = False,
) -> hist.Hist:
    """The integral of any zfit PDF over each bin, times its yield if it has one; or an efficiency's mean in each bin.

    Args:
        pdf: The model or the efficiency.
        obs: The variables to bin, as names, derived variables, or a space with limits. The others are
            integrated. Default: all.
        bins: For all variables or for each, the number of bins or their edges.
        limits: A range in the integrated variables.
        at: Fixed values of some variables, for a slice. The contents are then densities in those.
        mean: With True, a PDF's mean over each bin's part of the phase space, in place of its integral.
        data, weights: For a model with `given` variables, the events whose values of those it is averaged over.
        errors: Whether the bins get the variances from the samples behind any templates.
            For a default density this repeats the model selection six times, once for all calls.

    Returns:
        A `hist.Hist` with named axes.

    Raises:
        ValueError: If the model has `given` variables, and neither `data` nor `at` gives their values; or if the
            integrals over the bins do not converge.

    Examples:
        >>> rk.to_hist(rk.FormulaPDF("x", obs=plane), "x", bins=2).values().round(9).tolist()
        [0.25, 0.75]
    """
    adapter = get_adapter(pdf)
    binning = Binning.from_adapter(adapter, obs, bins, limits, at, data, weights)
    compute_contents = adapter.make_contents_function(binning, mean)
    variances = compute_model_variance([adapter.model], compute_contents) if errors else None
    return binning.build_histogram(compute_contents(), adapter.label, variances)


class BinnedPDFWithVariances(BinnedFromUnbinnedPDF):
    """The result of `Density.to_binned`. Its binned data have the variances due to the templates' samples."""

    def to_binneddata(self, **options: Any) -> zfit.data.BinnedData:
        (pdf,) = self.pdfs
        values = self.values(**options)
        variances = None
        if find_templates(pdf):
            histogram = to_hist(pdf, self.obs, get_bin_edges(self), errors=True)
            variances = histogram.variances() * (np.sum(values) / histogram.values().sum()) ** 2
        return zfit.data.BinnedData.from_tensor(self.space, values, variances)
