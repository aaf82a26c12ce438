"""`systematics=`: exact at -1, 0 and 1, smooth and positive elsewhere, and compatible with all that a template does."""

import numpy as np
import pandas as pd
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import DALITZ, draw_events, flat_density
from scipy import integrate

import zfit_relkde as rk
from zfit_relkde.pdfs.model_tree import find_templates

LINE = rk.OneDimPhaseSpace("x", 0, 1)
WINDOW = rk.OneDimPhaseSpace("x", 0.1, 0.7)
POINTS = np.linspace(0.05, 0.85, 9)
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.beta(1.2, 1.8, 3000), "w": RNG.normal(0.1, 0.08, 3000)})
RATIOS = (lambda x: 0.9 - 0.1 * np.sin(5 * x), lambda x: 1 + 0.4 * x * x)
WEIGHTS = tuple((TABLE.w * ratio(TABLE.x)).to_numpy() for ratio in RATIOS)


def create_theta(name="theta", value=0.0):
    return zfit.Parameter(name, value, -20, 20, stepsize=0.1)


def build_template(systematics=None, source=TABLE, **options):
    return rk.RelativeKDE(source, obs=LINE, weights="w", bandwidth=0.2, systematics=systematics, **options)


def build_other_samples():
    rng = np.random.default_rng(1)
    samples = (rng.beta(1.1, 2.0, 1000), rng.beta(1.4, 1.7, 1100))
    return tuple(rk.RelativeKDE(x, obs=LINE, weights=np.full(len(x), 0.29), bandwidth=0.2) for x in samples)


def build_mixed_template(**options):
    """Return a template with a systematic of each kind, and the parameters at values away from 0."""
    thetas = [create_theta("weights", 0.6), create_theta("sample", -1.4), create_theta("rate", 0.5)]
    pairs = [WEIGHTS, build_other_samples(), (0.8, 1.25)]
    return build_template(dict(zip(thetas, pairs, strict=True)), **options), thetas


def assert_proportional(actual, expected, tolerance):
    quotient = np.asarray(actual) / np.asarray(expected)
    assert_allclose(quotient, quotient.mean(), rtol=tolerance)


def test_weights_give_their_shape_and_yield_at_the_ends():
    theta = create_theta()
    template, nominal = build_template({theta: WEIGHTS}, extended=True, norm=WINDOW), build_template(norm=WINDOW)
    assert isinstance(template, rk.RelativeKDE)
    assert_allclose(template.ext_pdf(POINTS), nominal.copy(extended=True).ext_pdf(POINTS), rtol=1e-9)
    for value, ratio, weights in zip((-1, 1), RATIOS, WEIGHTS, strict=True):
        theta.set_value(value)
        assert_proportional(template.pdf(POINTS), nominal.pdf(POINTS) * ratio(POINTS), 1e-3)
        assert float(template.get_yield().value()) == pytest.approx(weights[TABLE.x.between(0.1, 0.7)].sum(), rel=1e-3)


def test_other_samples_give_their_shape_and_yield_at_the_ends():
    theta, others = create_theta(), build_other_samples()
    template = build_template({theta: others})
    assert len(find_templates(template)) == 3
    for value, other, expected_yield in zip((-1, 1), others, (290, 319), strict=True):
        theta.set_value(value)
        assert_allclose(template.pdf(POINTS), other.pdf(POINTS), rtol=1e-6)
        assert float(template.expected_yield.value()) == pytest.approx(expected_yield)


def test_closed_form_pdf_on_a_wider_range_has_its_part_of_the_yield():
    theta = create_theta(value=1)
    gaussian = zfit.pdf.Gauss(0.0, 1.0, obs=zfit.Space("x", -1, 1), extended=700)
    template = build_template({theta: (1, gaussian)})
    assert_allclose(template.pdf(POINTS), 2 * gaussian.pdf(POINTS), rtol=1e-6)
    assert float(template.expected_yield.value()) == pytest.approx(350)


def test_numbers_scale_the_yield_log_normally():
    theta = create_theta(value=2.5)
    template = build_template({theta: (1 / 1.2, 1.2)}, extended=True)
    assert float(template.get_yield().value()) == pytest.approx(TABLE.w.sum() * 1.2**2.5)
    assert_allclose(template.pdf(POINTS), build_template().pdf(POINTS), rtol=1e-12)


def test_effects_are_positive_and_normalized_far_beyond_the_ends():
    template, thetas = build_mixed_template()
    x = np.linspace(0, 1, 4001)
    for values in ([15, 0, 0], [-15, 12, -9], [0.3, -15, 9]):
        zfit.param.set_values(thetas, values)
        density = np.asarray(template.pdf(x))
        assert density.min() > 0
        assert integrate.trapezoid(density, x) == pytest.approx(1, rel=1e-4)
        assert 0 < float(template.expected_yield.value()) < np.inf


