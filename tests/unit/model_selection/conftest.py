from dataclasses import dataclass

import numpy as np
import pytest

from zfit_relkde.data.binned_sample import BinnedSample
from zfit_relkde.data.chunks import Chunk
from zfit_relkde.data.event_sample import EventSample
from zfit_relkde.estimation.approximation.cells import PoissonCells
from zfit_relkde.estimation.approximation.model import ApproximationModel
from zfit_relkde.estimation.exposure import Exposure
from zfit_relkde.geometry.region import Region
from zfit_relkde.numerics.grid import Axis, Grid


@dataclass(frozen=True)
class StageInputs:
    """A sample on the unit cube, in the forms that the stages take."""

    region: Region
    events: EventSample
    grid: Grid
    sample: BinnedSample
    node_integrals: np.ndarray
    cells: PoissonCells
    base_model: ApproximationModel


@pytest.fixture
def build_inputs():
    def build(points, weights=None, node_count=257, cell_count=128):
        points = np.reshape(points, (len(points), -1))
        axes = tuple(Axis(name, 0.0, 1.0) for name in "xyz"[: points.shape[1]])
        region = Region(axes)
        events = EventSample(axes, Chunk(np.ascontiguousarray(points.T), weights))
        grid = Grid(axes, (node_count,) * len(axes))
        sample = events.to_binned(grid)
        node_integrals = np.asarray(Exposure(region).compute_uniform_integrals(grid))
        base_model = ApproximationModel(axes, (), (), cells_per_axis=(cell_count,) * len(axes))
        cells = base_model.build_cells(sample, node_integrals)
        return StageInputs(region, events, grid, sample, node_integrals, cells, base_model)

    return build
