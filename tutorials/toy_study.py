"""Pulls of a signal fraction from toys that redraw the data and both templates, with and without the correction.

    python tutorials/toy_study.py rings --toys 500

Each sample has 2,000 events, and the true fraction is 0.3.
"""

from __future__ import annotations

import matplotlib.pyplot as plt
import zfit
from common import create_parser, save_figure

import zfit_relkde as rk

EVENT_COUNT = 2000
LINE = rk.OneDimPhaseSpace("x", 0, 1)
PLANE = rk.OneDimPhaseSpace("x", -2.5, 2.5) * rk.OneDimPhaseSpace("y", -2.5, 2.5)
RING = "gaus(sqrt(x^2 + y^2), 1, {})"
STUDIES = {
    "peak": (LINE, "gaus(x, 0.5, 0.05)", "exp(-3 * x)"),
    "rings": (PLANE, RING.format(0.1), RING.format(0.3)),
}


def main() -> None:
    parser = create_parser(__file__, __doc__)
    parser.add_argument("study", nargs="?", choices=STUDIES, default="peak")
    parser.add_argument("--toys", type=int, default=100)
    parser.add_argument("--approximation", choices=("fitted", "flat"), default="fitted")
    options = parser.parse_args()
    region, *formulas = STUDIES[options.study]
    true_pdfs = [rk.FormulaPDF(formula, obs=region) for formula in formulas]
    templates = [rk.RelativeKDE(truth.sample(EVENT_COUNT), approximation=options.approximation) for truth in true_pdfs]
    model = zfit.pdf.SumPDF(templates, zfit.Parameter("fraction", 0.3, 0, 1))
    data = zfit.pdf.SumPDF(true_pdfs, 0.3).sample(EVENT_COUNT)
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, data))

    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for ax, name in zip(axes, ("plain fit", "corrected"), strict=True):
        study = rk.toys(result, options.toys, seed=1, values={"fraction": 0.3}, corrected=name == "corrected")
        print(f"{name}: {study}")
        rk.plot.toys(study, ax=ax).set_title(name)
    save_figure(figure, options)


if __name__ == "__main__":
    main()
