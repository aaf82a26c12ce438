"""The package's densities inside zfit's sums, products, convolutions and losses."""

import numpy as np
import pandas as pd
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import DALITZ, DALITZ_REFERENCE_REGION, UNIT_INTERVAL, compute_p_value, draw_events, flat_density
from scipy.stats import norm

import zfit_relkde as rk

MASS = zfit.Space("mass", 1.8, 1.94)


def evaluate_resonance(points):
    return 0.2 + 1 / (1 + ((points[:, 0] - 0.9) / 0.15) ** 2)


def evaluate_exponential(points):
    return np.exp(-points[:, 1])


def build_dalitz_templates(event_count, rng):
    """Return estimates of the signal and the background density."""
    densities = (evaluate_resonance, evaluate_exponential)
    return [rk.RelativeKDE(draw_events(DALITZ, density, event_count, rng), obs=DALITZ) for density in densities]


def draw_dalitz_mixture(rng):
    """Return 3,000 signal events, followed by 7,000 background events."""
    signal = draw_events(DALITZ, evaluate_resonance, 3000, rng)
    background = draw_events(DALITZ, evaluate_exponential, 7000, rng)
    return np.vstack([signal, background])


def compute_max_pull(loss, true_values):
    """Minimize `loss`, and return the largest absolute pull among the parameters in `true_values`."""
    result = zfit.minimize.Minuit().minimize(loss)
    assert result.valid
    errors = result.hesse()
    pulls = [(result.params[param]["value"] - value) / errors[param]["error"] for param, value in true_values.items()]
    return np.max(np.abs(pulls))


@pytest.fixture
def sum_of_products(rng):
    """Signal plus background, each a Dalitz template times a mass PDF; their yields; and the peak's mean."""
    yields = zfit.Parameter("n_sig", 2000, 0, 20_000), zfit.Parameter("n_bkg", 5000, 0, 20_000)
    mean = zfit.Parameter("mean", 1.86, 1.8, 1.9)
    signal_template, background_template = build_dalitz_templates(100_000, rng)
    signal = zfit.pdf.ProductPDF([signal_template, zfit.pdf.Gauss(mean, 0.01, obs=MASS)], extended=yields[0])
    background = zfit.pdf.ProductPDF([background_template, rk.UniformPDF(obs=MASS)], extended=yields[1])
    return zfit.pdf.SumPDF([signal, background]), yields, mean


@pytest.mark.slow
def test_sum_of_products_fits_a_dataframe_with_reordered_columns(sum_of_products, rng):
    model, yields, mean = sum_of_products
    frame = pd.DataFrame(draw_dalitz_mixture(rng), columns=["x", "y"])
    frame["mass"] = np.r_[rng.normal(1.865, 0.01, 3000), rng.uniform(1.8, 1.94, 7000)]
    loss = zfit.loss.ExtendedUnbinnedNLL(model, (DALITZ * MASS).data(frame[["mass", "y", "x"]]))
    assert compute_max_pull(loss, {yields[0]: 3000, yields[1]: 7000, mean: 1.865}) < 2.5


@pytest.mark.slow
def test_sum_of_products_supports_toys_and_projections(sum_of_products):
    model, yields, mean = sum_of_products
    phase_space = DALITZ * MASS
    sampler = model.create_sampler()
    loss = zfit.loss.ExtendedUnbinnedNLL(model, sampler)
    for _ in range(2):
        sampler.resample()
        assert phase_space.inside(sampler).all()
        assert compute_max_pull(loss, {yields[0]: 2000, yields[1]: 5000, mean: 1.86}) < 3.5
    assert model.integrate(phase_space.space).numpy() == pytest.approx([1])

    fractions = np.array([float(param) for param in yields]) / model.get_yield().value().numpy()
    mass = np.linspace(1.81, 1.93, 9)
    expected = fractions[0] * norm.pdf(mass, float(mean), 0.01) + fractions[1] / 0.14
    assert_allclose(model.create_projection_pdf(obs=MASS).pdf(mass), expected, rtol=1e-4)

    x = np.linspace(0.5, 2.9, 9)
    expected = fractions @ [component.pdfs[0].create_projection_pdf(obs="x").pdf(x) for component in model.pdfs]
    box = phase_space.box
    projection = model.create_projection_pdf(obs=box.with_obs("x"), limits=box.with_obs(["y", "mass"]))
    assert_allclose(projection.pdf(x), expected, rtol=1e-3)
    assert_allclose(rk.restrict(model, phase_space).create_projection_pdf(obs="x").pdf(x), expected, rtol=1e-3)


