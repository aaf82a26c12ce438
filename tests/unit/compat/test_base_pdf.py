"""zfit still calls the private methods that `PatchedPDF` overrides."""

import numpy as np
import pytest
import zfit
from reference import UNIT_INTERVAL

import zfit_relkde as rk


@pytest.fixture(scope="module")
def constant_pdf():
    return rk.FormulaPDF("3 + 0 * x", obs=UNIT_INTERVAL)


def test_children_contribute_parameters_but_not_yields():
    width = zfit.Parameter("width", 1)
    child = zfit.pdf.Gauss(0, width, obs=UNIT_INTERVAL.space, extended=zfit.Parameter("count", 9))
    assert set(rk.restrict(child, UNIT_INTERVAL, extended=False).get_params()) == {width}


def test_log_normalization_takes_the_logarithm(constant_pdf):
    assert np.ravel(constant_pdf.log_normalization(UNIT_INTERVAL.space)) == pytest.approx(np.log(3))


def test_limits_may_be_a_phase_space(constant_pdf):
    assert np.ravel(constant_pdf.integrate(rk.OneDimPhaseSpace("x", 0, 0.5))) == pytest.approx(0.5)


def test_sample_respects_limits(constant_pdf):
    assert constant_pdf.sample(50, limits=(0.9, 1)).to_numpy().min() >= 0.9


def test_default_label_is_the_name_at_construction(constant_pdf):
    assert constant_pdf.evaluator.zfit_options["label"] == "FormulaPDF"
    assert constant_pdf.copy(label="a").evaluator.zfit_options["label"] == "a"
