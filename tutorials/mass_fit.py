"""A B mass fit with two partially reconstructed backgrounds, whose templates are shifted and smeared in the fit."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import zfit
from common import create_parser, save_figure

import zfit_relkde as rk

FIT_RANGE = zfit.Space("m", 5000, 5700, label=r"$m(D\pi)$ [MeV]")
TEMPLATE_RANGE = zfit.Space("m", 4800, 5900)
TRUE_VALUES = {"shift": 4.0, "smear": 10.0, "n_signal": 1000}


def simulate_lost_pion(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return masses with two peaks, from the spin of a D*."""
    return 5070 + 55 * np.cbrt(rng.uniform(-1, 1, count)) + rng.normal(0, 12, count)


def simulate_lost_photon(count: int, rng: np.random.Generator) -> np.ndarray:
    return 5210 - rng.gamma(2, 70, count) + rng.normal(0, 12, count)


def main() -> None:
    options = create_parser(__file__, __doc__).parse_args()
    rng = np.random.default_rng(1)
    partially_reconstructed = np.r_[simulate_lost_pion(5000, rng), simulate_lost_photon(4000, rng)]
    partially_reconstructed += rng.normal(TRUE_VALUES["shift"], TRUE_VALUES["smear"], 9000)
    signal = rng.normal(5280, 17, TRUE_VALUES["n_signal"])
    combinatorial = 5000 + rng.exponential(500, 2000)
    data = zfit.Data(np.r_[partially_reconstructed, signal, combinatorial], obs=FIT_RANGE)

    shift = zfit.Parameter("shift", 0, -20, 20)
    smear = zfit.Parameter("smear", 5, 0, 30)
    yields = [zfit.Parameter(f"n_{name}", 2000, 0, 20_000) for name in ("signal", "random", "pion", "photon")]
    components = [
        zfit.pdf.Gauss(5280, 17, obs=FIT_RANGE, extended=yields[0], label="signal"),
        zfit.pdf.Exponential(-0.002, obs=FIT_RANGE, extended=yields[1], label="combinatorial"),
    ]
    simulators = {"lost pion": simulate_lost_pion, "lost photon": simulate_lost_photon}
    for (label, simulate), component_yield in zip(simulators.items(), yields[2:], strict=True):
        # The wider range includes the events that the resolution moves into the fit range.
        template = rk.RelativeKDE(simulate(4000, rng), obs=TEMPLATE_RANGE)
        components.append(template.morph(shift, smear=smear, obs=FIT_RANGE, extended=component_yield, label=label))
    model = zfit.pdf.SumPDF(components)

    result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, data))
    print(template.describe(), rk.template_effects(result), f"True: {TRUE_VALUES}", sep="\n")
    figure, ax = plt.subplots(layout="constrained")
    rk.plot.projection(model, data, bins=70, log=True, ax=ax)
    save_figure(figure, options)


if __name__ == "__main__":
    main()
