"""A function that is given by its values at the nodes of a grid, or by a histogram."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ...data.histogram_geometry import apply_symmetries
from ...data.readers.histograms import HistogramData
from ...geometry.region import Region
from ...integration.grid_integrals import compute_uniform_node_integrals
from ...numerics.arrays import RandomGenerator
from ...numerics.floor import DENSITY_FLOOR, warn_if_negative
from ...numerics.functions import Floored, Function, PiecewiseConstant, Product
from ...numerics.grid import Grid
from ...numerics.interpolation import LinearGridInterpolator
from ...numerics.splines import Spline
from .bin_means import BinMeans, EmptyBinPolicy
from .histogram_interpolation import BinLayout, Interpolation, interpolate_centers, interpolate_preserving_contents

_MIN_REPLICA_FRACTION = 1e-3  # of a bin's content


def validate_interpolation(interpolation: Interpolation) -> None:
    """Raise a ValueError unless `interpolation` is the name of a supported method."""
    if interpolation not in ("nearest", "linear", "cubic"):
        raise ValueError(f"`interpolation` must be 'nearest', 'linear' or 'cubic', not {interpolation!r}.")


@dataclass(frozen=True, eq=False)
class NodeValues:
    """The values of a function at the nodes of a grid.

    Attributes:
        values: One value for each node.
        interpolation: The interpolation between the nodes.
        layout: The histogram whose edges and centers are the nodes. None for equidistant nodes that span the region.
        mean: The mean of `values` over the region.
        floor: The lower limit of the function, relative to `mean`.
    """

    values: np.ndarray
    interpolation: Interpolation
    layout: BinLayout | None
    mean: float
    floor: float = DENSITY_FLOOR

    @classmethod
    def from_array(
        cls, values: ArrayLike, region: Region, interpolation: Interpolation, layout: BinLayout | None = None
    ) -> NodeValues:
        """Return a copy of `values`. Raise a ValueError unless they are finite, with a positive mean over `region`."""
        validate_interpolation(interpolation)
        array = np.array(values, np.float64)
        if array.ndim != len(region.axes) or min(array.shape) < 2:
            raise ValueError(f"The table has shape {array.shape}, but needs 2 nodes or more for each of {region.obs}.")
        if not np.isfinite(array).all():
            raise ValueError("The table holds NaN or infinite values.")

        node_values = cls(array, interpolation, layout, mean=1.0)
        node_integrals = compute_uniform_node_integrals(region, node_values.build_grid(region), in_transformed=False)
        mean = float(np.average(array, weights=node_integrals))
        if not mean > 0:
            raise ValueError(f"The table's mean over the phase space is {mean:.3g}, but must be positive.")
        # Next to a boundary or a steep slope, a node can be negative although the function is positive in the region.
        is_interior = node_integrals > 0.99 * node_integrals.max()
        negative_fraction = -np.average(np.minimum(array, 0) * is_interior, weights=node_integrals) / mean
        warn_if_negative(negative_fraction, "Use wider bins.")
        return replace(node_values, mean=mean)

    def build_grid(self, region: Region) -> Grid:
        """Return the grid of the nodes, in the variables of `region`."""
        if self.layout is None:
            return Grid(region.axes, self.values.shape)
        return self.layout.build_grid(region, self.interpolation)

    def build_factors(self, region: Region) -> tuple[Function | None, PiecewiseConstant | None]:
        """Return the continuous and the piecewise constant factor of the function. A factor of 1 is None."""
        grid = self.build_grid(region)
        positive_values = np.maximum(self.values, self.floor * self.mean)
        if self.interpolation == "nearest":
            return None, self._build_nearest_interpolator(region, grid, positive_values)

        empty_bin_factor = None
        if self.layout is not None and self.layout.factors is not None:
            empty_bin_factor = _build_bin_function(region, self.layout, self.layout.factors)
        if self.interpolation == "linear":
            return LinearGridInterpolator(grid, positive_values), empty_bin_factor
        spline = Spline.interpolate(grid, self.values / self.mean)
        return Product((Floored(spline, self.floor),), self.mean), empty_bin_factor

    def _build_nearest_interpolator(self, region: Region, grid: Grid, values: np.ndarray) -> PiecewiseConstant:
        """Return the function that takes `values` from the center of each bin or, without bins, the nearest node."""
        if self.layout is not None:
            center_values = values[(slice(1, None, 2),) * values.ndim]
            factors = 1.0 if self.layout.factors is None else self.layout.factors
            return _build_bin_function(region, self.layout, factors * center_values)
        edges = {}
        for axis, node_count in zip(grid.axes, grid.shape, strict=True):
            nodes_and_midpoints = axis.make_nodes(2 * node_count - 1)
            edges[axis.name] = np.r_[nodes_and_midpoints[0], nodes_and_midpoints[1::2], nodes_and_midpoints[-1]]
        return PiecewiseConstant(edges, values)


def _build_bin_function(region: Region, layout: BinLayout, bin_values: np.ndarray) -> PiecewiseConstant:
    return PiecewiseConstant(dict(zip(region.obs, layout.edges, strict=True)), bin_values)


@dataclass(frozen=True, eq=False)
class MeasuredHistogram:
    """The histogram `bins` with its errors, and the options for its conversion to a density or an efficiency."""

    bins: HistogramData
    interpolation: Interpolation
    empty: EmptyBinPolicy
    is_efficiency: bool

    @property
    def has_errors(self) -> bool:
        """Whether the histogram has meaningful variances."""
        variances = self.bins.variances
        if variances is None or not np.any(variances > 0):
            return False
        # Without stored errors, libraries return the contents as the variances, which is correct only for counts.
        are_counts = not (self.is_efficiency or self.bins.are_means)
        return are_counts or not np.array_equal(variances, self.bins.values)

    def to_node_values(self, region: Region) -> NodeValues:
        """Return the function on `region`, with nodes at the edges and centers of the bins."""
        return self._interpolate_efficiency(region) if self.is_efficiency else self._interpolate_density(region)

    def resample(self, rng: RandomGenerator) -> MeasuredHistogram:
        """Return a replica whose contents are gamma variates, which are positive and keep each mean and variance."""
        values = np.array(self.bins.values)
        variances = np.asarray(self.bins.variances)
        is_random = (values > 0) & (variances > 0)
        means = values[is_random]
        variates = rng.gamma(means**2 / variances[is_random], variances[is_random] / means)
        values[is_random] = np.maximum(variates, _MIN_REPLICA_FRACTION * means)
        return replace(self, bins=self.bins.with_values(values))

    def _interpolate_density(self, region: Region) -> NodeValues:
        validate_interpolation(self.interpolation)
        means = BinMeans.from_bins(self.bins, region, self.empty, is_efficiency=False)
        values = interpolate_preserving_contents(means, region, self.interpolation)
        return NodeValues.from_array(values, region, self.interpolation, BinLayout.from_means(means))

    def _interpolate_efficiency(self, region: Region) -> NodeValues:
        means = _compute_efficiency_means(self, region)
        values = _interpolate_efficiency_means(means, region, self.interpolation)
        return NodeValues.from_array(values, region, self.interpolation, BinLayout.from_means(means))


class EfficiencyReplicaInterpolator:
    """Interpolates replicas of the efficiency map `histogram`, whose own node values are `nominal`.

    It finds the bins that the boundary and the vetoes leave without a value only once, as that takes most of the time.
    """

    def __init__(self, histogram: MeasuredHistogram, nominal: NodeValues, region: Region) -> None:
        from scipy.ndimage import distance_transform_edt

        self._nominal = nominal
        self._region = region
        self._means = _compute_efficiency_means(histogram, region)
        values = self._means.bins.values
        nearest = distance_transform_edt(~self._means.is_measured, return_distances=False, return_indices=True)
        self._source_indices = np.ravel_multi_index(tuple(nearest), values.shape)
        self._source_factors = values / values.take(self._source_indices)

    def interpolate(self, replica: HistogramData) -> NodeValues:
        """Return the node values for `replica`. An extrapolated bin scales with the nearest measured one."""
        bin_values = apply_symmetries(replace(replica, are_means=True), self._region).values
        extrapolated = bin_values.take(self._source_indices) * self._source_factors
        means = replace(self._means, bins=self._means.bins.with_values(extrapolated))
        return replace(
            self._nominal, values=_interpolate_efficiency_means(means, self._region, self._nominal.interpolation)
        )


def _compute_efficiency_means(histogram: MeasuredHistogram, region: Region) -> BinMeans:
    return BinMeans.from_bins(replace(histogram.bins, are_means=True), region, histogram.empty, is_efficiency=True)


def _interpolate_efficiency_means(means: BinMeans, region: Region, interpolation: Interpolation) -> np.ndarray:
    """Return the node values of the map that equals `means` at the centers of the bins."""
    min_efficiency = means.bins.values[means.is_measured].min()
    if min_efficiency < 0:
        raise ValueError(f"An efficiency cannot be negative, but a bin holds {min_efficiency:g}. Use wider bins.")
    # Beyond the outermost centers, a steep map would extrapolate to 0, and its inverse would diverge.
    lower_limit = min_efficiency / 4
    upper_limit = 1 if means.bins.values[means.is_measured].max() <= 1 else np.inf
    return np.clip(interpolate_centers(means, region, interpolation), lower_limit, upper_limit)
