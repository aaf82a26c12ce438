"""The speed and the pulls of amplitude fits: python benchmarks/amplitude_fits.py [speed] [wide] [pulls] [--toys N]"""

from __future__ import annotations

import argparse
import functools
import time
from collections.abc import Callable

import iminuit
import numpy as np
import tensorflow as tf
import zfit
from scipy.stats import qmc
from timing import measure_time_unit

import zfit_relkde as rk

MOTHER, KAON, PION = 1.8697, 0.4937, 0.1396
PLOT = rk.DalitzPhaseSpace(("s", "t"), mother=MOTHER, daughters=(KAON, PION, PION))
VETOED_PLOT = PLOT.veto_mass("bc", 0.70, 0.76)
# By name: the variable, mass, width, spin and coupling.
RESONANCES = {
    "K*(892)": ("s", 0.896, 0.047, 1, 1.0),
    "K0*(1430)": ("s", 1.425, 0.270, 0, 0.3 - 0.2j),
    "rho": ("t", 0.775, 0.149, 1, 0.2 + 0.5j),
    "omega": ("t", 0.7827, 0.0087, 1, -0.3 + 0.2j),
    "f0(980)": ("t", 0.980, 0.060, 0, 0.4 + 0.3j),
    "f0(500)": ("t", 0.500, 0.500, 0, -0.2 - 0.1j),
}
COUPLINGS = np.array([entry[-1] for entry in RESONANCES.values()])


def compute_amplitude(name: str, s, t):
    """Take arrays or complex tensors."""
    variable, mass, width, spin, _ = RESONANCES[name]
    u = MOTHER**2 + KAON**2 + 2 * PION**2 - s - t
    spin_factor = t - u + (MOTHER**2 - PION**2) * (KAON**2 - PION**2) / s if variable == "s" else s - u
    return (spin_factor if spin else 1) * mass * width / (mass**2 - 1j * mass * width - (s if variable == "s" else t))


def compute_amplitudes(points: np.ndarray) -> np.ndarray:
    return np.array([compute_amplitude(name, *points.T) for name in RESONANCES])


def create_model(start_scale: float = 1.0) -> rk.CoherentSum:
    def evaluate(name: str, data: zfit.Data) -> tf.Tensor:
        return compute_amplitude(name, *(tf.cast(data[key], tf.complex128) for key in PLOT.obs))

    pairs = list(zip(RESONANCES, start_scale * COUPLINGS, strict=True))
    couplings = {name: zfit.ComplexParameter.from_cartesian(name, value.real, value.imag) for name, value in pairs[1:]}
    amplitudes = {name: functools.partial(evaluate, name) for name in RESONANCES}
    return rk.CoherentSum(amplitudes, {"K*(892)": 1} | couplings, obs=PLOT)


def draw_flat(count: int, rng: np.random.Generator) -> np.ndarray:
    points = rng.uniform(*np.transpose(list(PLOT.region.bounds.values())), (3 * count, 2))
    return points[PLOT.inside(points)][:count]


def select_events(points: np.ndarray, rng: np.random.Generator, charge: int = 0) -> np.ndarray:
    efficiency = 0.45 - 0.08 * (points[:, 0] - 1.5) ** 2 - (0.1 + 0.02 * charge) * points[:, 1]
    return points[rng.random(len(points)) < efficiency]


def measure[T](label: str, workload: Callable[[], T]) -> T:
    start = time.process_time()
    result = workload()
    seconds = time.process_time() - start
    print(f"| {label} | {seconds:.3g} s | {seconds / measure_time_unit():.3g} units |", flush=True)
    return result


def fit_by_hand(data: np.ndarray, passed: np.ndarray) -> iminuit.Minuit:
    """The peer: cached amplitudes and interference matrix in NumPy, with Migrad and Hesse."""
    at_data, at_passed = compute_amplitudes(data), compute_amplitudes(passed)
    matrix = at_passed @ at_passed.conj().T

    def compute_nll(values: np.ndarray) -> float:
        couplings = np.r_[1, values.view(complex)]
        norm = (couplings @ matrix @ couplings.conj()).real
        return len(data) * np.log(norm) - np.log(abs(couplings @ at_data) ** 2).sum()

    minuit = iminuit.Minuit(lambda values: compute_nll(np.array(values)), 0.8 * COUPLINGS[1:].view(float))
    minuit.errordef = 0.5
    return minuit.migrad().hesse()


def fit_model(loss: zfit.loss.BaseLoss) -> zfit.result.FitResult:
    result = rk.Minuit().minimize(loss)
    result.hesse()
    return result


def benchmark_speed(_: int) -> None:
    rng = np.random.default_rng(0)
    data = select_events(create_model().sample(70_000).to_numpy(), rng)[:20_000]
    generated = draw_flat(200_000, rng)
    passed = select_events(generated, rng)
    efficiency = rk.Efficiency(passed, generated, obs=PLOT)
    for _ in range(3):
        model = measure("`CoherentSum`", lambda: create_model(0.8))
        observed = measure("`apply`", functools.partial(efficiency.apply, model))
        measure("fit and Hesse by hand", lambda: fit_by_hand(data, passed))
        result = measure(
            "fit and Hesse", functools.partial(fit_model, zfit.loss.UnbinnedNLL(observed, PLOT.data(data)))
        )
    effects = measure("`template_effects`", lambda: rk.template_effects(result))
    measure("fit fractions", lambda: model.compute_fit_fractions(effects))
    measure("`profiled`, with its fit", lambda: fit_model(rk.profiled(result)))
    measure("three corrected toys", lambda: rk.toys(result, 3, seed=0))


