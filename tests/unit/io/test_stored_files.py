"""Files of every format keep their values, and maps need no TensorFlow."""

import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zfit
from densities import ANGLE, SCENARIOS
from numpy.testing import assert_allclose
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density

import zfit_relkde as rk
from zfit_relkde.io import archive, schema

STORED = Path(__file__).parents[2] / "stored"
MANUAL = Path(__file__).parents[3] / "docs/files.md"
KINDS = schema.ALL_KINDS
ENTRIES = {
    f"v{version}/{name}": entry
    for version in range(1, archive.FORMAT_VERSION + 1)
    for name, entry in json.loads((STORED / f"v{version}/values.json").read_text()).items()
}


def evaluate_shape(shape, points):
    return np.array((shape if isinstance(shape, rk.BaseEfficiency) else shape.pdf)(points))


def mark_if_slow(name):
    is_quick = re.search("automatic|signed|efficiency|adaptive|ratio", name)
    return pytest.param(name, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("name", list(map(mark_if_slow, ENTRIES)))
def test_stored_files_keep_their_values(name, tmp_path):
    """`stored/write_files.py` wrote them, with the values that they must keep."""
    shape, points, expected = rk.load(STORED / f"{name}.rkde"), ENTRIES[name]["points"], ENTRIES[name]["values"]
    assert_allclose(evaluate_shape(shape, points), expected, rtol=1e-9)
    rk.save(shape, tmp_path / "again.rkde")
    assert_allclose(evaluate_shape(rk.load(tmp_path / "again.rkde"), points), expected, rtol=1e-9)
    if ENTRIES[name].get("is_map"):
        assert_allclose(rk.load_map(STORED / f"{name}.rkde")(points), expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["automatic", "signed", "vetoed", "polynomial", "gem", "generator", "efficiency"])
def test_format_1_has_bands_and_template_effects(name):
    shape, entry = rk.load(STORED / f"v1/{name}.rkde"), ENTRIES[f"v1/{name}"]
    assert np.all(((relative := shape.uncertainty(entry["points"]) / entry["values"]) > 0.005) & (relative < 1))
    density, fraction = getattr(shape, "density", shape).copy(extended=False), zfit.Parameter("fraction", 0.5, 0, 1)
    other = rk.FormulaPDF(f"{density.obs[0]}^4", obs=density.phase_space)
    model = zfit.pdf.SumPDF([density, other], fraction)
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(1000)))
    assert 1e-5 < rk.template_effects(result).params[fraction]["template_error"] < 0.3


def test_map_of_format_1():
    entry = ENTRIES["v1/mirrored"]
    assert_allclose(rk.load_map(STORED / "v1/mirrored.rkde")(entry["points"]), entry["values"], rtol=1e-9)


def perturb_method_constants(monkeypatch):
    for package in ("zfit_relkde.estimation", "zfit_relkde.model_selection"):
        for module_info in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            module = importlib.import_module(module_info.name)
            for name, value in vars(module).items():
                if name.isupper() and isinstance(value, float):
                    monkeypatch.setattr(module, name, 1e5 * value if value < 1e-5 else 1.3 * value)


# An estimate that depends on a parameter, such as v1/exact_relative, is smoothed with the current method.
CONSTANT_ESTIMATES = ["automatic", "exact", "gem", "neighbours", "mixture", "neural", "efficiency", "grid"]


@pytest.mark.parametrize(
    "name",
    ["v1/exact_approximation", "v2/exact_relative", *(f"v{i}/{name}" for i in (1, 2) for name in CONSTANT_ESTIMATES)],
)
def test_changed_methods_change_no_stored_value(name, monkeypatch):
    perturb_method_constants(monkeypatch)
    entry = ENTRIES[name]
    actual = evaluate_shape(rk.load(STORED / f"{name}.rkde"), entry["points"])
    assert_allclose(actual, entry["values"], rtol=1e-9)


def test_schema_has_the_released_kinds_and_keys():
    released = json.loads((STORED / f"v{archive.FORMAT_VERSION}/keys.json").read_text())
    assert {name: sorted(kind.python_names) for name, kind in KINDS.items()} == released


@pytest.mark.parametrize("version", range(2, archive.FORMAT_VERSION))
def test_schema_keeps_the_kinds_and_keys_of_earlier_formats(version):
    for name, keys in json.loads((STORED / f"v{version}/keys.json").read_text()).items():
        assert set(keys) <= set(KINDS[name].python_names), name


