"""Data types, missing values and reduced precision in columns."""

import awkward as ak
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk


@pytest.mark.parametrize("dtype", ["f4", ">f4", ">f8", "i2", ">u8", bool])
def test_formula_does_not_overflow_in_any_dtype(frame, write_tree, tmp_path, dtype):
    column = frame.n.to_numpy().astype(dtype)
    write_tree(tmp_path / "typed.root", {"n": column})
    for source in ({"n": column}, f"{tmp_path}/typed.root:dir/tree"):
        data = rk.OneDimPhaseSpace("n", 0, 9).data(source, "1 + n*n*n*n*n*n")
        assert_allclose(data.weights, 1 + column.astype(float) ** 6)


@pytest.mark.parametrize(
    "make_column",
    [
        lambda values: pd.array(values, dtype="Int64"),
        lambda values: pd.Series(values, dtype="Int64"),
        lambda values: pyarrow.chunked_array([values]),
        pyarrow.array,
        polars.Series,
        ak.Array,
        lambda values: np.ma.masked_equal([7 if value is None else value for value in values], 7),
    ],
)
def test_missing_values_fail_cuts_and_large_integers_stay_exact(make_column):
    source = {"x": [0.0, 0.25, 0.5, 0.75], "f": make_column([2**60 + 1, 0, None, 2**60])}
    for cut, expected in [
        ("f != 0", [0, 0.75]),
        ("!(f > 0)", [0.25]),
        ("~(f > 0) & (x < 1)", [0.25]),
        ("f % 2 == 1 || f & 1", [0]),
        ("(f == 0) | (x == 0.5)", [0.25, 0.5]),
        ("f != f", [0.5]),
    ]:
        assert UNIT_INTERVAL.data(source, cut=cut).to_numpy()[:, 0].tolist() == expected, cut


def test_float32_value_on_a_boundary_is_inside():
    phase_space = rk.OneDimPhaseSpace("x", -0.1, 0.1).veto("x", 0.03, 0.05)
    boundary_values = [-0.1, 0.03, 0.05, 0.1]
    assert phase_space.data(np.float32(boundary_values)).to_numpy()[:, 0].tolist() == boundary_values
    assert phase_space.inside({"x": np.float32(boundary_values)}).all()
    assert not phase_space.inside(np.nextafter(np.float32([0.1]), np.float32(1))).any()
