"""Pulls of corrected fits, and the coverage of a limit: python benchmarks/pulls.py [--toys N] [study ...]

Each toy redraws the data and every sample, and repeats the model selection.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from dataclasses import replace

import mass_fit
import numpy as np
import zfit
from cases import CASES, D0_KSPIPI
from scipy.stats import norm

import zfit_relkde as rk

Toy = tuple[zfit.loss.BaseLoss, zfit.Parameter, float]
"""The loss, the parameter of interest, and its true value."""


def accept_events(points: np.ndarray, efficiency: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return points[rng.random(len(points)) < efficiency]


def build_search_toy(seed: int) -> Toy:
    """100 signal events beside 20,000 of background, whose two templates have 1,000 and 300 events."""
    (shoulder, reflection), data = mass_fit.draw_search_samples(seed)
    space = zfit.Space("m", *mass_fit.FIT_RANGE)
    initial_yields = {"signal": 100, "shoulder": 18_000, "reflection": 1500, "rest": 1000}
    yields = [zfit.Parameter(name, start, stepsize=3 * start**0.5) for name, start in initial_yields.items()]
    components = [
        zfit.pdf.Gauss(5280, 17, obs=space),
        *(rk.RelativeKDE(sample, obs=space) for sample in (shoulder, reflection)),
    ]
    components.append(zfit.pdf.Exponential(-0.002, obs=space))
    model = zfit.pdf.SumPDF(
        [
            component.create_extended(component_yield)
            for component, component_yield in zip(components, yields, strict=True)
        ]
    )
    return zfit.loss.ExtendedUnbinnedNLL(model, zfit.Data(data, obs=space)), yields[0], 100


def build_shift_toy(seed: int) -> Toy:
    """A peak's shift, from a template of 300 events with log-normal weights."""
    rng = np.random.default_rng(seed)
    space = zfit.Space("m", 5100, 5500)
    shift = zfit.Parameter("shift", 3, -40, 40)
    simulated, observed = (5280 + 18 * rng.standard_t(5, n) for n in (300, 3000))
    template = rk.RelativeKDE(simulated, obs=space, weights=rng.lognormal(0, 0.5, 300))
    return build_peak_loss(template.morph(shift=shift), observed + 4, rng), shift, 4


def build_peak_loss(peak: rk.Density, masses: np.ndarray, rng: np.random.Generator) -> zfit.loss.BaseLoss:
    model = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=peak.space)], zfit.Parameter("f", 0.75, 0, 1))
    return zfit.loss.UnbinnedNLL(model, zfit.Data(np.r_[masses, rng.uniform(5100, 5500, 1000)], obs=peak.space))


def build_smear_toy(seed: int) -> Toy:
    """A peak's further resolution, from a template of 2,000 events on a wider range."""
    rng = np.random.default_rng(seed)
    width = zfit.Parameter("smear", 12, 0, 40)
    template = rk.RelativeKDE(5280 + 18 * rng.standard_t(5, 2000), obs=zfit.Space("m", 5000, 5600))
    masses = 5280 + 18 * rng.standard_t(5, 3000) + rng.normal(0, 15, 3000)
    peak = template.morph(smear=width, obs=zfit.Space("m", 5100, 5500))
    return build_peak_loss(peak, masses, rng), width, 15


def build_mass_toy(seed: int) -> Toy:
    """A peak's mass, between two simulated mass points of 1,000 events."""
    rng = np.random.default_rng(seed)
    value = zfit.Parameter("mass", 5290, 5200, 5400)
    samples = {m: m + (m - 5100) / 12 * rng.standard_t(5, n) for m, n in ((5240, 1000), (5360, 1000), (5285, 3000))}
    templates = {m: rk.RelativeKDE(samples[m], obs=zfit.Space("m", 5000, 5600)) for m in (5240, 5360)}
    peak = rk.interpolate(value, templates, obs=zfit.Space("m", 5100, 5500))
    return build_peak_loss(peak, samples[5285], rng), value, 5285


def build_droop_toy(seed: int) -> Toy:
    """An angular fraction from 200,000 events, with an efficiency that droops by 6% and 20,000 generated events."""
    rng = np.random.default_rng(seed)
    space = zfit.Space("c", -1, 1)
    fraction = zfit.Parameter("f", 0.6, 0.01, 0.99)
    rate = rk.FormulaPDF("1.5 * f * c^2 + 0.75 * (1 - f) * (1 - c^2)", obs=space, params=[fraction])
    proposals = rng.uniform(-1, 1, 720_000)
    true_rate = 0.9 * proposals**2 + 0.3 * (1 - proposals**2)
    samples = rng.uniform(-1, 1, 20_000), accept_events(proposals, true_rate / 0.9, rng)
    passed, data = (accept_events(c, 0.5 * (1 - 0.06 * c**2), rng) for c in samples)
    model = rk.Efficiency(passed, obs=space, n_generated=20_000).apply(rate)
    return zfit.loss.UnbinnedNLL(model, zfit.Data(data, obs=space)), fraction, 0.6


def build_efficiency_loss(
    rate: rk.Density, efficiency: Callable, event_counts: tuple[int, int], seed: int
) -> zfit.loss.BaseLoss:
    rng = np.random.default_rng(seed)
    space = rate.phase_space
    generated, observed = (
        pdf.sample(n).to_numpy() for pdf, n in zip((rk.UniformPDF(obs=space), rate), event_counts, strict=True)
    )
    passed, data = (accept_events(points, efficiency(points), rng) for points in (generated, observed))
    return zfit.loss.UnbinnedNLL(rk.Efficiency(passed, generated, obs=space).apply(rate), space.data(data))


