"""A fit of the three angles of B0 -> K*0 mu+ mu-, with an efficiency that depends on q2.

The model does not describe the distribution of q2, so it is normalized at each event's q2.
"""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import zfit
from common import create_parser, save_figure

import zfit_relkde as rk

ANGLES = (
    rk.OneDimPhaseSpace("cos_l", -1, 1)
    * rk.OneDimPhaseSpace("cos_k", -1, 1)
    * rk.OneDimPhaseSpace("phi", -np.pi, np.pi, periodic=True)
)
REGION = ANGLES * rk.OneDimPhaseSpace("q2", 1.1, 6)
RATE = """0.75 * (1 - FL) * (1 - cos_k^2) * (1 + (2*cos_l^2 - 1) / 3) + FL * cos_k^2 * 2 * (1 - cos_l^2)
    + S3 * (1 - cos_k^2) * (1 - cos_l^2) * cos(2*phi) + 4/3 * AFB * (1 - cos_k^2) * cos_l""".replace("\n", "")
TRUE_VALUES = {"FL": 0.6, "S3": 0.05, "AFB": -0.1}


def apply_selection(events: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return the accepted `events`. At low q2 one muon is often too soft; at high cos_k, the pion."""
    efficiency = (1 - (1 - events.q2 / 8) * events.cos_l**2) * (1 - 0.5 * np.exp(3 * (events.cos_k - 1)))
    return events[rng.random(len(events)) < efficiency]


def main() -> None:
    options = create_parser(__file__, __doc__).parse_args()
    rng = np.random.default_rng(1)
    limits = {"FL": (0.3, 0.8), "S3": (-0.1, 0.1), "AFB": (-0.15, 0.15)}
    params = [zfit.Parameter(name, value, *limits[name]) for name, value in TRUE_VALUES.items()]
    rate = rk.FormulaPDF(RATE, obs=ANGLES, params=params)
    produced = rate.sample(8000).to_pandas()
    produced["q2"] = 1.1 + 4.9 * rng.beta(1, 2, 8000)
    events = apply_selection(produced, rng)
    simulated = apply_selection(rk.UniformPDF(obs=REGION).sample(300_000).to_pandas(), rng)

    efficiency = rk.Efficiency(simulated, obs=REGION, n_generated=300_000)
    print(efficiency)
    fits = {"efficiency ignored": (rate, ANGLES), "with the efficiency": (efficiency.apply(rate, given="q2"), REGION)}
    for title, (model, region) in fits.items():
        result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, region.data(events)))
        errors = result.hesse()
        cells = [f"{param.name} {float(param):+.3f} +- {errors[param]['error']:.3f}   " for param in params]
        print(f"{title:22}" + "".join(cells))
    print(f"{'true':22}" + "".join(f"{name} {value:+.3f}{'':12}" for name, value in TRUE_VALUES.items()))

    figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    rk.plot.slices(efficiency, "cos_l", {"q2": [1.5, 3.5, 5.5]}, ax=axes[0])
    # To plot a conditional model, sample angles at the q2 values of the data.
    toy = model.sample_conditional({"q2": np.tile(events.q2, 30)}, seed=1)
    for ax, name in zip(axes[1:], ("cos_l", "cos_k"), strict=True):
        counts, edges = np.histogram(events[name], 30, (-1, 1))
        ax.stairs(np.histogram(toy[name], edges)[0] / 30, edges, label="fit")
        ax.errorbar((edges[1:] + edges[:-1]) / 2, counts, np.sqrt(counts), fmt="k.", label="data")
        ax.set(xlabel=name, ylabel="events per bin")
        ax.legend(frameon=False)
    save_figure(figure, options)


if __name__ == "__main__":
    main()
