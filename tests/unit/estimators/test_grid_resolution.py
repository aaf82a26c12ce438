"""A grid that cannot resolve its kernel is refined or refused, and the advice of each message removes that message."""

import ast
import re

import pytest
import zfit
from reference import UNIT_INTERVAL
from scipy import stats

import zfit_relkde as rk

CUBE = zfit.Space(["x", "y", "z"], lower=[0, 0, 0], upper=[1, 1, 1])


def parse_advice(message, name):
    """Return the value of the argument `name` in `message`."""
    return ast.literal_eval(re.search(f"`{name}=(.*?)`", str(message))[1])


@pytest.mark.parametrize("argument", ["bins", "bandwidth"])
def test_advice_on_coarse_bins_removes_the_warning(rng, argument):
    sample = rng.random((100, 2))
    options = {"obs": CUBE.with_obs(["x", "y"]), "bandwidth": (0.013, 0.3), "bins": 21}
    with pytest.warns(rk.ResolutionWarning, match="0.013 on 'x'") as records:
        rk.RelativeKDE(sample, **options)
    pdf = rk.RelativeKDE(sample, **options | {argument: parse_advice(records[0].message, argument)})
    assert pdf.settings[argument][1] == {"bins": 21, "bandwidth": 0.3}[argument]


@pytest.mark.slow
def test_grid_grows_beyond_its_usual_limit_to_resolve_the_kernel(rng):
    pdf = rk.RelativeKDE(rng.random(100), obs=UNIT_INTERVAL, bandwidth=6e-7)
    assert pdf.settings["bins"][0] > 2_100_000


@pytest.mark.slow
def test_bandwidth_that_no_grid_resolves_is_refused(rng):
    sample = rng.random((100, 3))
    with pytest.raises(ValueError, match="smooths more than the kernel") as error:
        rk.RelativeKDE(sample, obs=CUBE, bandwidth=1e-3)
    assert "`bins" not in str(error.value)
    rk.RelativeKDE(sample, obs=CUBE, bandwidth=parse_advice(error.value, "bandwidth"))


@pytest.mark.slow
def test_exact_sum_needs_a_resolving_grid_only_near_the_boundary(rng):
    sample = rng.normal(0.5, 1e-7, 50)
    pdf = rk.ExactKDE(sample, obs=UNIT_INTERVAL, bandwidth=3e-8, kernel="gaussian")
    expected = stats.norm.pdf(sample[:, None], sample, 3e-8).mean(axis=1)
    assert pdf.pdf(sample).numpy() == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ValueError, match="corrects for the boundary"):
        rk.ExactKDE(rng.exponential(3e-7, 50), obs=UNIT_INTERVAL, bandwidth=3e-8, kernel="gaussian")


@pytest.mark.slow
def test_plain_kernel_refines_its_grid_for_a_narrow_peak(rng):
    peak = stats.norm(0.3, 3e-5)
    pdf = rk.RelativeKDE(peak.rvs(5000, rng), obs=UNIT_INTERVAL, approximation="flat")
    x = peak.ppf([0.1, 0.5, 0.9])
    assert pdf.pdf(x).numpy() == pytest.approx(peak.pdf(x), rel=0.1)


def test_advice_on_a_grid_limited_selection_removes_the_warning(rng):
    peak = stats.norm(0.5, 0.001)
    sample = peak.rvs(5000, rng)
    with pytest.warns(rk.ResolutionWarning, match=r"narrower kernel on \['x'\].*Omit `approximation` and `bins`"):
        rk.RelativeKDE(sample, obs=UNIT_INTERVAL, approximation="flat", bins=65)
    assert rk.RelativeKDE(sample, obs=UNIT_INTERVAL).pdf([0.5]).numpy() == pytest.approx(peak.pdf(0.5), rel=0.1)
