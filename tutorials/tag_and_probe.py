"""Tag and probe: the efficiencies of a loose and a tight selection from an sWeighted sample. It needs hepstats."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import zfit
from common import create_parser, save_figure
from hepstats.splot import compute_sweights
from scipy.special import expit

import zfit_relkde as rk

MASS = rk.OneDimPhaseSpace("mass", 2.9, 3.3)
PT = rk.OneDimPhaseSpace("pt", 1, 20, transform="log")
TIGHT_FRACTION = 0.9  # of the signal probes that pass the loose selection


def compute_true_efficiency(pt: np.ndarray) -> np.ndarray:
    """Return the signal's efficiency for the loose selection: a turn-on curve with a plateau at 0.95."""
    return 0.95 * expit(2 * (pt - 3))


def generate_probes(signal_count: int, background_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return probes and their selection flags. Background probes are softer, and pass less often."""
    signal = pd.DataFrame({"mass": rng.normal(3.097, 0.03, signal_count), "pt": rng.lognormal(1.6, 0.6, signal_count)})
    signal["efficiency"] = compute_true_efficiency(signal.pt)
    background = pd.DataFrame(
        {"mass": rng.uniform(2.9, 3.3, background_count), "pt": rng.lognormal(1.1, 0.7, background_count)}
    )
    background["efficiency"] = 0.2
    probes = pd.concat([signal, background], ignore_index=True)
    probes["loose"] = rng.random(len(probes)) < probes.pop("efficiency")
    probes["tight"] = probes.loose & (rng.random(len(probes)) < TIGHT_FRACTION)
    return probes[MASS.inside(probes)]


def fit_sweights(probes: pd.DataFrame) -> np.ndarray:
    """Return the signal's sWeights from one mass fit to all probes, passed or not."""
    signal_yield = zfit.Parameter("n_signal", len(probes) / 2, 0, 2 * len(probes))
    background_yield = zfit.Parameter("n_background", len(probes) / 2, 0, 2 * len(probes))
    mean = zfit.Parameter("mean", 3.1, 3.0, 3.2)
    width = zfit.Parameter("width", 0.04, 0.01, 0.08)
    signal = zfit.pdf.Gauss(mean, width, obs=MASS.space, extended=signal_yield)
    background = zfit.pdf.Chebyshev(MASS.space, [zfit.Parameter("slope", 0.0, -1, 1)], extended=background_yield)
    model = zfit.pdf.SumPDF([signal, background])
    data = MASS.data(probes)
    rk.Minuit(tol=1e-6).minimize(zfit.loss.ExtendedUnbinnedNLL(model, data))
    return np.asarray(compute_sweights(model, data)[signal_yield])


def main() -> None:
    options = create_parser(__file__, __doc__).parse_args()
    probes = generate_probes(20_000, 30_000, np.random.default_rng(1))
    probes = probes.assign(sweight=fit_sweights(probes))

    # The sWeights subtract the background from both the passed and all probes.
    loose, tight = (
        rk.Efficiency(probes, probes, cut=cut, weights="sweight", generated_weights="sweight", obs=PT)
        for cut in ("loose", "tight")
    )

    pt = np.geomspace(1.5, 18, 100)
    true_values = compute_true_efficiency(pt)
    figure, axes = plt.subplots(2, sharex=True, layout="constrained")
    curves = {"loose": (loose, true_values), "tight / loose": (tight / loose, np.full(len(pt), TIGHT_FRACTION))}
    for ax, (name, (efficiency, expected)) in zip(axes, curves.items(), strict=True):
        values = efficiency(pt)
        errors = efficiency.uncertainty(pt)  # for the ratio, with the correlation of the two selections
        print(f"{name}: median deviation {np.median(abs(values - expected)):.4f}, median band {np.median(errors):.4f}")
        ax.fill_between(pt, values - errors, values + errors, alpha=0.3)
        ax.plot(pt, values, label="estimate")
        ax.plot(pt, expected, "k--", label="truth")
        ax.set(xscale="log", ylabel=name)
    axes[0].legend(frameon=False)
    axes[1].set(xlabel="probe pt", ylim=(0.7, 1.1))
    save_figure(figure, options)


if __name__ == "__main__":
    main()
