"""One sample of Dalitz events, in memory and in files of every supported format."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from reference import DALITZ, draw_events

import zfit_relkde as rk


@pytest.fixture(scope="session")
def frame():
    """3000 events with the variables x and y, a weight w, sqrt(x) in MeV, and an integer n."""
    rng = np.random.default_rng(0)
    x, y = draw_events(DALITZ, lambda points: points[:, 0], 3000, rng).T
    return pd.DataFrame(
        {"x": x, "y": y, "w": rng.normal(1, 0.5, 3000), "mev": 1e3 * np.sqrt(x), "n": rng.integers(0, 9, 3000)}
    )


@pytest.fixture(scope="session")
def evaluate_kde():
    """A function that returns a KDE of a source at three points, to compare what is read from different sources."""
    points = np.array([[1.0, 1.0], [2.0, 0.5], [0.6, 1.2]])

    def evaluate(source, weights="w", **options):
        return rk.RelativeKDE(source, obs=DALITZ, weights=weights, bandwidth=0.5, **options).pdf(points).numpy()

    return evaluate


@pytest.fixture(scope="session")
def write_tree():
    """A function that writes columns to the tree "dir/tree" of a new ROOT file."""

    def write(path, columns):
        branches = {name: np.asarray(column) for name, column in columns.items()}
        with uproot.recreate(path) as file:
            tree = file.mktree("dir/tree", {name: column.dtype for name, column in branches.items()})
            if any(len(column) for column in branches.values()):
                tree.extend(branches)

    return write


@pytest.fixture(scope="session")
def ntuple_directory(frame, write_tree, tmp_path_factory):
    """A directory with `frame` as three TTrees (one empty), an RNTuple and Parquet files, and with invalid inputs."""
    directory = tmp_path_factory.mktemp("ntuples")
    for index, rows in enumerate([frame[:1000], frame[:0], frame[1000:]]):
        write_tree(directory / f"part_{index}.root", rows)
    with uproot.recreate(directory / "other.root") as file:
        records = ak.Array({name: frame[name].to_numpy() for name in frame})
        file.mkrntuple("ntuple", records.layout.form).extend(records)
        jagged_tree = file.mktree("jagged", {"x": "var * float64", "y": "float64"})
        jagged_tree.extend({"x": ak.Array([[1.0], [1.0, 2.0]]), "y": np.ones(2)})
    (directory / "empty.root").touch()
    frame[:700].to_parquet(directory / "part_0.parquet")
    frame[700:].to_parquet(directory / "part_1.parquet", row_group_size=500)
    frame.to_parquet(directory / "by_n", partition_cols=["n"])
    return directory
