"""The kinds of problem that Meerkat's examples show, each compared with the automatic estimate."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import zfit
from common import create_parser, save_figure

import zfit_relkde as rk


def report_estimates(ax: plt.Axes, title: str, truth: rk.Density, estimates: dict[str, rk.Density]) -> None:
    """Print each estimate's RMS error, relative to the mean density, and draw them."""
    region = truth.phase_space
    points = rk.UniformPDF(obs=region).sample(20_000)
    errors = {name: np.std(pdf.pdf(points) - truth.pdf(points)) * region.volume for name, pdf in estimates.items()}
    print(f"{title:28}" + "   ".join(f"{name} {error:.3f}" for name, error in errors.items()))
    if truth.n_obs == 2:
        name, pdf = next(iter(estimates.items()))
        rk.plot.map2d(pdf, ax=ax).set_title(f"{title}: {name}")
        return
    x = np.linspace(*region.region.bounds["x"], 500)
    ax.plot(x, truth.pdf(x), "k", linewidth=2.5, alpha=0.4, label="truth")
    for name, pdf in estimates.items():
        ax.plot(x, pdf.pdf(x), linewidth=1, label=name)
    ax.set(title=title, xlabel="x", ylim=(0, None))
    ax.legend(frameon=False)


def run_1d_examples(axes: np.ndarray) -> None:
    unit_interval = rk.OneDimPhaseSpace("x", 0, 1)
    interval = rk.OneDimPhaseSpace("x", -1, 1)

    truth = rk.FormulaPDF("1 + 3*x^2 + 10*exp(-x^2/0.01)", obs=unit_interval)
    sample = truth.sample(10_000)
    approximation = rk.FormulaPDF("1 + 8*exp(-x^2/0.01)", obs=unit_interval)
    estimates = {
        "flat": rk.RelativeKDE(sample, bandwidth=0.1),
        "shaped": rk.RelativeKDE(sample, bandwidth=0.1, approximation=approximation),
    }
    report_estimates(axes[0], "Edge peak", truth, estimates | {"automatic": rk.RelativeKDE(sample)})

    truth = rk.FormulaPDF("1 + 4*exp(-x^2/0.02)", obs=interval)
    sample = truth.sample(10_000)
    estimates = {"fixed": rk.RelativeKDE(sample, bandwidth=0.1), "adaptive": rk.AdaptiveKDE(sample, bandwidth=0.1)}
    report_estimates(axes[1], "Adaptive kernel", truth, estimates | {"automatic": rk.RelativeKDE(sample)})

    truth = rk.FormulaPDF("1 + 0.8*cos(4*x)", obs=interval)
    sample = rk.UniformPDF(obs=interval).sample(10_000)
    weights = truth.pdf(sample)
    estimates = {
        "fixed": rk.RelativeKDE(sample, weights=weights, bandwidth=0.15),
        "automatic": rk.RelativeKDE(sample, weights=weights),
    }
    report_estimates(axes[2], "Weighted sample", truth, estimates)


def run_2d_examples(axes: np.ndarray) -> None:
    x = rk.OneDimPhaseSpace("x", -1, 1)
    y = rk.OneDimPhaseSpace("y", -1, 1)

    truth = rk.FormulaPDF("(1 + 3*gaus(x, 0, 0.08)) * (1 + 2*gaus(y, 0.3, 0.08)) * (1 + 0.4*x*y)", obs=x * y)
    sample = truth.sample(50_000)
    factorized = rk.FactorisedPDF([rk.RelativeKDE(sample, obs=axis, bandwidth=0.05) for axis in (x, y)])
    estimates = {
        "factorised": rk.RelativeKDE(sample, bandwidth=0.6, approximation=factorized),
        "flat": rk.RelativeKDE(sample, bandwidth=0.08),
    }
    report_estimates(axes[0], "Two bands", truth, estimates | {"automatic": rk.RelativeKDE(sample)})

    truth = rk.FormulaPDF("1 - 0.8*(x^2 + y^2)", obs=rk.ParametricPhaseSpace(x, "y", "-sqrt(1 - x^2)", "sqrt(1 - x^2)"))
    sample = truth.sample(50_000)
    report_estimates(
        axes[1], "Disc", truth, {"fixed": rk.RelativeKDE(sample, bandwidth=0.2), "automatic": rk.RelativeKDE(sample)}
    )

    truth = rk.FormulaPDF("1 + 0.5*x - 0.6*y^2 + 0.3*x*y^2", obs=zfit.Space("x", -0.5, 1) * y.space)
    sample = truth.sample(50_000)
    report_estimates(
        axes[2],
        "Polynomial",
        truth,
        {"degree 3": rk.PolynomialPDF(sample, degree=3), "automatic": rk.RelativeKDE(sample)},
    )


def run_dalitz_example(axes: np.ndarray) -> None:
    dalitz = rk.DalitzPhaseSpace(("m2ab", "m2bc"), mother=1.8646, daughters=(0.497, 0.139, 0.139))
    truth = rk.FormulaPDF("sqrt(1 - 0.1*(m2ab - 1.3)^4) * (1 + 2*exp(-m2bc))", obs=dalitz)
    passed = truth.sample(25_000)
    efficiencies = {"automatic": rk.Efficiency(passed), "fixed": rk.Efficiency(passed, bandwidth=0.4)}
    report_estimates(
        axes[0], "Dalitz efficiency", truth, {name: efficiency.density for name, efficiency in efficiencies.items()}
    )
    rk.plot.slices(efficiencies["automatic"], "m2ab", {"m2bc": [0.3, 0.8, 1.4]}, ax=axes[1])
    rk.plot.projection(efficiencies["automatic"], obs="m2bc", ax=axes[2])


def main() -> None:
    options = create_parser(__file__, __doc__).parse_args()
    figure, axes = plt.subplots(3, 3, figsize=(14, 11), layout="constrained")
    for run_examples, row in zip((run_1d_examples, run_2d_examples, run_dalitz_example), axes, strict=True):
        run_examples(row)
    save_figure(figure, options)


if __name__ == "__main__":
    main()
