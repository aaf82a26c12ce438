"""Models of several categories keep what they share, in files and in HS3."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose

import zfit_relkde as rk
from zfit_relkde.pdfs.composed_parameters import find_yield_pdfs
from zfit_relkde.pdfs.model_tree import find_templates

LINE = rk.OneDimPhaseSpace("x", 0, 1)
WINDOW = rk.OneDimPhaseSpace("x", 0.1, 0.9)
POINTS = np.linspace(0.15, 0.85, 8)

pytestmark = pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL.*")


def build_template(**options):
    events = np.random.default_rng(0).beta(2, 3, 500)
    return rk.RelativeKDE(events, obs=LINE, weights=np.full(500, 0.1), bandwidth=0.3, **options)


def build_analysis():
    strength, theta, shift = (
        zfit.Parameter("mu", 1.5, 0, 5),
        zfit.Parameter("theta", 0.5),
        zfit.Parameter("shift", 0.01),
    )
    template = build_template()
    mean = rk.FormulaParameter("mean", "0.5 + shift", [shift])
    models = {}
    for index, category in enumerate(("barrel", "endcap")):
        params = {"n": template.expected_yield, "theta": theta}
        background = template.copy(extended=rk.FormulaParameter(f"b_{category}", f"n * 1.{index + 1}^theta", params))
        signal_yield = rk.FormulaParameter(f"s_{category}", f"{index + 3} * mu", [strength])
        signal = zfit.pdf.Gauss(mean, 0.05, obs=WINDOW.space, extended=signal_yield)
        models[category] = zfit.pdf.SumPDF([signal, background.morph(shift=shift, obs=WINDOW)])
    constraints = [
        zfit.constraint.GaussianConstraint([theta, shift], [0, 0], cov=np.array([[1, 0.05], [0.05, 0.01]])),
        zfit.constraint.PoissonConstraint(strength, 2.0),
        zfit.constraint.LogNormalConstraint(strength, 0.1, 0.5),
    ]
    return {"models": models, "constraints": constraints, "params": [strength, theta, shift]}


@pytest.mark.slow
def test_categories_share_parameters_and_templates_after_loading(tmp_path):
    analysis = build_analysis()
    rk.save(analysis, tmp_path / "analysis.rkde")
    loaded = rk.load(tmp_path / "analysis.rkde")
    assert list(loaded["models"]) == ["barrel", "endcap"]
    for params in (analysis["params"], loaded["params"]):
        zfit.param.set_values(params, [2.0, -1.0, 0.03])

    for category, model in loaded["models"].items():
        assert set(map(id, model.get_params())) == set(map(id, loaded["params"]))
        assert_allclose(model.ext_pdf(POINTS), analysis["models"][category].ext_pdf(POINTS), rtol=1e-9)
    for constraint, original in zip(loaded["constraints"], analysis["constraints"], strict=True):
        assert float(constraint.value()) == pytest.approx(float(original.value()))
    yield_pdfs = [pdf for model in loaded["models"].values() for pdf in find_yield_pdfs(model.get_yield())]
    assert len(find_templates(*loaded["models"].values(), *yield_pdfs)) == 1
    with pytest.raises(ValueError, match="whole model"):
        rk.load_map(tmp_path / "analysis.rkde")


def test_expected_yield_stays_linked_to_its_sample(tmp_path):
    efficiency = rk.Efficiency.from_density(rk.FormulaPDF("0.5 * x", obs=LINE))
    rk.save([build_template(extended=True), efficiency], tmp_path / "list.rkde")
    template, loaded_efficiency = rk.load(tmp_path / "list.rkde")
    assert template.get_yield() is template.expected_yield
    assert float(template.expected_yield.value()) == pytest.approx(50)
    assert_allclose(loaded_efficiency(POINTS), efficiency(POINTS))


@pytest.mark.parametrize(
    ("model", "message"),
    [({"a": np.ones(3)}, "takes an unbinned PDF"), ([], "takes an unbinned PDF")],
)
def test_other_objects_are_rejected(model, message, tmp_path):
    with pytest.raises(TypeError, match=message):
        rk.save(model, tmp_path / "model.rkde")


@pytest.mark.parametrize("is_formula", [True, False])
def test_json_keeps_composed_yields(is_formula):
    strength = zfit.Parameter("mu", 1.0, 0, 5)
    if is_formula:
        composed = rk.FormulaParameter("n", "3 * mu", [strength])
    else:
        composed = zfit.ComposedParameter("n", lambda value: 3 * value, params=[strength])
    peak = zfit.pdf.Gauss(0.5, 0.1, obs=LINE.space, extended=composed)
    parts = [build_template(extended=composed), build_template(extended=composed), build_template(extended=True), peak]
    text = zfit.pdf.SumPDF(parts).to_json()
    assert ("ComposedParameter" not in text) == is_formula
    restored = zfit.pdf.SumPDF.from_json(text)
    (restored_strength,) = restored.get_params()
    restored_strength.set_value(2)
    assert float(restored.get_yield().value()) == pytest.approx(50 + 3 * 6)
