"""The check that no template is built from the events that are fitted."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import scipy

from ..data.bottom_k import BottomKSample
from ..data.chunks import Chunk
from ..data.event_matching import match_events
from ..estimators.base import Estimator
from ..likelihood.binned_models import get_bin_edges
from ..likelihood.channel_data import ChannelData
from ..likelihood.channels import BinnedChannel
from ..likelihood.loss_spec import LossSpec
from ..pdfs.base import Density

_MAX_OVERLAP = 0.05
# Histograms of the same events differ by far less than their errors.
_MAX_CHI2_PER_BIN = 0.1
_MAX_CHANCE_PROBABILITY = 1e-5


def validate_independence(spec: LossSpec, templates: Sequence[Density]) -> None:
    """Raise a ValueError if one of `templates` is built from the events that `spec` fits."""
    estimators = [template for template in templates if isinstance(template, Estimator)]
    for estimator, (channel, data) in itertools.product(estimators, zip(spec.channels, spec.channel_data, strict=True)):
        is_binned = isinstance(channel, BinnedChannel)
        if _has_same_bins(estimator, get_bin_edges(channel.model), data) if is_binned else _has_events(estimator, data):
            raise ValueError(
                f"{estimator.label} is built from the events that are fitted, so it absorbs the signal and its error "
                "cannot be estimated. Build it from a simulation, or from data that the fit does not use."
            )


def _has_events(estimator: Estimator, data: ChannelData) -> bool:
    """Return whether the estimator's sample and the unbinned `data` overlap."""
    subsample = estimator.state.summary.subsample
    obs = tuple(name for name in estimator.obs if name in data.columns)
    if subsample is None or not obs:
        return False
    chunk = Chunk(np.array([data.columns[name] for name in obs]))
    if obs == estimator.obs and not subsample.is_grouped:  # only the data with the same priorities can match
        events = BottomKSample.from_chunk(chunk, None, subsample.threshold)
    else:
        events = BottomKSample.from_chunk(chunk, None)
    match = match_events(subsample, estimator.obs, events.merge(), obs)
    return match is not None and match.overlap > _MAX_OVERLAP


def _has_same_bins(estimator: Estimator, edges: dict[str, np.ndarray], data: ChannelData) -> bool:
    """Return whether the estimator's sample is unweighted, and gives the contents of the binned `data`."""
    summary = estimator.state.summary
    if summary.totals.sumw != summary.totals.sumw2 or not set(edges) <= set(estimator.obs):
        return False
    if summary.subsample is not None and summary.subsample.sampling_fraction == 1:
        columns = dict(zip(estimator.obs, summary.subsample.points, strict=True))
        weights = summary.subsample.weight_moments[1]
    else:
        sample = summary.to_binned(estimator.state.finest_grid)
        columns, weights = sample.grid.make_node_columns(), sample.sumw.ravel()
    counts = np.histogramdd([columns[name] for name in edges], list(edges.values()), weights=weights)[0].ravel()
    is_filled = counts + data.weights > 0
    chi2 = np.sum((counts - data.weights)[is_filled] ** 2 / np.maximum(counts[is_filled], 1))
    # Equal contents occur by chance too, so each bin counts as half an event off.
    chi2 += np.sum(0.25 / np.maximum(counts[is_filled], 1))
    bin_count = np.count_nonzero(is_filled)
    return chi2 < _MAX_CHI2_PER_BIN * bin_count and scipy.stats.chi2.cdf(chi2, bin_count) < _MAX_CHANCE_PROBABILITY
