"""Templates from the same events are correlated in effects, profiles, bands and toys; others are not."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.estimators.joint_resampler import get_joint_resamplers
from zfit_relkde.estimators.shared_samples import find_sample_links
from zfit_relkde.inference.data_overlap import validate_independence
from zfit_relkde.likelihood.loss_spec import LossSpec
from zfit_relkde.pdfs.resampling import compute_replica_variance

WIDER = rk.OneDimPhaseSpace("x", 0, 1.001)


def build_template(sample, obs=UNIT_INTERVAL, **options):
    return rk.RelativeKDE(sample, obs=obs, bandwidth=0.2, **options)


def build_pair(kind, rng, count=1000):
    sample = rng.beta(1, 2, count)
    if kind == "range":
        return build_template(sample), build_template(sample, WIDER)
    if kind == "weights":
        return build_template(sample), build_template(sample, WIDER, weights=rng.normal(3, 0.1, count))
    if kind == "resmeared":
        identifiers = 2**60 + 7 * np.arange(count)
        resmeared = np.abs(sample + rng.normal(0, 0.005, count))
        return build_template(sample, groups=identifiers), build_template(resmeared, groups=identifiers)
    if kind == "rounded":
        return build_template(sample.round(3)), build_template(sample.round(3), WIDER)
    if kind == "unbinned":
        return build_template(sample), rk.ExactKDE(sample, obs=WIDER, bandwidth=0.1)
    return build_template(sample), build_template(rng.beta(1, 2, count), WIDER)


def fit_two_fractions(templates, rng):
    models = []
    datasets = []
    for index, template in enumerate(templates):
        peak = zfit.pdf.Gauss(0.5, 0.1, obs=template.space)
        models.append(zfit.pdf.SumPDF([peak, template], zfit.Parameter(f"f{index}", 0.3, 0, 1)))
        datasets.append(template.phase_space.data(np.r_[rng.normal(0.5, 0.1, 1500), rng.beta(1, 2, 3500)]))
    return rk.Minuit().minimize(zfit.loss.UnbinnedNLL(models, datasets))


def to_correlation(covariance):
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["range", "weights", "resmeared", "rounded", "unbinned", "independent"])
def test_effects_correlate_shared_events(rng, kind):
    effects = rk.template_effects(fit_two_fractions(build_pair(kind, rng), rng))
    expected = 0 if kind == "independent" else 1
    assert to_correlation(np.asarray(effects.covariance)) == pytest.approx(expected, abs=0.06)
    assert len(effects.impacts.columns) == 4 - expected


@pytest.mark.parametrize("count", [2000, 60_000])
def test_half_of_a_sample_has_the_correlation_of_a_subset(rng, count):
    sample = rng.beta(1, 2, count)
    templates = build_template(sample), build_template(sample[::2], WIDER)
    effects = rk.template_effects(fit_two_fractions(templates, rng))
    assert to_correlation(np.asarray(effects.covariance)) == pytest.approx(0.5**0.5, abs=0.05)


@pytest.mark.slow
def test_profile_and_toys_have_the_correlation_of_the_effects(rng):
    result = fit_two_fractions(build_pair("resmeared", rng), rng)
    expected = to_correlation(np.asarray(rk.template_effects(result).total_covariance))
    profile = rk.Minuit().minimize(rk.profiled(result))
    assert expected > 0.5
    assert to_correlation(profile.covariance(list(result.params))) == pytest.approx(expected, abs=0.08)
    table = rk.toys(result, 60, seed=1, corrected=False).table.pivot(index="toy", columns="parameter", values="value")
    assert np.corrcoef(table["f0"], table["f1"])[0, 1] == pytest.approx(expected, abs=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1000, 40_000])
@pytest.mark.parametrize("kind", ["weights", "resmeared", "independent"])
def test_band_of_a_mean_of_templates(rng, kind, count):
    templates = build_pair(kind, rng, count)
    points = np.array([0.1, 0.4, 0.7])

    def evaluate_mean():
        return np.mean(
            [template.evaluator.evaluate_normalized({"x": tf.constant(points)}) for template in templates], 0
        )

    variances = compute_replica_variance(evaluate_mean, templates, 150, get_joint_resamplers(templates))
    ratios = variances / templates[0].uncertainty(points) ** 2
    assert np.mean(ratios) == pytest.approx(0.5 if kind == "independent" else 1, rel=0.2)


@pytest.mark.parametrize("count", [300, 30_000])
@pytest.mark.parametrize("kind", ["float32", "rounded", "event numbers", "histograms"])
def test_coincidences_are_no_shared_events(rng, kind, count):
    def build(sample):
        if kind == "event numbers":
            return build_template(sample, groups=np.arange(count))
        if kind == "histograms":
            return build_template(np.histogram(sample, 10, (0, 1)))
        return build_template(sample.round(2) if kind == "rounded" else (sample + 100).astype(np.float32) - 100)

    assert find_sample_links([build(rng.beta(1, 2, count)) for _ in range(3)]) == []


def test_marginal_shares_events_with_the_joint_sample(rng):
    points = rng.random((20_000, 2))
    joint = rk.RelativeKDE(points, obs=UNIT_INTERVAL * rk.OneDimPhaseSpace("y", 0, 1), bandwidth=0.3)
    (link,) = find_sample_links([joint, build_template(points[:, 0])])
    assert link.match.overlap == pytest.approx(1, abs=0.1)


def test_saved_templates_still_share_events(rng, tmp_path):
    first, second = build_pair("resmeared", rng)
    rk.save(second, tmp_path / "second.rkde")
    (link,) = find_sample_links([first, rk.load(tmp_path / "second.rkde")])
    assert link.match.overlap > 0.99


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, 4)])
def test_template_from_the_fitted_data_is_rejected(rng, rows):
    sample = np.r_[rng.normal(0.5, 0.03, 400), rng.beta(1, 2, 1600)]
    components = [zfit.pdf.Gauss(0.5, 0.03, obs=UNIT_INTERVAL.space), build_template(sample[rows], label="continuum")]
    model = zfit.pdf.SumPDF(components, zfit.Parameter("f", 0.2, -1, 1))
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data(sample)))
    for call in (rk.template_effects, rk.profiled, rk.refit_variations, lambda result: rk.toys(result, 2)):
        with pytest.raises(ValueError, match="continuum is built from the events that are fitted"):
            call(result)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2000, 10_000])
def test_template_from_the_binned_data_is_rejected(rng, count):
    sample = rng.beta(1, 2, count)
    space = zfit.Space("x", 0, 1, binning=20)
    data = UNIT_INTERVAL.data(sample).to_binned(space)
    components = [zfit.pdf.Gauss(0.5, 0.03, obs=UNIT_INTERVAL.space), build_template(sample)]
    loss = zfit.loss.BinnedNLL(zfit.pdf.SumPDF(components, 0.1).to_binned(space), data)
    validate_independence(LossSpec.from_loss(loss), [build_template(rng.beta(1, 2, count))])
    with pytest.raises(ValueError, match="built from the events that are fitted"):
        validate_independence(LossSpec.from_loss(loss), components[1:])
