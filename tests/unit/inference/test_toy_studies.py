"""Toy studies, against plain zfit fits of the same toys."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zfit
from fit_models import fit_template_model
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.estimators import relative_method, relative_resampler
from zfit_relkde.inference import toy_execution, toy_fitter


def minimize(loss):
    return zfit.minimize.Minuit(tol=1e-5, verbosity=0).minimize(loss)


@pytest.mark.parametrize(
    "kind", ["extended", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("weighted", "binned", "composed"))]
)
def test_values_and_errors_match_plain_fits(rng, kind):
    template = rk.RelativeKDE(rng.beta(1, 2, 500), obs=UNIT_INTERVAL, bandwidth=0.3)
    peak = zfit.pdf.Gauss(zfit.Parameter("mean", 0.5, 0.3, 0.7), 0.05, obs=UNIT_INTERVAL.space)
    fraction = zfit.Parameter("f", 0.3, 0, 1)
    model = zfit.pdf.SumPDF(
        [peak, template],
        zfit.ComposedParameter("g", lambda value: value**2, params=[fraction]) if kind == "composed" else fraction,
        extended=zfit.Parameter("n", 2000) if kind == "extended" else None,
    )
    data = model.sample(2000)
    space = zfit.Space("x", 0, 1, binning=12)
    if kind == "binned":
        loss = zfit.loss.BinnedNLL(
            model.to_binned(space), zfit.Data(data.to_numpy(), obs=UNIT_INTERVAL.box).to_binned(space)
        )
    elif kind == "weighted":
        loss = zfit.loss.UnbinnedNLL(model, data.with_weights(rng.uniform(0.2, 2, 2000)))
    elif kind == "extended":
        loss = zfit.loss.ExtendedUnbinnedNLL(model, data)
    else:
        loss = zfit.loss.UnbinnedNLL(model, data)
    result = minimize(loss)
    study = rk.toys(result, 2, seed=1, redraw=False)
    assert [float(param) for param in result.params] == [entry["value"] for entry in result.params.values()]
    for toy, rows in study.table.groupby("toy"):
        plain = minimize(loss.create_new(data=study.data(toy)))
        errors = np.array([entry["error"] for entry in plain.hesse().values()])
        assert_allclose(rows["value"] / errors, [entry["value"] for entry in plain.params.values()] / errors, atol=0.01)
        assert_allclose(rows["error"], errors, rtol=0.01)


@pytest.mark.slow
def test_constraints_fluctuate_and_another_generator_shows_a_bias(rng):
    mean = zfit.Parameter("mean", 0.5)
    width = zfit.Parameter("width", 0.05, floating=False)
    model = zfit.pdf.Gauss(mean, width, obs=UNIT_INTERVAL.space)
    constraint = zfit.constraint.GaussianConstraint(mean, observation=0.5, sigma=0.001)
    result = minimize(zfit.loss.UnbinnedNLL(model, model.sample(100), constraints=constraint))
    study = rk.toys(result, 150, seed=1, values={"mean": 0.4})
    assert study.table["true"].unique().tolist() == [0.4]
    assert study.summary.loc["mean", "pull width"] == pytest.approx(1, abs=0.17)
    assert "150 toys, of which 0 failed" in str(study)
    other = rk.toys(result, 50, seed=1, generator=zfit.pdf.Gauss(float(mean) + 0.1, 0.05, obs=UNIT_INTERVAL.space))
    assert other.summary.loc["mean", "bias"] == pytest.approx(0.1 / 26, abs=5e-4)
    with pytest.raises(ValueError, match="only the parameters"):
        rk.toys(result, 1, values={"typo": 1})


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["threads", "cores"])
def test_toy_depends_only_on_the_seed_and_its_index(rng, pool, monkeypatch):
    result = fit_template_model(rng)
    serial_table = rk.toys(result, 5, seed=3).table
    monkeypatch.setattr(toy_execution, "_MIN_SECONDS_FOR_PROCESSES", 0)
    monkeypatch.setattr(toy_execution, "get_core_count", lambda: 2)
    parallel_table = rk.toys(result, 7, seed=3, executor=ThreadPoolExecutor(2) if pool == "threads" else None).table
    assert_frame_equal(parallel_table[parallel_table["toy"] < 5], serial_table, rtol=1e-6)


def test_failed_fits_are_kept_and_an_interrupted_study_returns(rng, monkeypatch):
    result = fit_template_model(rng)
    original_fit = toy_fitter.ToyFitter._fit
    exceptions = [None, ValueError("no minimum"), None, KeyboardInterrupt]

    def fit_or_raise(*arguments):
        if exception := exceptions.pop(0):
            raise exception
        return original_fit(*arguments)

    monkeypatch.setattr(toy_fitter.ToyFitter, "_fit", fit_or_raise)
    with pytest.warns(rk.RelKDEWarning, match="after 3 of 9"):
        study = rk.toys(result, 9, seed=1, corrected=False)
    assert study.table["valid"].tolist() == [True, True, False, False, True, True]
    assert "3 toys, of which 1 failed\n  1: ValueError: no minimum" in str(study)


def test_fault_of_the_setup_raises(rng):
    template = rk.RelativeKDE(rng.random(300), obs=UNIT_INTERVAL, bandwidth=0.3)
    yields = [zfit.Parameter(name, 100, 0, 1000) for name in "ab"]
    model = zfit.pdf.SumPDF([template.create_extended(n) for n in yields])
    result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, UNIT_INTERVAL.data(rng.random(200))))
    with pytest.raises(ValueError, match="first 10 toys"):
        rk.toys(result, 1000, seed=1)
    with pytest.raises(ValueError, match="whose limits are 0 and 1000"):
        rk.toys(result, 1, values={"a": -1})


def test_fits_at_a_limit_are_reported_apart(rng):
    study = rk.toys(fit_template_model(rng), 12, seed=1, redraw=False, values={"s": 0.5})
    rows = study.table[study.table["parameter"] == "s"]
    assert rows["at_limit"].tolist() == (rows["value"] < 0.1).tolist()
    assert 0 < len(study.pulls["s"]) == 12 - rows["at_limit"].sum() < len(study.pulls["b"])
    assert np.abs(study.pulls["s"]).max() < 4
    assert f"s was fitted at a limit in {rows['at_limit'].sum()} toys" in str(study)


def test_generator_and_its_yield_are_cut_to_the_fit_range(rng):
    fit_range = zfit.Space("x", 0.3, 0.7)
    model = zfit.pdf.Gauss(0.5, 0.2, obs=fit_range, extended=zfit.Parameter("n", 1000))
    result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, model.sample()))
    generator = zfit.pdf.Gauss(0.5, 0.2, obs=zfit.Space("x", -2, 3), extended=100_000)
    (data,) = rk.toys(result, 1, seed=1, generator=generator).data(0)
    assert int(data.num_entries) == pytest.approx(68_269, abs=800)
    assert np.abs(data.to_numpy() - 0.5).max() <= 0.2


@pytest.mark.parametrize("is_binned", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_weights_depend_on_the_variable_as_in_the_data(rng, is_binned):
    space = zfit.Space("x", 0, 5)
    x = rng.exponential(1 / 1.7, 6000)
    data = zfit.Data(x, obs=space, weights=np.exp(0.7 * x))
    model = zfit.pdf.Exponential(zfit.Parameter("slope", -1.0, -3, 0), obs=space)
    loss = zfit.loss.UnbinnedNLL(model, data)
    if is_binned:
        binned_space = space.with_binning(20)
        loss = zfit.loss.BinnedNLL(model.to_binned(binned_space), data.to_binned(binned_space))
    table = rk.toys(rk.Minuit().minimize(loss), 200, seed=1).table
    # The sandwich error, from integrals over the true densities.
    nodes = (np.arange(5000) + 0.5) / 1000
    squared_scores = (nodes - np.average(nodes, weights=np.exp(-nodes))) ** 2
    event_counts = 6000 * 1.7 * np.exp(-1.7 * nodes) / 1000
    weights = np.exp(0.7 * nodes)
    expected = np.sqrt(event_counts * weights**2 @ squared_scores) / (event_counts * weights @ squared_scores)
    assert table["error"].mean() == pytest.approx(expected, rel=0.2)
    assert table["value"].std() == pytest.approx(expected, rel=0.2)


@pytest.mark.slow
def test_toys_do_not_repeat_the_model_selection(rng, monkeypatch):
    plane = UNIT_INTERVAL * zfit.Space("y", 0, 1)
    signal = rk.RelativeKDE(rng.normal(0.5, 0.03, 1000), obs=UNIT_INTERVAL)
    density = rk.RelativeKDE(rng.beta(1, 2, (2000, 2)), obs=plane, observed=plane.veto("y", 0.4, 0.6), bins=33)
    background = density.create_projection_pdf(obs="x", limits=zfit.Space("y", 0.4, 0.6))
    model = zfit.pdf.SumPDF([signal, background], zfit.Parameter("f", 0.3, 0, 1))
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(1000)))
    monkeypatch.delattr(relative_method, "select_settings")
    monkeypatch.delattr(relative_resampler, "reselect_settings")
    assert rk.toys(result, 1, seed=1).table["valid"].all()


def test_channel_without_events_in_a_toy_is_fitted(rng):
    strength = zfit.Parameter("strength", 1, 0, 10)
    template = rk.RelativeKDE(rng.beta(2, 2, 500), obs=UNIT_INTERVAL, bandwidth=0.3)
    yields = [zfit.ComposedParameter(f"n{n}", lambda value, *, n=n: n * value, params=[strength]) for n in (0.001, 20)]
    data = [UNIT_INTERVAL.data(rng.beta(2, 2, count)) for count in (1, 19)]
    result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL([template.create_extended(n) for n in yields], data))
    study = rk.toys(result, 1, seed=1)
    counts = [int(data.num_entries) for data in study.data(0)]
    assert counts[0] == 0
    expected = [counts[1] / 20.001, np.sqrt(counts[1]) / 20.001]
    assert study.table.loc[0, ["value", "error"]].tolist() == pytest.approx(expected, rel=0.01)


def test_profiled_result_is_rejected(rng):
    result = rk.Minuit().minimize(rk.profiled(fit_template_model(rng)))
    with pytest.raises(ValueError, match="result of a `profiled` loss"):
        rk.toys(result, 1)
