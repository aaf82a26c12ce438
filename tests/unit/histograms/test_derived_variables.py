"""Projections onto derived variables of a Dalitz plot."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import (
    D0_DECAY,
    DALITZ,
    compute_dalitz_limits,
    compute_p_value,
)

import zfit_relkde as rk

SUM_OF_SQUARES = D0_DECAY["mother"] ** 2 + np.square(D0_DECAY["daughters"]).sum()


def compute_derived_variables(x, y):
    """Return pairs of a derived variable and its values at `x` and `y`, computed independently."""
    lower, upper = compute_dalitz_limits(x)
    m2_ac = SUM_OF_SQUARES - x - y
    return [
        (DALITZ.mass("ab"), np.sqrt(x)),
        (DALITZ.mass("ac"), np.sqrt(m2_ac)),
        (DALITZ.mass_squared("max"), np.maximum(x, y)),
        (DALITZ.mass("min"), np.sqrt(np.minimum(x, y))),
        (DALITZ.helicity("ba"), (lower + upper - 2 * y) / (upper - lower)),
    ]


@pytest.mark.slow
def test_projections_on_derived_variables_match_samples():
    components = [
        rk.FormulaPDF(formula, obs=DALITZ) for formula in ("gaus(x, 0.8, 0.05) * y^2", "gaus(x + y, 2.2, 0.1)")
    ]
    model = zfit.pdf.SumPDF(components, 0.4)
    sample = model.sample(200_000).to_numpy()
    for variable, values in compute_derived_variables(*sample.T):
        assert_allclose(variable(dict(zip("xy", sample.T, strict=True))), values, atol=1e-6)
        histogram = rk.to_hist(model, variable, 25)
        assert histogram.sum() == pytest.approx(1, abs=1e-4)
        assert compute_p_value(np.histogram(values, histogram.axes[0].edges)[0], histogram.values()) > 1e-3
    for variable in (DALITZ.helicity("bc"), DALITZ.helicity("ca")):
        assert_allclose(rk.to_hist(rk.UniformPDF(obs=DALITZ), variable, 10).values(), 0.1, rtol=2e-3)