@pytest.mark.parametrize(
    ("name", "expected_class"),
    [("v1/generator", rk.Efficiency), ("v2/generator", rk.Efficiency), ("v2/ratio", rk.Ratio)],
)
def test_efficiencies_of_earlier_formats_keep_their_class_and_samples(name, expected_class):
    shape = rk.load(STORED / f"{name}.rkde")
    assert type(shape) is expected_class
    assert not isinstance(shape.density, rk.RelativeKDE)
    assert_allclose(shape.with_bandwidth(1.1)(ENTRIES[name]["points"]), ENTRIES[name]["values"], rtol=0.3)


def test_every_kind_has_a_class():
    assert [schema.find_kind(kind.import_class(), KINDS) for kind in KINDS.values()] == list(KINDS)


def test_schema_stores_every_constructor_argument():
    for name, kind in schema.VALUE_KINDS.items():
        arguments = {
            argument.replace("knot_bytes", "knots") for argument in inspect.signature(kind.import_class()).parameters
        }
        assert arguments == set(kind.python_names.values()), name


def test_kinds_of_maps_are_documented():
    assert set(schema.MAP_KINDS) <= set(re.findall(r"`(\w+)`", MANUAL.read_text(encoding="utf-8")))


def test_reader_in_the_manual_matches_the_package(rng, tmp_path, monkeypatch):
    (source,) = re.findall(r"```python\n(import json\n.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    assert len([line for line in source.splitlines() if line]) <= 40
    (tmp_path / "reader.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    for region in (SCENARIOS[name].phase_space for name in ("vetoed", "mirror", "log", "3d")):
        points, options = draw_events(region, flat_density, 500, rng), {"obs": region, "bandwidth": 0.7, "bins": 20}
        for shape in (rk.RelativeKDE(points, **options), rk.Efficiency(points[::2], points, **options)):
            rk.save(shape, path := tmp_path / "map.rkde")
            actual = importlib.import_module("reader").read_map(path)(dict(zip(region.obs, points.T, strict=True)))
            assert_allclose(actual, evaluate_shape(shape, points), rtol=1e-10)


@pytest.mark.slow
def test_maps_phase_spaces_and_reading_import_no_tensorflow(rng, tmp_path):
    points = draw_events(plot := DALITZ.veto_mass("ac", 1, 1.1), flat_density, 2000, rng)
    on_square = rk.Efficiency((square := plot.square(("m", "t"))).from_dalitz(points), obs=square, bandwidth=0.4)
    shapes = [
        rk.RelativeKDE(points, obs=plot, bandwidth=0.5),
        rk.PolynomialPDF(points, obs=plot, degree=2),
        on_square.on(plot),
    ]
    for i, shape in enumerate(shapes):
        rk.save(shape, tmp_path / f"{i}.rkde")
    np.save(tmp_path / "expected.npy", np.column_stack([points, *(evaluate_shape(shape, points) for shape in shapes)]))
    script = """
import sys, numpy, uproot, zfit_relkde as rk
x, y, *expected = numpy.load("expected.npy").T
with uproot.recreate("events.root") as file:
    file.mktree("tree", {"x": "f8", "y": "f8"}).extend({"x": x, "y": y})
plot = rk.DalitzPhaseSpace(("x", "y"), mother=1.8646, daughters=(0.497, 0.139, 0.139)).veto_mass("ab", 1, 1.01)
assert plot.volume > 0 and plot.square(("m", "t")).inside([[0.5, 0.5]]).all()
for i, values in enumerate(expected):
    loaded_map = rk.load_map(f"{i}.rkde")
    assert loaded_map.obs == ("x", "y") and loaded_map.inside([[x[0], y[0]], [9, 9]]).tolist() == [True, False]
    numpy.testing.assert_allclose(loaded_map("events.root:tree"), values, rtol=1e-9)
assert not {"tensorflow", "zfit"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_map_of_a_density_is_zero_outside_and_that_of_an_efficiency_refuses(rng, tmp_path):
    events, path = rng.uniform(-3, 3, 300), tmp_path / "map.rkde"
    rk.save(pdf := rk.RelativeKDE(events, obs=ANGLE, bandwidth=1, norm=zfit.Space("phi", 0, 1)), path)
    assert_allclose(rk.load_map(path)([-1.0, 0.5, 4.0]), [*pdf.pdf([-1.0, 0.5]), 0], rtol=1e-12)
    rk.save(efficiency := rk.Efficiency(events, obs=ANGLE, bandwidth=1), path)
    assert_allclose(rk.load_map(path)([4.0]), efficiency([4 - 2 * np.pi]), rtol=1e-12)
    rk.save(rk.Efficiency(rng.random(50), obs=UNIT_INTERVAL, bandwidth=1), path)
    with pytest.raises(ValueError, match="outside the efficiency's phase space"):
        rk.load_map(path)([2.0])
