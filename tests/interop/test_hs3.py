"""Densities survive zfit's JSON and HS3 serialization."""

import json
import subprocess
import sys

import pytest
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose, assert_array_equal
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density
from zfit.util.exception import MultipleLimitsNotImplemented

import zfit_relkde as rk


@pytest.mark.parametrize("region", [UNIT_INTERVAL, DALITZ, UNIT_INTERVAL * ANGLE])
def test_hs3_and_json(rng, region):
    width, fraction = zfit.Parameter("width", 0.5, 0.1, 2), zfit.Parameter("fraction", 0.4, 0, 1)
    points = draw_events(region, flat_density, 300, rng)
    pdf = rk.RelativeKDE(points, obs=region, bandwidth=width, bins=30)
    assert_array_equal(rk.RelativeKDE.from_json(pdf.to_json()).pdf(points), pdf.pdf(points))
    model = zfit.pdf.SumPDF([pdf, rk.FormulaPDF("width + x", obs=region, params=[width])], fraction)
    for original in (pdf, model):
        restored = zfit.hs3.loads(json.loads(json.dumps(zfit.hs3.dumps(original))))
        (loaded,) = restored["distributions"].values()
        assert_allclose(loaded.pdf(points), original.pdf(points), rtol=1e-12)
        assert sorted(param.name for param in loaded.get_params()) == sorted(p.name for p in original.get_params())


@pytest.mark.slow
def test_hs3_on_a_vetoed_interval_after_zfit_has_serialized():
    script = """
import json, numpy, zfit
zfit.hs3.dumps(zfit.pdf.Gauss(0, 1, obs=zfit.Space("x", 0, 1)))
import zfit_relkde as rk
for line in (rk.OneDimPhaseSpace("x", 0, 1), rk.OneDimPhaseSpace("x", 0, 1).veto("x", 0.4, 0.5)):
    pdf = rk.FormulaPDF("1 + k * x", obs=line, params=[zfit.Parameter("k", 0.5)])
    fraction = rk.FormulaParameter("fraction", "f / 2", [zfit.Parameter("f", 0.6)])
    for model in (pdf, zfit.pdf.SumPDF([pdf, rk.UniformPDF(obs=line)], fraction)):
        (loaded,) = zfit.hs3.loads(json.loads(json.dumps(zfit.hs3.dumps(model))))["distributions"].values()
        numpy.testing.assert_allclose(loaded.pdf([0.1, 0.45, 0.9]), model.pdf([0.1, 0.45, 0.9]))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


GAPPED_SPACE = UNIT_INTERVAL.veto("x", 0.4, 0.5).space


def test_hs3_refuses_to_drop_the_gap_of_a_zfit_pdf():
    gaussian = zfit.pdf.Gauss(0.45, 0.1, obs=GAPPED_SPACE)
    mixed_sum = zfit.pdf.SumPDF([gaussian, rk.UniformPDF(obs=GAPPED_SPACE)], 0.5)
    narrowed_sum = zfit.pdf.SumPDF(
        [rk.UniformPDF(obs=UNIT_INTERVAL) for _ in range(2)], 0.5, obs=GAPPED_SPACE, norm=GAPPED_SPACE
    )
    for pdf in (gaussian, mixed_sum, narrowed_sum):
        with pytest.raises(MultipleLimitsNotImplemented, match="restrict"):
            zfit.hs3.dumps(pdf)


def test_file_keeps_the_gap_of_a_zfit_pdf(tmp_path):
    components = [zfit.pdf.Gauss(0.45, 0.1, obs=GAPPED_SPACE), rk.UniformPDF(obs=GAPPED_SPACE)]
    pdf = rk.restrict(zfit.pdf.SumPDF(components, 0.5), GAPPED_SPACE)
    rk.save(pdf, tmp_path / "sum.rkde")
    points = [0.1, 0.35, 0.45]
    assert_allclose(rk.load(tmp_path / "sum.rkde").pdf(points), pdf.pdf(points), rtol=1e-9)
