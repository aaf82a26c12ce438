"""The approximation that is fitted to a sample: a weighted average of a few regression models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data.binned_sample import BinnedSample
from ...geometry.ridge_coordinates import RidgeCoordinate
from ...numerics.floor import DENSITY_FLOOR
from ...numerics.grid import Axis, Grid
from ...numerics.regridding import average_around_nodes
from ...utils.threads import limit_blas_threads
from ..networks.ensemble import MDNEnsemble
from .basis_functions import BasisFunction
from .candidate_models import CandidateModel, SparseBasisModel
from .cells import PoissonCells
from .coordinates import LinearCoordinate
from .regression import RegressionFit, apply_inverse_link
from .resolution import apply_min_width, smooth_grid_values
from .tails import apply_pareto_tails

_MAX_MATCHING_ITERATIONS = 4
_MATCHING_TOLERANCE = 3e-3


@dataclass(frozen=True, repr=False)
class ApproximationModel:
    """The structure of an approximation that was selected on a sample. Its coefficients are refitted to each sample.

    `describe()` lists its terms.
    """

    axes: tuple[Axis, ...]
    linear_coordinates: tuple[LinearCoordinate, ...]
    candidates: tuple[CandidateModel, ...]
    variance_model: SparseBasisModel | None = None
    """For signed weights, the model of the squared weights."""
    grid_shape: tuple[int, ...] | None = None
    """The shape of the grid that the model was selected on."""
    cells_per_axis: tuple[int, ...] | None = None
    min_widths: tuple[float, ...] = ()
    """The known resolution along each axis, as a fraction of its range."""
    ridges: tuple[Ridge, ...] = ()
    is_network_only: bool = False
    """Whether the networks alone model the sample, and are evaluated exactly."""
    smoothing_widths: tuple[float, ...] = ()
    """Standard deviations of a Gaussian that smooths the result, in fractions of the `axes` or the networks' widths."""

    @property
    def needs_networks(self) -> bool:
        return self.is_network_only or any(candidate.is_network_correction for candidate in self.candidates)

    def fit_grid_values(
        self, sample: BinnedSample, node_integrals: np.ndarray, networks: MDNEnsemble | None = None
    ) -> np.ndarray:
        """Return the approximation at the nodes, refitted to `sample`. Its mean under `node_integrals` is about 1."""
        if not self.candidates:
            return np.ones(sample.grid.shape)
        with limit_blas_threads():
            cells = self.build_cells(sample, node_integrals)
            fits = [self.fit_candidate(candidate, cells, node_integrals, networks) for candidate in self.candidates]
        return self.average_candidates(fits, cells, sample, node_integrals)

    def build_cells(self, sample: BinnedSample, node_integrals: np.ndarray) -> PoissonCells:
        """Return the cells of `sample`, with the variance of its weights."""
        cells = PoissonCells.from_sample(sample, node_integrals, self.cells_per_axis)
        if self.variance_model is None or not sample.totals.negative_sumw:
            return cells.with_weight_variance(sample)
        sumw2_cells = cells.to_sumw2_cells(sample)
        sumw2_fit = self.variance_model.fit_coefficients(sumw2_cells, self.linear_coordinates)
        expected_sumw2 = sumw2_cells.exposure * apply_inverse_link("product", sumw2_fit.predictor)
        return cells.with_weight_variance(sample, expected_sumw2)

    def fit_candidate(
        self, candidate: CandidateModel, cells: PoissonCells, node_integrals: np.ndarray, networks: MDNEnsemble | None
    ) -> FittedCandidate:
        """Return `candidate` fitted to `cells`. `networks` are used only if it is a correction to them."""
        base_grid_values: np.ndarray | float = 1.0
        base_cell_values = np.ones(1)
        if networks is not None and candidate.is_network_correction:
            base_grid_values, base_cell_values = tabulate_networks(networks, cells, node_integrals)
        relative_cells = cells.multiply_exposure(base_cell_values)
        fit = candidate.fit_coefficients(relative_cells, self.linear_coordinates)
        return FittedCandidate(
            model=candidate,
            cells=relative_cells,
            fit=fit,
            grid_values=base_grid_values * candidate.tabulate_fit(fit, cells.grid, self.linear_coordinates),
            cell_values=base_cell_values * apply_inverse_link(candidate.link, fit.predictor),
        )

    def average_candidates(
        self, fits: Sequence[FittedCandidate], cells: PoissonCells, sample: BinnedSample, node_integrals: np.ndarray
    ) -> np.ndarray:
        """Return the weighted average of `fits` at the nodes, with tails, resolution, smoothing and floor applied."""
        grid_values = sum((fit.model.weight * fit.grid_values for fit in fits), np.zeros(()))
        cell_values = sum((fit.model.weight * fit.cell_values for fit in fits), np.zeros(()))
        grid_values = _match_cell_means(grid_values, cell_values, cells, node_integrals)
        grid_values = apply_pareto_tails(grid_values, sample, node_integrals)
        if any(self.min_widths):
            grid_values = apply_min_width(self.min_widths, grid_values, sample.grid, node_integrals)
        if any(self.smoothing_widths):
            grid_values = smooth_grid_values(self.smoothing_widths, grid_values, sample.grid, node_integrals)
        return grid_values + DENSITY_FLOOR

    def describe(self) -> str:
        """Return a listing of each candidate with its weight and its terms, in the user's units."""
        lines = [f"a factor in {ridge}" for ridge in self.ridges]
        if self.is_network_only:
            lines.append("networks")
        for candidate in self.candidates:
            lines.append(f"{candidate.weight:.2f} x {candidate}")
            if isinstance(candidate, SparseBasisModel):
                for coefficient, term in zip(candidate.coefficients, candidate.terms, strict=True):
                    lines.append(" x ".join([f"    {coefficient:+.3g}", *map(self._format_function, term)]))
        return "\n".join(lines)

    def _format_function(self, function: BasisFunction) -> str:
        if function.coordinate < len(self.axes):
            axis = self.axes[function.coordinate].unwarped
            name = f"transformed {axis.name}" if axis.is_transformed else axis.name
            start, length = axis.start, axis.length
        else:
            linear = self.linear_coordinates[function.coordinate - len(self.axes)]
            name = linear.name
            start, stop = linear.limits
            length = stop - start
        if not function.is_localized:
            return f"{function.kind}({name}, degree {function.location:g})"
        center = start + length * function.location
        return f"{function.kind}({name} at {center:.4g}, width {length * function.width:.2g})"

    def __repr__(self) -> str:
        average = " + ".join(f"{candidate.weight:.2f} x {candidate}" for candidate in self.candidates)
        items = [average or "networks", *(f"band in {ridge.direction}" for ridge in self.ridges)]
        if any(self.smoothing_widths):
            items.append("blurred")
        return f"fitted({', '.join(items)})"


