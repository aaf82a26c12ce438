"""Pulls of corrected fits over independent samples."""

import numpy as np
import pytest
import zfit
from reference import UNIT_INTERVAL

import zfit_relkde as rk


def draw_peak(count, rng):
    return rng.normal(0.5, 0.05, count)


def draw_exponential(count, rng):
    return -np.log(1 - rng.random(count) * (1 - np.exp(-3))) / 3


def minimize(loss):
    result = rk.Minuit(tol=1e-5).minimize(loss)
    assert result.valid
    return result


@pytest.mark.slow
def test_corrected_pulls_are_standard_normal(rng):
    templates = [
        rk.RelativeKDE(draw(1000, rng), obs=UNIT_INTERVAL, bandwidth=0.1, bins=129)
        for draw in (draw_peak, draw_exponential)
    ]
    fraction = zfit.Parameter("f", 0.3, 0, 1)
    plain_pulls = []
    corrected_pulls = []
    for _ in range(25):
        templates = [
            template.rebuild(draw(1000, rng))
            for template, draw in zip(templates, (draw_peak, draw_exponential), strict=True)
        ]
        signal_count = rng.binomial(2000, 0.3)
        data = UNIT_INTERVAL.data(np.r_[draw_peak(signal_count, rng), draw_exponential(2000 - signal_count, rng)])
        result = minimize(zfit.loss.UnbinnedNLL(zfit.pdf.SumPDF(templates, fraction), data))
        estimate = rk.template_effects(result).params[fraction]
        plain_pulls.append((float(fraction) - 0.3) / result.hesse()[fraction]["error"])
        corrected_pulls.append((estimate["value"] - 0.3) / estimate["error"])
    assert abs(np.mean(corrected_pulls)) < 0.5 < 1.2 < np.mean(plain_pulls)
    assert 0.7 < np.std(corrected_pulls) < 1.3
