"""The densities of a signal's variables, from sWeights. It needs hepstats.

    python tutorials/sweights.py

Given a CSV file of dimuons around the psi(2S), with the columns M, pt1, eta1 and phi1, it uses those:

    python tutorials/sweights.py peakdata6.csv
"""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import zfit
from common import create_parser, save_figure
from hepstats.splot import compute_sweights

import zfit_relkde as rk

REGIONS = [
    rk.OneDimPhaseSpace("pt1", 2, 40, transform="log"),
    rk.OneDimPhaseSpace("eta1", -2.4, 2.4),
    rk.OneDimPhaseSpace("phi1", -np.pi, np.pi, periodic=True),
]


def make_events(count: int = 6000) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    signal = {
        "M": rng.normal(3.686, 0.03, count),
        "pt1": rng.lognormal(2.3, 0.35, count),
        "eta1": rng.normal(0, 1, count),
    }
    background = {
        "M": rng.uniform(3.5, 3.9, count),
        "pt1": rng.lognormal(1.7, 0.4, count),
        "eta1": rng.uniform(-2.4, 2.4, count),
    }
    return pd.concat(map(pd.DataFrame, (signal, background))).assign(phi1=rng.vonmises(np.pi, 0.3, 2 * count))


def main() -> None:
    parser = create_parser(__file__, __doc__)
    parser.add_argument("csv", nargs="?")
    options = parser.parse_args()
    events = pd.read_csv(options.csv) if options.csv else make_events()
    mass = rk.OneDimPhaseSpace("M", max(events.M.min(), 3.5), min(events.M.max(), 3.9))
    events = events[mass.inside(events)]

    n_signal, n_background = (
        zfit.Parameter(name, len(events) / 2, 0, 2 * len(events)) for name in ("n_signal", "n_background")
    )
    peak = zfit.pdf.Gauss(
        zfit.Parameter("mean", 3.68, 3.6, 3.75),
        zfit.Parameter("width", 0.03, 0.01, 0.08),
        obs=mass.space,
        extended=n_signal,
    )
    background = zfit.pdf.Chebyshev(mass.space, [zfit.Parameter("slope", 0.0, -1, 1)], extended=n_background)
    model = zfit.pdf.SumPDF([peak, background])
    data = mass.data(events)
    rk.Minuit(tol=1e-6).minimize(zfit.loss.ExtendedUnbinnedNLL(model, data))
    events = events.assign(sweight=compute_sweights(model, data)[n_signal])
    print(f"{len(events)} events, {float(n_signal):.0f} signal, {np.mean(events.sweight < 0):.0%} negative weights")

    figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
    rk.plot.projection(model, data, ax=axes[0, 0])
    for ax, region in zip(axes.flat[1:], REGIONS, strict=True):
        density = rk.RelativeKDE(events, obs=region, weights="sweight", label="signal density")
        p_value = rk.goodness_of_fit(density, events, "sweight", toys=50)
        name = region.obs[0]
        print(f"{name}: {density.effective_events:.0f} effective events, p-value {p_value:.2f}, {density.chosen}")
        edges = np.linspace(*region.region.bounds[name], 31)
        rk.plot.projection(density, events, bins=edges, weights="sweight", ax=ax)
    save_figure(figure, options)


if __name__ == "__main__":
    main()