@pytest.mark.slow
def test_wide_template_is_convolved_in_a_simultaneous_fit(rng):
    def draw_lineshape(count):
        is_peak = rng.uniform(size=count) < 0.6
        return np.where(is_peak, rng.normal(5.28, 0.02, count), 5.28 - rng.exponential(0.12, count))

    fit_range = zfit.Space("m", 5.15, 5.5)
    template = rk.RelativeKDE(draw_lineshape(400_000), obs=zfit.Space("m", 4.8, 5.8), norm=fit_range)
    width = zfit.Parameter("width", 0.02, 0.005, 0.04)
    resolution = zfit.pdf.Gauss(0, width, obs=zfit.Space("m", -0.15, 0.15))
    losses = []
    true_values = {width: 0.015}
    for year, (signal_count, background_count) in enumerate([(6000, 3000), (3000, 5000)]):
        signal = draw_lineshape(signal_count) + rng.normal(0, 0.015, signal_count)
        background = rng.uniform(5.15, 5.5, background_count)
        signal_yield = zfit.Parameter(f"signal{year}", 4000, 0, 20_000)
        background_yield = zfit.Parameter(f"background{year}", 4000, 0, 20_000)
        true_values[signal_yield] = np.sum((signal > 5.15) & (signal < 5.5))
        true_values[background_yield] = background_count

        peak = zfit.pdf.FFTConvPDFV1(template, resolution, obs=fit_range, extended=signal_yield, n=101)
        model = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=fit_range, extended=background_yield)], obs=fit_range)
        losses.append(zfit.loss.ExtendedUnbinnedNLL(model, zfit.Data(np.r_[signal, background], obs=fit_range)))
    assert compute_max_pull(losses[0] + losses[1], true_values) < 2.5

    # The convolution is unbiased at the edge of the fit range, and its samples follow it.
    edges = np.linspace(5.15, 5.5, 15)
    true_counts, _ = np.histogram(draw_lineshape(2_000_000) + rng.normal(0, float(width), 2_000_000), edges)
    assert peak.pdf([5.1625]).numpy() * 0.025 == pytest.approx([true_counts[0] / true_counts.sum()], rel=0.04)
    counts, _ = np.histogram(peak.sample(3000).to_numpy(), edges[:9])
    assert compute_p_value(counts, true_counts[:8]) > 1e-3


@pytest.mark.slow
def test_yield_of_a_wide_template_refers_to_its_norm_range(rng):
    fit_range = zfit.Space("x", 0.2, 0.5)
    template_yield = zfit.Parameter("count", 300, 0, 5000)
    template = rk.RelativeKDE(rng.beta(2, 2, 100_000), obs=UNIT_INTERVAL, norm=fit_range, extended=template_yield)
    peak = zfit.pdf.Gauss(0.3, 0.01, obs=fit_range, extended=zfit.Parameter("peak", 100, 0, 5000))
    data = zfit.Data(np.r_[rng.beta(2, 2, 2000), rng.normal(0.3, 0.01, 200)], obs=fit_range)
    loss = zfit.loss.ExtendedUnbinnedNLL(zfit.pdf.SumPDF([peak, template], obs=fit_range), data)
    assert compute_max_pull(loss, {template_yield: int(data.num_entries) - 200}) < 2


