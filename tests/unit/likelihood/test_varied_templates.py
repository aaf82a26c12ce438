"""The engine's derivatives of a template with systematics, against differences of zfit's own values."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose

import zfit_relkde as rk
from zfit_relkde.likelihood.array_components import Points
from zfit_relkde.likelihood.expression_builder import ExpressionBuilder
from zfit_relkde.likelihood.parameter_space import ParameterSpace
from zfit_relkde.likelihood.perturbed_template import PerturbedTemplate
from zfit_relkde.numerics.grid import Grid
from zfit_relkde.pdfs.model_tree import find_templates
from zfit_relkde.pdfs.morphing.bound import BoundPDF
from zfit_relkde.pdfs.overrides import override_templates

LINE = rk.OneDimPhaseSpace("x", 0, 1)
WINDOW = rk.OneDimPhaseSpace("x", 0.1, 0.8)
POINTS = np.linspace(0.12, 0.78, 7)
STEP = 1e-3


@pytest.fixture(scope="module", params=["weights", "sample", "morphed weights", "morphed sample"])
def model(request):
    rng = np.random.default_rng(0)
    x = rng.beta(1.5, 2, 1000)
    first, second = zfit.Parameter("first", 0.4), zfit.Parameter("second", -1.1)
    systematics = {
        first: (1 - x / 3, 1 + x * x),
        rk.FormulaParameter("product", "first * second^2", [first, second]): (0.9, 1 + np.sin(6 * x) / 4),
    }
    if "sample" in request.param:
        systematics[second] = (rk.RelativeKDE(rng.beta(1.5, 2.5, 900), obs=LINE, bandwidth=0.2), 1.05)
    template = rk.RelativeKDE(x, obs=LINE, bandwidth=0.2, systematics=systematics, extended=True)
    if "morphed" in request.param:
        options = (
            {"smear": 0.03} if "sample" in request.param else {"scale": zfit.Parameter("scale", 1.1, stepsize=0.01)}
        )
        return template.morph(shift=zfit.Parameter("shift", 0.02, stepsize=0.01), obs=WINDOW, **options)
    return template.copy(norm=WINDOW)


def build_expression(model):
    space = ParameterSpace(list(model.get_params()))
    builder = ExpressionBuilder(space, find_templates(model))
    return builder.build_density(model, Points({"x": POINTS}), extended=True), space


def test_derivatives_in_the_parameters(model):
    expression, space = build_expression(model)
    point, direction = space.read_point(), space.step_sizes / space.step_sizes.max()
    values = []
    for offset in (-STEP, 0, STEP):
        with zfit.param.set_values(space.params, point + offset * direction):
            values.append(np.asarray(model.ext_pdf(POINTS)))
    scale = values[1].max()
    assert_allclose(expression.evaluate(point), values[1], rtol=1e-6)
    first_derivative = (values[2] - values[0]) / (2 * STEP)
    assert_allclose(direction @ expression.compute_jacobian(point), first_derivative, atol=1e-3 * scale)
    second_derivative = np.diff(values, 2, axis=0)[0] @ POINTS / STEP**2
    hessian = expression.contract_hessian(point, POINTS)
    assert direction @ hessian @ direction == pytest.approx(second_derivative, rel=0.01)


def test_derivatives_need_no_further_values_of_a_morph(model, monkeypatch):
    expression, space = build_expression(model)
    point = space.read_point()
    expression.evaluate(point)
    monkeypatch.delattr(BoundPDF, "__call__")
    assert expression.contract_hessian(point, POINTS).all()


def test_derivatives_in_each_sample(model):
    expression, space = build_expression(model)
    grid = Grid(LINE.region.axes, (65,))
    direction = np.cos(4 * grid.nodes["x"]) + 0.5
    for template in find_templates(model):
        template_id = template.evaluator.template_id
        perturbed = PerturbedTemplate(template.evaluator.get_nominal_density, grid, 1 + STEP * direction)
        with override_templates({template_id: perturbed}):
            values = np.asarray(model.ext_pdf(POINTS))
        expected = (values - np.asarray(model.ext_pdf(POINTS))) / STEP
        jacobian = expression.compute_vjp(space.read_point(), np.eye(len(POINTS)), {template_id: grid})[template_id]
        assert_allclose(jacobian @ direction, expected, atol=0.02 * np.abs(expected).max())
