"""An invalid sample raises an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
import zfit
from reference import UNIT_INTERVAL

import zfit_relkde as rk

EVENTS = np.array([0.1, 0.5, 0.9])


@pytest.mark.parametrize("estimator", [rk.RelativeKDE, rk.PolynomialPDF, rk.GEM])
@pytest.mark.parametrize(
    ("sample", "options", "message"),
    [
        (np.empty(0), {}, "empty"),
        (pd.DataFrame({"x": []}), {}, "empty"),
        (EVENTS + 5, {}, "all 3 lie outside"),
        (EVENTS, {"cut": "x > 1"}, "none passes the cut"),
        ([0.1, np.nan], {}, "'x' holds NaN or infinite"),
        ([0.1, np.inf], {}, "'x' holds NaN or infinite"),
        ({"x": [0.1, None]}, {}, "'x' holds NaN or infinite"),
        (np.ma.masked_greater(EVENTS, 0.6), {}, "masked"),
        ({"x": ["a", "b"]}, {}, "one number for each event"),
        (np.ones((2, 3)), {}, r"shape \(2, 3\)"),
        ({"xx": EVENTS}, {}, r"no column 'x'. Similar names: \['xx'\]"),
        ({"x": EVENTS}, {"weights": "w"}, "no column 'w'"),
        ({"x": EVENTS, "w": [1, 2]}, {"weights": "w"}, "differ in length"),
        (EVENTS, {"weights": [1, 1]}, "length of `weights` is 2, but the sample has 3"),
        (EVENTS, {"weights": [1] * 4}, "length of `weights` is 4, but the sample has 3"),
        (EVENTS, {"weights": [1, np.nan, 1]}, "weights hold NaN"),
        (EVENTS, {"weights": [1, -3, 1]}, "sum of the weights .* is -1"),
        (EVENTS, {"weights": [0.1, 0.2, -0.3]}, "positive sum"),
        (EVENTS, {"weights": np.zeros(3)}, "positive sum"),
        (zfit.Data(EVENTS, obs="x", weights=EVENTS), {"weights": EVENTS}, "given twice"),
        (EVENTS, {"outside": "keep"}, "'error' or 'drop'"),
    ],
)
def test_invalid_sample_raises_with_its_cause(estimator, sample, options, message):
    with pytest.raises(ValueError, match=message):
        estimator(sample, obs=UNIT_INTERVAL, **options)
