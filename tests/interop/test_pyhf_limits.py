"""Limits and significances of binned models agree with those of pyhf."""

import hist
import numpy as np
import pyhf
import pytest
import zfit
import zfit.z.numpy as znp
from scipy.stats import norm

import zfit_relkde as rk

SIGNALS = np.array([[1, 6, 12, 5, 1], [0.5, 2, 4, 3, 1]])
BACKGROUNDS = np.array([[60, 50, 42, 35, 30], [12, 11, 10, 9, 8]], float)
FACTORS = {"luminosity": 1.15, "background_0": 1.1, "background_1": 1.3}
OBSERVATIONS = {
    "deficit": [[63, 44, 30, 31, 33], [12, 8, 5, 7, 9]],
    "excess with pulled constraints": [[82, 74, 76, 52, 41], [6, 8, 11, 7, 3]],
}


def to_histogram(contents):
    return hist.Hist(hist.axis.Regular(len(contents), 0, 1, name="x"), data=np.array(contents, float))


def create_component(name, contents, params, compute_factor):
    total = np.float64(np.sum(contents))
    expected_yield = zfit.ComposedParameter(
        name, lambda *x: total * compute_factor(*x), params=params, unpack_params=True
    )
    return zfit.pdf.HistogramPDF(to_histogram(contents), extended=expected_yield)


def create_normsys(name):
    return {"name": name, "type": "normsys", "data": {"hi": FACTORS[name], "lo": 1 / FACTORS[name]}}


def create_pyhf_channel(index, signal, signal_modifiers, background, background_modifiers):
    strength = {"name": "mu", "type": "normfactor", "data": None}
    samples = [
        {"name": "signal", "data": list(signal), "modifiers": [strength, *signal_modifiers]},
        {"name": "background", "data": list(background), "modifiers": background_modifiers},
    ]
    return {"name": f"channel_{index}", "samples": samples}


def assert_agreement(loss, channels, observations, cls_tolerance=0.02):
    result = rk.Minuit().minimize(loss)
    limit, significance = rk.compute_upper_limit(result, "mu"), rk.compute_significance(result, "mu")
    model = pyhf.Model({"channels": channels}, poi_name="mu")
    data = [*np.ravel(observations), *model.config.auxdata]
    # CLs falls faster than the inverse square of the parameter, so 2% in CLs are less than 1% in a limit.
    for index, value in enumerate([limit.observed, *limit.expected.values()]):
        cls_values = np.hstack(pyhf.infer.hypotest(value, data, model, return_expected_set=True))
        assert cls_values[index] == pytest.approx(0.05, rel=cls_tolerance)
    p_values = pyhf.infer.hypotest(0, data, model, test_stat="q0", return_expected=True)
    assert (significance.observed, significance.expected) == pytest.approx(norm.isf(p_values), rel=0.01, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("case", OBSERVATIONS)
def test_two_channels_with_log_normal_yields(case):
    strength = zfit.Parameter("mu", 1, -2, 10)
    thetas = {name: zfit.Parameter(name, 0, -5, 5) for name in FACTORS}
    models, channels = [], []
    for index, (signal, background) in enumerate(zip(SIGNALS, BACKGROUNDS, strict=True)):
        name = f"background_{index}"
        components = [
            create_component(f"s{index}", signal, [strength, thetas["luminosity"]], lambda mu, x: mu * 1.15**x),
            create_component(f"b{index}", background, [thetas[name]], lambda x, name=name: FACTORS[name] ** x),
        ]
        models.append(zfit.pdf.BinnedSumPDF(components))
        channels.append(
            create_pyhf_channel(index, signal, [create_normsys("luminosity")], background, [create_normsys(name)])
        )
    constraint = zfit.constraint.GaussianConstraint([*thetas.values()], observation=np.zeros(3), sigma=np.ones(3))
    datasets = [zfit.data.BinnedData.from_hist(to_histogram(counts)) for counts in OBSERVATIONS[case]]
    assert_agreement(
        zfit.loss.ExtendedBinnedNLL(models, datasets, constraints=constraint), channels, OBSERVATIONS[case]
    )


@pytest.mark.slow
def test_counting_experiment_with_a_poisson_constraint():
    """The Asimov data move such a constraint only to second order."""
    strength, scale = zfit.Parameter("mu", 1, 0, 10), zfit.Parameter("scale", 1, 0.1, 5)
    components = [
        create_component("s", [15], [strength], lambda mu: mu),
        create_component("b", [50], [scale], lambda x: x),
    ]
    constraint = zfit.constraint.SimpleConstraint(lambda: 100 * (scale - znp.log(scale)), params=[scale])
    data = zfit.data.BinnedData.from_hist(to_histogram([68]))
    loss = zfit.loss.ExtendedBinnedNLL(zfit.pdf.BinnedSumPDF(components), data, constraints=constraint)
    modifier = {"name": "scale", "type": "shapesys", "data": [5.0]}
    assert_agreement(loss, [create_pyhf_channel(0, [15.0], [], [50.0], [modifier])], [68], cls_tolerance=0.03)
