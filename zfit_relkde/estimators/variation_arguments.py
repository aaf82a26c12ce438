"""The argument `systematics`: its validation, and the variations that follow from it."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from zfit.interface import ZfitBinnedPDF, ZfitParameter, ZfitPDF

from ..data.varied_sums import VariedSums, VariedWeights
from ..estimation.exposure import SidebandExposure
from ..estimation.weight_ratio.regression import fit_weight_ratios
from ..estimation.weight_ratio.tables import tabulate_ratios
from ..geometry.region import Region
from ..numerics.interpolation import LinearGridInterpolator
from ..pdfs.base import Density
from ..pdfs.building_blocks import as_density, restrict
from ..pdfs.parameters import can_change, get_shape_params
from ..pdfs.systematics import Systematic, Systematics, Variation
from ..phase_spaces.base import PhaseSpace
from .base import Estimator
from .reweighting import ReweightableEstimator

_MAX_COMMON_SCALE = 3.0  # of the yields of both variations, relative to the nominal one
_MAX_UNCOVERED_FRACTION = 0.01
_COVERAGE_RUN_COUNT = 200
_MIN_EVENTS_PER_RUN = 20


class SystematicsArgument:
    """The user's `systematics` for an estimator on `space`. Its reader must be given `varied_weights`."""

    def __init__(self, systematics: object, space: PhaseSpace) -> None:
        if not (isinstance(systematics, Mapping) and all(isinstance(key, ZfitParameter) for key in systematics)):
            raise TypeError(
                "`systematics` must be a dict from zfit parameters to pairs (down, up), not "
                f"{reprlib.repr(systematics)}."
            )
        self._params = list(systematics)
        self._sides: dict[tuple[str, str], Any] = {}
        for param, pair in systematics.items():
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise TypeError(f"The systematic {param.name!r} needs a pair (down, up), not {reprlib.repr(pair)}.")
            if (param.name, "down") in self._sides:
                raise ValueError(f"Two parameters of `systematics` are named {param.name!r}.")
            for side, value in zip(("down", "up"), pair, strict=True):
                self._sides[param.name, side] = _validate_variation(value, space, _describe_side(param.name, side))
        self._weight_keys = [key for key, value in self._sides.items() if not isinstance(value, Variation)]
        weights = {_describe_side(*key): self._sides[key] for key in self._weight_keys}
        self.varied_weights = VariedWeights(weights) if weights else None

    def create_systematics(self, nominal: ReweightableEstimator) -> Systematics:
        """Return the variations of `nominal`, whose sample has been read."""
        region = nominal.evaluator.norm_region
        if isinstance(nominal.state.exposure, SidebandExposure):
            region &= nominal.state.exposure.observed_region
        variations = dict(self._sides)
        for key, variation in self._sides.items():
            if isinstance(variation, Variation) and variation.pdf is not None:
                variations[key] = Variation(pdf=nominal.match_smoothing(variation.pdf))
        if self.varied_weights is not None:
            sums = self.varied_weights.sums
            _validate_weights(sums, self._weight_keys)
            tables = tabulate_ratios(fit_weight_ratios(sums), nominal.state.summary)
            for key, scale, table in zip(self._weight_keys, _compute_scales(sums, region), tables, strict=True):
                variations[key] = Variation(scale, _normalize_ratio(table, nominal, region))
        entries = [
            Systematic(param, variations[param.name, "down"], variations[param.name, "up"]) for param in self._params
        ]
        return Systematics(nominal, entries)


def _describe_side(name: str, side: str) -> str:
    return f"systematics[{name}].{side}"


def _validate_variation(value: object, space: PhaseSpace, description: str) -> Any:
    """Return the `Variation` for a number or a PDF, and `value` itself for weights."""
    if isinstance(value, ZfitPDF | ZfitBinnedPDF):
        return Variation(pdf=_convert_pdf(value, space, description))
    if isinstance(value, ZfitParameter) or value is None:
        raise TypeError(f"`{description}` must be weights, a PDF or a number, not {value!r}. 1 stands for no change.")
    if isinstance(value, Real) or getattr(value, "ndim", None) == 0:
        if not 0 < float(value) < math.inf:  # type: ignore[arg-type]
            raise ValueError(f"`{description}` is a factor on the yield, and must be positive and finite, not {value}.")
        return Variation(float(value))  # type: ignore[arg-type]
    return value