@dataclass(frozen=True, eq=False)
class FittedCandidate:
    """A candidate `model` that is fitted to `cells`, with its density at the nodes and its mean in each cell."""

    model: CandidateModel
    cells: PoissonCells
    fit: RegressionFit
    grid_values: np.ndarray
    cell_values: np.ndarray


@dataclass(frozen=True)
class Ridge:
    """A structure that is too narrow for the cells, as a one-dimensional `model` in a function of two variables."""

    direction: RidgeCoordinate
    grid: Grid
    """It covers the range of `direction` that holds the ridge."""
    model: ApproximationModel
    touches_boundary: tuple[bool, bool]
    """Whether the lower and the upper end of that range are on the region's boundary."""

    def __str__(self) -> str:
        (axis,) = self.grid.axes
        return f"{self.direction} from {axis.lower:.5g} to {axis.upper:.5g}"


def tabulate_networks(
    networks: MDNEnsemble, cells: PoissonCells, node_integrals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the density of `networks` at the nodes and in the cells, scaled to a mean of 1."""
    grid_values = networks.tabulate(cells.grid)
    max_inside = grid_values[node_integrals > 0].max()
    grid_values = np.minimum(grid_values, max_inside) / np.average(grid_values, weights=node_integrals) + DENSITY_FLOOR
    cell_integrals = cells.sum_in_cells(node_integrals * average_around_nodes(grid_values, cells.grid))
    cell_values = cell_integrals / cells.sum_in_cells(node_integrals)
    mean = np.average(cell_values, weights=cells.exposure)
    return grid_values / mean, cell_values / mean


def _match_cell_means(
    grid_values: np.ndarray, cell_values: np.ndarray, cells: PoissonCells, node_integrals: np.ndarray
) -> np.ndarray:
    """Return `grid_values`, rescaled locally so that their mean in each cell approaches `cell_values`.

    The two differ where a basis function is nearly as narrow as a cell.
    """
    volumes = cells.sum_in_cells(node_integrals)
    for _ in range(_MAX_MATCHING_ITERATIONS):
        means = cells.sum_in_cells(node_integrals * average_around_nodes(grid_values, cells.grid)) / volumes
        log_ratios = np.log((np.maximum(means, 0) + _MATCHING_TOLERANCE) / (cell_values + _MATCHING_TOLERANCE))
        excess = log_ratios - np.clip(log_ratios, -_MATCHING_TOLERANCE, _MATCHING_TOLERANCE)
        if not np.any(excess):
            break
        grid_values = grid_values * average_around_nodes(np.exp(-cells.broadcast_to_nodes(excess)), cells.grid)
    return grid_values
