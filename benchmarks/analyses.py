"""The time of whole analyses: python benchmarks/analyses.py [--root-python PATH] [name ...]

RooFit is timed in the same run if PATH is an interpreter that can import ROOT. Each time is that of a new loss,
with the default's templates, in a warm process.
"""

from __future__ import annotations

import argparse
import json
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import mass_fit
import numpy as np
import zfit
from pulls import build_search_toy
from timing import measure_seconds, measure_time_unit

import zfit_relkde as rk

type Row = tuple[str, float, str | None]
"""The work, its duration in seconds, and the name of its counterpart in RooFit."""

TOY_COUNT = 50
REPEATS = 3


def build_simultaneous_loss(seed: int, factor: int = 1) -> zfit.loss.BaseLoss:
    fit_range, template_range = (zfit.Space("m", *limits) for limits in (mass_fit.FIT_RANGE, mass_fit.TEMPLATE_RANGE))
    shift = zfit.Parameter("shift", 0, -20, 20)
    smear = zfit.Parameter("smear", 8, 0, 30)
    mean = zfit.Parameter("mean", 5280, 5250, 5310)
    width = zfit.Parameter("width", 17, 5, 40)
    models = []
    data = []
    for i, (samples, events) in enumerate(mass_fit.draw_simultaneous_samples(seed)):
        pdfs = [
            rk.RelativeKDE(sample, obs=template_range).morph(shift, smear=smear, obs=fit_range) for sample in samples
        ]
        slope = zfit.Parameter(f"slope_{i}", -0.002, -0.01, 0.01, stepsize=1e-4)
        pdfs += [zfit.pdf.Gauss(mean, width, obs=fit_range), zfit.pdf.Exponential(slope, obs=fit_range)]
        yields = [zfit.Parameter(f"n_{i}_{k}", 2000 * factor, 0, 20_000 * factor) for k in range(len(pdfs))]
        models.append(zfit.pdf.SumPDF([pdf.create_extended(n) for pdf, n in zip(pdfs, yields, strict=True)]))
        data.append(zfit.Data(mass_fit.enlarge_sample(events, factor) if factor > 1 else events, obs=fit_range))
    return zfit.loss.ExtendedUnbinnedNLL(models, data)


def build_category_loss(seed: int, copy_count: int = 1) -> zfit.loss.BaseLoss:
    fit_range = zfit.Space("m", *mass_fit.CATEGORY_RANGE)
    template_range = zfit.Space("m", *mass_fit.CATEGORY_TEMPLATE_RANGE)
    strength = zfit.Parameter("strength", 1, 0, 10)
    shift = zfit.Parameter("shift", 0, -3, 3)
    nominal_signal, nominal_background = map(np.float64, mass_fit.CATEGORY_YIELDS)
    categories = [category for copy in range(copy_count) for category in mass_fit.draw_category_samples(seed + copy)]
    models = []
    constraints = []
    for i, (signal, background, _) in enumerate(categories):
        theta = zfit.Parameter(f"theta_{i}", 0, -5, 5)
        signal_yield = zfit.ComposedParameter(f"s_{i}", lambda value: nominal_signal * value, params=[strength])
        background_yield = zfit.ComposedParameter(
            f"b_{i}", lambda value: nominal_background * np.float64(1.1) ** value, params=[theta]
        )
        peak = rk.RelativeKDE(signal[0], obs=template_range, weights=signal[1])
        continuum = rk.RelativeKDE(background[0], obs=fit_range, weights=background[1], extended=background_yield)
        models.append(zfit.pdf.SumPDF([peak.morph(shift, obs=fit_range, extended=signal_yield), continuum]))
        constraints.append(zfit.constraint.GaussianConstraint(theta, observation=0.0, sigma=1.0))
    data = [zfit.Data(events, obs=fit_range) for *_, events in categories]
    return zfit.loss.ExtendedUnbinnedNLL(models, data, constraints=constraints)


