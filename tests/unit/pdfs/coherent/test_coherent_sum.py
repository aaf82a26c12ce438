"""The values, integrals and fits of a `CoherentSum`, against direct sums and zfit's own derivatives."""

import collections

import matplotlib.pyplot as plt
import numpy as np
import pytest
import tensorflow as tf
import zfit
from amplitude_models import (
    AMPLITUDES,
    COUPLINGS,
    PLOT,
    VETOED_PLOT,
    compute_efficiency,
    compute_intensity,
    compute_terms,
    create_couplings,
    create_floating_rho,
    draw_flat,
    get_sobol_points,
)
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.likelihood.engine import Likelihood
from zfit_relkde.likelihood.loss_spec import LossSpec

WAVES = {"flat": lambda data: 1, "wave": lambda data: tf.exp(tf.complex(0 * data["x"], 5 * data["x"]))}


@pytest.fixture(scope="module")
def efficiency():
    rng = np.random.default_rng(0)
    generated = draw_flat(VETOED_PLOT, 20_000, rng)
    passed = generated[rng.random(len(generated)) < compute_efficiency(generated)]
    return rk.Efficiency(passed, generated, obs=VETOED_PLOT, bandwidth=0.6, bins=33)


def create_peak(mass, width):
    return lambda data: tf.cast(width, tf.complex128) / tf.complex(mass - data["x"], 0 * data["x"] - width)


def integrate_on_line(pdf):
    return np.mean(pdf.pdf((np.arange(400_000) + 0.5) / 400_000))


@pytest.mark.slow
def test_narrow_resonance_is_normalized_although_its_coupling_starts_at_zero(efficiency):
    couplings = create_couplings(scale=0)
    model = rk.CoherentSum(AMPLITUDES, couplings, obs=PLOT)
    observed = efficiency.apply(model)
    for name, value in list(COUPLINGS.items())[1:]:
        zfit.param.set_values(list(couplings[name].params.values()), [value.real, value.imag])
    for pdf, space, weigh in ((model, PLOT, lambda points: 1), (observed, VETOED_PLOT, efficiency)):
        points, area = get_sobol_points(space)
        values = compute_intensity(points) * weigh(points)
        assert_allclose(pdf.pdf(points[:100]), values[:100] / (area * values.sum()), rtol=2e-4)
    assert observed.pdf([[1.0, 0.53], [3.0, 1.8]]).numpy().tolist() == [0, 0]


def test_fast_relative_phase_is_resolved():
    amplitudes = {"flat": lambda data: 1, "wave": lambda data: np.exp(6001j * data["x"].numpy())}
    pdf = rk.CoherentSum(amplitudes, {"flat": 1, "wave": 1}, obs=UNIT_INTERVAL)
    assert float(pdf.pdf([0.0])[0]) == pytest.approx(2 / (1 + np.sin(6001) / 6001), rel=1e-7)


