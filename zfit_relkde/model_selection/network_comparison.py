"""Deciding whether networks alone replace the approximation on the grid, which has few nodes in high dimensions."""

from __future__ import annotations

import numpy as np

from ..data.binned_sample import BinnedSample
from ..data.event_sample import EventSample
from ..estimation.approximation.augmented_sample import get_exact_factor
from ..estimation.approximation.exact_factors import NetworkFactor
from ..estimation.networks.ensemble import MDNEnsemble
from ..integration.grid_integrals import make_uniform_function
from ..numerics.arrays import take_rows
from ..numerics.interpolation import LinearGridInterpolator
from .approximation_search import SelectedApproximation
from .config import SelectionConfig
from .subsampling import select_subsample_rows


def should_use_networks_only(
    networks: MDNEnsemble,
    selected: SelectedApproximation,
    events: EventSample,
    sample: BinnedSample,
    node_integrals: np.ndarray,
    config: SelectionConfig,
) -> bool:
    """Return whether the log-likelihood of `networks` on new events exceeds that of `selected` by a standard error."""
    region = networks.members[0].region
    rows = select_subsample_rows(events, config.network_comparison_max_events)
    columns = take_rows(events.columns, rows)
    weights = events.get_point_weights()[rows]

    exact_factor = get_exact_factor(sample)
    base_function = exact_factor.function if exact_factor else make_uniform_function(region, in_transformed=True)
    interpolated = LinearGridInterpolator(sample.grid, selected.grid_values)(columns)
    grid_density = interpolated * base_function(columns) / np.sum(selected.grid_values * node_integrals)
    log_ratios = np.log(NetworkFactor(region, networks).function(columns) / grid_density)

    mean_log_ratio = weights @ log_ratios / weights.sum()
    standard_error = np.linalg.norm(weights * (log_ratios - mean_log_ratio)) / weights.sum()
    optimism_correction = selected.optimism / sample.totals.effective_event_count - networks.optimism
    return bool(mean_log_ratio + optimism_correction > standard_error)