@pytest.mark.slow
def test_product_with_a_vetoed_interval_is_normalized_sampled_and_fitted(rng):
    sidebands = rk.OneDimPhaseSpace("mass", 1.8, 1.94).veto("mass", 1.84, 1.89)
    phase_space = DALITZ * sidebands
    slope = zfit.Parameter("slope", -1.0)
    template = rk.RelativeKDE(draw_events(DALITZ, evaluate_exponential, 5000, rng), obs=DALITZ)
    model = rk.FactorisedPDF([template, rk.FormulaPDF("exp(slope*mass)", obs=sidebands, params=[slope])])
    assert model.integrate(phase_space.space).numpy() == pytest.approx([1])

    sample = model.sample(5000, params={slope: -8.0})
    assert phase_space.inside(sample).all()
    assert compute_max_pull(zfit.loss.UnbinnedNLL(model, phase_space.data(sample)), {slope: -8}) < 3


def test_sum_with_a_pdf_that_ignores_the_boundary_raises():
    unbounded = zfit.pdf.ProductPDF([zfit.pdf.Gauss(1, 1, obs=DALITZ.box.with_obs(name)) for name in "xy"])
    with pytest.raises(Exception, match="norm"):
        zfit.pdf.SumPDF([rk.UniformPDF(obs=DALITZ), unbounded], 0.5).pdf([[1.0, 1.0]])


def test_sum_with_a_pdf_that_ignores_a_veto_raises():
    vetoed = rk.UniformPDF(obs=UNIT_INTERVAL.veto("x", 0.2, 0.4))
    with pytest.raises(Exception, match="norm"):
        zfit.pdf.SumPDF([vetoed, zfit.pdf.Gauss(0, 1, obs=UNIT_INTERVAL.space)], 0.5).pdf([0.1])


@pytest.mark.slow
def test_floating_approximation_recovers_the_width_of_a_narrow_peak(rng):
    def draw_sample(peak_count):
        return np.r_[rng.normal(0.4, 0.01, peak_count), rng.beta(1, 2, 4 * peak_count)]

    width = zfit.Parameter("width", 0.02, 0.002, 0.05)
    peak = zfit.pdf.Gauss(0.4, width, obs=UNIT_INTERVAL.space)
    approximation = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=UNIT_INTERVAL)], 0.17)
    pdf = rk.RelativeKDE(draw_sample(20_000), obs=UNIT_INTERVAL, bandwidth=0.1, approximation=approximation)
    assert compute_max_pull(zfit.loss.UnbinnedNLL(pdf, UNIT_INTERVAL.data(draw_sample(1000))), {width: 0.01}) < 3


@pytest.mark.slow
def test_floating_bandwidth_measures_a_smearing_with_the_correct_error(rng):
    """The derivative of the Epanechnikov kernel is discontinuous, which must not bias Hesse's error."""

    def draw_narrow_peaks(count):
        return rng.choice([0.3, 0.5, 0.6], count) + rng.normal(0, 0.01, count)

    width = zfit.Parameter("width", 0.05, 0.01, 0.2)
    pdf = rk.RelativeKDE(draw_narrow_peaks(200_000), obs=UNIT_INTERVAL, bandwidth=width)
    smeared_events = draw_narrow_peaks(3000) + 0.08 * (2 * rng.beta(2, 2, 3000) - 1)
    loss = zfit.loss.UnbinnedNLL(pdf, UNIT_INTERVAL.data(smeared_events))
    result = zfit.minimize.Minuit(tol=1e-6).minimize(loss)
    fitted_width = float(width)
    error = result.hesse()[width]["error"]
    assert abs(fitted_width - 0.08) < 3 * error

    losses_at_errors = [float(loss.value(params={width: fitted_width + sign * error})) for sign in (1, -1)]
    assert np.mean(losses_at_errors) - float(loss.value()) == pytest.approx(0.5, rel=0.03)
    second_derivative = np.ravel(loss.hessian([width], numgrad=False))[0]
    assert second_derivative**-0.5 == pytest.approx(error, rel=0.03)


