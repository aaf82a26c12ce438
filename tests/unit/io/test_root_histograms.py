"""Round trips of densities and efficiencies through ROOT histograms."""

import numpy as np
import pytest
import uproot
import zfit
from numpy.testing import assert_allclose
from reference import DALITZ, compute_rms_difference, draw_events, flat_density

import zfit_relkde as rk


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"mean": True}])
@pytest.mark.parametrize("phase_space", [DALITZ, DALITZ.veto_mass("ab", 1.0, 1.13)])
def test_round_trip_preserves_a_density(rng, tmp_path, phase_space, options):
    pdf = rk.restrict(rk.FormulaPDF("exp(-x) * (2 + sin(3*y))", obs=DALITZ), phase_space)
    points = draw_events(phase_space, flat_density, 3000, rng)
    location = f"{tmp_path}/maps.root:background"
    rk.save_hist(pdf, location, bins=(40, 30), **options)
    assert uproot.open(location).classname == "TH2D"
    for interpolation in ("linear", "cubic"):
        loaded = rk.load_hist(location, obs=phase_space, interpolation=interpolation, **options)
        assert compute_rms_difference(loaded.pdf(points), pdf.pdf(points).numpy()) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "dimension_count", [1, pytest.param(2, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)]
)
def test_round_trip_preserves_an_efficiency_and_its_uncertainty(rng, tmp_path, dimension_count):
    space = zfit.Space(list("xyz"[:dimension_count]), lower=[0] * dimension_count, upper=[1] * dimension_count)
    points = rng.beta(2, 1.5, (5000, dimension_count))
    efficiency = rk.Efficiency(points, obs=space, n_generated=50_000, bandwidth=0.6)
    path = tmp_path / "maps.root"
    with uproot.recreate(path) as file:
        file["note"] = "must be preserved"

    rk.save_hist(efficiency, f"{path}:efficiency", bins=24)
    assert uproot.open(path)["note"] == "must be preserved"
    assert uproot.open(path)["efficiency"].values().mean() == pytest.approx(0.1, rel=1e-4)

    loaded = rk.load_hist(f"{path}:efficiency", obs=space, efficiency=True)
    assert_allclose(loaded(points), efficiency(points), rtol=0.01)
    bin_centers = np.tile((np.arange(4, 24, 4)[:, None] + 0.5) / 24, dimension_count)
    assert_allclose(loaded.uncertainty(bin_centers), efficiency.uncertainty(bin_centers), rtol=0.25)
    with pytest.raises(ValueError, match="plain map"):
        loaded.with_bandwidth(2)
    with pytest.raises(ValueError, match=r"no histogram 'eficiency'. Similar names: \['efficiency'\]"):
        rk.load_hist(f"{path}:eficiency")
