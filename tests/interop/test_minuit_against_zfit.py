"""`rk.Minuit` against zfit's own loss and minimizer, on seeded random models.

Set ZFIT_RELKDE_RANDOM_LOSSES to run more of them.
"""

import itertools
import os

import numpy as np
import pytest
import zfit
import zfit.z.numpy as znp
from numpy.testing import assert_allclose

import zfit_relkde as rk

LOSS_COUNT = int(os.environ.get("ZFIT_RELKDE_RANDOM_LOSSES", 6))


class RandomLoss:
    """Peaks over backgrounds in one or two channels, on a range of random position and size."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.counter = itertools.count()
        self.size = 10 ** rng.uniform(-1, 3)
        self.start = self.size * rng.choice([-0.5, 0, 7])
        self.statistic = ["unbinned", "unbinned", "poisson", "unbinned", "chi2", "unbinned"][seed % 6]
        self.is_extended = rng.random() < 0.6
        self.is_weighted = rng.random() < 0.4
        self.space = self.make_space(0, 1)
        self.offset = self.make_parameter(0, -0.1 * self.size, 0.1 * self.size)
        self.amounts = []

    def make_space(self, lower, upper, **options):
        return zfit.Space("x", self.start + lower * self.size, self.start + upper * self.size, **options)

    def make_parameter(self, value, lower, upper):
        name = f"p{next(self.counter)}"
        if self.rng.random() < 0.3:
            return zfit.Parameter(name, value, stepsize=(upper - lower) / 100)
        return zfit.Parameter(name, value, lower, upper)

    def make_peak(self):
        center = self.start + 0.5 * self.size
        mean = zfit.ComposedParameter(f"mean{next(self.counter)}", lambda offset: offset + center, params=[self.offset])
        width = self.make_parameter(0.07 * self.size, 0.01 * self.size, 0.3 * self.size)
        match self.rng.choice(["gauss", "crystal ball", "formula", "morph", "template"]):
            case "gauss":
                return zfit.pdf.Gauss(mean, width, obs=self.space)
            case "crystal ball":
                return zfit.pdf.CrystalBall(mean, width, 2.0, 5.0, obs=self.space)
            case "formula":
                return rk.FormulaPDF("gaus(x, m, s)", obs=self.space, params={"m": mean, "s": width})
            case "morph":
                sample = self.rng.normal(center, 0.04 * self.size, 3000)
                template = rk.RelativeKDE(sample, obs=self.make_space(-0.3, 1.3), bandwidth=0.03 * self.size)
                return template.morph(shift=self.offset, smear=width, obs=self.space)
        return rk.RelativeKDE(
            self.rng.normal(center, 0.06 * self.size, 3000), obs=self.space, bandwidth=0.03 * self.size
        )

    def make_background(self):
        match self.rng.choice(["exponential", "chebyshev", "template"]):
            case "exponential":
                return zfit.pdf.Exponential(
                    self.make_parameter(-1 / self.size, -5 / self.size, 1 / self.size), obs=self.space
                )
            case "chebyshev":
                return zfit.pdf.Chebyshev(self.space, [self.make_parameter(-0.5, -0.99, 0.99)])
        sample = self.start + self.size * self.draw_background(2000)
        return rk.RelativeKDE(sample, obs=self.space, bandwidth=0.2 * self.size)

    def draw_background(self, count):
        return -np.log(1 - self.rng.random(count) * (1 - np.exp(-1.5))) / 1.5

    def make_channel(self):
        count = int(10 ** self.rng.uniform(2.5 if self.statistic == "unbinned" else 3.3, 4.3))
        x = np.r_[self.rng.normal(0.51, 0.06, count // 3), self.draw_background(count - count // 3)]
        weights = self.rng.normal(1, 0.2 + 0.5 * x) if self.is_weighted else None
        data = zfit.Data(self.start + self.size * x, obs=self.space, weights=weights)
        components = [self.make_peak(), self.make_background()]
        if self.is_extended and self.rng.random() < 0.7:
            self.amounts += [self.make_parameter(0.4 * count, 0, 3 * count) for _ in components]
            model = zfit.pdf.SumPDF(
                [pdf.create_extended(n) for pdf, n in zip(components, self.amounts[-2:], strict=True)]
            )
        else:
            self.amounts.append(self.make_parameter(0.4, 0, 1))
            total = self.make_parameter(0.8 * count, 0, 3 * count) if self.is_extended else None
            model = zfit.pdf.SumPDF(components, self.amounts[-1], extended=total)
        if self.statistic == "unbinned":
            return model, data
        binned_space = self.make_space(0, 1, binning=int(self.rng.integers(9, 16)))
        return model.to_binned(binned_space), data.to_binned(binned_space)

    def make_constraint(self):
        params = self.amounts[:2]
        values = np.array([float(param) for param in params])
        match self.rng.choice(["none", "gaussian", "log-normal", "simple"]):
            case "gaussian":
                covariance = 0.01 * np.outer(values, values) * (0.3 + 0.7 * np.eye(len(params)))
                return [zfit.constraint.GaussianConstraint(params, observation=values, cov=covariance)]
            case "log-normal":
                return [zfit.constraint.LogNormalConstraint(params[0], observation=np.log(values[0]), uncertainty=0.1)]
            case "simple":
                return [zfit.constraint.SimpleConstraint(lambda: 50 * znp.log(params[0] / values[0]) ** 2, params[:1])]
        return []

    def build(self):
        models, datasets = zip(*(self.make_channel() for _ in range(self.rng.integers(1, 3))), strict=True)
        name = {"unbinned": "UnbinnedNLL", "poisson": "BinnedNLL", "chi2": "BinnedChi2"}[self.statistic]
        loss_class = getattr(zfit.loss, f"Extended{name}" if self.is_extended else name)
        return loss_class(list(models), list(datasets), constraints=self.make_constraint())


def get_values(result):
    return np.array([entry["value"] for entry in result.params.values()])


def get_errors(result):
    return np.array([entry["error"] for entry in result.hesse().values()])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(LOSS_COUNT))
def test_minimum_and_errors_equal_those_of_zfit(seed):
    loss = RandomLoss(seed).build()
    params = list(loss.get_params())
    initial_values = [float(param) for param in params]
    result = rk.Minuit().minimize(loss)
    assert result.valid
    assert result.info["engine"] == "zfit_relkde"
    assert [float(param) for param in params] == get_values(result).tolist()
    assert result.fmin == pytest.approx(float(loss.value(full=True)), abs=1e-6)
    errors = get_errors(result)

    zfit.param.set_values(params, initial_values)
    expected = zfit.minimize.Minuit(tol=1e-5).minimize(loss)
    expected_errors = get_errors(expected)
    assert result.fmin < expected.fmin + 1e-3
    assert_allclose(get_values(result) / expected_errors, get_values(expected) / expected_errors, atol=0.03, rtol=0)
    assert_allclose(errors, expected_errors, rtol=0.01)
