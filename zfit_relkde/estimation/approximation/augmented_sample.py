"""A binned sample together with what had to be fitted to its unbinned events: networks and ridges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...data.binned_sample import BinnedSample
from ...geometry.region import Region
from ...numerics.arrays import RandomGenerator
from ..networks.ensemble import MDNEnsemble
from .exact_factors import ExactFactor, NetworkFactor, RidgeFactor
from .ridges import BinnedRidge


@dataclass(frozen=True, eq=False)
class AugmentedBinnedSample(BinnedSample):
    """A binned sample in `region`, with the `networks` trained on its events and its sums across any `ridges`."""

    region: Region
    networks: MDNEnsemble | None
    ridges: tuple[BinnedRidge, ...]
    is_network_only: bool = False

    @classmethod
    def from_sample(
        cls,
        sample: BinnedSample,
        region: Region,
        networks: MDNEnsemble | None,
        ridges: Sequence[BinnedRidge],
        is_network_only: bool = False,
    ) -> BinnedSample:
        """Return `sample` with `networks` and `ridges` attached, or `sample` itself if there are none."""
        if networks is None and not ridges:
            return sample
        return cls(
            grid=sample.grid,
            fold_sumw=sample.fold_sumw,
            fold_sumw2=sample.fold_sumw2,
            totals=sample.totals,
            subsample=sample.subsample,
            region=region,
            networks=networks,
            ridges=tuple(ridges),
            is_network_only=is_network_only,
        )

    def drop_fold(self, fold: int) -> AugmentedBinnedSample:
        ridges = tuple(replace(ridge, sample=ridge.sample.drop_fold(fold)) for ridge in self.ridges)
        networks = None if self.networks is None else self.networks.drop_fold(fold)
        return replace(super().drop_fold(fold), networks=networks, ridges=ridges)

    def resample(self, rng: RandomGenerator) -> AugmentedBinnedSample:
        ridges = tuple(replace(ridge, sample=ridge.sample.resample(rng)) for ridge in self.ridges)
        replica = super().resample(rng)
        networks = None if self.networks is None else self.networks.resample(rng)
        return replace(replica, networks=networks, ridges=ridges)

    @cached_property
    def exact_factor(self) -> ExactFactor | None:
        if self.is_network_only and self.networks is not None:
            return NetworkFactor(self.region, self.networks)
        if self.ridges:
            return RidgeFactor(self.region, self.ridges)
        return None


def get_networks(sample: BinnedSample) -> MDNEnsemble | None:
    return sample.networks if isinstance(sample, AugmentedBinnedSample) else None


def get_exact_factor(sample: BinnedSample) -> ExactFactor | None:
    return sample.exact_factor if isinstance(sample, AugmentedBinnedSample) else None