def time_call[T](function: Callable[..., T], *arguments: object, **options: object) -> tuple[T, float]:
    results = []
    (seconds,) = measure_seconds(lambda: results.append(function(*arguments, **options)), 1)
    return results[0], seconds


def fit_with_hesse(loss: zfit.loss.BaseLoss, minimizer_class: type = rk.Minuit) -> zfit.result.FitResult:
    result = minimizer_class().minimize(loss)
    result.hesse()
    assert result.valid
    return result


def time_fit(build_loss: Callable[[], zfit.loss.BaseLoss]) -> tuple[zfit.result.FitResult, float]:
    """Return the last of a few fits of new losses, and the shortest time."""
    fits = [time_call(fit_with_hesse, build_loss()) for _ in range(REPEATS)]
    return fits[-1][0], min(seconds for _, seconds in fits)


def time_toys(name: str, result: zfit.result.FitResult, roofit_name: str | None = None) -> Iterator[Row]:
    for corrected in (False, True):
        _, seconds = time_call(rk.toys, result, TOY_COUNT, seed=1, corrected=corrected)
        description = f"`{name}`: one {'corrected' if corrected else 'plain'} toy of {TOY_COUNT}"
        yield description, seconds / TOY_COUNT, None if corrected else roofit_name


def time_simultaneous() -> Iterator[Row]:
    result, seconds = time_fit(lambda: build_simultaneous_loss(0))
    yield "`simultaneous`: fit and Hesse", seconds, "simultaneous"
    yield "its Minos, all 16 parameters", time_call(result.errors)[1], None
    yield "its `template_effects`", time_call(rk.template_effects, result)[1], None
    yield "its `profiled`", time_call(rk.profiled, result)[1], None
    yield "the fit with 50 times the events", time_fit(lambda: build_simultaneous_loss(0, 50))[1], "simultaneous x 50"


def time_zfit_minuit() -> Iterator[Row]:
    _, seconds = time_call(fit_with_hesse, build_simultaneous_loss(0), zfit.minimize.Minuit)
    yield "`simultaneous` with zfit's `Minuit`", seconds, "simultaneous"


def time_search() -> Iterator[Row]:
    yield from time_toys("search", rk.Minuit().minimize(build_search_toy(0)[0]), "search toy")


def time_categories() -> Iterator[Row]:
    result, seconds = time_fit(lambda: build_category_loss(0))
    yield "`categories`: fit and Hesse", seconds, "categories"
    yield "its `template_effects`", time_call(rk.template_effects, result)[1], None
    yield "its `profiled`, with the fit", time_call(lambda: rk.Minuit().minimize(rk.profiled(result)))[1], None
    yield from time_toys("categories", result)


def time_category_limit() -> Iterator[Row]:
    durations = []
    for _ in range(REPEATS):
        loss = build_category_loss(0)
        (shift,) = (param for param in loss.get_params() if param.name == "shift")
        shift.floating = False
        limit, seconds = time_call(rk.compute_upper_limit, rk.Minuit().minimize(loss), "strength")
        durations.append(seconds)
    yield f"`categories` with a fixed shift: {limit}", min(durations), "categories limit"


def main() -> None:
    analyses = {
        "simultaneous": time_simultaneous,
        "zfit": time_zfit_minuit,
        "search": time_search,
        "categories": time_categories,
        "limit": time_category_limit,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=analyses)
    parser.add_argument("--root-python")
    arguments = parser.parse_args()
    roofit_seconds = {}
    if arguments.root_python:
        output = subprocess.check_output([arguments.root_python, Path(__file__).with_name("roofit.py")], text=True)
        roofit_seconds = json.loads(output.splitlines()[-1])
    unit = measure_time_unit()
    print(f"| Work | Units of {unit:.2f} s | RooFit |\n|---|---|---|")
    for name in arguments.names:
        for description, seconds, roofit_name in analyses[name]():
            roofit_cell = f"{roofit_seconds[roofit_name] / unit:.3g}" if roofit_name in roofit_seconds else ""
            print(f"| {description} | {seconds / unit:.3g} | {roofit_cell} |", flush=True)


if __name__ == "__main__":
    main()
