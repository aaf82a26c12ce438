"""Conditional PDFs and slices, against closed forms."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.stats import truncnorm

import zfit_relkde as rk

PLANE = UNIT_INTERVAL * zfit.Space("y", 0, 1)


def evaluate_central_gaussian(x, width):
    return truncnorm(-0.5 / width, 0.5 / width, 0.5, width).pdf(x)


@pytest.mark.parametrize("is_floating", [False, True])
def test_conditional_and_slice_are_normalized_at_fixed_values(rng, is_floating):
    width = zfit.Parameter("width", 0.1, 0.05, 0.2) if is_floating else 0.1
    pdf = rk.FormulaPDF("(1 + y) * gaus(x, 0.5, width * (0.5 + y))", obs=PLANE, params={"width": width})
    conditional_pdf = pdf.conditional("y")
    sliced_pdf = pdf.at(y=0.2)
    if is_floating:
        width.set_value(0.15)

    points = rng.uniform(0.3, 0.7, (50, 2))
    x, y = points.T
    assert_allclose(conditional_pdf.pdf(points), evaluate_central_gaussian(x, float(width) * (0.5 + y)), rtol=1e-4)
    assert_allclose(sliced_pdf.pdf(x), evaluate_central_gaussian(x, 0.7 * float(width)), rtol=1e-5)


@pytest.mark.slow
def test_template_with_per_event_errors_gives_the_expected_fit_error(rng, tmp_path):
    def draw_sample(event_count, true_shift):
        errors = rng.uniform(0, 1, event_count)
        return np.c_[rng.normal(0.5 + true_shift, 0.03 + 0.06 * errors), errors]

    shift = zfit.Parameter("shift", 0, -0.05, 0.05)
    template = rk.RelativeKDE(draw_sample(20_000, 0), obs=PLANE, bandwidth=(0.03, 0.2), bins=(201, 21))
    rk.save(template.morph(shift={"x": shift}).conditional("y"), tmp_path / "punzi.rkde")
    model = rk.load(tmp_path / "punzi.rkde", params=[shift])

    loss = zfit.loss.UnbinnedNLL(model, PLANE.data(draw_sample(5000, 0.01)))
    effects = rk.template_effects(zfit.minimize.Minuit().minimize(loss)).params[shift]
    assert effects["error"] == pytest.approx(np.sqrt(0.03 * 0.09 * (1 / 5000 + 1 / 20_000)), rel=0.15)
    assert effects["value"] == pytest.approx(0.01, abs=3 * effects["error"])


def test_operations_that_need_the_distribution_of_a_given_variable_are_refused():
    pdf = rk.FormulaPDF("x + y", obs=PLANE).conditional("y")
    operations = [
        lambda: pdf.create_projection_pdf(obs="x"),
        lambda: pdf.create_projection_pdf(obs="y"),
        lambda: pdf.copy(norm=zfit.Space("x", 0, 0.5) * zfit.Space("y", 0, 1)),
        lambda: pdf.to_binned(4),
        lambda: pdf.to_truncated(PLANE.space),
        lambda: rk.GridPDF.from_pdf(pdf),
    ]
    for operation in operations:
        with pytest.raises(ValueError, match=r"conditional on \('y',\)"):
            operation()


def test_product_is_conditional_unless_a_factor_describes_the_given_variable():
    y_space = zfit.Space("y", 1, 4)
    pdf = rk.FormulaPDF("x + y", obs=UNIT_INTERVAL * y_space).conditional("y")
    z_pdf = rk.FormulaPDF("z", obs=zfit.Space("z", 0, 2))
    assert_allclose(rk.FactorisedPDF([pdf, z_pdf]).pdf([[0.2, 2, 1]]), 2.2 / 2.5 * 0.5, rtol=1e-5)
    joint_pdf = rk.FactorisedPDF([pdf, rk.FormulaPDF("y", obs=y_space)], obs=pdf.phase_space)
    assert_allclose(joint_pdf.pdf([[0.2, 2]]), 2.2 / 2.5 * 2 / 7.5, rtol=1e-5)
