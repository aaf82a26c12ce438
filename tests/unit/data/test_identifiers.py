"""Group identifiers stay distinct, and no file is read twice."""

import os

import numpy as np
import pandas as pd
import pytest
import uproot
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.data.sample_reader import SampleReader


@pytest.mark.parametrize("first_identifier", [np.int64(2**60), np.int64(-(2**62)), np.uint64(2**64 - 5000)])
@pytest.mark.parametrize("route", ["column", "array", "formula"])
def test_64_bit_group_identifiers_stay_distinct(rng, first_identifier, route):
    identifiers = first_identifier + np.arange(4000, dtype=first_identifier.dtype).repeat(2)
    sample = {"x": rng.random(8000), "event": identifiers}
    groups = {"column": "event", "array": identifiers, "formula": "event + 1"}[route]
    events = SampleReader(UNIT_INTERVAL.region, sample, groups=groups).read_events()
    assert events.totals.effective_event_count == pytest.approx(4000)


@pytest.mark.parametrize("identifiers", [2.0**60 + np.arange(100), np.float32(2**30 + np.arange(100))])
def test_rounded_group_identifiers_are_refused(rng, identifiers):
    with pytest.raises(ValueError, match="Give them as integers"):
        SampleReader(UNIT_INTERVAL.region, rng.random(100), groups=identifiers).read_events()


@pytest.fixture
def directory(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {"x": rng.random(10), "y": rng.random(10)}
    os.mkdir("runs")
    pd.DataFrame(columns).to_parquet("runs/run.parquet")
    os.symlink("runs/run.parquet", "link.parquet")
    with uproot.recreate("run.root") as file:
        file["ntuple"] = columns
        for name in ("first", "second"):
            file.mktree(name, {"x": "f8", "y": "f8"}).extend(columns)


@pytest.mark.usefixtures("directory")
@pytest.mark.parametrize(
    "source",
    [
        ["runs/run.parquet", "runs/*.parquet"],
        ["runs", "link.parquet"],
        "**/*.parquet",
        ["run.root:first", "./*.root:first;1"],
        {"run.root": "ntuple", "r*.root": "ntuple"},
    ],
)
def test_file_matched_twice_is_refused(source):
    with pytest.raises(ValueError, match="occurs twice"):
        UNIT_INTERVAL.data(source)


@pytest.mark.usefixtures("directory")
def test_other_trees_and_other_columns_of_one_file_are_no_duplicates():
    source = ["run.root:first", "run.root:second", rk.with_columns("run.root:first", x="y")]
    assert len(UNIT_INTERVAL.data(source).to_numpy()) == 30
