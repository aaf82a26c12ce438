"""Correcting a simulation to sWeighted data: its momenta by reweighting, and its PID response by transport."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import create_parser, save_figure
from scipy.special import expit

import zfit_relkde as rk

MOMENTUM = rk.OneDimPhaseSpace("p", 2, 100, transform="log")
SPACE = rk.OneDimPhaseSpace("response", 0, 1) * MOMENTUM


def simulate_kaons(count: int, is_real: bool, rng: np.random.Generator) -> pd.DataFrame:
    """Return momenta and PID responses. With `is_real`, the spectrum is harder and the identification worse."""
    p = np.exp(rng.normal(2.9 + 0.15 * is_real, 0.6, count))
    noise = rng.normal(0, 1 + 0.2 * is_real, count)
    return pd.DataFrame({"p": p, "response": expit(2.5 - p / 25 - 0.4 * is_real + noise)})


def simulate_calibration_sample(count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `count` kaons and as much background, subtracted by sidebands of twice the signal window's width."""
    background = pd.DataFrame({"p": np.exp(rng.normal(2.5, 0.7, 3 * count)), "response": rng.beta(1, 3, 3 * count)})
    background["sweight"] = np.where(rng.random(3 * count) < 1 / 3, 1.0, -0.5)
    return pd.concat([simulate_kaons(count, True, rng).assign(sweight=1.0), background], ignore_index=True)


def main() -> None:
    options = create_parser(__file__, __doc__).parse_args()
    rng = np.random.default_rng(1)
    data = simulate_calibration_sample(50_000, rng)
    simulation = simulate_kaons(50_000, False, rng).query("2 < p < 100")

    weights = rk.Ratio(data, simulation, obs=MOMENTUM, weights="sweight")(simulation)
    source = rk.RelativeKDE(simulation, obs=SPACE)
    target = rk.RelativeKDE(data, obs=SPACE, weights="sweight")
    corrected = rk.transport(simulation, source, target, obs="response", outside="clip")

    figure, ax = plt.subplots(layout="constrained")
    samples = {
        "truth": (simulate_kaons(10**6, True, rng).query("2 < p < 100").response, None),
        "simulation": (simulation.response, None),
        "transported": (corrected, None),
        "transported and reweighted": (corrected, weights),
    }
    for name, (response, sample_weights) in samples.items():
        print(f"{name}: {np.average(response > 0.7, weights=sample_weights):.3f} pass the cut")
        ax.hist(response, 40, range=(0, 1), weights=sample_weights, density=True, histtype="step", label=name)
    ax.set(xlabel="PID response", ylabel="density")
    ax.legend(frameon=False, loc="upper left")
    save_figure(figure, options)


if __name__ == "__main__":
    main()
