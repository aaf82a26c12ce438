"""Files, data frames, streams and lists as sources, with derived columns and nested fields."""

import awkward as ak
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import uproot
from numpy.testing import assert_allclose
from reference import DALITZ

import zfit_relkde as rk


def test_all_source_types_give_the_same_density(frame, ntuple_directory, evaluate_kde):
    chunks = [frame[:1], frame[1:1], frame[1:]]
    reordered_frame = frame[frame.columns[::-1]]
    expected = evaluate_kde(frame, cut="n > 2")
    for source in [
        f"{ntuple_directory}/part_*.root:dir/tree",
        [f"{ntuple_directory}/part_0.root:dir/tree", f"{ntuple_directory}/part_[12].root:dir/tree"],
        {ntuple_directory / "part_?.root": "dir/tree"},
        f"{ntuple_directory}/other.root:ntuple",
        uproot.open(ntuple_directory / "other.root")["ntuple"],
        uproot.iterate(f"{ntuple_directory}/part_*.root:dir/tree", step_size=700),
        ak.Array(frame.to_dict("list")),
        chunks,
        f"{ntuple_directory}/part_*.parquet",
        ntuple_directory / "by_n",
        pyarrow.table(reordered_frame),
        polars.DataFrame(reordered_frame),
        polars.LazyFrame(reordered_frame),
        pyarrow.table(frame).to_batches(700),
        pyarrow.table(frame).to_reader(700),
        [polars.DataFrame(frame[:5]), rk.with_columns(frame[5:].drop(columns="x"), x="(mev / 1000)^2")],
        (chunk.to_records() for chunk in chunks),
        rk.with_columns(frame.drop(columns="x"), gev="mev / 1000", x="gev^2"),
        rk.with_columns(rk.with_columns(frame.assign(y=frame.y * 4), y="y / 2"), {"y": "y / 2"}),
    ]:
        assert_allclose(evaluate_kde(source, cut="n > 2"), expected, rtol=1e-9)


def test_zero_weights_equal_a_cut(frame, evaluate_kde):
    expected = evaluate_kde(frame, cut="n > 2")
    assert_allclose(evaluate_kde(frame, "w * (n > 2)"), expected, rtol=1e-9)
    array_stream = iter(np.array_split(frame[["x", "y"]].to_numpy(), 3))
    assert_allclose(evaluate_kde(array_stream, frame.w * (frame.n > 2)), expected, rtol=1e-9)


def test_events_of_several_files_keep_their_order(frame, ntuple_directory):
    data = DALITZ.data(f"{ntuple_directory}/part_*.root:dir/tree", "w")
    assert_allclose(np.column_stack([data.to_numpy(), data.weights]), frame[["x", "y", "w"]])


def test_variable_name_may_be_a_formula(frame):
    phase_space = rk.OneDimPhaseSpace("mev/1000", 0, 2)
    assert_allclose(phase_space.data(frame).to_numpy()[:, 0], np.sqrt(frame.x))


def test_record_fields_and_vector_entries_are_readable_from_any_source(tmp_path):
    masses = np.array([0.1, 0.2, 0.3])
    vectors = [[1.0, 2.0], [], [3.0]]
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("t", {"B.M": "f8", "v": "var * float64"}).extend({"B.M": masses, "v": ak.Array(vectors)})
    records = {"B": [{"M": mass} for mass in masses], "v": vectors}
    for source in [
        f"{tmp_path}/a.root:t",
        ak.Array(records),
        pyarrow.table(records),
        polars.DataFrame(records),
        {"B": masses.view([("M", "f8")]), "v": pd.Series(vectors)},
    ]:
        data = rk.OneDimPhaseSpace("B.M", 0, 1).data(source, "v[0]", cut="v[0] > 0 && B.M > 0")
        assert_allclose(np.column_stack([data.to_numpy(), data.weights]), [[0.1, 1], [0.3, 3]])


@pytest.mark.parametrize(("column", "message"), [([[1.0], [1.0, 2.0]], "jagged"), ([1.0, None], "missing")])
def test_invalid_awkward_column_raises(evaluate_kde, column, message):
    with pytest.raises(ValueError, match=message):
        evaluate_kde(ak.Array({"x": column, "y": [1.0, 1.0]}), None)
