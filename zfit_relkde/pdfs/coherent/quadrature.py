"""A quadrature that resolves every amplitude and every interference term, whatever the couplings."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...integration.quadrature import QuadratureRule, build_quadrature_rule, concatenate_rules
from ...integration.quasi_monte_carlo import MIN_SOBOL_DIMENSIONS, SobolMesh
from ...integration.refinement import build_adaptive_mesh, get_guaranteed_accuracy, report_integration_error
from ...numerics.arrays import Columns, apply_in_batches, get_first_column, take_rows
from ...numerics.functions import Function
from ...utils.cache import LRUCache
from ..base import Density
from ..model_tree import find_templates
from ..parameters import get_shape_params
from ..unnormalized.adaptive_mesh import AdaptiveMesh
from ..unnormalized.base import MAX_NODES_IN_GRAPH, UnnormalizedDensity
from .amplitudes import AmplitudeSet, AmplitudeTable, InterferenceMatrix
from .importance import adapt_edges, create_importance_mesh

BATCH_SIZE = 2**16
"""The number of points at which the amplitudes are evaluated in one call, where the values are not kept."""

_CACHE_SIZE = 4
_PILOT_NODE_COUNT = 20_000
_PILOT_PANEL_COUNT = 256
_TOLERANCE_FACTOR = 0.1  # of the guaranteed accuracy; the kinks of a map converge slowly beyond that
_MAX_PASSES = 3
_MAX_SCALE_ERROR = 4.0  # a factor in an amplitude's integral
_GOLDEN_ANGLE = math.pi * (3 - 5**0.5)
# The deviation of a rule of lower order that triggers refinement. It far exceeds the error of the rule in use.
_REFINEMENT_THRESHOLD = 1e-4

# The numbers of Sobol points, each with the fraction of the guaranteed accuracy at which it suffices.
_SOBOL_STEPS = ((2**18, 0.15), (2**19, 0.4), (2**20, 1.0), (2**21, 1.0), (2**22, 1.0))


def evaluate_factors(factors: Sequence[UnnormalizedDensity], columns: Columns) -> np.ndarray:
    """Return the product of `factors` at the arrays `columns`."""
    unit_values = np.ones(len(get_first_column(columns)))
    return math.prod((factor.evaluate_numpy(columns) for factor in factors), start=unit_values)


class Nodes:
    """The points `columns` with their `volumes`, and the `table` of the amplitudes at them."""

    def __init__(self, amplitudes: AmplitudeSet, columns: Columns, volumes: np.ndarray) -> None:
        self.columns = columns
        self.volumes = volumes
        self.table = AmplitudeTable(amplitudes, columns)
        self._matrices = LRUCache(_CACHE_SIZE)

    def get_matrix(self, factors: Sequence[UnnormalizedDensity]) -> InterferenceMatrix:
        """Return the interference matrix with the current values of `factors` as a weight."""

        def create_matrix() -> InterferenceMatrix:
            return InterferenceMatrix(self.table, self.volumes * evaluate_factors(factors, self.columns))

        if all(factor.is_constant for factor in factors):
            return self._matrices.get_or_compute(tuple(factors), create_matrix)
        return create_matrix()


class CoherentQuadrature:
    """Nodes on `region` for each product of two `amplitudes`, times the `factors`. `start` is a mesh to refine.

    Attributes:
        params: Those that can move a structure, so that the mesh follows them. A template's cannot.
    """

    def __init__(
        self, amplitudes: AmplitudeSet, factors: Sequence[Density], region: Region, start: Mesh | None = None
    ) -> None:
        self._amplitudes = amplitudes
        self._factors = factors
        self._region = region
        self._description = f"the amplitudes {list(amplitudes.names)}"
        self._cache = LRUCache(_CACHE_SIZE)
        self._is_sobol = len(region.axes) >= MIN_SOBOL_DIMENSIONS

        template_param_ids = set(map(id, get_shape_params(*find_templates(*factors))))
        factor_params = [param for param in get_shape_params(*factors) if id(param) not in template_param_ids]
        self.params = list(
            {id(param): param for group in (*amplitudes.params, factor_params) for param in group}.values()
        )
        self._mesh = self._build_mesh(start)
        self.adaptive_mesh: AdaptiveMesh[Mesh] | None = None
        if self.params:
            self.adaptive_mesh = AdaptiveMesh(
                self._mesh, self._estimate_error, self._build_mesh, self.params, _REFINEMENT_THRESHOLD
            )

    @property
    def mesh(self) -> Mesh:
        """The mesh for the current parameter values."""
        return self.adaptive_mesh.get_current() if self.adaptive_mesh else self._mesh

    def get_nodes(self, region: Region) -> Nodes:
        """Return the nodes on a part of the region, for the current parameter values."""
        if self._is_sobol and region != self._region:  # too few of the points may lie in that part
            create_quadrature = functools.partial(CoherentQuadrature, self._amplitudes, self._factors, region)
            return self._cache.get_or_compute(region, create_quadrature).get_nodes(region)
        nodes, _ = self._get_nodes(self.mesh, region)
        return nodes

    def _get_nodes(self, mesh: Mesh, region: Region) -> tuple[Nodes, np.ndarray]:
        """Return the nodes of `mesh`, and the indices at which its second and later chunks start."""

        def create_nodes() -> tuple[Nodes, np.ndarray]:
            chunks = list(mesh.iter_rules(region, MAX_NODES_IN_GRAPH))
            rule = concatenate_rules(chunks)
            return Nodes(self._amplitudes, rule.columns, rule.weights), np.cumsum(list(map(len, chunks)))[:-1]

        return self._cache.get_or_compute((mesh, region), create_nodes)

    def _get_densities(self) -> list[UnnormalizedDensity]:
        return [factor.evaluator.get_nominal_density() for factor in self._factors]

    def _compute_matrix(self, mesh: Mesh) -> np.ndarray:
        nodes, _ = self._get_nodes(mesh, self._region)
        return nodes.get_matrix(self._get_densities()).compute()

    def _build_mesh(self, start: Mesh | None) -> Mesh:
        """Return a mesh for the current parameter values.

        Raises:
            ValueError: If an amplitude is not finite, or cannot be resolved.
        """
        return self._build_sobol_mesh() if self._is_sobol else self._build_gauss_mesh(start)

    def _build_gauss_mesh(self, start: Mesh | None) -> Mesh:
        region = self._region
        tolerance = _TOLERANCE_FACTOR * get_guaranteed_accuracy(len(region.axes)) if self._factors else 0.0
        pilot_mesh = (start or Mesh.make_uniform(region, _PILOT_PANEL_COUNT)).coarsen_to(_PILOT_NODE_COUNT)
        _, integrals = self._evaluate_probe_terms(build_quadrature_rule(region, pilot_mesh))
        mesh = start
        # The pilot can misjudge a narrow peak, which then hides the others or is hidden by them.
        for _ in range(_MAX_PASSES):
            probe = self._create_probe(integrals)
            mesh = build_adaptive_mesh(probe, region, self._description, peaked=True, start=mesh, tolerance=tolerance)
            assumed_integrals = integrals
            integrals = self._compute_matrix(mesh).diagonal().real
            larger, smaller = np.maximum(integrals, assumed_integrals), np.minimum(integrals, assumed_integrals)
            if np.all(larger <= _MAX_SCALE_ERROR * smaller):
                break
        assert mesh is not None
        return mesh

    def _build_sobol_mesh(self) -> Mesh:
        edges = adapt_edges(lambda rule: self._evaluate_probe_terms(rule)[0], self._region)
        dimension_count = len(self._region.axes)
        for point_count, accuracy_fraction in _SOBOL_STEPS:
            mesh = create_importance_mesh(self._region, edges, point_count)
            error = self._estimate_error(mesh)
            if not error > accuracy_fraction * get_guaranteed_accuracy(dimension_count):
                break
        report_integration_error(f"The integral of {self._description} over {self._region.obs}", error, dimension_count)
        return mesh

    def _estimate_error(self, mesh: Mesh) -> float:
        """Return the largest error of an entry of the matrix, relative to the integrals of its two amplitudes."""
        if isinstance(mesh, SobolMesh):
            matrices = self._compute_chunk_matrices(*self._get_nodes(mesh, self._region))
            matrix = matrices.sum(axis=0)
            errors = matrices.std(axis=0, ddof=1) * len(matrices) ** 0.5
        else:
            low_order_mesh = mesh.cache.get_or_compute("low order", lambda: replace(mesh, order=mesh.order - 1))
            matrix = self._compute_matrix(mesh)
            errors = np.abs(self._compute_matrix(low_order_mesh) - matrix)
        scales = _compute_scales(matrix.diagonal().real)
        return float(np.max(errors * np.outer(scales, scales)))

    def _compute_chunk_matrices(self, nodes: Nodes, chunk_starts: np.ndarray) -> np.ndarray:
        amplitude_count = len(self._amplitudes)
        weights = nodes.volumes * evaluate_factors(self._get_densities(), nodes.columns)
        values = nodes.table.get_values().reshape(amplitude_count, -1, len(weights))
        chunks = zip(np.split(values, chunk_starts, axis=2), np.split(weights, chunk_starts), strict=True)
        return np.array(
            [
                (chunk * chunk_weights).reshape(amplitude_count, -1) @ chunk.reshape(amplitude_count, -1).conj().T
                for chunk, chunk_weights in chunks
            ]
        )

    def _tabulate(self, columns: Columns) -> np.ndarray:
        """Return the amplitudes at `columns`, or raise a ValueError if one is not finite."""
        values = AmplitudeTable(self._amplitudes, columns).get_values()
        if not np.isfinite(values.sum()):
            index, column_index = np.argwhere(~np.isfinite(values))[0]
            point = take_rows(columns, column_index % len(get_first_column(columns)))
            rounded_point = {name: float(f"{value:.6g}") for name, value in point.items()}
            raise ValueError(
                f"The amplitude {self._amplitudes.names[index]!r} must be finite on the phase space, but is "
                f"{values[index, column_index]:g} at {rounded_point}."
            )
        return values

    def _evaluate_probe_terms(self, rule: QuadratureRule) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights of `rule` times the sum of the normalized squared amplitudes, and their integrals."""
        squares = np.abs(self._tabulate(rule.columns)) ** 2
        weights = rule.weights * evaluate_factors(self._get_densities(), rule.columns)
        terms = np.array([self._amplitudes.average_images(row) for row in squares]) * weights
        integrals = terms.sum(axis=1)
        return _compute_scales(integrals) ** 2 @ terms, integrals

    def _create_probe(self, integrals: np.ndarray) -> Function:
        """Return a positive function that has the structure of all amplitudes, and of all their relative phases."""
        scales = _compute_scales(integrals)
        couplings = scales * np.exp(1j * _GOLDEN_ANGLE * np.arange(len(scales)) ** 2)
        densities = self._get_densities()

        def evaluate_batch(columns: Columns) -> np.ndarray:
            values = self._tabulate(columns)
            squares = scales**2 @ values.view(float) ** 2 + (couplings @ values).view(float) ** 2
            return self._amplitudes.average_images(squares[::2] + squares[1::2]) * evaluate_factors(densities, columns)

        return lambda columns: apply_in_batches(evaluate_batch, columns, BATCH_SIZE)


def _compute_scales(integrals: np.ndarray) -> np.ndarray:
    """Return the factors that normalize amplitudes whose squares have these `integrals`, and 1 for one of 0."""
    return np.where(integrals > 0, integrals, 1) ** -0.5
