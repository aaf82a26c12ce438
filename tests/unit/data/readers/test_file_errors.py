"""Missing, damaged and invalid ROOT and Parquet files."""

import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("prat_0.root:dir/tree", r"no file .*prat_0.root'. Similar names: \['part_0.root'"),
        ("none_*.root:dir/tree", "No file matches"),
        ("part_0.root:dir/Tree", r"no tree 'dir/Tree'. Similar names: \['dir/tree'\]"),
        ("empty.root:tree", "empty.root' as a ROOT file: it is empty"),
        ("other.root:jagged", "other.root': The column 'x' is jagged"),
        ("[op]*.root:dir/tree", "other.root' has no tree .* allow_missing=True"),
        ("part_3.parquet", "no file"),
    ],
)
def test_invalid_location_raises_with_its_cause(ntuple_directory, evaluate_kde, location, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        evaluate_kde(f"{ntuple_directory}/{location}", None)


def test_missing_branch_suggests_similar_names(ntuple_directory, evaluate_kde):
    with pytest.raises(ValueError, match=r"part_0.root' has no column 'MeV'. Similar names: \['mev'\]"):
        evaluate_kde(f"{ntuple_directory}/part_*.root:dir/tree", "w * MeV")


def test_files_without_the_tree_can_be_skipped(frame, ntuple_directory, evaluate_kde):
    chunks = uproot.iterate(f"{ntuple_directory}/[op]*.root:dir/tree", ["x", "y", "w"], allow_missing=True)
    assert_allclose(evaluate_kde(chunks), evaluate_kde(frame), rtol=1e-9)


def test_invalid_value_error_names_its_file(write_tree, tmp_path):
    location = f"{tmp_path}/*.root:dir/tree"
    write_tree(tmp_path / "a.root", {"x": np.full(99, 0.5)})
    write_tree(tmp_path / "b.root", {"x": np.array([0.5, np.nan])})
    with pytest.raises(ValueError, match=r"b\.root': The column 'x' holds NaN"):
        UNIT_INTERVAL.data(location)
    write_tree(tmp_path / "b.root", {"x": np.array([0.5, 90.0])})
    with pytest.raises(ValueError, match=r"b\.root': The periodic variable"):
        rk.OneDimPhaseSpace("x", 0, 1, periodic=True).data(location)


@pytest.mark.parametrize(("file_name", "tree_suffix"), [("part_0.root", ":dir/tree"), ("part_1.parquet", "")])
def test_damaged_file_raises_a_value_error_that_names_it(ntuple_directory, tmp_path, rng, file_name, tree_suffix):
    damaged_length = 40
    original_bytes = np.fromfile(ntuple_directory / file_name, np.uint8)
    path = tmp_path / file_name
    source = rk.with_columns(f"{path}{tree_suffix}", x="0.5 + 0 * (x < y + w + mev + n)")  # reads every column
    messages = []
    for start in rng.integers(0, len(original_bytes) - damaged_length, 25):
        damaged_bytes = original_bytes.copy()
        damaged_bytes[start : start + damaged_length] ^= 0xFF
        damaged_bytes.tofile(path)
        try:
            UNIT_INTERVAL.data(source)
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all(file_name in message for message in messages)
