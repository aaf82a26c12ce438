"""The form that all unbinned estimates share, in the unit cube of the (transformed) ranges:

    P(x) = floor(S(x) * pre_factor(x)) * post_factor(x) * base(x)

S is a sum over events, `pre_factor` scales it to a mean of 1, and `base` is uniform or the user's approximation.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ...data.event_sample import EventSample
from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...integration.quadrature import concatenate_rules
from ...numerics.arrays import Array, Columns
from ...numerics.floor import DENSITY_FLOOR, warn_if_negative
from ...numerics.functions import Function
from ...numerics.grid import Grid
from ...numerics.kernel_sums import KernelSet
from ...numerics.kernels import get_kernel
from ..normalization import compute_normalized_variance

_VARIANCE_NODE_COUNT = 300_000
_SIGN_CHECK_NODE_COUNT = 10_000


class VarianceTerms(NamedTuple):
    """The sums from which the variance of S(x) = sum_i w_i k_i(x) follows, where c_i is the integral of k_i.

    Attributes:
        variance: sum_i w_i^2 k_i(x)^2, with shape (points,).
        covariance: sum_i w_i^2 k_i(x) c_i, with shape (points,).
        kernel_integrals: c_i, with shape (events,).
    """

    variance: np.ndarray
    covariance: np.ndarray
    kernel_integrals: np.ndarray


class EventSum(Protocol):
    """The sum S(x) over `events`. Points and nodes are unit coordinates with shape (points, axes)."""

    @property
    def events(self) -> EventSample: ...

    def __call__(self, points: np.ndarray, log_widths: np.ndarray, derivative_count: int) -> np.ndarray:
        """Return S at `points` in column 0, followed by its derivatives as `KernelSet.compute_sums` lays them out.

        `log_widths` are the logarithms of the widths if those float, and else empty.
        """

    def compute_variance_terms(self, points: np.ndarray, nodes: np.ndarray, node_weights: np.ndarray) -> VarianceTerms:
        """Return the terms at `points`, with integrals by the quadrature rule of `nodes` and `node_weights`."""


@dataclass(frozen=True, eq=False)
class KernelSum:
    """An `EventSum` with one kernel for each event.

    `matrices` are the squared bandwidths, with shape (axes, axes) if they are shared, and else (events, axes, axes).
    """

    events: EventSample
    kernel: str
    matrices: np.ndarray

    @cached_property
    def kernels(self) -> KernelSet:
        """The kernels that are centered on the events."""
        event_matrices = self.matrices if self.matrices.ndim == 3 else None
        return KernelSet(get_kernel(self.kernel), self.events.unit_coordinates, self.events.periodic, event_matrices)

    def get_query_matrices(self, points: np.ndarray) -> np.ndarray | None:
        """Return the squared bandwidths for evaluation at `points`, or None if each event has its own."""
        return None if self.matrices.ndim == 3 else self.matrices

    def __call__(self, points: np.ndarray, log_widths: np.ndarray, derivative_count: int) -> np.ndarray:
        matrices = np.diag(np.exp(2 * log_widths)) if len(log_widths) else self.get_query_matrices(points)
        weights = self.events.get_point_weights()
        return self.kernels.compute_sums(points, weights, matrices, derivative_count=derivative_count)

    def compute_variance_terms(self, points: np.ndarray, nodes: np.ndarray, node_weights: np.ndarray) -> VarianceTerms:
        kernel_integrals = self._integrate_kernels(nodes, node_weights)
        matrices = self.get_query_matrices(points)
        squared_weights = self.events.get_point_weights(2)
        covariance = self.kernels.compute_sums(points, squared_weights * kernel_integrals, matrices)[:, 0]
        variance = self.kernels.compute_sums(points, squared_weights, matrices, power=2)[:, 0]
        return VarianceTerms(variance, covariance, kernel_integrals)

    def _integrate_kernels(self, nodes: np.ndarray, node_weights: np.ndarray) -> np.ndarray:
        """Return the integral of each event's kernel, as a kernel sum with the roles of events and nodes swapped."""
        kernels = self.kernels
        node_matrices = self.get_query_matrices(nodes)
        varies_by_node = node_matrices is not None and node_matrices.ndim == 3
        swapped = KernelSet(kernels.kernel, nodes, kernels.periodic, node_matrices if varies_by_node else None)
        return swapped.compute_sums(kernels.centers, node_weights, None if varies_by_node else self.matrices)[:, 0]


@dataclass(frozen=True, eq=False)
class UnbinnedEstimate:
    """The terms of P(x) other than `base`.

    Attributes:
        event_sum: S.
        pre_factor: The factor that is applied before the floor.
        post_factor: The factor that is applied after the floor.
        mesh: A mesh that resolves the estimate.
        grid: The grid on which `pre_factor` and `post_factor` are tabulated.
        uniform_offset: The `uniform_offset` of the `BaseDensity`.
        floor: The level of the floor.
    """

    event_sum: EventSum
    pre_factor: Function
    post_factor: Function
    mesh: Mesh
    grid: Grid
    uniform_offset: Array = None
    floor: float = DENSITY_FLOOR

    def to_unit_coordinates(self, columns: Columns) -> list[Array]:
        """Return the points `columns` in the unit cube, as one array for each axis."""
        return [axis.to_unit_interval(columns[axis.name]) for axis in self.event_sum.events.axes]

    def check_negative_fraction(self, region: Region, base: Function) -> None:
        """Warn if a large fraction of the integral over `region` is negative before the floor is applied."""
        if not self.event_sum.events.totals.negative_sumw:
            return
        rule = concatenate_rules(self.mesh.iter_rules(region, _SIGN_CHECK_NODE_COUNT))
        sums = self.event_sum(self._stack_unit_coordinates(rule.columns), np.empty(0), 0)[:, 0]
        terms = sums * self._evaluate_factors(base, rule.columns) * rule.weights
        warn_if_negative(-terms[terms < 0].sum() / terms.sum(), "Check the weights, or increase the smoothing.")

    def compute_variance(
        self, columns: Columns, density: np.ndarray, norm_region: Region, base: Function
    ) -> np.ndarray:
        """Return the variance of `density`, the estimate normalized on `norm_region`, at the allowed `columns`."""
        rule = concatenate_rules(self.mesh.iter_rules(norm_region, _VARIANCE_NODE_COUNT))
        factor = self._evaluate_factors(base, columns)
        terms = self.event_sum.compute_variance_terms(
            self._stack_unit_coordinates(columns),
            self._stack_unit_coordinates(rule.columns),
            rule.weights * self._evaluate_factors(base, rule.columns),
        )
        events = self.event_sum.events
        return compute_normalized_variance(
            numerator_variance=terms.variance * factor**2,
            covariance=terms.covariance * factor,
            norm_variance=events.get_point_weights(2) @ terms.kernel_integrals**2,
            density=density,
            norm=events.get_point_weights() @ terms.kernel_integrals,
        )

    def _stack_unit_coordinates(self, columns: Columns) -> np.ndarray:
        return np.column_stack(self.to_unit_coordinates(columns))

    def _evaluate_factors(self, base: Function, columns: Columns) -> np.ndarray:
        """Return the product of all factors on S at `columns`."""
        return np.asarray(self.pre_factor(columns)) * np.asarray(self.post_factor(columns)) * base(columns)