def test_values_follow_a_parameter_that_does_not_float(rng):
    slope = zfit.Parameter("slope", 1.0, floating=False)
    approximation = rk.FormulaPDF("1+slope*x", obs=UNIT_INTERVAL, params=[slope])
    pdf = rk.RelativeKDE(rng.uniform(0, 1, 500), obs=UNIT_INTERVAL, bandwidth=5, approximation=approximation)
    initial_value = pdf.pdf([0.9]).numpy()
    slope.set_value(9.0)
    assert pdf.pdf([0.9]).numpy() / initial_value == pytest.approx([(9.1 / 5.5) / (1.9 / 1.5)], rel=0.01)


@pytest.mark.slow
def test_binned_fit_recovers_the_fraction(rng):
    binned_space = DALITZ.box.with_binning([4, 3])
    fraction = zfit.Parameter("fraction", 0.5, 0, 1)
    model = zfit.pdf.SumPDF(build_dalitz_templates(50_000, rng), fraction).to_binned(binned_space)
    data = zfit.Data(draw_dalitz_mixture(rng), obs=DALITZ.box).to_binned(binned_space)
    assert compute_max_pull(zfit.loss.BinnedNLL(model, data), {fraction: 0.3}) < 3


@pytest.mark.slow
def test_weighted_fit_of_a_projection_recovers_the_parameter(rng):
    slope = zfit.Parameter("slope", -0.5)
    projection = rk.FormulaPDF("exp(slope*y)", obs=DALITZ, params=[slope]).create_projection_pdf(obs="x")
    x = draw_events(DALITZ, evaluate_exponential, 3000, rng)[:, 0]
    data = zfit.Data(x, obs=projection.space, weights=rng.uniform(0.5, 1.5, 3000))
    assert compute_max_pull(zfit.loss.UnbinnedNLL(projection, data), {slope: -1}) < 3


def test_projection_over_a_window_keeps_the_yield_and_samples_the_window(rng):
    pdf = rk.RelativeKDE(draw_events(DALITZ, evaluate_resonance, 3000, rng), obs=DALITZ, bandwidth=0.3, extended=10.0)
    projection = pdf.create_projection_pdf(limits=zfit.Space("x", 0.7, 1.1))
    assert projection.obs == ("y",)
    assert float(projection.get_yield().value()) == 10

    edges = np.linspace(0.07, 1.9, 11)
    points, weights = DALITZ_REFERENCE_REGION.build_rule([(0.7, 1.1), (0, 9)])
    probabilities, _ = np.histogram(points[:, 1], edges, weights=pdf.pdf(points).numpy() * weights)
    counts, _ = np.histogram(projection.sample(20_000).to_numpy(), edges)
    assert compute_p_value(counts, probabilities) > 1e-3


@pytest.mark.slow
def test_compiled_loss_handles_toy_sizes_that_are_unknown_when_tracing(rng):
    width = zfit.Parameter("width", 0.4)
    pdf = rk.RelativeKDE(draw_events(DALITZ, evaluate_resonance, 3000, rng), obs=DALITZ, bandwidth=width, bins=60)
    sampler = pdf.create_sampler(n=100)
    loss = zfit.loss.UnbinnedNLL(pdf, sampler)
    for event_count in (7, 40_001):
        sampler.resample(n=event_count)
        log_values = np.concatenate([pdf.log_pdf(batch) for batch in np.array_split(sampler.to_numpy(), 2)])
        assert float(loss.value()) == pytest.approx(-log_values.sum(), rel=1e-11)

    above, below = (float(loss.value(params={width: 0.4 + step})) for step in (1e-6, -1e-6))
    assert float(loss.gradient([width], numgrad=False)[0]) == pytest.approx((above - below) / 2e-6, rel=1e-4)


def test_plotpdf_draws_a_normalized_projection(rng):
    pdf = rk.RelativeKDE(draw_events(DALITZ, flat_density, 500, rng), obs=DALITZ, bandwidth=1.0)
    x, values = pdf.plot.plotpdf(obs=DALITZ.box.with_obs("y")).lines[-1].get_data()
    assert np.sum(values) * np.ptp(x) / (len(x) - 1) == pytest.approx(1, abs=0.01)