@pytest.mark.slow
def test_quadrature_follows_a_peak_that_moves_and_narrows():
    mass, width = zfit.Parameter("mass", 0.3), zfit.Parameter("width", 0.05)
    amplitudes = {"flat": WAVES["flat"], "peak": create_peak(mass, width)}
    pdf = rk.CoherentSum(amplitudes, {"flat": 1, "peak": 30j}, obs=UNIT_INTERVAL)
    evaluate_in_graph = tf.function(lambda: pdf.pdf([0.7]))
    evaluate_in_graph()
    zfit.param.set_values([mass, width], [0.7, 1e-4])
    assert integrate_on_line(pdf) == pytest.approx(1, abs=1e-5)
    assert_allclose(evaluate_in_graph(), pdf.pdf([0.7]), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("mirrored", [False, True])
def test_engine_derivatives_match_autodiff(mirrored, rng):
    mass, size, phase = zfit.Parameter("mass", 0.4), zfit.Parameter("size", 0.7), zfit.Parameter("phase", 0.4)
    plot = rk.DalitzPhaseSpace(("x", "y"), mother=1.2, daughters=[0.14] * 3, symmetric="mirror")
    space = plot if mirrored else UNIT_INTERVAL
    amplitudes = WAVES | {"peak": create_peak(mass, np.float64(0.1)), "slope": lambda data: data["x"]}
    couplings = {
        "flat": zfit.ComposedParameter("real", lambda x: 1 + x**2, params=[size]),
        "wave": zfit.ComplexParameter.from_polar("polar", size, phase),
        "peak": zfit.ComplexParameter.from_cartesian("cartesian", 0.5, -0.8),
        "slope": zfit.ComplexParameter("composed", lambda x: tf.complex(x, x * x), params=[phase]),
    }
    efficiency = rk.Efficiency.from_density(rk.FormulaPDF("0.2 + x / 2", obs=space))
    model = efficiency.apply(rk.CoherentSum(amplitudes, couplings, obs=space), produced_yield=zfit.Parameter("n", 900))
    model = zfit.pdf.SumPDF([model, rk.UniformPDF(obs=space, extended=zfit.Parameter("background", 100))])
    loss = zfit.loss.ExtendedUnbinnedNLL(model, rk.UniformPDF(obs=space).sample(500))
    params = list(loss.get_params())
    likelihood = Likelihood(LossSpec.from_loss(loss), params)
    point = likelihood.space.read_point()
    with zfit.run.set_graph_mode(False), tf.GradientTape() as tape:
        value = loss.value(full=True)
    gradient = tape.gradient(value, params)
    objective = likelihood.build_objective(likelihood.observed)
    assert_allclose(objective.compute_gradient(point), gradient, rtol=1e-4, atol=1e-5)
    steps = 1e-4 * np.diag(np.abs(point))
    hessian = [objective.compute_gradient(point + step) - objective.compute_gradient(point - step) for step in steps]
    scales = np.sqrt(np.abs(np.diagonal(hessian / (2 * steps.diagonal()))))
    deviations = objective.compute_hessian(point) - hessian / (2 * steps.diagonal())[:, None]
    assert np.abs(deviations / np.outer(scales, scales)).max() < 3e-3


@pytest.mark.slow
@pytest.mark.parametrize("minimizer", [rk.Minuit, zfit.minimize.Minuit])
def test_fit_evaluates_only_the_floating_line_shape_again(minimizer):
    mass, fixed_mass = zfit.Parameter("mass", 0.3, 0.2, 0.4), zfit.Parameter("fixed_mass", 0.7, floating=False)
    call_counts = collections.Counter()

    def count_calls(name, amplitude):
        def evaluate(data):
            call_counts[name] += tf.executing_eagerly()
            return amplitude(data)

        return evaluate

    amplitudes = {"moving": create_peak(mass, np.float64(0.05)), "fixed": create_peak(fixed_mass, np.float64(0.05))}
    amplitudes = {name: count_calls(name, function) for name, function in (amplitudes | WAVES).items()}
    couplings = {name: zfit.ComplexParameter.from_polar(name, 0.5, 1) for name in amplitudes} | {"moving": 2}
    model = rk.CoherentSum(amplitudes, couplings, obs=UNIT_INTERVAL)
    loss = zfit.loss.UnbinnedNLL(model, model.sample(2000))  # too few events to be compressed
    call_counts.clear()
    result = minimizer().minimize(loss)
    assert result.info.get("engine") != "zfit"
    assert abs(float(mass) - 0.3) < 4 * result.hesse()[mass]["error"]
    assert call_counts["fixed"] == call_counts["wave"] == 1

    # The graph is kept when the parameter is released.
    fixed_mass.floating = True
    with fixed_mass.set_value(0.69):
        expected = (loss.value(params={"fixed_mass": 0.69001}) - loss.value(params={"fixed_mass": 0.68999})) / 2e-5
        assert_allclose(loss.gradient([fixed_mass], numgrad=False)[0], expected, rtol=1e-4)


@pytest.mark.slow
def test_fit_with_floating_mass_and_width_recovers_them(efficiency):
    mass, width = zfit.Parameter("mass", 0.775, 0.6, 0.9), zfit.Parameter("width", 0.149, 0.05, 0.4)
    model = rk.CoherentSum(AMPLITUDES | {"rho": create_floating_rho(mass, width)}, create_couplings(), obs=PLOT)
    observed = efficiency.apply(model)
    data = observed.sample(5000)
    zfit.param.set_values([mass, width], [0.76, 0.18])
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(observed, data))
    assert result.valid
    assert result.info["engine"] == "zfit_relkde"
    for param, expected in ((mass, 0.775), (width, 0.149)):
        assert abs(float(param) - expected) < 3.5 * result.hesse()[param]["error"]


