"""Reading and writing of Meerkat's text and ROOT formats."""

import numpy as np
import pytest
import uproot
import zfit
from numpy.testing import assert_allclose, assert_array_equal
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density

import zfit_relkde as rk

BOX = zfit.Space("x", 0, 2) * zfit.Space("y", 0, 1)
MAP_TEXT = "2\n3\n2\n1.0 1\n2.0 1\n3.0 1\n4.0 1\n5.0 1\n6.0 1\n"


@pytest.mark.parametrize(
    "text",
    [
        MAP_TEXT,
        MAP_TEXT.replace("\n", "\r\n"),
        "\ufeff" + MAP_TEXT,
        MAP_TEXT.replace(" ", "\t"),
        "\n" + MAP_TEXT.replace("\n", " \n\n"),
        MAP_TEXT.strip(),
    ],
)
def test_text_map_may_have_any_whitespace_and_a_byte_order_mark(tmp_path, text):
    path = tmp_path / "map.txt"
    path.write_bytes(text.encode())
    assert rk.load_meerkat(path, obs=BOX).table.tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must begin with"),
        (MAP_TEXT[:-6], r"declares \(3, 2\) nodes, but holds 5"),
        (MAP_TEXT.replace("\n3\n", "\n3000000000000\n"), "declares"),
        (MAP_TEXT.replace("1.0", "1,0"), "'1,0'"),
        (MAP_TEXT.replace("2.0 1", "2.0 7"), "flag of 0 or 1"),
        (MAP_TEXT.replace("2.0", "nan"), "NaN"),
        ("1\n2\n1 1\n1 1\n", "1 dimensions"),
    ],
)
def test_invalid_text_map_raises_with_its_cause(tmp_path, text, message):
    path = tmp_path / "map.txt"
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        rk.load_meerkat(path, obs=BOX)


@pytest.mark.parametrize("file_name", ["map.txt", "map.root"])
def test_round_trip_preserves_densities_and_efficiencies(rng, tmp_path, file_name):
    points = draw_events(DALITZ, flat_density, 2000, rng)
    path = tmp_path / file_name

    kde = rk.RelativeKDE(points, obs=DALITZ, bandwidth=0.4, bins=(41, 26))
    rk.save_meerkat(kde, path)
    loaded = rk.load_meerkat(path, obs=DALITZ)
    assert_allclose(loaded.pdf(points, norm=False), kde.pdf(points) * DALITZ.volume, rtol=1e-6)
    with pytest.raises(ValueError, match="marks nodes as outside"):
        rk.load_meerkat(path, obs=DALITZ.box)

    formula_pdf = rk.FormulaPDF("exp(-x) * (2 + sin(3*y))", obs=DALITZ)
    rk.save_meerkat(formula_pdf, path)
    assert_allclose(rk.load_meerkat(path, obs=DALITZ).pdf(points), formula_pdf.pdf(points), rtol=2e-3)

    efficiency = rk.Efficiency(points, obs=DALITZ, n_generated=9000, bandwidth=0.4, bins=30)
    rk.save_meerkat(efficiency, path)
    assert_allclose(rk.load_meerkat(path, obs=DALITZ, efficiency=True)(points), efficiency(points), rtol=1e-6)


def test_parametric_map_spans_the_limits_that_meerkat_was_given(tmp_path):
    path = tmp_path / "map.txt"
    triangle = rk.ParametricPhaseSpace(UNIT_INTERVAL, "y", 0, "x", limits=(-1, 3))
    x, y = (nodes.ravel() for nodes in np.meshgrid(np.linspace(0, 1, 9), np.linspace(-1, 3, 17)))
    is_inside = (y >= 0) & (y <= x)
    np.savetxt(path, np.column_stack([2 + y, is_inside]), "%g", header="2\n9\n17", comments="")
    assert rk.load_meerkat(path, obs=triangle, efficiency=True)([[0.9, 0.4]]) == pytest.approx(2.4)
    assert triangle.volume == pytest.approx(0.5)
    with pytest.raises(ValueError, match="needs Meerkat's `limits`"):
        rk.load_meerkat(path, obs=rk.ParametricPhaseSpace(UNIT_INTERVAL, "y", 0, "x"))


@pytest.mark.parametrize("flag_type", [bool, np.int8])
def test_root_map_may_have_flags_that_are_cast_from_its_values(tmp_path, flag_type):
    path = tmp_path / "map.root"
    values = np.float32([0.5, 0.9, 0, 0, 1.5, 2.5, 0.7])
    flags = np.int8(values.astype(flag_type))
    with uproot.recreate(path) as file:
        file.mktree("DimTree", {"bins": "i4"}).extend({"bins": np.int32([7])})
        file.mktree("MapTree", {"dens": "f4", "inphsp": "i1"}).extend({"dens": values, "inphsp": flags})
    assert_array_equal(rk.load_meerkat(path, obs=UNIT_INTERVAL).table, values)
    with pytest.raises(ValueError, match="zero at 2 nodes"):
        rk.load_meerkat(path, obs=UNIT_INTERVAL, efficiency=True)
    assert rk.load_meerkat(path, obs=UNIT_INTERVAL.veto("x", 0.3, 0.55), efficiency=True)([0.3]) > 0.9
