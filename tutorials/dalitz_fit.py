"""A fit of D0 -> KS pi+ pi- with a background shape from the mass sidebands.

    python tutorials/dalitz_fit.py

Given a ROOT tree, it estimates and draws that tree's density instead:

    python tutorials/dalitz_fit.py toy.root:genResults --branches m13Sq m23Sq --pairs ac bc \\
        --masses 5.27934 0.493677 0.493677 0.493677 --symmetric fold
"""

from __future__ import annotations

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import zfit
from common import create_parser, save_figure

import zfit_relkde as rk

K_STAR = "1 / (1 + ((m2ab - 0.892^2) / (0.892 * 0.050))^2)"
RHO = "1 / (1 + ((m2bc - 0.775^2) / (0.775 * 0.149))^2)"
SIGNAL = f"0.05 + 6 * {K_STAR} * (m2bc - 0.9)^2 + {RHO} * (m2ab - 1.5)^2"
BACKGROUND = f"exp(-0.5 * m2ab) * (1 + m2bc) + 0.8 * {K_STAR}"
SIGNAL_WINDOW = (1.84, 1.89)


def make_events(dalitz: rk.DalitzPhaseSpace) -> pd.DataFrame:
    """Return signal events under a mass peak, and background events that are uniform in the mass."""
    rng = np.random.default_rng(1)
    signal = rk.FormulaPDF(SIGNAL, obs=dalitz)
    background = rk.FormulaPDF(BACKGROUND, obs=dalitz)
    signal_events = signal.sample(6_000).to_pandas().assign(mass=rng.normal(1.865, 0.007, 6_000), is_signal=True)
    background_events = (
        background.sample(32_000).to_pandas().assign(mass=rng.uniform(1.665, 2.065, 32_000), is_signal=False)
    )
    return pd.concat([signal_events, background_events])


def fit_toy() -> plt.Figure:
    dalitz = rk.DalitzPhaseSpace(("m2ab", "m2bc"), mother=1.8646, daughters=(0.497, 0.139, 0.139))
    events = make_events(dalitz)
    in_window = events[events.mass.between(*SIGNAL_WINDOW)]

    n_signal = zfit.Parameter("n_signal", 5000, 0, 20_000)
    n_background = zfit.Parameter("n_background", 5000, 0, 20_000)
    background = rk.RelativeKDE(
        events, obs=dalitz, cut="mass < 1.83 || mass > 1.90", extended=n_background, label="background"
    )
    signal = rk.FormulaPDF(SIGNAL, obs=dalitz, extended=n_signal, label="signal")
    model = zfit.pdf.SumPDF([signal, background])
    data = dalitz.data(in_window)
    result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, data))
    errors = result.hesse()
    effects = rk.template_effects(result, background)

    print(background)
    print(f"{'':14}{'plain fit':>14}{'corrected':>14}{'true':>8}")
    for param, true_yield in [(n_signal, in_window.is_signal.sum()), (n_background, (~in_window.is_signal).sum())]:
        plain = f"{float(param):.0f} +- {errors[param]['error']:.0f}"
        corrected = "{value:.0f} +- {error:.0f}".format(**effects.params[param])
        print(f"{param.name:14}{plain:>14}{corrected:>14}{true_yield:8}")
    return plot_fit(background, "Background, from the sidebands", model, data)


def plot_fit(
    density: rk.Density, title: str, model: zfit.pdf.BasePDF, data: zfit.Data, log: bool = False
) -> plt.Figure:
    figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    rk.plot.map2d(density, ax=axes[0], log=log).set_title(title)
    for ax, name in zip(axes[1:], density.obs, strict=True):
        rk.plot.projection(model, data, name, band=False, ax=ax)
    return figure


def estimate_from_file(options: argparse.Namespace) -> plt.Figure:
    mother, *daughters = options.masses
    dalitz = rk.DalitzPhaseSpace(
        options.branches, mother=mother, daughters=daughters, pairs=options.pairs, symmetric=options.symmetric
    )
    data = dalitz.data(options.tree, options.weights)
    density = rk.RelativeKDE(data, obs=dalitz)
    print(density)
    return plot_fit(density, "Estimated density", density, data, log=True)


def main() -> None:
    parser = create_parser(__file__, __doc__)
    parser.add_argument("tree", nargs="?", help="file.root:tree")
    parser.add_argument("--branches", nargs=2, help="the two squared masses")
    parser.add_argument("--masses", nargs=4, type=float, metavar=("MOTHER", "A", "B", "C"))
    parser.add_argument("--pairs", nargs=2, default=("ab", "bc"), help="the daughters behind each branch")
    parser.add_argument("--symmetric", choices=("fold", "mirror"))
    parser.add_argument("--weights", help="a branch of weights")
    options = parser.parse_args()
    if options.tree and not (options.branches and options.masses):
        parser.error("a tree needs --branches and --masses")
    try:
        figure = estimate_from_file(options) if options.tree else fit_toy()
    except (ValueError, OSError) as error:
        parser.exit(1, f"{error}\n")
    save_figure(figure, options)


if __name__ == "__main__":
    main()
