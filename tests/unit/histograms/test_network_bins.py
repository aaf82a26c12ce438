"""The bins of a density with networks, which are sums over quasi-Monte Carlo points."""

import numpy as np
import pytest
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.estimation.approximation.exact_factors import NetworkFactor
from zfit_relkde.estimation.networks.ensemble import MDNEnsemble
from zfit_relkde.estimation.networks.mdn import AutoregressiveMDN
from zfit_relkde.histograms.binning import Binning
from zfit_relkde.numerics.grid import Grid
from zfit_relkde.numerics.interpolation import LinearGridInterpolator
from zfit_relkde.pdfs.unnormalized.exact_factor import NetworkDensity
from zfit_relkde.pdfs.unnormalized.grid import GridDensity

pytestmark = pytest.mark.slow

SPACE = UNIT_INTERVAL * rk.OneDimPhaseSpace("y", 0, 1)


@pytest.fixture
def density(rng):
    """An untrained network times a table."""
    layers = tuple(rng.normal(0, 0.3, (2, *shape)) for shape in [(2, 2), (2, 3), (9, 3)])
    network = AutoregressiveMDN(SPACE.region, np.full(2, 0.5), 6 * np.eye(2), layers)
    table = LinearGridInterpolator(Grid(SPACE.region.axes, (3, 3)), rng.uniform(0.5, 2, (3, 3)))
    return GridDensity(table, NetworkDensity(NetworkFactor(SPACE.region, MDNEnsemble((network,), (1.0,), 0.0))))


def test_bins_are_refined_until_they_match_a_direct_sum(density):
    integrals = Binning.from_phase_space(SPACE, None, 50, None, None).integrate_bins(density)
    midpoints = (np.arange(400) + 0.5) / 400
    values = density.evaluate_numpy({"x": np.repeat(midpoints, 400), "y": np.tile(midpoints, 400)})
    expected = values.reshape(50, 8, 50, 8).sum(axis=(1, 3)) / 400**2
    assert np.abs(integrals - expected).sum() < 0.01 * expected.sum()
    assert integrals.sum() == pytest.approx(float(density.integrate(SPACE.region)))


def test_bins_with_too_few_points_are_refused(density):
    with pytest.raises(ValueError, match="Lower `bins`"):
        Binning.from_phase_space(SPACE, None, 1000, None, None).integrate_bins(density)
