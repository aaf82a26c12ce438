"""`expected_yield` is the sum of weights, in whichever range and under whichever override."""

import numpy as np
import pytest
import zfit

import zfit_relkde as rk
from zfit_relkde.pdfs.composed_parameters import find_yield_pdfs
from zfit_relkde.pdfs.overrides import override_templates
from zfit_relkde.pdfs.unnormalized.base import FunctionDensity

LINE = rk.OneDimPhaseSpace("x", 0, 1)
WINDOW = rk.OneDimPhaseSpace("x", 0.2, 0.6)
RNG = np.random.default_rng(0)
EVENTS = RNG.beta(1, 1.3, 3000)
WEIGHTS = RNG.normal(0.01, 0.008, 3000)
WINDOW_SUMW = WEIGHTS[(EVENTS > 0.2) & (EVENTS < 0.6)].sum()


def build_template(**options):
    return rk.RelativeKDE(EVENTS, obs=LINE, weights=WEIGHTS, bandwidth=0.03, **options)


def get_yield_value(pdf):
    return float(pdf.get_yield().value())


@pytest.mark.parametrize(
    ("estimator_class", "options"),
    [(rk.RelativeKDE, {"bandwidth": 0.3}), (rk.ExactKDE, {"bandwidth": 0.3}), (rk.PolynomialPDF, {"degree": 1})],
)
def test_extended_true_is_the_sum_of_weights_in_the_norm_range(estimator_class, options):
    template = estimator_class(EVENTS, obs=LINE, weights=WEIGHTS, extended=True, **options)
    assert template.get_yield() is template.expected_yield
    assert get_yield_value(template) == pytest.approx(WEIGHTS.sum(), rel=1e-12)
    assert get_yield_value(template.copy(norm=WINDOW)) == pytest.approx(WINDOW_SUMW, rel=1e-3)


def test_rebuilt_and_resampled_templates_have_the_yields_of_their_samples():
    template = build_template(extended=True)
    assert get_yield_value(template.rebuild(EVENTS[:100])) == 100
    yields = [get_yield_value(replica) for replica in template.bootstrap(60, seed=0)]
    assert np.std(yields) == pytest.approx(np.linalg.norm(WEIGHTS), rel=0.25)


@pytest.mark.parametrize("is_extended", [True, False])
def test_derived_densities_have_the_yield_in_their_range(is_extended):
    template = build_template(extended=is_extended)
    options = {} if is_extended else {"extended": True}
    derived_pdfs = [
        rk.restrict(template, WINDOW, **options),
        template.morph(shift=zfit.Parameter("shift", 0, -0.1, 0.1), obs=WINDOW, **options),
        rk.interpolate(0.5, {0: template, 1: template.with_bandwidth(1.1)}, method="vertical", obs=WINDOW, **options),
        template.copy(norm=WINDOW, **options).rename(x="mass"),
    ]
    for pdf in derived_pdfs:
        assert pdf.get_yield() is pdf.expected_yield
        assert get_yield_value(pdf) == pytest.approx(WINDOW_SUMW, rel=0.02)
        assert find_yield_pdfs(pdf.expected_yield)


def test_restriction_scales_a_formula_of_the_expected_yield():
    template = build_template()
    doubled = template.create_extended(rk.FormulaParameter("doubled", "2 * n", {"n": template.expected_yield}))
    assert get_yield_value(rk.restrict(doubled, WINDOW)) == pytest.approx(2 * WINDOW_SUMW, rel=0.02)


def test_projection_has_the_yield_within_its_limits():
    sample = {"x": EVENTS, "y": np.random.default_rng(1).random(3000)}
    plane = LINE * rk.OneDimPhaseSpace("y", 0, 1)
    template = rk.RelativeKDE(sample, obs=plane, weights=WEIGHTS, bandwidth=0.4, extended=True)
    assert get_yield_value(template.create_projection_pdf(limits=WINDOW)) == pytest.approx(WINDOW_SUMW, rel=0.01)


def test_yield_is_extrapolated_from_sidebands():
    events = np.random.default_rng(1).random(20_000)
    template = rk.RelativeKDE(events, obs=LINE, observed=LINE.veto("x", 0.4, 0.6), bandwidth=0.4, extended=True)
    assert get_yield_value(template) == pytest.approx(20_000, rel=0.01)


def test_yield_follows_the_scale_of_an_override():
    template = build_template(norm=WINDOW)
    nominal = template.evaluator.get_nominal_density()
    scaled = FunctionDensity(lambda columns: nominal(columns) * 1.5, nominal.mesh, is_constant=True)
    composed = rk.FormulaParameter("composed", "2 * n", {"n": template.expected_yield})
    with override_templates({template.evaluator.template_id: lambda: scaled}):
        assert float(composed.value()) == pytest.approx(3 * WINDOW_SUMW, rel=1e-3)


def test_density_without_a_sample_has_no_expected_yield():
    assert not hasattr(rk.UniformPDF(obs=LINE), "expected_yield")
    with pytest.raises(ValueError, match="not estimated from a sample"):
        rk.UniformPDF(obs=LINE, extended=True)


def test_yield_survives_pickling():
    restored = zfit.dill.loads(zfit.dill.dumps(build_template(extended=True).morph(shift=0.0, obs=WINDOW)))
    assert get_yield_value(restored) == pytest.approx(WINDOW_SUMW, rel=0.02)
