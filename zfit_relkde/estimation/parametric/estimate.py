"""The result that all parametric methods share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.binned_sample import BinnedSample
from ...geometry.region import Region
from ...integration.grid_integrals import make_uniform_function
from ...integration.mesh import Mesh
from ...integration.quasi_monte_carlo import MIN_SOBOL_DIMENSIONS, SobolMesh
from ...integration.refinement import build_adaptive_mesh
from ...numerics.arrays import Columns
from ...numerics.functions import Floored, Function, Product

_SOBOL_POINT_COUNT = 2**18
_SOBOL_PANEL_COUNT = 4


@dataclass(frozen=True, eq=False)
class ParametricEstimate:
    """An unnormalized density `function`, a `mesh` that resolves it, and its fitted `parameters`."""

    function: Function
    mesh: Mesh
    parameters: np.ndarray

    @classmethod
    def from_function(
        cls, fitted: Function, parameters: np.ndarray, sample: BinnedSample, region: Region, **mesh_options: Any
    ) -> ParametricEstimate:
        """Return the estimate for `fitted`, a density with a mean of 1 in the transformed variables.

        `mesh_options` are passed to `build_adaptive_mesh`. In many dimensions, the mesh follows `sample` instead.
        """
        function = Product((Floored(fitted), make_uniform_function(region, in_transformed=True)))

        def evaluate(columns: Columns) -> np.ndarray:
            return np.asarray(function(columns))

        if len(region.axes) < MIN_SOBOL_DIMENSIONS:
            mesh = build_adaptive_mesh(evaluate, region, "the estimate", **mesh_options)
        else:
            panels = Mesh.make_uniform(region, _SOBOL_PANEL_COUNT)
            mesh = SobolMesh.adapt_to_events(panels, region, sample.compute_percentiles(), _SOBOL_POINT_COUNT)
        return cls(function, mesh, parameters)
