"""Data that give hepstats their number of events. It reads `nevents`, which for zfit's histograms counts the bins."""

from __future__ import annotations

from typing import Any

import zfit


class CountedBinnedData(zfit.data.BinnedData):
    @property
    def nevents(self) -> int:
        return round(float(self.samplesize))

    n_events = nevents


class CountedData(zfit.Data):
    @classmethod
    def from_data(cls, data: zfit.Data) -> CountedData:
        # Given anything but a dataset, zfit's constructors return the base class.
        return cls(data.dataset, obs=data.space, weights=data.weights, guarantee_limits=True)

    def to_binned(self, *arguments: Any, **options: Any) -> CountedBinnedData:
        return CountedBinnedData(h=super().to_binned(*arguments, **options))