def create_four_body_model() -> rk.Density:
    """Return B -> K* rho with its three helicity amplitudes, and K* f0."""
    space = rk.FourBodyPhaseSpace(["m1", "m2", "c1", "c2", "phi"], mother=5.28, daughters=(KAON, PION, PION, PION))

    def evaluate(name: str, data: zfit.Data) -> np.ndarray:
        m1, m2, c1, c2, phi = data.to_numpy().T
        k_star = 1 / (0.896**2 - m1**2 - 0.042j)
        if name == "f0":
            return k_star * c1 / (0.98**2 - m2**2 - 0.059j)
        sines = np.sqrt((1 - c1**2) * (1 - c2**2) / 2)
        angular = c1 * c2 if name == "0" else sines * (np.cos(phi) if name == "parallel" else 1j * np.sin(phi))
        return k_star * angular / (0.775**2 - m2**2 - 0.115j)

    couplings = {name: zfit.ComplexParameter.from_polar(name, 0.6, 1) for name in ("parallel", "perpendicular", "f0")}
    couplings["0"] = 1
    model = rk.CoherentSum({name: functools.partial(evaluate, name) for name in couplings}, couplings, obs=space)
    return rk.FactorisedPDF([model, space.flat()], obs=space)


def benchmark_wide(_: int) -> None:
    rng = np.random.default_rng(0)
    cube = rk.CombinedPhaseSpace(*(rk.OneDimPhaseSpace(name, 0, 1) for name in "xyz"))
    histogram = rng.normal(0.5, 0.02, (50, 50, 50)), [np.linspace(0, 1, 51)] * 3
    efficiency = rk.Efficiency.from_hist(histogram, cube)
    formula = rk.FormulaPDF("1 + a * x * y * z + gaus(x, 0.5, 0.1)", obs=cube, params=[zfit.Parameter("a", 1, 0, 5)])
    measure("`apply` with a map of 50^3 bins", lambda: efficiency.apply(formula))

    model = measure("a four-body model", create_four_body_model)
    space = model.phase_space
    generated = rk.UniformPDF(obs=space).sample(300_000).to_numpy()
    passed = generated[rng.random(len(generated)) < 0.8 - 0.3 * generated[:, 2] ** 2]
    efficiency = rk.Efficiency(passed, obs=space, degree=2)
    observed = measure("its `apply`", lambda: efficiency.apply(model))
    data = observed.sample(10_000)
    loss = zfit.loss.UnbinnedNLL(observed, data)
    result = measure("its fit and Hesse", lambda: fit_model(loss))
    measure("two toys, without new templates", lambda: rk.toys(result, 2, redraw=False, seed=0))
    loss.value()
    measure("ten values of zfit's loss", lambda: [loss.value() for _ in range(10)])
    result = fit_model(zfit.loss.UnbinnedNLL(efficiency.apply(model, points=passed), data))
    measure("`template_effects` with `points`", lambda: rk.template_effects(result))


def compute_true_fractions() -> np.ndarray:
    """Return the fit fractions from a quasi-Monte Carlo sum over the plot."""
    points = qmc.scale(qmc.Sobol(2, seed=0).random_base2(21), *np.transpose(list(PLOT.region.bounds.values())))
    terms = COUPLINGS[:, None] * compute_amplitudes(points[PLOT.inside(points)])
    matrix = np.real(terms @ terms.conj().T)
    return np.r_[matrix.diagonal(), 2 * matrix[np.triu_indices(len(matrix), 1)]] / matrix.sum()


def benchmark_pulls(toy_count: int) -> None:
    """Each toy has new data and a new simulation for each charge, which contribute about equally to the errors."""
    rng = np.random.default_rng(0)
    model = create_model()
    count, asymmetry = zfit.Parameter("count", 60_000), zfit.Parameter("asymmetry", 0.05)
    params = [*model.get_params(), count, asymmetry]
    true_values = [float(param) for param in params]
    true_fractions = compute_true_fractions()
    pulls = []
    for _ in range(toy_count):
        zfit.param.set_values(params, true_values)
        pdfs, datasets = [], []
        for charge in (1, -1):
            generated = draw_flat(40_000, rng)
            generated = generated[VETOED_PLOT.inside(generated)]
            efficiency = rk.Efficiency(select_events(generated, rng, charge), generated, obs=VETOED_PLOT, degree=2)
            terms = {"n": count, "a": asymmetry, "q": charge}
            produced_yield = rk.FormulaParameter(f"n{charge:+}", "n * (1 + q * a) / 2", terms)
            pdfs.append(efficiency.apply(model, produced_yield=produced_yield))
            events = select_events(model.sample(rng.poisson(float(produced_yield.value()))).to_numpy(), rng, charge)
            datasets.append(VETOED_PLOT.data(events[VETOED_PLOT.inside(events)]))
        effects = rk.template_effects(rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(pdfs, datasets)))
        table = model.compute_fit_fractions(effects)
        fraction_pulls = ((table["value"] - true_fractions) / table["error"]).iloc[: len(RESONANCES)]
        entry = effects.params[asymmetry]
        pulls.append([*fraction_pulls, (entry["value"] - true_values[-1]) / entry["error"]])
    print(f"| Quantity | Mean of {toy_count} pulls | Width |\n|---|---|---|")
    for name, values in zip([*RESONANCES, "asymmetry"], np.transpose(pulls), strict=True):
        print(f"| {name} | {values.mean():+.2f} | {values.std(ddof=1):.2f} |")


if __name__ == "__main__":
    benchmarks = {"speed": benchmark_speed, "wide": benchmark_wide, "pulls": benchmark_pulls}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(benchmarks))
    parser.add_argument("--toys", type=int, default=100)
    options = parser.parse_args()
    zfit.settings.set_seed(0)
    for name in options.names or benchmarks:
        benchmarks[name](options.toys)