@pytest.mark.slow
def test_template_effects_match_those_of_the_same_model_as_a_formula(rng):
    generated = rng.random(3000)
    selection = rk.Efficiency(generated[rng.random(3000) < 0.3 + generated / 2], generated, obs=UNIT_INTERVAL, degree=1)
    size, count = zfit.Parameter("size", 0.5), zfit.Parameter("count", 20_000)
    models = (
        rk.CoherentSum(WAVES, {"flat": 1, "wave": size}, obs=UNIT_INTERVAL),
        rk.FormulaPDF("1 + size^2 + 2 * size * cos(5 * x)", obs=UNIT_INTERVAL, params=[size]),
    )
    for efficiency in (selection, 0.9 * selection * selection):
        pdfs = [efficiency.apply(model, produced_yield=count) for model in models]
        data = pdfs[0].sample()
        results = [rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(pdf, data)) for pdf in pdfs]
        actual, expected = (rk.template_effects(result).params for result in results)
        for param in (size, count):
            assert actual[param] == pytest.approx(expected[param], rel=5e-3, abs=0.01 * expected[param]["error"])


@pytest.mark.slow
def test_fit_fractions_cover_the_veto_and_ignore_the_efficiency(efficiency):
    couplings = create_couplings()
    model = rk.CoherentSum(AMPLITUDES, couplings, obs=VETOED_PLOT)
    observed = efficiency.apply(model)
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(observed, observed.sample(5000)))
    table = model.compute_fit_fractions(result)

    points, _ = get_sobol_points(PLOT)
    amplitudes = compute_terms(points, dict.fromkeys(COUPLINGS, 1))
    matrix = amplitudes @ amplitudes.conj().T

    def compute_fractions(values):
        vector = np.r_[1, values[::2] + 1j * values[1::2]]
        terms = np.real(np.outer(vector, vector.conj()) * matrix)
        return np.r_[terms.diagonal(), 2 * terms[np.triu_indices(4, 1)]] / terms.sum()

    params = [param for coupling in list(couplings.values())[1:] for param in coupling.params.values()]
    values = np.array([float(param) for param in params])
    draws = np.random.default_rng(0).multivariate_normal(values, result.covariance(params), 4000)
    assert list(table.index[3:6]) == ["flat", "K* x rho", "K* x omega"]
    assert_allclose(table["value"], compute_fractions(values), atol=2e-4)
    assert_allclose(table["error"], np.std(list(map(compute_fractions, draws)), axis=0), rtol=0.06, atol=1e-6)
    with pytest.raises(ValueError, match="not part of the fit"):
        rk.CoherentSum(WAVES, {"flat": 1, "wave": 1}, obs=UNIT_INTERVAL).compute_fit_fractions(result)


