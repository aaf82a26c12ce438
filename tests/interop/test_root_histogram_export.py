"""Histograms written to and read from ROOT files."""

import hist
import numpy as np
import pytest
import uproot
import zfit
from numpy.testing import assert_allclose
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density
from scipy.interpolate import RegularGridInterpolator

import zfit_relkde as rk

X = (np.arange(1000) + 0.5) / 1000


def interpolate_like_laura(location, points):
    """Return the ROOT histogram at `location`, interpolated at `points` between bin centers as Laura++ does."""
    histogram = uproot.open(location)
    centers = [axis.centers() for axis in histogram.axes]
    return RegularGridInterpolator(centers, histogram.values(), bounds_error=False, fill_value=None)(points)


def test_axes_are_matched_by_name_or_title(tmp_path):
    y = rk.OneDimPhaseSpace("y", 0, 1)
    rk.save_hist(
        rk.FormulaPDF("0.1 + x", obs=UNIT_INTERVAL * zfit.Space("y", 0, 1, label="height")),
        f"{tmp_path}/a.root:named",
        bins=20,
    )
    with uproot.update(tmp_path / "a.root") as file:
        titled = [hist.axis.Regular(20, 0, 1, name=f"{name}axis", label=name) for name in "xy"]
        file["titled"] = hist.Hist(*titled, data=file["named"].values())
    for name in ("named", "titled"):
        loaded = rk.load_hist(f"{tmp_path}/a.root:{name}", obs=y * UNIT_INTERVAL)
        assert loaded.pdf([[0.1, 0.9]]).numpy() == pytest.approx(1 / 0.6)
    with pytest.raises(ValueError, match=r"has the axes \['x', 'y'\]"):
        rk.load_hist(f"{tmp_path}/a.root:named", obs=y * rk.OneDimPhaseSpace("z", 0, 1))


def test_exported_means_are_unbiased_at_a_veto_or_boundary(rng, tmp_path):
    dalitz = DALITZ.veto_mass("ab", 1.0, 1.2)
    for region in (dalitz, dalitz.square(("m", "t"))):
        rk.save_hist(rk.Efficiency.from_density(rk.GridPDF(np.full((2, 2), 0.3), obs=region)), f"{tmp_path}/a.root:e")
        assert_allclose(
            interpolate_like_laura(f"{tmp_path}/a.root:e", draw_events(region, flat_density, 5000, rng)), 0.3, rtol=1e-6
        )
        assert not uproot.open(tmp_path / "a.root")["e"].errors().any()
    with pytest.raises(ValueError, match="takes the bins of a map to be even"):
        rk.save_hist(rk.UniformPDF(obs=dalitz), f"{tmp_path}/a.root:e", bins=([0, 1, 3], 5), mean=True)


@pytest.mark.slow
def test_default_binning_resolves_a_narrow_peak(tmp_path):
    pdf = rk.FormulaPDF("1 + 30 * gaus(x, 1.04, 0.005)", obs=DALITZ)
    points = np.c_[np.linspace(1.02, 1.06, 41), np.ones(41)]
    rk.save_hist(pdf, f"{tmp_path}/a.root:h", mean=True)
    rk.save_meerkat(pdf, tmp_path / "map.txt")
    for exported_values in (
        interpolate_like_laura(f"{tmp_path}/a.root:h", points),
        rk.load_meerkat(tmp_path / "map.txt", obs=DALITZ).pdf(points),
    ):
        assert np.abs(exported_values - pdf.pdf(points)).max() < 0.01 * np.max(exported_values)


@pytest.mark.slow
def test_exported_errors_match_the_uncertainty(rng, tmp_path):
    efficiency = rk.Efficiency(rng.random(2000), obs=UNIT_INTERVAL, n_generated=5000, bandwidth=0.2)
    rk.save_hist(efficiency, f"{tmp_path}/a.root:e", bins=25)
    errors = uproot.open(tmp_path / "a.root")["e"].errors()
    assert np.mean(errors / efficiency.uncertainty(X[20::40])) == pytest.approx(1, abs=0.2)


def test_binned_space_sets_the_exported_bins(tmp_path):
    rk.save_hist(rk.UniformPDF(obs=UNIT_INTERVAL), f"{tmp_path}/a.root:h", obs=zfit.Space("x", 0, 1, binning=4))
    assert_allclose(uproot.open(tmp_path / "a.root")["h"].values(), [0.25] * 4)
