"""FormulaPDF, FactorisedPDF and restrict."""

import itertools

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL, compute_dalitz_limits, compute_p_value
from scipy.integrate import quad
from scipy.stats import norm

import zfit_relkde as rk


def test_formula_text_is_never_executed(tmp_path):
    for text in [f"__import__('pathlib').Path('{tmp_path}/ran').touch()", "x.__class__", "exec(x)", "x[0]", "x +", ""]:
        with pytest.raises(ValueError, match="formula"):
            rk.FormulaPDF(text, obs=UNIT_INTERVAL)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "params", "message"),
    [
        ("x - 0.5", None, "not negative, but the formula 'x - 0.5' is -0.4"),
        ("sqrt(x - 0.5)", None, "is nan at"),
        ("0*x", None, "zero all over"),
        ("a*x", None, r"uses \['a'\]"),
        ("x", {"a": 1}, "not in the formula"),
        ("sin(x, x)", None, "takes 1 argument"),
    ],
)
def test_invalid_formula_is_rejected(text, params, message):
    with pytest.raises(ValueError, match=message):
        rk.FormulaPDF(text, obs=UNIT_INTERVAL, params=params)


@pytest.mark.parametrize("variable", ["x", "y"])
def test_narrow_resonance_is_resolved(variable):
    mother = 5.27934
    daughters = (0.493677,) * 3
    dalitz = rk.DalitzPhaseSpace(("x", "y"), mother=mother, daughters=daughters)
    pdf = rk.FormulaPDF(f"1 / (({variable} - 1.0393)^2 + 0.0043^2)", obs=dalitz)

    def evaluate_marginal(mass_squared):
        allowed_length = np.diff(compute_dalitz_limits(mass_squared, mother, daughters))[0]
        return allowed_length / ((mass_squared - 1.0393) ** 2 + 0.0043**2)

    edges = [0.987354**2, 1.03, 1.037, 1.04, 1.043, 1.05, 1.2, 4.785663**2]
    bin_integrals = np.array([quad(evaluate_marginal, *limits, limit=200)[0] for limits in itertools.pairwise(edges)])
    assert pdf.normalization(dalitz).numpy() == pytest.approx([bin_integrals.sum()], rel=1e-5)
    counts, _ = np.histogram(pdf.sample(50_000).value(variable), edges)
    assert compute_p_value(counts, bin_integrals) > 1e-3


def test_restrict_is_exact_far_into_the_tails():
    event_yield = zfit.Parameter("count", 5.0)
    gauss = zfit.pdf.Gauss(0.2, 0.05, obs=UNIT_INTERVAL.space, extended=event_yield)
    pdf = rk.restrict(gauss, UNIT_INTERVAL.veto("x", 0.21, 0.3))
    allowed_probability = np.diff(norm.cdf([0, 0.21, 0.3, 1], 0.2, 0.05))[::2].sum()
    points = [0.1, 0.4, 0.9]
    assert_allclose(pdf.pdf(points), norm.pdf(points, 0.2, 0.05) / allowed_probability, rtol=1e-9)
    assert pdf.get_yield() is event_yield


def test_restrict_accepts_a_binned_pdf():
    data = zfit.Data(np.array([0.1, 0.5, 0.5, 0.9]), obs=UNIT_INTERVAL.space)
    binned_data = data.to_binned(UNIT_INTERVAL.space.with_binning(3))
    pdf = rk.restrict(zfit.pdf.HistogramPDF(binned_data), UNIT_INTERVAL.veto("x", 0.4, 0.5))
    assert_allclose(pdf.pdf([0.1, 0.6]), np.array([1, 2]) / (4 / 3 - 0.2), rtol=1e-6)


def test_factorised_pdf_defaults_to_the_product_of_the_spaces(rng):
    x_pdf = rk.RelativeKDE(rng.beta(2, 3, 500), obs=UNIT_INTERVAL)
    y_pdf = zfit.pdf.Gauss(0, 1, obs=zfit.Space("y", -1, 2))
    x = np.linspace(0.1, 0.9, 7)
    y = np.linspace(2, -1, 7)
    product = rk.FactorisedPDF([x_pdf, y_pdf])
    assert_allclose(product.pdf(np.column_stack([x, y])), x_pdf.pdf(x) * y_pdf.pdf(y), rtol=1e-9)


@pytest.mark.slow
def test_product_with_a_rough_table_is_integrated_on_its_nodes(rng):
    space = zfit.Space(["x", "y"], lower=[0, 0], upper=[1, 1])
    table = rk.GridPDF(rng.exponential(1, (15_000, 3)) ** 4, obs=space)
    product = rk.FactorisedPDF([table, rk.UniformPDF(obs=space)], obs=space)
    points = rng.random((10, 2))
    assert_allclose(product.pdf(points), table.pdf(points), rtol=1e-6)
