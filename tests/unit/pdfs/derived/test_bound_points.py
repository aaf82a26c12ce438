"""Morphed and interpolated PDFs as NumPy functions, against their graphs."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose, assert_array_equal
from reference import DALITZ, UNIT_INTERVAL, get_bounding_box

import zfit_relkde as rk
from zfit_relkde.numerics.grid import Grid
from zfit_relkde.numerics.interpolation import LinearGridInterpolator
from zfit_relkde.pdfs.overrides import override_templates
from zfit_relkde.pdfs.unnormalized.grid import GridDensity

PLANE = UNIT_INTERVAL * zfit.Space("y", 0, 1)
FIT_RANGE = zfit.Space("x", 0.2, 0.9)


def build_template(space, mean=0.4):
    lower, upper = get_bounding_box(space)[:, 0]
    length = upper - lower
    formula = f"0.2 + gaus(x, {lower + mean * length}, {0.08 * length}) * (1 + {space.obs[-1]})"
    return rk.GridPDF.from_pdf(rk.FormulaPDF(formula, obs=space), bins=257 if len(space.obs) == 1 else 65)


def make_parameter(name, value):
    return zfit.Parameter(name, value, 0, 2 * value)


def build_morph(space, **options):
    return build_template(space).morph({"x": make_parameter("shift", 0.03)}, **options)


def build_interpolation(space, method, **options):
    templates = {mean: build_template(space, mean) for mean in (0.3, 0.5)}
    return rk.interpolate(make_parameter("mean", 0.37), templates, method=method, **options)


BUILDERS_1D = {
    "shifted": lambda: build_morph(UNIT_INTERVAL, norm=FIT_RANGE),
    "smeared": lambda: build_morph(
        UNIT_INTERVAL, scale=make_parameter("scale", 1.1), smear=make_parameter("smear", 0.02), obs=FIT_RANGE
    ),
    "vetoed": lambda: build_morph(UNIT_INTERVAL.veto("x", 0.5, 0.55), smear=0.02),
    "horizontal": lambda: build_interpolation(UNIT_INTERVAL, "horizontal", obs=FIT_RANGE),
    "vertical": lambda: build_interpolation(UNIT_INTERVAL, "vertical"),
}
BUILDERS_2D = {
    "smeared plane": lambda: build_morph(PLANE, smear={"y": 0.05}),
    "shifted Dalitz plot": lambda: build_morph(DALITZ),
}


def draw_columns(pdf, rng):
    lower, upper = get_bounding_box(pdf.phase_space)
    points = rng.uniform(lower - 0.05, upper + 0.05, (200, pdf.n_obs))
    return points, dict(zip(pdf.obs, points.T, strict=True))


def get_values(pdf):
    return {key: float(param.value()) for key, param in pdf.params.items()}


def make_override(template, grid, factors):
    density = GridDensity(LinearGridInterpolator(grid, factors), template.evaluator.get_nominal_density())
    return override_templates({template.evaluator.template_id: lambda: density})


@pytest.mark.parametrize("name", [*BUILDERS_1D, *(pytest.param(name, marks=pytest.mark.slow) for name in BUILDERS_2D)])
def test_bound_function_equals_the_graph_also_after_an_override_ends(name, rng):
    pdf = (BUILDERS_1D | BUILDERS_2D)[name]()
    points, columns = draw_columns(pdf, rng)
    template = pdf.evaluator.children[0]
    grid = Grid(template.region.axes, (9,) * pdf.n_obs)
    factors = rng.uniform(0.9, 1.1, grid.shape)
    nominal_function = pdf.evaluator.bind_points(columns)
    with make_override(template, grid, factors):
        overridden_function = pdf.evaluator.bind_points(columns)

    for param in pdf.get_params():
        param.set_value(0.9 * float(param))
    values = get_values(pdf)
    traced_values = tf.function(lambda: pdf.pdf(points), autograph=False)()
    assert_allclose(nominal_function(values), traced_values, rtol=1e-6)
    assert_array_equal(nominal_function(values) > 0, pdf.phase_space.inside(points))
    with make_override(template, grid, factors):
        expected = pdf.pdf(points)
    assert_allclose(overridden_function(values), expected, rtol=1e-5)
    assert np.abs(expected - traced_values).max() > 1e-3


@pytest.mark.parametrize("name", BUILDERS_1D)
def test_vjp_equals_that_of_a_gradient_tape(name, rng):
    pdf = BUILDERS_1D[name]()
    points = pdf.sample(300).to_numpy()
    template = pdf.evaluator.children[0]
    grid = Grid(template.region.axes, (33,))
    rows = rng.normal(1, 1, (2, len(points)))
    factors = tf.ones(grid.shape, tf.float64)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(factors)
        with make_override(template, grid, factors):
            pdf_values = pdf.pdf(points)
    expected = np.array([tf.convert_to_tensor(tape.gradient(pdf_values, factors, tf.constant(row))) for row in rows])

    template_id = template.evaluator.template_id
    gradients = pdf.evaluator.bind_points({"x": points[:, 0]}).compute_vjp(get_values(pdf), rows, {template_id: grid})
    # The tape also sees the smoothing of the factors between their nodes, so they are compared on smooth variations.
    variations = np.cos(np.outer(grid.nodes["x"], np.pi * np.arange(8)))
    expected = expected @ variations
    assert_allclose(gradients[template_id] @ variations, expected, atol=0.01 * np.abs(expected).max())


def test_only_morphs_of_constant_templates_can_be_bound():
    formula = rk.FormulaPDF("1 + k * x", obs=UNIT_INTERVAL, params=[make_parameter("k", 1)])
    columns = {"x": np.array([0.5])}
    assert formula.evaluator.bind_points(columns) is None
    assert formula.morph(shift=0.1).evaluator.bind_points(columns) is None
