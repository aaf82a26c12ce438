"""Each source of a template's variance is counted once. The expected errors are binomial and Poisson errors."""

import hist
import numpy as np
import pytest
import uproot
import zfit
from reference import UNIT_INTERVAL

import zfit_relkde as rk

STEP_FORMULA = "f * (x < 0.5) + (1 - f) * (x >= 0.5)"


def compute_effects(*models, seed=0):
    """Return the template effects of a fit of `models` to uniform data with a negligible statistical error."""
    data = [UNIT_INTERVAL.data(np.random.default_rng(seed + i).random(20_000)) for i in range(len(models))]
    return rk.template_effects(rk.Minuit().minimize(zfit.loss.UnbinnedNLL(list(models), data)))


def apply_to_step_model(efficiency):
    return efficiency.apply(rk.FormulaPDF(STEP_FORMULA, obs=UNIT_INTERVAL, params=[zfit.Parameter("f", 0.5, 0.1, 0.9)]))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["subset", "another production", "estimated", "counted"])
def test_variance_includes_the_generated_sample(rng, source):
    generated = rng.random(10_000)
    passed = generated[rng.random(10_000) < 0.8]
    other = rng.random(10_000)
    arguments, variance = {
        "subset": ({"generated": generated}, 0.2 / 8000),
        "another production": ({"generated": other}, 1 / 8000 + 1 / 10_000),
        "estimated": ({"generated": rk.RelativeKDE(other, obs=UNIT_INTERVAL, bandwidth=0.03)}, 1 / 8000 + 1 / 10_000),
        "counted": ({"n_generated": 10_000}, 1 / 8000),
    }[source]
    efficiency = rk.Efficiency(passed, obs=UNIT_INTERVAL, bandwidth=0.1, bins=257, **arguments)
    effects = compute_effects(apply_to_step_model(efficiency))
    assert effects.params["f"]["template_error"] == pytest.approx(variance**0.5 / 2, rel=0.1)
    # An Epanechnikov kernel of this width weighs a third of the range less than all of it.
    band_variance = {"subset": 6 * variance, "estimated": 5 * variance, "counted": 5.2 * variance}.get(
        source, 6 * variance
    )
    assert efficiency.uncertainty([0.5]) / efficiency([0.5]) == pytest.approx(band_variance**0.5, rel=0.15)


@pytest.mark.slow
def test_independence_can_be_declared(rng):
    generated = rng.random(10_000)
    shifted = (generated[:8000] + 1e-4).clip(0, 1)
    bands = [
        rk.Efficiency(shifted, generated, obs=UNIT_INTERVAL, bandwidth=0.1, independent=independent).uncertainty([0.5])
        for independent in (None, False)
    ]
    assert bands[0] / bands[1] == pytest.approx(3, rel=0.2)


@pytest.mark.slow
def test_bin_errors_of_a_histogram_are_propagated(tmp_path):
    histogram = hist.Hist.new.Reg(20, 0, 1, name="x").Weight()
    histogram[...] = np.tile([0.5, 0.01**2], (20, 1))
    uproot.recreate(tmp_path / "map.root")["map"] = histogram
    rk.save(
        rk.load_hist(f"{tmp_path}/map.root:map", obs=UNIT_INTERVAL, efficiency=True, interpolation="nearest"),
        tmp_path / "map.rkde",
    )
    efficiency = rk.load(tmp_path / "map.rkde")
    assert efficiency.uncertainty([0.33]) == pytest.approx(0.01, rel=0.15)
    effects = compute_effects(apply_to_step_model(efficiency))
    assert effects.params["f"]["template_error"] == pytest.approx(0.02 * (2 / 10) ** 0.5 / 4, rel=0.2)
    assert np.isnan(effects.bias["f"])
    assert "not estimated" in str(effects).splitlines()[1]


def test_template_treated_as_exact_is_reported(rng):
    table = rk.GridPDF([1, 2], obs=UNIT_INTERVAL, label="table")
    template = rk.RelativeKDE(rng.beta(1, 2, 1000), obs=UNIT_INTERVAL, bandwidth=0.2)
    effects = compute_effects(zfit.pdf.SumPDF([table, template], zfit.Parameter("f", 0.5, 0, 1)))
    assert effects.notes == ("The bias and the error of table are not estimated: it counts as exact.",)


@pytest.mark.slow
@pytest.mark.parametrize("second", ["loaded", "reweighted", "default", "independent"])
def test_templates_from_the_same_events_are_correlated(rng, tmp_path, second):
    sample = rng.beta(1, 2, 2000)
    fraction = zfit.Parameter("f", 0.5, 0, 1)
    template = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.2)
    rk.save(template, tmp_path / "shape.rkde")
    other = {
        "loaded": lambda: rk.load(tmp_path / "shape.rkde"),
        "reweighted": lambda: rk.RelativeKDE(
            sample, obs=UNIT_INTERVAL, bandwidth=0.2, weights=rng.normal(3, 0.1, 2000)
        ),
        "default": lambda: rk.RelativeKDE(sample, obs=UNIT_INTERVAL),
        "independent": lambda: template.rebuild(rng.beta(1, 2, 2000)),
    }[second]()
    rising = rk.FormulaPDF("x", obs=UNIT_INTERVAL)
    errors = []
    for second_template in (template, other):
        models = [zfit.pdf.SumPDF([rising, component], fraction) for component in (template, second_template)]
        errors.append(compute_effects(*models).params["f"]["template_error"])
    ratio = errors[1] / errors[0]
    assert ratio == pytest.approx(0.5**0.5 if second == "independent" else 1, rel=0.04)
