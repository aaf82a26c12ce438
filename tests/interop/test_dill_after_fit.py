"""zfit's dill serialization of estimators that have been used in a fit."""

import subprocess
import sys

import pytest
import zfit
from reference import DALITZ, draw_events

import zfit_relkde as rk

CHECK_SCRIPT = """
import sys, numpy, zfit
for pdf, points, values in zfit.dill.load(open(sys.argv[1], "rb")):
    numpy.testing.assert_allclose(pdf.pdf(points), values, rtol=1e-12)
    assert pdf.space == pdf.phase_space.space and pdf.sample(5).num_entries == 5
"""


@pytest.mark.slow
def test_dill_after_a_fit_gives_the_same_values_in_a_new_process(rng, tmp_path):
    plot = DALITZ.veto_mass("ac", 1, 1.1)
    sample = draw_events(plot, lambda points: points[:, 0], 1000, rng)
    estimators = [rk.RelativeKDE, rk.PolynomialPDF, rk.AdaptiveKDE, rk.ExactKDE]
    pdfs = [estimator(sample, obs=plot) for estimator in estimators]
    approximation = rk.FormulaPDF("exp(k*y)", obs=plot, params=[zfit.Parameter("k", 0.1)])
    pdfs.append(rk.RelativeKDE(sample, obs=plot, bandwidth=0.8, approximation=approximation))

    fraction = zfit.Parameter("fraction", 0.5, 0, 1)
    for pdf in pdfs:
        model = zfit.pdf.SumPDF([pdf, rk.UniformPDF(obs=plot)], fraction)
        zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, plot.data(sample)), params=fraction)

    path = tmp_path / "pdfs"
    path.write_bytes(zfit.dill.dumps([(pdf, sample, pdf.pdf(sample).numpy()) for pdf in pdfs]))
    subprocess.run([sys.executable, "-c", CHECK_SCRIPT, path], check=True)
