"""Saving and loading, and the errors for invalid files."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import zfit
from densities import ANGLE, SCENARIOS, USER_SPACE
from numpy.testing import assert_allclose, assert_array_equal
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density
from sklearn.linear_model import LogisticRegression

import zfit_relkde as rk
from zfit_relkde.io import archive

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(scope="module")
def pdf():
    points, weights = SCENARIOS["vetoed"].sample()
    return rk.RelativeKDE(points, obs=SCENARIOS["vetoed"].phase_space, weights=weights, bandwidth=0.6, bins=30)


@pytest.fixture
def path(pdf, tmp_path):
    rk.save(pdf, tmp_path / "map.rkde")
    return tmp_path / "map.rkde"


def save_and_load(shape, tmp_path, **options):
    rk.save(shape, tmp_path / "other.rkde")
    return rk.load(tmp_path / "other.rkde", **options)


@pytest.mark.slow
def test_identical_values_in_a_new_process(tmp_path):
    points, weights = SCENARIOS["dalitz"].sample()
    shapes = [rk.RelativeKDE(points, obs=DALITZ, weights=weights), rk.GEM(points[:300], obs=DALITZ)]
    for i, shape in enumerate(shapes):
        rk.save(shape, tmp_path / f"{i}.rkde")
    np.save(tmp_path / "expected.npy", np.column_stack([points, *(shape.pdf(points) for shape in shapes)]))
    script = (
        "import numpy, zfit_relkde as rk\n"
        "table = numpy.load('expected.npy')\n"
        "for i in (0, 1): numpy.testing.assert_array_equal(rk.load(f'{i}.rkde').pdf(table[:, :2]), table[:, 2 + i])"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_uncertainty_and_settings_survive(pdf, path):
    loaded, query_points = rk.load(path), SCENARIOS["vetoed"].sample(5)[0]
    assert_array_equal(loaded.uncertainty(query_points), pdf.uncertainty(query_points))
    assert_array_equal(loaded.bootstrap(1, 0)[0].pdf(query_points), pdf.bootstrap(1, 0)[0].pdf(query_points))
    assert loaded.settings == {
        "bandwidth": (0.6, 0.6),
        "kernel": "epanechnikov",
        "approximation": "flat",
        "bins": (30, 30),
    }
    assert loaded.phase_space.square(("m", "t")) == pdf.phase_space.square(("m", "t"))


@pytest.mark.slow
def test_efficiencies_survive(rng, tmp_path):
    square = DALITZ.veto_mass("ac", 1, 1.1).square(("m", "t"))
    generated = draw_events(square * ANGLE, flat_density, 4000, rng)
    sampled = rk.Efficiency(generated[::3], generated, obs=square * ANGLE, bandwidth=(0.5, 0.5, 3), bins=12)
    counted = rk.Efficiency(generated[:, 2], rk.FormulaPDF("2+cos(phi)", obs=ANGLE), obs=ANGLE, n_generated=9000)
    for efficiency in (sampled, counted, sampled.at(phi=1.0).on(square.dalitz), sampled.at(m=0.3)):
        loaded, query_points = (
            save_and_load(efficiency, tmp_path),
            draw_events(efficiency.phase_space, flat_density, 9, rng),
        )
        assert_array_equal(loaded(query_points), efficiency(query_points))
        assert_array_equal(loaded.bootstrap(1, 0)[0](query_points), efficiency.bootstrap(1, 0)[0](query_points))
    conditional = sampled.apply(rk.FormulaPDF("1 + m*t*cos(phi)^2", obs=square * ANGLE), given="phi")
    for pdf in (conditional, sampled.density.create_projection_pdf(limits=zfit.Space("phi", 0, 1))):
        query_points = generated[:9, : pdf.n_obs]
        assert_array_equal(save_and_load(pdf, tmp_path).pdf(query_points), pdf.pdf(query_points))


@pytest.mark.slow
def test_parameters_and_zfit_pdfs_survive(rng, tmp_path):
    width, count = zfit.Parameter("width", 0.1, 0.01, 0.3), zfit.Parameter("count", 50.0, floating=False)
    peaks = [zfit.pdf.Gauss(0.3, width, obs=UNIT_INTERVAL.space), zfit.pdf.Cauchy(0.7, width, obs=UNIT_INTERVAL.space)]
    approximation, query_points = zfit.pdf.SumPDF(peaks, 0.4), np.linspace(0, 1, 9)
    pdf = rk.RelativeKDE(
        rng.random(300),
        obs=UNIT_INTERVAL,
        bandwidth=0.3,
        approximation=approximation,
        extended=count,
        norm=zfit.Space("x", 0, 0.5),
        label="mine",
    )
    loaded = save_and_load(pdf, tmp_path)
    (loaded_width,) = loaded.get_params()
    assert (loaded_width.name, float(loaded_width.upper), loaded_width is width, loaded.label, loaded.norm) == (
        "width",
        0.3,
        False,
        "mine",
        pdf.norm,
    )
    assert_allclose(
        loaded.ext_pdf(query_points, params={loaded_width: 0.2}),
        pdf.ext_pdf(query_points, params={width: 0.2}),
        rtol=1e-9,
    )
    assert save_and_load(pdf, tmp_path, params=[width]).get_params() == {width}


def test_classifier_is_saved_without_its_classifier(rng, tmp_path):
    pdf = rk.ClassifierPDF(rng.beta(1, 2, 500), obs=UNIT_INTERVAL, classifier=LogisticRegression())
    loaded = save_and_load(pdf, tmp_path)
    assert_array_equal(loaded.pdf([0.2, 0.7]), pdf.pdf([0.2, 0.7]))
    with pytest.raises(ValueError, match=r"did not keep the classifier LogisticRegression"):
        loaded.rebuild(rng.random(100))


class Custom(zfit.pdf.ZPDF):
    _PARAMS = ()

    def _unnormalized_pdf(self, x):
        return 1 + x.unstack_x()


def test_python_code_is_refused_with_advice(path):
    before, doubled = (
        path.read_bytes(),
        zfit.ComposedParameter("doubled", lambda p: 2 * p, params=zfit.Parameter("p", 0.1)),
    )
    for shape, hint in [
        (rk.UniformPDF(obs=SCENARIOS["disc"].phase_space), "formula strings"),
        (rk.UniformPDF(obs=USER_SPACE), "formula strings"),
        (rk.restrict(Custom(obs=UNIT_INTERVAL.space), UNIT_INTERVAL), "GridPDF.from_pdf"),
        (rk.restrict(zfit.pdf.Gauss(0.5, doubled, obs=UNIT_INTERVAL.space), UNIT_INTERVAL), "GridPDF.from_pdf"),
        (rk.FormulaPDF("1+k*x", obs=UNIT_INTERVAL, params={"k": doubled}), "plain parameter"),
    ]:
        with pytest.raises(TypeError, match=hint):
            rk.save(shape, path)
    assert path.read_bytes() == before


def test_interrupted_write_leaves_the_old_file(pdf, path, monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        rk.save(pdf.with_bandwidth(2), path)
    assert path.read_bytes() == before
    assert [*path.parent.iterdir()] == [path]


def rewrite_member(path, name, change):
    with zipfile.ZipFile(path) as file:
        members = {member: file.read(member) for member in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for member, content in members.items():
            file.writestr(member, change(content) if member == name else content)


def encode_array(array, shape=None):
    file = io.BytesIO()
    if shape is None:
        np.save(file, array)
    else:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize(
    ("member", "change", "cause"),
    [
        ("manifest.json", lambda text: text.replace(b'"version": 3', b'"version": 4'), "format version 4, newer"),
        ("manifest.json", lambda text: text.replace(b'"format": "zfit_relkde"', b'"format": "x"'), "not written by"),
        ("manifest.json", lambda text: b"[]", "not written by"),
        ("manifest.json", lambda text: text.replace(b'"totals"', b'"system"'), "unknown or unsafe kind 'system'"),
        ("manifest.json", lambda text: text.replace(b"[30, 30]", b"[3000000, 3000000]"), "damaged"),
        ("arrays/0.npy", lambda _: encode_array(None, (10**7, 10**7)), r"declares the size \(10000000"),
        ("arrays/0.npy", lambda _: encode_array(np.array([{}])), "of object"),
    ],
)
def test_altered_files(path, member, change, cause):
    rewrite_member(path, member, change)
    with pytest.raises(ValueError, match=cause):
        rk.load(path)


def test_truncated_damaged_and_foreign_files(path, monkeypatch):
    original_bytes = path.read_bytes()
    flipped = original_bytes[:5000] + bytes([original_bytes[5000] ^ 1]) + original_bytes[5001:]
    for content, cause in [
        (original_bytes[:-30], "truncated"),
        (original_bytes[:100], "truncated"),
        (flipped, "damaged"),
        (b"", "not written by"),
        (b"root\0", "not written by"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            rk.load(path)
    path.write_bytes(original_bytes)
    monkeypatch.setattr(archive, "_MAX_ARCHIVE_BYTES", 1000)
    with pytest.raises(ValueError, match="above the limit"):
        rk.load(path)


def test_pickled_function_in_a_file_is_never_loaded(tmp_path):
    rk.save(
        rk.restrict(zfit.pdf.Gauss(0.5, zfit.Parameter("s", 0.1), obs=UNIT_INTERVAL.space), UNIT_INTERVAL),
        path := tmp_path / "map.rkde",
    )
    rewrite_member(path, "manifest.json", lambda text: text.replace(b'\\"Parameter\\"', b'\\"ComposedParameter\\"'))
    with pytest.raises(ValueError, match="unsafe"):
        rk.load(path)


def test_load_distinguishes_wrong_params_from_damage(tmp_path):
    rk.save(
        rk.FormulaPDF("1 + k * x", obs=UNIT_INTERVAL, params=[zfit.Parameter("k", 0.5)]), path := tmp_path / "map.rkde"
    )
    for params, error, cause in [
        ([zfit.Parameter("K", 1)], ValueError, r"`params` has \['K'\], but .* only the parameters \['k'\]"),
        ([zfit.Parameter("k", -9)], ValueError, "is valid, but does not work with the given `params`"),
        ({"k": 1.0}, TypeError, "list of zfit.Parameters"),
    ]:
        with pytest.raises(error, match=cause):
            rk.load(path, params=params)


def load_or_get_error(path):
    try:
        return rk.load(path)
    except ValueError as error:
        return str(error)


@pytest.mark.slow
def test_mutated_bytes_give_a_clear_error_or_the_same_density(tmp_path, rng):
    original_bytes, path = np.fromfile(STORED / "v2/adaptive.rkde", np.uint8), tmp_path / "mutant.rkde"
    expected = rk.load(STORED / "v2/adaptive.rkde").pdf([2.0])
    for index in np.r_[rng.integers(0, len(original_bytes), 60), rng.integers(-330, 50, 120)]:
        mutant = original_bytes.copy()
        mutant[index] ^= rng.integers(1, 256, dtype=np.uint8)
        mutant.tofile(path)
        outcome = load_or_get_error(path)
        assert "mutant.rkde" in outcome if isinstance(outcome, str) else outcome.pdf([2.0]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_mutated_manifests_give_a_clear_error_or_a_density(tmp_path, rng, version):
    def iter_entries(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from iter_entries(value[key])

    def mutate_manifest(text):
        choices = list(iter_entries(manifest := json.loads(text)))
        owner, key = choices[rng.integers(len(choices))]
        owner[key] = [None, -1, 10**9, "x", [], {}][rng.integers(6)]
        return json.dumps(manifest)

    for name in ("signed", "efficiency", "grid", "polynomial") * 20:
        (path := tmp_path / "mutant.rkde").write_bytes((STORED / f"{version}/{name}.rkde").read_bytes())
        rewrite_member(path, "manifest.json", mutate_manifest)
        outcome = load_or_get_error(path)
        assert (
            "mutant.rkde" in outcome
            if isinstance(outcome, str)
            else isinstance(outcome, rk.Density | rk.BaseEfficiency)
        )
