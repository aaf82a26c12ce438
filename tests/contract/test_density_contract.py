"""The behaviour that every density guarantees, on every kind of phase space."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from densities import CASES, SCENARIOS, WITH_PARAMETERS, build_pdf
from numpy.testing import assert_allclose, assert_array_equal
from reference import compute_p_value, get_bounding_box

import zfit_relkde as rk

QUICK_CASES = [("kde", "dalitz"), ("kde-floating-width", "interval"), ("restricted", "gap"), ("gem", "log")]
NEED_TENSORFLOW = (
    "kde-systematics",
    "exact",
    "gem",
    "neighbours",
    "mixture",
    "neural",
    "morph",
    "horizontal",
    "vertical",
)
POINTS_PER_BATCH = 2**21
TRUE_YIELDS = (2000, 500)


def pytest_generate_tests(metafunc):
    case_filter = getattr(metafunc.function, "case_filter", lambda *_: True)
    quick_cases = getattr(metafunc.function, "quick_cases", QUICK_CASES)
    metafunc.parametrize("case", [make_case_param(case, quick_cases) for case in CASES if case_filter(*case)])


def make_case_param(case, quick_cases):
    case_id = "/".join(case)
    marks = [pytest.mark.xdist_group(case_id)]  # one worker builds and caches the PDF
    if case not in quick_cases:
        marks.append(pytest.mark.slow)
    return pytest.param(case, id=case_id, marks=marks)


def filter_cases(case_filter):
    """Return a decorator that limits a test to the cases for which `case_filter(builder_name, scenario_name)`."""

    def set_filter(test):
        test.case_filter = case_filter
        return test

    return set_filter


def set_quick_cases(*cases):
    """Return a decorator that marks an expensive test as slow except for `cases`."""

    def set_cases(test):
        test.quick_cases = cases
        return test

    return set_cases


def has_parameters(builder_name, _scenario_name):
    return builder_name in WITH_PARAMETERS


def is_multivariate(_builder_name, scenario_name):
    return len(SCENARIOS[scenario_name].phase_space.obs) > 1


def is_storable(_builder_name, scenario_name):
    return scenario_name not in ("disc", "user")  # their boundaries are Python functions


@pytest.fixture
def builder_name(case):
    return case[0]


@pytest.fixture
def scenario(case):
    return SCENARIOS[case[1]]


@pytest.fixture
def pdf(case):
    pdf = build_pdf(*case)
    initial_values = {param: float(param) for param in pdf.get_params()}
    yield pdf
    for param, value in initial_values.items():
        param.set_value(value)


def evaluate(pdf, points, **options):
    batches = np.array_split(points, len(points) // POINTS_PER_BATCH + 1)
    return np.concatenate([pdf.pdf(batch, **options) for batch in batches])


def compute_reference_integral(pdf, scenario, box=None, node_counts=None):
    points, weights = scenario.reference_region.build_rule(box, node_counts)
    return evaluate(pdf, points) @ weights


def draw_points(scenario, count, seed=0):
    points, _ = scenario.sample(count, seed)
    return points


def to_space(obs, box):
    return zfit.Space(obs, lower=[lower for lower, _ in box], upper=[upper for _, upper in box])


def get_inner_box(scenario):
    """Return limits that coincide with no grid node and intersect the boundary, as a list of (lower, upper)."""
    lower, _ = get_bounding_box(scenario.phase_space)
    return list(zip(lower + 0.1237 * scenario.lengths, lower + 0.7113 * scenario.lengths, strict=True))


def test_integral_is_unity(pdf, scenario):
    assert compute_reference_integral(pdf, scenario) == pytest.approx(1, abs=1e-4)
    for limits in (pdf.space, scenario.phase_space.box, scenario.phase_space):
        assert pdf.integrate(limits).numpy() == pytest.approx([1], abs=1e-9)


@filter_cases(has_parameters)
def test_normalization_is_updated_when_parameters_change(pdf, scenario):
    points = draw_points(scenario, 50)
    initial_values = evaluate(pdf, points)
    for param in pdf.get_params():
        param.set_value(0.7 * float(param))
    assert np.abs(evaluate(pdf, points) / initial_values - 1).max() > 1e-3
    assert compute_reference_integral(pdf, scenario) == pytest.approx(1, abs=1e-4)


def test_values_are_positive_inside_and_zero_outside(pdf, scenario, rng):
    lower, upper = get_bounding_box(scenario.phase_space)
    margin = scenario.lengths / 5
    points = rng.uniform(lower - margin, upper + margin, (20_000, pdf.n_obs))
    values = evaluate(pdf, points)
    is_inside = scenario.reference_region.contains(points)
    assert np.isfinite(values).all()
    assert_array_equal(values > 0, is_inside)
    assert_array_equal(values[~is_inside], 0)

    signature = [tf.TensorSpec([None, pdf.n_obs], tf.float64)]
    traced_pdf = tf.function(pdf.pdf, input_signature=signature, autograph=False)
    assert_allclose(traced_pdf(points), values, rtol=1e-10, atol=1e-14)
    assert_allclose(pdf.log_pdf(points[is_inside]), np.log(values[is_inside]), atol=1e-10)


def test_integrals_over_a_subrange_match_the_reference(pdf, scenario):
    box = get_inner_box(scenario)
    limits = to_space(pdf.obs, box)
    expected = pytest.approx([compute_reference_integral(pdf, scenario, box)], abs=1e-4)
    integral = pdf.integrate(limits).numpy()
    assert integral == expected
    assert pdf.numeric_integrate(limits).numpy() == expected

    normalization = np.ravel(pdf.normalization(limits))
    assert normalization / np.ravel(pdf.normalization(pdf.space)) == expected
    assert_allclose(np.exp(pdf.log_normalization(limits)), normalization, rtol=1e-12)

    points = draw_points(scenario, 20)
    assert_allclose(evaluate(pdf, points, norm=limits) * integral, evaluate(pdf, points), rtol=1e-10)


@pytest.mark.parametrize("has_limits", [False, True])
def test_samples_follow_the_density(pdf, scenario, has_limits):
    box = get_inner_box(scenario) if has_limits else list(get_bounding_box(scenario.phase_space).T)
    sample = pdf.sample(40_000, limits=to_space(pdf.obs, box) if has_limits else None).to_numpy()
    assert sample.shape == (40_000, pdf.n_obs)
    assert scenario.reference_region.contains(sample).all()

    binned_axes = sorted({0, pdf.n_obs - 1})
    edges = [np.linspace(*box[axis], 17 if pdf.n_obs == 1 else 5) for axis in binned_axes]
    counts, _ = np.histogramdd(sample[:, binned_axes], edges)
    assert counts.sum() == len(sample)

    node_counts = [max(count // 40, 1) * 10 for count in scenario.reference_region.nodes]
    probabilities = np.zeros(counts.shape)
    for bin_indices in np.ndindex(counts.shape):
        bin_box = list(box)
        for axis, index, axis_edges in zip(binned_axes, bin_indices, edges, strict=True):
            bin_box[axis] = axis_edges[index : index + 2]
        probabilities[bin_indices] = compute_reference_integral(pdf, scenario, bin_box, node_counts)
    assert compute_p_value(counts, probabilities) > 1e-4


def test_sampling_follows_the_zfit_seed(pdf):
    samples = []
    for seed in (3, 3, 4):
        zfit.settings.set_seed(seed)
        samples.append(pdf.sample(20).to_numpy())
    assert_array_equal(samples[0], samples[1])
    assert not np.any(samples[0] == samples[2])
    assert pdf.sample(0).to_numpy().shape == (0, pdf.n_obs)


@filter_cases(is_multivariate)
def test_projection_on_the_first_variable_matches_the_reference(pdf, scenario):
    x = draw_points(scenario, 6)[:, 0]
    unbounded_box = [(-np.inf, np.inf)] * pdf.n_obs
    node_counts = [2 * count for count in scenario.reference_region.nodes]
    points, weights = scenario.reference_region.extend_rule(x, np.ones(len(x)), unbounded_box, node_counts)
    expected = (evaluate(pdf, points) * weights).reshape(len(x), -1).sum(axis=1)

    assert_allclose(pdf.create_projection_pdf(obs="x").pdf(x), expected, rtol=3e-4)
    other_limits = scenario.phase_space.box.with_obs(pdf.obs[1:])
    assert_allclose(pdf.partial_integrate(x, limits=other_limits), expected, rtol=3e-4)


@filter_cases(is_multivariate)
def test_projection_on_the_last_variable_matches_the_reference(pdf, scenario):
    lower, upper = get_inner_box(scenario)[-1]
    box = [*[(-np.inf, np.inf)] * (pdf.n_obs - 1), (lower, upper)]
    expected = compute_reference_integral(pdf, scenario, box)

    projection = pdf.create_projection_pdf(obs=pdf.obs[-1])
    midpoints = lower + (upper - lower) * (np.arange(100) + 0.5) / 100
    assert np.mean(projection.pdf(midpoints)) * (upper - lower) == pytest.approx(expected, abs=3e-4)
    assert projection.integrate((lower, upper)).numpy() == pytest.approx([expected], abs=1e-4)


def test_binned_pdf_holds_the_bin_integrals(pdf, scenario):
    bin_counts = [3, *[1] * (pdf.n_obs - 1)]
    binned_pdf = pdf.to_binned(scenario.phase_space.box.with_binning(bin_counts))

    first_limits, *other_limits = get_bounding_box(scenario.phase_space).T
    edges = np.linspace(*first_limits, 4)
    expected = [compute_reference_integral(pdf, scenario, [edges[i : i + 2], *other_limits]) for i in range(3)]
    assert_allclose(np.ravel(binned_pdf.rel_counts()), expected, atol=1e-4)


def test_gradient_in_the_variables_matches_finite_differences(pdf, scenario):
    points = tf.constant(draw_points(scenario, 30, seed=5))
    direction = tf.constant(np.broadcast_to(scenario.lengths, points.shape))
    expected = (pdf.pdf(points + 1e-7 * direction) - pdf.pdf(points - 1e-7 * direction)) / 2e-7

    with tf.GradientTape() as tape, tf.autodiff.ForwardAccumulator(points, direction) as accumulator:
        tape.watch(points)
        values = pdf.pdf(points)
    gradient = tf.convert_to_tensor(tape.gradient(values, points, unconnected_gradients="zero"))
    tolerances = {"rtol": 1e-4, "atol": 1e-6 * np.mean(values)}
    assert_allclose(np.sum(gradient * direction, axis=1), expected, **tolerances)
    assert_allclose(accumulator.jvp(values, unconnected_gradients="zero"), expected, **tolerances)


@filter_cases(has_parameters)
def test_forward_gradient_in_the_parameter_matches_finite_differences(pdf, scenario):
    (param,) = pdf.get_params()
    points = draw_points(scenario, 20)
    value = float(param)
    above, below = (pdf.pdf(points, params={param: value * (1 + sign * 1e-6)}) for sign in (1, -1))
    with tf.autodiff.ForwardAccumulator(param, tf.constant(value, tf.float64)) as accumulator:
        values = pdf.pdf(points)
    assert_allclose(accumulator.jvp(values), (above - below) / 2e-6, rtol=1e-4, atol=1e-7 * np.mean(values))


def build_mixture_loss(pdf, scenario):
    """Return the loss of `pdf` plus a narrow peak on weighted events with `TRUE_YIELDS`, and the yield parameters."""
    lower, upper = get_bounding_box(scenario.phase_space)[:, 0]
    peak = zfit.pdf.Gauss(0.7 * lower + 0.3 * upper, (upper - lower) / 30, obs=zfit.Space("x", lower, upper))
    yields = zfit.Parameter("n_shape", 1500, 0, 5000), zfit.Parameter("n_peak", 800, 0, 5000)
    components = [pdf.create_extended(yields[0]), rk.restrict(peak, scenario.phase_space, extended=yields[1])]

    samples = [component.sample(count).to_numpy() for component, count in zip(components, TRUE_YIELDS, strict=True)]
    points = np.concatenate(samples)
    weights = np.random.default_rng(2).choice([2.0, 1.0, 1.5, -0.5], len(points))
    data = scenario.phase_space.data(points, weights)
    return zfit.loss.ExtendedUnbinnedNLL(zfit.pdf.SumPDF(components), data), yields


def assert_gradient_matches_finite_differences(loss):
    params = list(loss.get_params())
    for param, derivative in zip(params, loss.gradient(params, numgrad=False), strict=True):
        value = float(param)
        step = 1e-5 * value
        above, below = (float(loss.value(params={param: value + sign * step})) for sign in (1, -1))
        assert float(derivative) == pytest.approx((above - below) / (2 * step), rel=1e-4, abs=1e-5)


def compute_sandwich_errors(loss):
    """Return the errors of the yields in a weighted extended fit, at the current parameter values."""
    (model,) = loss.model
    (data,) = loss.data
    scores = np.array([component.pdf(data) for component in model.pdfs]) / np.array(model.ext_pdf(data))
    weights = np.array(data.weights)
    inverse_hessian = np.linalg.inv(scores * weights @ scores.T)
    return np.sqrt(np.diag(inverse_hessian @ (scores * weights**2 @ scores.T) @ inverse_hessian))


@set_quick_cases(("kde-floating-width", "interval"))
def test_weighted_fit_recovers_the_yields_and_leaves_the_pdf_picklable(pdf, scenario):
    loss, yields = build_mixture_loss(pdf, scenario)
    assert_gradient_matches_finite_differences(loss)

    # Only the yields float: a bandwidth that is fitted to events drawn with it is barely constrained.
    result = zfit.minimize.Minuit(gradient="zfit").minimize(loss, params=yields)
    assert result.valid
    errors = result.hesse(name="weighted")
    expected_errors = compute_sandwich_errors(loss)
    assert_allclose([errors[param]["error"] for param in yields], expected_errors, rtol=0.02)
    fitted_yields = np.array([result.params[param]["value"] for param in yields])
    assert np.all(np.abs(fitted_yields - TRUE_YIELDS) < 3.5 * expected_errors)

    points = draw_points(scenario, 20)
    restored = zfit.dill.loads(zfit.dill.dumps(pdf))
    assert_allclose(restored.pdf(points), pdf.pdf(points), rtol=1e-12)


def test_extended_copy_keeps_type_parameters_and_values(pdf, scenario, builder_name):
    assert bool(pdf.get_params()) == (builder_name in WITH_PARAMETERS)
    yield_param = zfit.Parameter("count", 300.0)
    extended = pdf.create_extended(yield_param)
    assert not pdf.is_extended
    assert type(extended) is type(pdf)
    assert extended.get_params() == {yield_param, *pdf.get_params()}

    points = draw_points(scenario, 20)
    assert_allclose(extended.copy(name="other").ext_pdf(points), 300 * pdf.pdf(points), rtol=1e-12)
    assert abs(int(extended.sample().num_entries) - 300) < 80


@filter_cases(is_storable)
def test_saved_pdf_loads_unchanged(pdf, scenario, builder_name, tmp_path):
    path = tmp_path / "map.rkde"
    rk.save(pdf, path)
    loaded = rk.load(path)
    points = draw_points(scenario, 50)
    assert type(loaded) is type(pdf)
    assert loaded.phase_space == pdf.phase_space
    assert [param.name for param in loaded.get_params()] == [param.name for param in pdf.get_params()]
    assert_array_equal(loaded.pdf(points), pdf.pdf(points))

    if builder_name.startswith(NEED_TENSORFLOW):
        with pytest.raises(ValueError, match=r"GridPDF\.from_pdf"):
            rk.load_map(path)
    else:
        assert_allclose(rk.load_map(path)(points), pdf.pdf(points), rtol=1e-9)
