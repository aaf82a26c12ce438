"""`goodness_of_fit` with several categories, negative yields, rounded data and mirrored plots."""

import numpy as np
import pytest
import zfit
from reference import UNIT_INTERVAL

import zfit_relkde as rk

SPACE = UNIT_INTERVAL.space


@pytest.mark.parametrize("offset", [0.0, 0.02])
def test_categories_are_tested_together_with_their_shared_parameter(rng, offset):
    """Each category alone would be described by a mean of its own."""
    mean = zfit.Parameter("mean", 0.5, 0, 1)
    models = [zfit.pdf.Gauss(mean, width, obs=SPACE) for width in (0.05, 0.1, 0.1)]
    samples = [rng.normal(0.5 + offset, 0.05, 1000), np.zeros(0), rng.normal(0.5, 0.1, 3000)]
    datasets = [zfit.Data(sample, obs=SPACE) for sample in samples]
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(models, datasets))
    p_value = rk.goodness_of_fit(models, datasets, result=result, toys=100)
    assert (p_value < 0.02) == bool(offset)
    assert p_value.worst.endswith("all categories") or not offset
    assert p_value.table.groupby("category")["observed"].sum().to_dict() == pytest.approx({0: 1000, 2: 3000})


def test_mismodeled_category_is_named(rng):
    samples = [rng.random(5000), rng.random(5000), rng.beta(3, 1, 40)]
    p_value = rk.goodness_of_fit([rk.UniformPDF(obs=SPACE)] * 3, samples, toys=100)
    assert p_value < 0.02
    assert p_value.worst.endswith("in x of category 2")


@pytest.mark.parametrize("signal_yield", [-50.0, -300.0], ids=["positive sum", "locally negative sum"])
def test_negative_yield_is_accepted_only_for_data_with_its_dip(rng, signal_yield):
    peak = zfit.pdf.Gauss(0.5, 0.04, obs=SPACE, extended=zfit.Parameter("s", signal_yield))
    model = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=SPACE, extended=1000.0)])
    x = rng.random(20_000)
    is_accepted = 1000 * rng.random(len(x)) < np.asarray(model.ext_pdf(x))
    assert rk.goodness_of_fit(model, x[is_accepted], toys=50) > 0.05
    assert rk.goodness_of_fit(model, x, toys=50) < 0.03


@pytest.mark.parametrize("rounding", ["after the selection", "before the selection", "float16"])
def test_rounded_data_reject_only_a_wrong_model(rng, rounding):
    x = rng.exponential(0.5, 30_000) - 0.1
    if rounding != "before the selection":
        x = x[(x > 0) & (x < 1)]
    x = x.astype(np.float16).astype(float) if rounding == "float16" else 0.02 * np.round(x / 0.02)
    assert rk.goodness_of_fit(zfit.pdf.Exponential(-2.0, obs=SPACE), x, toys=40) > 0.05
    assert rk.goodness_of_fit(zfit.pdf.Exponential(-2.2, obs=SPACE), x, toys=40) < 0.03


def test_spike_of_equal_values_is_rejected(rng):
    x = np.r_[rng.random(5000).round(3), np.full(80, 0.3)]
    assert rk.goodness_of_fit(rk.UniformPDF(obs=SPACE), x, toys=40) < 0.03


@pytest.mark.parametrize("is_weighted", [False, True])
def test_mirror_images_do_not_count_as_further_events(rng, is_weighted):
    plot = rk.DalitzPhaseSpace(("s", "t"), mother=1.87, daughters=(0.14, 0.49, 0.14), symmetric="mirror")
    model = rk.UniformPDF(obs=plot)
    points = np.sort(model.sample(3000).to_numpy().round(2), axis=1)
    points = points[plot.inside(points)]
    p_value = rk.goodness_of_fit(model, points, rng.random(len(points)) if is_weighted else None, toys=40)
    assert p_value > 0.05
    assert p_value.chi2 == pytest.approx(p_value.cells, rel=0.2)
