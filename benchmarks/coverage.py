"""Coverage of intervals and limits: python benchmarks/coverage.py [--toys N]

A signal lies on a background whose simulation has a hundredth of the data's events. Five nuisance parameters change
yields and shapes. Each toy redraws the data, both simulations and the constraints' observations, and repeats the
model selection.
"""

from __future__ import annotations

import argparse
import warnings

import numpy as np
import pandas as pd
import zfit
from scipy.stats import norm

import zfit_relkde as rk
from zfit_relkde.inference.asymptotic_tests import AsymptoticCLs
from zfit_relkde.inference.search import prepare_search

SIMULATED_COUNT = 500
DATA_PER_SIMULATED_EVENT = 100
SIGNAL_YIELD = 5000
NUISANCE_NAMES = ("luminosity", "cross_section", "slope", "curvature", "resolution")


def draw_background(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.exponential(0.5, count) % 1


def draw_signal(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0.5, 0.05, count)


def build_loss(rng: np.random.Generator) -> tuple[zfit.loss.BaseLoss, zfit.Parameter]:
    """Return the loss of one toy, and its signal strength, whose true value is 1."""
    space = zfit.Space("x", 0, 1)
    strength = zfit.Parameter("strength", 1, -5, 10)
    nuisances = [zfit.Parameter(name, 0, -6, 6) for name in NUISANCE_NAMES]
    luminosity, cross_section, slope, curvature, resolution = nuisances

    x = draw_background(rng.poisson(SIMULATED_COUNT), rng)
    weights = np.full(len(x), float(DATA_PER_SIMULATED_EVENT))
    systematics = {
        luminosity: (1 / 1.03, 1.03),
        cross_section: (1 / 1.05, 1.05),
        slope: [weights * np.exp(sign * 0.2 * (x - 0.5)) for sign in (-1, 1)],
        curvature: [weights * np.exp(sign * 0.1 * np.cos(2 * np.pi * x)) for sign in (-1, 1)],
    }
    background = rk.RelativeKDE(x, obs=space, weights=weights, systematics=systematics, extended=True)

    x = draw_signal(rng.poisson(SIMULATED_COUNT), rng)
    weights = np.full(len(x), SIGNAL_YIELD / SIMULATED_COUNT)
    width_ratios = [norm.pdf(x, 0.5, 0.05 * factor) / norm.pdf(x, 0.5, 0.05) for factor in (1 / 1.05, 1.05)]
    systematics = {luminosity: (1 / 1.03, 1.03), resolution: [weights * ratios for ratios in width_ratios]}
    signal = rk.RelativeKDE(x, obs=space, weights=weights, systematics=systematics)
    signal_yield = rk.FormulaParameter("signal", "mu * n", {"mu": strength, "n": signal.expected_yield})

    background_count, signal_count = rng.poisson([SIMULATED_COUNT * DATA_PER_SIMULATED_EVENT, SIGNAL_YIELD])
    data = zfit.Data(np.r_[draw_background(background_count, rng), draw_signal(signal_count, rng)], obs=space)
    observations = rng.normal(size=len(nuisances))
    constraint = zfit.constraint.GaussianConstraint(nuisances, observations, sigma=np.ones(len(nuisances)))
    model = zfit.pdf.SumPDF([signal.create_extended(signal_yield), background])
    return zfit.loss.ExtendedUnbinnedNLL(model, data, constraints=constraint), strength


def run_toy(seed: int) -> dict[str, float]:
    loss, strength = build_loss(np.random.default_rng(seed))
    result = rk.Minuit().minimize(loss)
    corrected = rk.template_effects(result).params[strength]
    # An interval holds the truth if the likelihood ratio there is small, so no toy needs a scan.
    with prepare_search(result, strength) as search:
        best_fit = search.observed.fit_freely()
        loss_ratio = max(search.observed.fit_at(1.0).loss - best_fit.loss, 0)
        signed_root = np.sign(best_fit.value - 1) * np.sqrt(2 * loss_ratio)
        # CLs is at least the p-value of that ratio.
        may_be_excluded = signed_root < norm.ppf(0.05) or best_fit.value == 0
        is_excluded = may_be_excluded and AsymptoticCLs(search)(1.0).logarithms[0] < np.log(0.05)
    zfit.run.clear_graph_cache()
    return {
        "plain fit": (result.params[strength]["value"] - 1) / result.hesse([strength])[strength]["error"],
        "template_effects": (corrected["value"] - 1) / corrected["error"],
        "profiled": signed_root,
        "excluded": float(is_excluded),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toys", type=int, default=150)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", rk.RelKDEWarning)
    table = pd.DataFrame(map(run_toy, range(arguments.toys)))
    print("| Errors from | Mean pull | Width | Within one error |\n|---|---|---|---|")
    for name, pulls in table.drop(columns="excluded").items():
        print(f"| {name} | {pulls.mean():+.2f} | {pulls.std():.2f} | {np.mean(pulls.abs() < 1):.0%} |")
    print(f"The 95% CLs limit lies above the truth in {1 - table['excluded'].mean():.1%} of {len(table)} toys.")


if __name__ == "__main__":
    main()