def _convert_pdf(pdf: ZfitPDF, space: PhaseSpace, description: str) -> Density:
    """Return `pdf` on `space`, with its fixed yield or else its `expected_yield`, if it has either."""
    pdf = as_density(pdf.to_unbinned() if isinstance(pdf, ZfitBinnedPDF) else pdf)
    if params := get_shape_params(pdf):
        raise ValueError(
            f"`{description}` depends on the parameters {[param.name for param in params]}, but must be a fixed shape. "
            "Tabulate it with `GridPDF.from_pdf`."
        )
    pdf.evaluator.require_joint(f"`{description}`", "Pass the joint density.")
    if set(pdf.obs) != set(space.obs) or (space.region & pdf.region).bounds != space.region.bounds:
        raise ValueError(f"`{description}` has the ranges {pdf.region.bounds}, but must cover {space.region.bounds}.")
    if not pdf.is_extended or can_change(pdf.get_yield()):
        pdf = pdf.copy(extended=pdf.evaluator.expected_yield is not None)
    if pdf.phase_space == space:
        return pdf
    extended = pdf.evaluator.zfit_options["extended"]
    if isinstance(extended, ZfitParameter):
        extended = float(extended.value()) * float(pdf.integrate(space)[0])
    return restrict(pdf, space, extended=extended, name=pdf.name)


def _compute_scales(sums: VariedSums, region: Region) -> list[float]:
    """Return each variation's sum of weights over the nominal one: in `region`, if all are positive there."""
    columns = {
        axis.name: axis.from_unit_interval(x.clip(0, 1)) for axis, x in zip(sums.axes, sums.centroids, strict=True)
    }
    sumw = np.concatenate([sums.fold_sumw[None], sums.varied_fold_sumw]).sum(axis=1)
    totals = sumw[:, region.contains(columns)].sum(axis=1)
    if not np.all(totals > 0):
        totals = sumw.sum(axis=1)
    return (totals[1:] / totals[0]).tolist()


def _validate_weights(sums: VariedSums, keys: Sequence[tuple[str, str]]) -> None:
    runs = sums.merge_runs(sums.find_runs(min(_COVERAGE_RUN_COUNT, sums.counts.sum() / _MIN_EVENTS_PER_RUN)))
    varied_sumw = runs.varied_fold_sumw.sum(axis=1)
    scales = dict(zip(keys, varied_sumw.sum(axis=1) / runs.fold_sumw.sum(), strict=True))
    for ((name, side), scale), sumw in zip(scales.items(), varied_sumw, strict=True):
        description = f"`{_describe_side(name, side)}`"
        if not scale > 0:
            raise ValueError(f"The weights {description} sum to {sumw.sum():.3g}, but a density needs a positive sum.")
        if are_scales_implausible(scale, scales.get((name, "down" if side == "up" else "up"), 1)):
            raise ValueError(
                f"Both variations of {name!r} are far from the nominal weights: {description} sums to {scale:.3g} "
                "times as much. They replace `weights`, so multiply any relative factors by those."
            )
        if (fraction := sumw[runs.sumw2 == 0].sum() / sumw.sum()) > _MAX_UNCOVERED_FRACTION:
            raise ValueError(
                f"{fraction:.0%} of the weights {description} lie where all nominal weights are 0, so they have no "
                "ratio. Estimate a PDF with these weights, and pass that."
            )


def are_scales_implausible(first: float, second: float) -> bool:
    """Return whether two variations change the yield so much in one direction that their scale must be wrong."""
    return min(first, second) > _MAX_COMMON_SCALE or max(first, second) < 1 / _MAX_COMMON_SCALE


def _normalize_ratio(table: LinearGridInterpolator, nominal: Estimator, region: Region) -> LinearGridInterpolator:
    """Return `table` scaled to a mean of 1 under the density of `nominal` in `region`."""
    node_integrals = nominal.evaluator.get_nominal_density().compute_node_integrals(table.grid, region)
    return LinearGridInterpolator(table.grid, table.values / np.average(table.values, weights=node_integrals))
