"""The implementations of `Density.sample_conditional`, `Density.cdf` and `Density.quantile`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import zfit
from numpy.typing import ArrayLike

from ..data.blocks import extract_columns
from ..data.out_of_range import OutOfRangePolicy, apply_range_policy
from ..data.sources import get_column_names
from ..numerics.arrays import get_first_column, take_rows
from ..phase_spaces.base import PhaseSpace
from .base import Density
from .quantiles import ConditionalCDF, get_point_names
from .rng import create_rng

if TYPE_CHECKING:
    from ..annotations import Names, Points


def sample_conditional(
    pdf: Density, given: Points, obs: Names | None, seed: int | None, outside: OutOfRangePolicy
) -> zfit.Data:
    """Return one draw of the variables `obs` for each row of `given`, and NaN for rows that `outside` marks."""
    if obs is None:
        given_names = get_column_names(given)
        obs = [name for name in pdf.obs if name not in given_names]
    sampled_region = pdf.region.select_axes([obs] if isinstance(obs, str) else obs)
    sampled_obs = sampled_region.obs
    if not 0 < len(sampled_obs) < pdf.n_obs:
        raise ValueError(
            f"`given` must have columns for some of {pdf.obs}, but not all; or name the variables to draw in `obs`."
        )
    conditional_region = pdf.region.select_axes([name for name in pdf.obs if name not in sampled_obs])
    given_columns = extract_columns(given, conditional_region)
    given_columns, is_inside = apply_range_policy(conditional_region, given_columns, outside)

    unnormalized = pdf.evaluator.get_active_density()
    sampled_columns = unnormalized.sample_conditional(pdf.region, take_rows(given_columns, is_inside), create_rng(seed))
    points = np.full((len(is_inside), len(sampled_obs)), np.nan)
    points[is_inside] = np.column_stack([sampled_columns[name] for name in sampled_obs])
    return zfit.Data(points, obs=PhaseSpace(sampled_region, pdf.phase_space.labels).box, guarantee_limits=True)


def compute_cdf(pdf: Density, points: Points, obs: str | None, outside: OutOfRangePolicy) -> np.ndarray:
    """Return the CDF of the variable `obs` at each of `points`, conditional on their other variables."""
    cdf = ConditionalCDF(pdf, obs, get_point_names(points, pdf.obs))
    used_obs = [name for name in pdf.obs if name == cdf.axis.name or name in cdf.conditional_region.obs]
    columns = extract_columns(points, pdf.region.select_axes(used_obs))
    return cdf.compute_cdf(columns[cdf.axis.name], columns, outside)


def compute_quantiles(
    pdf: Density, probabilities: ArrayLike, given: Points | None, obs: str | None, outside: OutOfRangePolicy
) -> np.ndarray:
    """Return the quantiles of the variable `obs` at `probabilities`, broadcast against the rows of `given`."""
    probabilities = np.ravel(np.asarray(probabilities, float))
    if not np.all((probabilities >= 0) & (probabilities <= 1)):
        raise ValueError("`p` must lie from 0 to 1.")
    other_obs = [name for name in pdf.obs if name != obs]
    given_names = [] if given is None else get_point_names(given, other_obs)
    cdf = ConditionalCDF(pdf, obs, given_names)
    columns = extract_columns(given, cdf.conditional_region) if cdf.conditional_region.axes else {}

    lengths = {len(array) for array in (probabilities, *columns.values())}
    if len(lengths - {1}) > 1:
        raise ValueError(f"`p` has {len(probabilities)} values, but `given` {len(get_first_column(columns))} rows.")
    probabilities, *arrays = np.broadcast_arrays(probabilities, *columns.values())
    return cdf.compute_quantiles(probabilities, dict(zip(columns, arrays, strict=True)), outside)