def build_amplitude_toy(seed: int) -> Toy:
    """The size of a rho beside a K*, on a Dalitz plot whose efficiency comes from 20,000 generated events."""
    dalitz = rk.DalitzPhaseSpace(("s", "t"), mother=D0_KSPIPI[0], daughters=D0_KSPIPI[1:])
    size = zfit.Parameter("a", 0.8)
    poles = [(f"({m**2} - {x})", m * width) for x, m, width in (("s", 0.892, 0.05), ("t", 0.775, 0.149))]
    real = [f"{offset} * {damping} / ({offset}^2 + {damping**2})" for offset, damping in poles]
    imaginary = [f"{damping} * {damping} / ({offset}^2 + {damping**2})" for offset, damping in poles]
    formula = f"(0.2 + {real[0]} + a * {real[1]})^2 + ({imaginary[0]} + a * {imaginary[1]})^2"
    rate = rk.FormulaPDF(formula, obs=dalitz, params=[size])
    loss = build_efficiency_loss(rate, lambda x: CASES["dalitz_efficiency"].truth(x) / 3, (20_000, 50_000), seed)
    return loss, size, 0.8


def build_angular_toy(seed: int) -> Toy:
    """A longitudinal fraction in three angles, with an efficiency from 20,000 generated events."""
    space = zfit.Space("l", -1, 1), zfit.Space("k", -1, 1), rk.OneDimPhaseSpace("phi", -np.pi, np.pi, periodic=True)
    fraction = zfit.Parameter("f", 0.6, 0.2, 0.9)
    formula = "4 * f * k^2 * (1 - l^2) + (1 - f) * (1 - k^2) * (1 + l^2)"
    rate = rk.FormulaPDF(formula, obs=rk.CombinedPhaseSpace(*space), params=[fraction])
    loss = build_efficiency_loss(rate, lambda x: CASES["angular_3d"].truth(x) / 1.25, (20_000, 50_000), seed)
    return loss, fraction, 0.6


def build_sweighted_toy(seed: int) -> Toy:
    """A peak's fraction in sWeighted data, over a template from another sWeighted sample."""
    case = CASES["sweighted_decay"]
    space = zfit.Space("t", 0, 5)
    fraction = zfit.Parameter("f", 0.2, 0, 1)
    points, weights = case.sample(2 * seed, 2000)
    model = zfit.pdf.SumPDF(
        [zfit.pdf.Gauss(1.5, 0.3, obs=space), rk.RelativeKDE(points, obs=space, weights=weights)], fraction
    )
    mixed = replace(case, truth=lambda x: 0.2 * norm.pdf(x[:, 0], 1.5, 0.3) + 0.8 * case.truth(x) / (1 - np.exp(-5)))
    points, weights = mixed.sample(2 * seed + 1, 4000)
    return zfit.loss.UnbinnedNLL(model, zfit.Data(points, obs=space, weights=weights)), fraction, 0.2


def compute_signed_root(loss: zfit.loss.BaseLoss, param: zfit.Parameter, true_value: float) -> float:
    """Return the signed root of the likelihood ratio at `true_value`. Below -1.28, a 90% upper limit excludes it."""
    minimizer = rk.Minuit()
    min_loss = minimizer.minimize(loss).fmin
    value = float(param)
    param.set_value(true_value)
    nuisances = [other for other in loss.get_params() if other is not param]
    constrained_loss = minimizer.minimize(loss, nuisances).fmin
    return float(np.sign(value - true_value) * np.sqrt(2 * max(constrained_loss - min_loss, 0)))


def compute_pulls(build_toy: Callable[[int], Toy], seed: int) -> dict[str, float]:
    zfit.settings.set_seed(seed)
    loss, param, true_value = build_toy(seed)
    result = rk.Minuit().minimize(loss)
    corrected = rk.template_effects(result).params[param]
    error = result.hesse([param])[param]["error"]
    pulls = {
        "plain fit": (float(param) - true_value) / error,
        "template_effects": (corrected["value"] - true_value) / corrected["error"],
    }
    if build_toy is build_search_toy:
        pulls["profiled"] = compute_signed_root(rk.profiled(result), param, true_value)
    zfit.run.clear_graph_cache()
    return pulls


def main() -> None:
    studies = {
        "search": build_search_toy,
        "shift": build_shift_toy,
        "smear": build_smear_toy,
        "mass": build_mass_toy,
        "droop": build_droop_toy,
        "amplitude": build_amplitude_toy,
        "angular": build_angular_toy,
        "sweighted": build_sweighted_toy,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=studies)
    parser.add_argument("--toys", type=int, default=300)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", rk.RelKDEWarning)
    print("| Study | Errors from | Mean pull | Width | 90% limit below the truth |\n|---|---|---|---|---|")
    for name in arguments.studies:
        toys = [compute_pulls(studies[name], seed) for seed in range(arguments.toys)]
        for kind in toys[0]:
            pulls = np.array([toy[kind] for toy in toys])
            exclusion_rate = np.mean(pulls < norm.ppf(0.1))
            print(
                f"| {name} | {kind} | {pulls.mean():+.2f} | {pulls.std(ddof=1):.2f} | {exclusion_rate:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
