"""Formulas as cuts, against pandas and the semantics of C."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from reference import UNIT_INTERVAL

import zfit_relkde as rk

ROWS = np.arange(1000)
FRAME = pd.DataFrame(
    {
        "x": (ROWS + 0.5) / 1000,
        "bits": ROWS % 8,
        "mu": ROWS % 2 == 0,
        "flag": ROWS % 3 // 2,
        "event": ROWS + 2**60,
        "hash": ROWS.astype("u8") + 2**63,
    }
)


def select_rows(cut, source=FRAME):
    """Return the indices of the rows that pass `cut`, recovered from their values of x."""
    x = UNIT_INTERVAL.data(source, cut=cut).to_numpy()[:, 0]
    return np.rint(1000 * x - 0.5).astype(int)


@pytest.mark.parametrize(
    "cut",
    [
        "x > 0.5 & mu",
        "x > 0.5 & bits < 3 | ~mu",
        "~mu & ~(x > 0.2)",
        "not x > 0.5 and mu or bits == 3",
        "0.2 < x < 0.5",
        "7 >= bits > 2 > x",
        "bits in [1, 5, 7] and event not in (1152921504606846977, 3)",
        "bits.isin([2, 3]) & (x.abs() < 0.7)",
        "`bits` // 3 == 1",
        "event % 2 == 0",
        "event == 1152921504606846977",
        "hash % 7 == 3",
    ],
)
def test_cut_matches_pandas_query(cut):
    assert_array_equal(select_rows(cut), FRAME.query(cut, engine="python").index)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cut", "expected_mask"),
    [
        ("bits & 4", ROWS & 4),
        ("(bits & ~1) == 4", ROWS % 8 // 2 == 2),
        ("(~bits >> 2) & 0b1", ROWS % 8 < 4),
        ("~flag", ROWS % 3 < 2),
        ("~flag | mu", (ROWS % 3 < 2) | (ROWS % 2 == 0)),
        ("~flag & ~mu", (ROWS % 3 < 2) & (ROWS % 2 == 1)),
        ("hash & (1ULL << 63) && hash - 0x8000000000000000 < 10", ROWS < 10),
        ("event - 2^60 > 990", ROWS > 990),
        ("event * event > 0", ROWS >= 0),
        ("mu ? x > 0.5 : kTRUE", (ROWS >= 500) | (ROWS % 2 == 1)),
        ("kTRUE", ROWS >= 0),
        (" \n", ROWS >= 0),
        pytest.param("&&".join(f"bits != {run}" for run in range(7, 5007)), ROWS % 8 < 7, id="5000 runs"),
        pytest.param("(" * 1000 + "mu" + ")&&(bits != 2)" * 1000, (ROWS % 2 == 0) & (ROWS % 8 != 2), id="joined TCuts"),
        pytest.param("bits == 9 ? 0 : " * 199 + "mu", ROWS % 2 == 0, id="deepest nesting"),
    ],
)
def test_cut_follows_c_semantics(cut, expected_mask):
    assert_array_equal(select_rows(cut), np.flatnonzero(expected_mask))


@pytest.mark.parametrize("name", ["pi", "tau", "lambda", "true", "e", "in", "not", "or", "sqrt", "inf", "Λb"])
def test_column_or_parameter_shadows_constants_functions_and_keywords(name):
    assert len(select_rows(f"{name} > 0.2 && 0.7 > {name}", {"x": FRAME.x, name: FRAME.x})) == 500
    pdf = rk.FormulaPDF(f"exp(-x / {name})", obs=UNIT_INTERVAL, params={name: 0.5})
    assert np.divide(*pdf.pdf([0.25, 0.75])) == pytest.approx(np.e)


def test_subscripts_select_elements_of_jagged_columns():
    source = {"x": FRAME.x[:4], "v": ak.Array([[1, 2], [], [3], [0, 5, 2]]), "i": [1, 0, 0, 1], "w[0]": [0, 0, 1, 0]}
    for cut, expected_rows in [
        ("v[0] > 0", [0, 2]),
        ("v[1] != 2", [3]),
        ("v[-1] == 2", [0, 3]),
        ("v[i] > 2", [2, 3]),
        ("w[0]", [2]),
        ("i == 0 || v[1] == 5", [1, 2, 3]),
    ]:
        assert select_rows(cut, source).tolist() == expected_rows
    with pytest.raises(ValueError, match=r"'v' is jagged.*v\[0\]"):
        select_rows("v > 1", source)


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ("bits & 4 == 4", r"\(bits & 4\) == 4"),
        ("0.2 < x > 0.5", "must run one way"),
        ("bits == 1 == mu", "parentheses"),
        ("bits = 1", "is written =="),
        ("x > @minimum", "f-string"),
        ("Sum$(x) > 1", "end in \\$"),
        ("x > 0.5 &&", "ends too early"),
        ("sqr(x)", "Similar names: .*'sqrt'"),
        ("gaus(x, 1, 2, 3, 4)", "takes 1 to 4"),
        ("bits << 64", "0 to 63 bits"),
        ("x[0]", "not a vector"),
        pytest.param("x+(" * 201 + "x" + ")" * 201, "more than 200 levels", id="too deep"),
        pytest.param("x+" * 100_000 + "x", "200000 characters", id="too long"),
    ],
)
def test_ambiguous_or_invalid_cut_is_rejected(cut, message):
    with pytest.raises(ValueError, match=message):
        select_rows(cut)
