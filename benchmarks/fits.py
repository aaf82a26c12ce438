"""`rk.Minuit` against zfit's on varied fits, with Hesse: python benchmarks/fits.py [--no-zfit] [name ...]

Each time is that of one new loss, after a small fit has warmed up the process.
"""

from __future__ import annotations

import argparse
import functools

import numpy as np
import zfit
from analyses import build_category_loss, fit_with_hesse, time_call
from timing import measure_time_unit

import zfit_relkde as rk


def build_template_loss(dimension: int, event_count: int) -> zfit.loss.BaseLoss:
    """Return a fit of two yields and the shift of a peak, with two templates."""
    rng = np.random.default_rng(0)
    space = rk.CombinedPhaseSpace(*(rk.OneDimPhaseSpace(name, 0, 1) for name in "xyz"[:dimension]))

    def draw_events(signal_count: int, background_count: int) -> tuple[np.ndarray, np.ndarray]:
        return rng.beta(12, 12, (signal_count, dimension)), rng.beta(1, 1.5, (background_count, dimension))

    signal, background = draw_events(5000, 5000)
    yields = [zfit.Parameter(name, event_count / 2, 0, 2 * event_count) for name in ("signal", "background")]
    peak = rk.RelativeKDE(signal, obs=space, bandwidth=0.08)
    shifted = peak.morph({"x": zfit.Parameter("shift", 0, -0.1, 0.1)}, extended=yields[0])
    model = zfit.pdf.SumPDF([shifted, rk.RelativeKDE(background, obs=space, bandwidth=0.3, extended=yields[1])])
    return zfit.loss.ExtendedUnbinnedNLL(
        model, space.data(np.vstack(draw_events(event_count // 3, 2 * event_count // 3)))
    )


def build_peak_loss(channel_count: int, bin_count: int | None = None, has_tail: bool = False) -> zfit.loss.BaseLoss:
    """Return a fit of peaks over exponentials, with a shared mean and four more parameters for each channel."""
    rng = np.random.default_rng(0)
    space = zfit.Space("m", 0, 10)
    mean = zfit.Parameter("mean", 5.1, 4, 6)
    models = []
    datasets = []
    for index in range(channel_count):
        width = zfit.Parameter(f"width_{index}", 0.4, 0.05, 2)
        slope = zfit.Parameter(f"slope_{index}", -0.2, -2, 1)
        yields = [zfit.Parameter(f"{name}_{index}", 2000, 0, 20_000) for name in ("signal", "background")]
        if has_tail:
            peak = zfit.pdf.CrystalBall(mean, width, 2.0, 5.0, obs=space, extended=yields[0])
        else:
            peak = zfit.pdf.Gauss(mean, width, obs=space, extended=yields[0])
        models.append(zfit.pdf.SumPDF([peak, zfit.pdf.Exponential(slope, obs=space, extended=yields[1])]))
        datasets.append(zfit.Data(np.r_[rng.normal(5, 0.3, 1000), rng.exponential(4, 4000)], obs=space))
    if bin_count is None:
        return zfit.loss.ExtendedUnbinnedNLL(models, datasets)
    binned_space = space.with_binning(bin_count)
    return zfit.loss.ExtendedBinnedNLL(
        *([item.to_binned(binned_space) for item in items] for items in (models, datasets))
    )


def build_efficiency_loss() -> zfit.loss.BaseLoss:
    """Return a fit of a resonance's mass, width and strength on a Dalitz plot with an efficiency."""
    rng = np.random.default_rng(0)
    plot = rk.DalitzPhaseSpace(("s", "t"), mother=1.8646, daughters=(0.497, 0.139, 0.139))
    generated = rk.UniformPDF(obs=plot).sample(30_000).to_numpy()
    efficiency = rk.Efficiency(
        generated[rng.random(30_000) < 0.4 + 0.1 * generated[:, 0]], generated, obs=plot, bandwidth=0.5
    )
    params = [zfit.Parameter("a", 8, 0, 30), zfit.Parameter("m", 0.8, 0.7, 0.9), zfit.Parameter("w", 0.05, 0.02, 0.2)]
    model = efficiency.apply(rk.FormulaPDF("1 + a / (1 + ((s - m) / w)^2)", obs=plot, params=params))
    return zfit.loss.UnbinnedNLL(model, model.sample(20_000))


FITS = {
    "2D templates, 55 events": functools.partial(build_template_loss, 2, 55),
    "3D templates, 55 events": functools.partial(build_template_loss, 3, 55),
    "2D templates, 100,000 events": functools.partial(build_template_loss, 2, 100_000),
    "21 categories with constraints": functools.partial(build_category_loss, 0, 7),
    "101 parameters": functools.partial(build_peak_loss, 25),
    "Crystal Ball peaks, 13 parameters": functools.partial(build_peak_loss, 3, has_tail=True),
    "binned, 2 x 100 bins": functools.partial(build_peak_loss, 2, 100),
    "Dalitz plot with an efficiency": build_efficiency_loss,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=FITS)
    parser.add_argument("--no-zfit", action="store_true")
    arguments = parser.parse_args()
    minimizer_classes = [rk.Minuit] if arguments.no_zfit else [rk.Minuit, zfit.minimize.Minuit]
    for minimizer_class in minimizer_classes:
        fit_with_hesse(build_template_loss(1, 100), minimizer_class)
    titles = ["Fit", "`rk.Minuit`", "zfit's"][: 1 + len(minimizer_classes)]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name in arguments.names:
        durations = [
            time_call(fit_with_hesse, FITS[name](), minimizer_class)[1] for minimizer_class in minimizer_classes
        ]
        print(
            " | ".join([f"| {name}", *(f"{seconds / measure_time_unit():.3g}" for seconds in durations)]),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
