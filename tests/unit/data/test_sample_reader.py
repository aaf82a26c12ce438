"""The same events give the same sample, in any container, order and chunk size."""

import numpy as np
import pandas as pd
import pytest
import uproot
import zfit
from numpy.testing import assert_allclose, assert_array_equal
from reference import DALITZ, draw_events, flat_density

import zfit_relkde as rk
from zfit_relkde.data import blocks
from zfit_relkde.data.readers import root_files
from zfit_relkde.data.sample_reader import SampleReader
from zfit_relkde.numerics.grid import Grid


@pytest.fixture(scope="module")
def flat_frame():
    """Uniform events, whose columns are not in the order of the phase space."""
    rng = np.random.default_rng(0)
    x, y = draw_events(DALITZ, flat_density, 1000, rng).T
    return pd.DataFrame({"w": rng.normal(1, 0.5, 1000), "y": y, "tracks": rng.integers(0, 9, 1000), "x": x})


@pytest.fixture(scope="module")
def root_path(flat_frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("root") / "events.root"
    with uproot.recreate(path) as file:
        tree = file.mktree("tree", dict(flat_frame.dtypes))
        tree.extend({name: flat_frame[name].to_numpy() for name in flat_frame})
    return path


def test_containers_and_weight_arguments_give_the_same_density(flat_frame, root_path, evaluate_kde, monkeypatch):
    points = flat_frame[["x", "y"]].to_numpy()
    weight_array = flat_frame.w.to_numpy()
    expected = evaluate_kde(points, weight_array)
    monkeypatch.setattr(root_files, "_ENTRIES_PER_READ", 300)
    monkeypatch.setattr(blocks, "CHUNK_SIZE", 128)
    with uproot.open(root_path) as file:
        for source, weights in [
            (points.tolist(), list(weight_array)),
            (np.asfortranarray(points).astype(">f8"), flat_frame.w),
            (flat_frame, "w"),
            (flat_frame.assign(text="a").astype({"x": "Float64"}).iloc[::-1], "w"),
            (flat_frame.to_dict("list"), "w"),
            (flat_frame.to_records(), "w"),
            (zfit.Data(flat_frame, obs=("y", "w", "x")), "w"),
            (zfit.Data(points, obs=DALITZ.box, weights=weight_array), None),
            (DALITZ.data(flat_frame, "w"), None),
            (file["tree"], "w"),
            (file["tree"], weight_array),
            (f"{root_path}:tree", "w"),
        ]:
            assert_allclose(evaluate_kde(source, weights), expected, rtol=1e-10)


def test_estimator_takes_the_phase_space_from_its_data(flat_frame):
    assert rk.RelativeKDE(DALITZ.data(flat_frame), bandwidth=0.5).phase_space == DALITZ


@pytest.mark.parametrize(
    "cut", ["tracks > 3 && x*y < 1.5", "(tracks > 3) & (x*y < 1.5)", "!(tracks <= 3 || x*y >= 1.5)"]
)
def test_cut_equals_filtering_the_rows(flat_frame, root_path, evaluate_kde, cut):
    expected = evaluate_kde(flat_frame.query("tracks > 3 and x*y < 1.5"))
    assert_allclose(evaluate_kde(f"{root_path}:tree", flat_frame.w, cut=cut), expected, rtol=1e-10)


def test_cut_removes_nan(flat_frame, evaluate_kde):
    frame_with_nan = flat_frame.assign(x=flat_frame.x.where(flat_frame.tracks > 0))
    assert_allclose(evaluate_kde(frame_with_nan, None, cut="x > 0"), evaluate_kde(frame_with_nan.dropna(), None))


def test_selection_keeps_weights_aligned_and_does_not_modify_the_source(flat_frame):
    phase_space = DALITZ.veto("x", 1, 2) * rk.OneDimPhaseSpace("tracks", 2, 6, periodic=True)
    original = flat_frame.copy()
    data = phase_space.data(flat_frame, weights="w")
    expected = flat_frame.query("x <= 1 or x >= 2")
    assert data.space == phase_space.space
    assert_array_equal(data.to_numpy()[:, :2], expected[["x", "y"]])
    assert_array_equal(data.weights, expected.w)
    pd.testing.assert_frame_equal(flat_frame, original)


def test_binned_sample_does_not_depend_on_chunk_size_or_order(flat_frame, monkeypatch):
    grid = Grid(DALITZ.region.axes, (7, 9))
    expected = SampleReader(DALITZ.region, flat_frame, "w").read_binned(grid)
    monkeypatch.setattr(blocks, "CHUNK_SIZE", 37)
    actual = SampleReader(DALITZ.region, flat_frame.sample(frac=1, random_state=0), "w").read_binned(grid)
    assert_allclose(actual.fold_sumw, expected.fold_sumw, atol=1e-11)
    assert_allclose(actual.fold_sumw2, expected.fold_sumw2, atol=1e-11)
    assert expected.fold_sumw2.sum() == pytest.approx(np.sum(flat_frame.w**2))
    # Linear binning preserves the mean.
    assert expected.fold_sumw.sum(axis=(0, 1)) @ grid.nodes["y"] == pytest.approx(flat_frame.w @ flat_frame.y)


def test_path_without_a_tree_name_lists_the_trees(root_path, evaluate_kde):
    with pytest.raises(ValueError, match=r"trees are \['tree'\]"):
        evaluate_kde(root_path, None)


@pytest.mark.parametrize(
    "phase_space",
    [
        rk.OneDimPhaseSpace("phi", -np.pi, np.pi, periodic=True),
        rk.OneDimPhaseSpace("pt", 1, 99, transform="log").veto("pt", 2, 3),
        DALITZ * rk.OneDimPhaseSpace("phi", 0, 1, periodic=True),
        rk.DalitzPhaseSpace(("x", "y"), mother=5, daughters=(1, 1, 1), symmetric="mirror").square(
            ("m", "t"), pair="ac"
        ),
    ],
)
def test_data_and_generated_samples_retain_their_phase_space(phase_space):
    sample = rk.UniformPDF(obs=phase_space).sample(200)
    for data in (sample, phase_space.data(sample), phase_space.data(sample).with_weights(np.ones(200))):
        assert rk.PolynomialPDF(data, degree=0).phase_space == phase_space
