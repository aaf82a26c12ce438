"""p-values from the asymptotic distributions of the test statistics.

The formulas are those of Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71 (2011) 1554.
"""

from __future__ import annotations

import numpy as np
from scipy.special import log_ndtr

from .asimov_data import AsimovData
from .limit_scan import BAND_SIGMAS, CLsValues
from .search import Search


class AsymptoticCLs:
    """CLs with the statistic q-tilde, as a function of the parameter of interest of `search`."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self.asimov_data = AsimovData(search, 0.0)

    def __call__(self, value: float) -> CLsValues:
        statistic = self._search.observed.compute_limit_statistic(value)
        asimov_statistic = self.asimov_data.compute_statistic(value)
        separation = np.sqrt(asimov_statistic)
        # By how many standard deviations the data lie below the tested value.
        if statistic <= asimov_statistic or separation == 0:
            distance = np.sqrt(statistic)
        else:
            distance = (statistic + asimov_statistic) / (2 * separation)
        distances = np.r_[distance, separation - np.array(BAND_SIGMAS)]
        return CLsValues(log_ndtr(-distances) - log_ndtr(separation - distances))


def compute_asymptotic_significances(search: Search, signal_value: float) -> tuple[float, float]:
    """Return the observed significance, and the median one if the parameter of interest has `signal_value`."""
    observed = search.observed.compute_discovery_statistic()
    expected = AsimovData(search, signal_value).compute_statistic(0.0)
    return float(np.sqrt(observed)), float(np.sqrt(expected))