@pytest.mark.slow
def test_four_body_fractions_include_the_phase_space_factor():
    space = rk.FourBodyPhaseSpace(["m1", "m2", "c1", "c2", "phi"], mother=5.28, daughters=[0.494, 0.14, 0.14, 0.14])

    def compute_line_shape(m1, m2, mass, width):
        return 1 / (0.896**2 - m1**2 - 0.042j) / (mass**2 - m2**2 - 1j * mass * width)

    def evaluate_vector(data):
        m1, m2, c1, c2, phi = data.to_numpy().T
        return compute_line_shape(m1, m2, 0.775, 0.149) * np.sqrt((1 - c1**2) * (1 - c2**2)) * np.cos(phi)

    def evaluate_scalar(data):
        m1, m2, c1, _, _ = data.to_numpy().T
        return compute_line_shape(m1, m2, 0.98, 0.06) * c1

    size = zfit.Parameter("size", 0.6)
    model = rk.CoherentSum({"rho": evaluate_vector, "f0": evaluate_scalar}, {"rho": 1, "f0": size}, obs=space)
    pdf = rk.FactorisedPDF([model, space.flat()], obs=space)
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(pdf, pdf.sample(5000)))
    assert abs(float(size) - 0.6) < 3.5 * result.hesse()[size]["error"]

    m1, m2 = (grid.ravel() for grid in np.meshgrid(np.arange(0.636, 5, 0.004), np.arange(0.282, 4.65, 0.004)))
    weights = space.flat().pdf(np.column_stack([m1, m2, *np.zeros((3, len(m1)))])).numpy()
    vector = weights @ np.abs(compute_line_shape(m1, m2, 0.775, 0.149)) ** 2 * (2 / 3) ** 2 / 2
    scalar = weights @ np.abs(compute_line_shape(m1, m2, 0.98, 0.06)) ** 2 / 3 * float(size) ** 2
    expected = np.array([vector, scalar, 0]) / (vector + scalar)
    assert_allclose(model.compute_fit_fractions(result)["value"], expected, atol=3e-4)


def test_projection_draws_each_amplitude():
    model = rk.CoherentSum(WAVES, {"flat": 1, "wave": 0.5}, obs=UNIT_INTERVAL, extended=300, label="signal")
    total = zfit.pdf.SumPDF([model, rk.UniformPDF(obs=UNIT_INTERVAL, extended=100)])
    curves = {line.get_label(): line.get_ydata() for line in rk.plot.projection(total).lines}
    plt.close()
    integral = 1.25 + np.sin(5) / 5
    assert_allclose(curves["flat"], 300 / integral, rtol=1e-6)
    assert_allclose(curves["wave"], 75 / integral, rtol=1e-6)


def test_model_survives_dill():
    model = rk.CoherentSum(WAVES, {"flat": 1, "wave": zfit.Parameter("size", 0.5)}, obs=UNIT_INTERVAL)
    assert_allclose(zfit.dill.loads(zfit.dill.dumps(model)).pdf([0.2]), model.pdf([0.2]))


def test_parameters_in_a_compiled_amplitude_are_found():
    mass = zfit.Parameter("mass", 0.3)
    compiled = tf.function(lambda x: x - mass + 2)
    compiled(tf.zeros(3, tf.float64))
    model = rk.CoherentSum({"a": lambda data: compiled(data["x"])}, {"a": 1}, obs=UNIT_INTERVAL)
    assert list(model.get_params()) == [mass]


@pytest.mark.parametrize(
    ("amplitudes", "couplings", "error", "message"),
    [
        (WAVES, {"flat": 1}, ValueError, "same names"),
        ({}, {}, ValueError, "same names"),
        (list(WAVES.values()), [1, 1], TypeError, "must be dicts"),
        ({"a": 1}, {"a": 1}, TypeError, "strings to functions"),
        (WAVES, {"flat": 1, "wave": "1"}, TypeError, "coupling of 'wave'"),
        (WAVES, {"flat": 1, "wave": np.nan}, ValueError, "must be finite"),
        (WAVES, {"flat": 0, "wave": 0}, ValueError, "All `couplings` are 0"),
        ({"a": lambda data: np.ones(2)}, {"a": 1}, ValueError, "one value for each point"),
        ({"a": lambda data: tf.sqrt(data["x"] - 0.5)}, {"a": 1}, ValueError, "'a' must be finite"),
    ],
)
def test_invalid_arguments_are_refused(amplitudes, couplings, error, message):
    with pytest.raises(error, match=message):
        rk.CoherentSum(amplitudes, couplings, obs=UNIT_INTERVAL)
