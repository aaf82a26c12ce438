"""A search for CP violation in D+- -> K+- pi+ pi-, with a veto, an efficiency for each charge, and sidebands."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import zfit
from common import create_parser, save_figure

import zfit_relkde as rk

MOTHER, KAON, PION = 1.8697, 0.4937, 0.1396
DALITZ = rk.DalitzPhaseSpace(("s", "t"), mother=MOTHER, daughters=(KAON, PION, PION))
DALITZ = DALITZ.labelled(s=r"$m^2(K\pi)$ [GeV$^2$]", t=r"$m^2(\pi\pi)$ [GeV$^2$]")
SELECTED = DALITZ.veto_mass("bc", 0.47, 0.53)  # KS -> pi pi
MASS = rk.OneDimPhaseSpace("mass", -60, 60)  # MeV from the peak
TRUE_VALUES = {
    "rho_size": 0.8,
    "rho_phase": 1,
    "flat_size": 0.15,
    "asymmetry": 0.05,
    "n_produced": 24_000,
    "n_bkg": 1000,
}


def compute_k_star(data: zfit.Data) -> np.ndarray:
    s, t = data.to_numpy().T
    u = MOTHER**2 + KAON**2 + 2 * PION**2 - s - t
    spin_factor = t - u + (MOTHER**2 - PION**2) * (KAON**2 - PION**2) / s
    return spin_factor * 0.896 * 0.047 / (0.896**2 - s - 0.896j * 0.047)


def compute_rho(data: zfit.Data) -> np.ndarray:
    s, t = data.to_numpy().T
    u = MOTHER**2 + KAON**2 + 2 * PION**2 - s - t
    return (s - u) * 0.775 * 0.149 / (0.775**2 - t - 0.775j * 0.149)


def select_events(events: np.ndarray, charge: int, rng: np.random.Generator) -> np.ndarray:
    """The detector, which prefers one charge."""
    probabilities = (0.6 - 0.08 * (events[:, 0] - 1.5) ** 2 - 0.1 * events[:, 1]) * (1 + 0.04 * charge)
    return events[(rng.random(len(events)) < probabilities) & SELECTED.inside(events)]


def main() -> None:
    options = create_parser(__file__, __doc__).parse_args()
    rng = np.random.default_rng(1)
    params = {name: zfit.Parameter(name, value) for name, value in TRUE_VALUES.items()}
    rho_coupling = zfit.ComplexParameter.from_polar("rho", params["rho_size"], params["rho_phase"])
    isobars = rk.CoherentSum(
        {"K*": compute_k_star, "rho": compute_rho, "flat": lambda data: 1},
        {"K*": 1, "rho": rho_coupling, "flat": params["flat_size"]},
        obs=DALITZ,
    )

    true_background = rk.FormulaPDF("exp(-s / 2) + gaus(s, 0.8 + mass / 1000, 0.06)", obs=SELECTED * MASS)
    sidebands = rk.RelativeKDE(true_background.sample(20_000), obs=SELECTED * MASS, observed=MASS.veto("mass", -20, 20))
    background = sidebands.at(mass=0).copy(extended=params["n_bkg"], label="background")

    models, datasets = [], []
    for charge in (1, -1):
        generated = rk.UniformPDF(obs=SELECTED).sample(40_000).to_numpy()
        efficiency = rk.Efficiency(select_events(generated, charge, rng), generated, obs=SELECTED, degree=2)
        terms = {"n": params["n_produced"], "a": params["asymmetry"], "q": charge}
        n_produced = rk.FormulaParameter(f"n_produced{charge:+}", "n * (1 + q * a) / 2", terms)
        signal = efficiency.apply(isobars, produced_yield=n_produced, label=f"signal {charge:+}")
        models.append(zfit.pdf.SumPDF([signal, background]))
        produced = isobars.sample(rng.poisson(float(n_produced.value()))).to_numpy()
        background_events = true_background.at(mass=0).sample(rng.poisson(TRUE_VALUES["n_bkg"]))
        datasets.append(SELECTED.data([select_events(produced, charge, rng), background_events]))

    result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(models, datasets))
    effects = rk.template_effects(result)
    print(effects, f"True: {TRUE_VALUES}", isobars.compute_fit_fractions(effects).round(4).to_string(), sep="\n")

    figure, axes = plt.subplots(2, 3, figsize=(14, 9), layout="constrained")
    pion_mass = DALITZ.mass("bc", label=r"$m(\pi\pi)$ [GeV]")
    for ax, variable in zip(axes[0], ("s", pion_mass), strict=False):
        rk.plot.projection(models[0], datasets[0], variable, band=False, ax=ax)
    rk.plot.pulls2d(models[0], datasets[0], ax=axes[0, 2])
    rk.plot.moments(models[0], datasets[0], pion_mass, bins=25, orders=[1, 2, 3], axes=axes[1])
    save_figure(figure, options)


if __name__ == "__main__":
    main()