@pytest.mark.parametrize("key", ["systematic_weights", "systematic_sample"])
def test_second_derivative_is_continuous(key):
    """A jump of the second derivative would not shrink with the step."""
    evaluate = build_mixed_template()[0].evaluator.bind_points({"x": POINTS})
    largest_jumps = []
    for step in (0.02, 0.005):
        rows = [evaluate({"systematic_weights": 0, "systematic_sample": 0, key: t}) for t in np.arange(-1.3, 1.3, step)]
        largest_jumps.append(np.abs(np.diff(rows, 3, axis=0)).max() / step**2)
    assert largest_jumps[1] < 0.4 * largest_jumps[0]


def test_all_variations_are_read_in_one_pass():
    thetas = [create_theta("first", 1), create_theta("second", -1)]
    table = TABLE.assign(down=WEIGHTS[0])
    batches = (table[start : start + 1000] for start in range(0, 3000, 1000))
    template = build_template({thetas[0]: (1, "w * (1 + 0.4 * x^2)"), thetas[1]: ("down", WEIGHTS[1])}, batches)
    assert_proportional(
        template.pdf(POINTS), build_template().pdf(POINTS) * RATIOS[0](POINTS) * RATIOS[1](POINTS), 2e-3
    )


def test_dask_table_with_a_cut_equals_the_table_in_memory():
    dataframe = pytest.importorskip("dask.dataframe")
    partitioned = dataframe.from_pandas(TABLE, npartitions=3)
    theta = create_theta(value=0.5)
    actual = build_template(
        {theta: ("w * (1 - x / 5)", partitioned.w * (1 + partitioned.x))}, partitioned, cut="w < 0.2"
    )
    expected = build_template({theta: ("w * (1 - x / 5)", TABLE.w * (1 + TABLE.x))}, cut="w < 0.2")
    assert_allclose(actual.pdf(POINTS), expected.pdf(POINTS), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::zfit_relkde.RelKDEWarning")
@pytest.mark.parametrize("event_count", [1, 2, 8])
def test_tiny_sample_has_the_exact_yield(event_count):
    x = np.linspace(0.2, 0.8, event_count)
    template = rk.RelativeKDE(x, obs=LINE, bandwidth=0.5, systematics={create_theta(value=1): (1 - x / 5, 1 + x / 5)})
    assert float(template.expected_yield.value()) == pytest.approx(np.sum(1 + x / 5))
    assert_allclose(template.pdf(POINTS), rk.RelativeKDE(x, obs=LINE, bandwidth=0.5).pdf(POINTS), rtol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_ratio_on_a_dalitz_plot(rng, is_mirrored):
    space = DALITZ
    if is_mirrored:
        space = rk.DalitzPhaseSpace(("s", "t"), mother=1.87, daughters=(0.14, 0.49, 0.14), symmetric="mirror")

    def compute_ratio(points):
        return 1 + 0.2 * np.sin(2 * points[:, 0]) * np.sin(2 * points[:, 1])

    events, theta = draw_events(space, flat_density, 3000, rng), create_theta(value=1)
    template = rk.RelativeKDE(events, obs=space, bandwidth=0.5, systematics={theta: (1, compute_ratio(events))})
    points = events[:50]
    values = template.pdf(points)
    assert_proportional(
        values, rk.RelativeKDE(events, obs=space, bandwidth=0.5).pdf(points) * compute_ratio(points), 3e-3
    )
    bound = template.evaluator.bind_points(dict(zip(space.obs, points.T, strict=True)))
    assert_allclose(bound({"systematic_theta": 1.0}), values, rtol=1e-5)


def test_bound_points_equal_the_pdf():
    template, _ = build_mixed_template(norm=WINDOW)
    points = np.r_[POINTS, 1.5]
    values = {key: float(param) for key, param in template.params.items()}
    assert_allclose(template.evaluator.bind_points({"x": points})(values), template.pdf(points), rtol=1e-6)


def test_morph_is_the_convolution_of_the_varied_template():
    template, _ = build_mixed_template()
    morphed = template.morph(shift=zfit.Parameter("shift", 0.03), smear=0.02, obs=WINDOW)
    x, points = np.linspace(0, 1, 2001), np.linspace(0.15, 0.65, 8)
    expected = np.exp(-0.5 * ((points[:, None] - x - 0.03) / 0.02) ** 2) @ np.asarray(template.pdf(x))
    values = morphed.pdf(points)
    assert_proportional(values, expected, 2e-3)
    bound = morphed.evaluator.bind_points({"x": points})
    assert_allclose(bound({key: float(param.value()) for key, param in morphed.params.items()}), values, rtol=1e-9)


@pytest.mark.slow
def test_both_minimizers_find_the_parameters_of_a_morph():
    zfit.settings.set_seed(0)
    model, thetas = build_mixed_template()
    model = model.copy(extended=rk.FormulaParameter("total", "30 * n", {"n": model.expected_yield}))
    model = model.morph(shift=zfit.Parameter("shift", 0, -0.05, 0.05, stepsize=0.01), obs=WINDOW)
    true_values = list(map(float, thetas))
    constraint = zfit.constraint.GaussianConstraint(thetas, true_values, sigma=[1.0] * 3)
    loss = zfit.loss.ExtendedUnbinnedNLL(model, model.sample(), constraints=constraint)
    result = rk.Minuit().minimize(loss)
    errors = np.array([result.hesse()[theta]["error"] for theta in thetas])
    values = np.array(list(map(float, thetas)))
    assert np.all(np.abs(values - true_values) < 3 * errors)
    assert errors[1] < 0.5

    zfit.param.set_values(thetas, values + 0.1)
    zfit.minimize.Minuit(gradient="zfit", tol=1e-4).minimize(loss)
    assert np.all(np.abs(list(map(float, thetas)) - values) < 0.05 * errors)


def test_derived_estimators_keep_the_systematics():
    theta = create_theta(value=1)
    template, nominal = build_template({theta: WEIGHTS}, extended=True), build_template()
    pairs = [
        (template.rebuild(TABLE[:1000], "w"), nominal.rebuild(TABLE[:1000], "w")),
        (template.bootstrap(1, seed=1)[0], nominal.bootstrap(1, seed=1)[0]),
        (template.variations()["smoother"], nominal.variations()["smoother"]),
        (template.with_bandwidth(2), nominal.with_bandwidth(2)),
        (nominal.copy(extended=True).rebuild(TABLE, "w", systematics={theta: WEIGHTS}), nominal),
    ]
    for varied, plain in pairs:
        assert_proportional(varied.pdf(POINTS), plain.pdf(POINTS) * RATIOS[1](POINTS), 1e-3)
        yield_ratio = float(varied.get_yield().value() / plain.expected_yield.value())
        assert yield_ratio == pytest.approx(WEIGHTS[1].sum() / TABLE.w.sum(), rel=0.01)
    assert not template.rebuild(TABLE, "w", systematics={}).get_params()


@pytest.mark.slow
def test_uncertainty_follows_the_ratio():
    theta = create_theta()
    template = build_template({theta: WEIGHTS})
    relative_errors = template.uncertainty(POINTS) / template.pdf(POINTS)
    theta.set_value(1)
    assert_allclose(template.uncertainty(POINTS) / template.pdf(POINTS), relative_errors, rtol=0.15)


def test_description_lists_the_effects():
    description = build_mixed_template()[0].describe()
    assert "rate (yield -20.0% and +25.0%)" in description
    assert "smoothed ratio" in description


def test_file_keeps_the_effects(tmp_path):
    template, thetas = build_mixed_template()
    model = template.copy(extended=rk.FormulaParameter("total", "2 * n", {"n": template.expected_yield}))
    rk.save(model, tmp_path / "varied.rkde")
    loaded = rk.load(tmp_path / "varied.rkde", params=thetas)
    zfit.param.set_values(thetas, [-2, 0.4, 1.5])
    assert_allclose(loaded.ext_pdf(POINTS), model.ext_pdf(POINTS), rtol=1e-9)

    reweighted = build_template({thetas[0]: WEIGHTS})
    rk.save(reweighted, tmp_path / "map.rkde")
    assert_allclose(rk.load_map(tmp_path / "map.rkde")(POINTS), reweighted.pdf(POINTS), rtol=1e-9)


@pytest.mark.parametrize(
    ("pair", "error_class", "message"),
    [
        ("w", TypeError, "needs a pair"),
        ((None, "w"), TypeError, "1 stands for no change"),
        ((0, 1.1), ValueError, "must be positive"),
        (("w", np.ones(5)), ValueError, r"length of `systematics\[theta\].up` is 5"),
        (("w", "w / (x > 0.5)"), ValueError, r"systematics\[theta\].up` hold NaN"),
        (("w", "-w"), ValueError, "positive sum"),
        (("1 - x / 10", "1 + x / 10"), ValueError, "multiply any relative factors"),
        ((1, rk.UniformPDF(obs=WINDOW)), ValueError, "must cover"),
        ((1, zfit.pdf.Gauss(zfit.Parameter("mean", 0.5), 1, obs=LINE.space)), ValueError, "fixed shape"),
    ],
)
def test_invalid_variations_are_rejected(pair, error_class, message):
    with pytest.raises(error_class, match=message):
        build_template({create_theta(): pair})


def test_weights_outside_the_nominal_support_are_rejected():
    x = TABLE.x.to_numpy()
    with pytest.raises(ValueError, match="have no ratio"):
        rk.RelativeKDE(x, obs=LINE, weights=x > 0.3, bandwidth=0.2, systematics={create_theta(): (x > 0.4, x > 0.2)})


def test_other_samples_without_luminosity_weights_give_a_warning():
    others = [rk.RelativeKDE(TABLE.x[:size] ** 1.1, obs=LINE, bandwidth=0.2) for size in (2000, 2500)]
    with pytest.warns(rk.RelKDEWarning, match="one luminosity"):
        build_template({create_theta(): others}, extended=True)
