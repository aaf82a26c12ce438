"""A search in three categories, from weighted samples to a significance, a limit and the impacts of all errors."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import zfit
from common import create_parser, save_figure

import zfit_relkde as rk

MASS = zfit.Space("m4l", 105, 160, label=r"$m_{4\ell}$ [GeV]")
TEMPLATE_RANGE = zfit.Space("m4l", 95, 175)


def simulate_events(rng: np.random.Generator) -> pd.DataFrame:
    """Return data and two simulated processes, whose weights are luminosity times cross section per event."""
    tables = []
    for channel, resolution in enumerate((1.2, 1.6, 2.0)):
        signal = 125 + rng.normal(0, resolution, 3000) - rng.gamma(0.25, 4, 3000)
        background = 95 + 80 * rng.beta(1.3, 1.2, 800)
        data = np.r_[rng.normal(124.5, resolution, rng.poisson(3)), 95 + 80 * rng.beta(1.3, 1.2, rng.poisson(20))]
        for process, m4l, count in (("higgs", signal, 3), ("zz", background, 20), ("data", data, None)):
            weight = count / len(m4l) * rng.normal(1, 0.2, len(m4l)) if count else 1.0
            tables.append(pd.DataFrame({"process": process, "channel": channel, "m4l": m4l, "weight": weight}))
    return pd.concat(tables)


def main() -> None:
    parser = create_parser(__file__, __doc__)
    parser.add_argument("table", nargs="?", help="a Parquet file with the columns process, channel, m4l and weight")
    options = parser.parse_args()
    table = pd.read_parquet(options.table) if options.table else simulate_events(np.random.default_rng(1))

    mu = zfit.Parameter("mu", 1, 0, 10, label=r"$\mu$")
    nuisances = [zfit.Parameter(name, 0, -5, 5) for name in ("luminosity", "theory", "mass_scale")]
    luminosity, theory, mass_scale = nuisances
    shift = rk.FormulaParameter("shift", "0.4 * mass_scale", [mass_scale])
    common = {luminosity: (1 / 1.04, 1.04)}
    tilt = {theory: ("weight * (0.9 - 0.003 * (m4l - 130))", "weight * (1.1 + 0.003 * (m4l - 130))")}

    models, datasets = [], []
    for channel, events in table.groupby("channel"):
        higgs, others = events.query("process == 'higgs'"), events.query("process not in ('higgs', 'data')")
        peak = rk.RelativeKDE(higgs, obs=TEMPLATE_RANGE, weights="weight", systematics=common, label="signal")
        peak = peak.morph(shift=shift, obs=MASS)
        n_signal = rk.FormulaParameter(f"n_signal_{channel}", "mu * n", {"mu": mu, "n": peak.expected_yield})
        background = rk.RelativeKDE(
            others, obs=MASS, weights="weight", systematics=common | tilt, extended=True, label="background"
        )
        models.append(zfit.pdf.SumPDF([peak.create_extended(n_signal), background], obs=MASS))
        datasets.append(zfit.Data(events.query("process == 'data'")[["m4l"]], obs=MASS))

    constraint = zfit.constraint.GaussianConstraint(nuisances, observation=[0, 0, 0], sigma=[1, 1, 1])
    result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(models, datasets, constraints=constraint))
    effects = rk.template_effects(result)
    limit = rk.compute_upper_limit(result, mu)
    print(f"mu = {effects.params[mu]['value']:.2f} +- {effects.params[mu]['error']:.2f}")
    print(rk.compute_significance(result, mu), limit, effects.impacts.loc["mu"].round(3).to_string(), sep="\n")

    figure, axes = plt.subplots(1, 3, figsize=(15, 5), layout="constrained")
    rk.plot.projection(models, datasets, bins=22, stack=True, band=False, ax=axes[0])
    rk.plot.limit(limit, ax=axes[1])
    rk.plot.impacts(effects, mu, ax=axes[2])
    save_figure(figure, options)


if __name__ == "__main__":
    main()
