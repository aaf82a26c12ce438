"""Times against peers, as ratios within this run: python benchmarks/speed.py [part of a row's name ...]

A unit is the best of five timings of a 200 x 200 `np.histogram2d` of 10^6 points. Meerkat 1.1.0 cannot be installed
from a registry, so its times are stated in units. The other peers are timed live.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import zfit
from cases import CASES
from regions import get_phase_space
from scipy.stats import gaussian_kde
from timing import Workload, measure_seconds, measure_time_unit

import zfit_relkde as rk

DALITZ_CASE = "dalitz_efficiency"
OPTIONS_3D = {"bins": 50, "bandwidth": (0.3, 0.3, 0.9)}
OPTIONS_5D = {"bins": (20, 20, 12, 12, 12), "bandwidth": np.ptp(CASES["efficiency_5d"].box, axis=1) / 4}


@cache
def get_events(case_name: str, count: int) -> np.ndarray:
    return CASES[case_name].sample(0, count + 1000)[0]


def create_sample_source(points: np.ndarray) -> Callable[[], np.ndarray]:
    """Return a function that returns another slice of `points`, of another size, on each call, to defeat caches."""
    call_counter = itertools.count(1)

    def get_next_sample() -> np.ndarray:
        offset = 7 * next(call_counter)
        return points[offset : offset - 1000 + offset % 13]

    return get_next_sample


def build_and_evaluate(estimator: Any, points: np.ndarray, **options: Any) -> np.ndarray:
    return estimator(points, **options).pdf(points[:1]).numpy()


def prepare_build(estimator: Any, case_name: str, count: int, **options: Any) -> Workload:
    region = get_phase_space(case_name)
    next_sample = create_sample_source(get_events(case_name, count))
    return lambda: build_and_evaluate(estimator, next_sample(), obs=region, **options)


@cache
def get_box_events(dimensions: int) -> np.ndarray:
    return np.random.default_rng(0).beta(2, 3, (10**7 + 1000, dimensions))


def prepare_box_build(dimensions: int, bins: int) -> Workload:
    region = zfit.Space(list("xy"[:dimensions]), lower=[0] * dimensions, upper=[1] * dimensions)
    next_sample = create_sample_source(get_box_events(dimensions))
    return lambda: build_and_evaluate(rk.RelativeKDE, next_sample(), obs=region, bins=bins, bandwidth=0.1)


def prepare_kdepy(dimensions: int, bins: int) -> Workload:
    from KDEpy import FFTKDE

    next_sample = create_sample_source(get_box_events(dimensions))
    return lambda: FFTKDE(kernel="epa", bw=0.1 / 5**0.5).fit(next_sample()).evaluate(bins)


def prepare_evaluation(case_name: str, **options: Any) -> Workload:
    region = get_phase_space(case_name)
    points = get_events(case_name, 10**6)
    pdf = rk.RelativeKDE(points, obs=region, **options)
    data = region.data(points[: 10**6])
    return lambda: pdf.pdf(data).numpy()


def prepare_dalitz_sampling() -> Workload:
    pdf = rk.RelativeKDE(get_events(DALITZ_CASE, 10**6), obs=get_phase_space(DALITZ_CASE), bins=200, bandwidth=0.2)
    return lambda: pdf.sample(10**6).to_numpy()


def prepare_unbinned(estimator: Any, **options: Any) -> Workload:
    """Return a workload that builds `estimator` and evaluates it at 20,000 other points."""
    points = get_events("disc", 40_000)[-20_000:]
    next_sample = create_sample_source(get_events("disc", 20_000))
    region = zfit.Space(("x", "y"), lower=(-1, -1), upper=(1, 1))
    if estimator is gaussian_kde:
        return lambda: gaussian_kde(next_sample().T)(points.T)
    return lambda: estimator(next_sample(), obs=region, **options).pdf(points).numpy()


def prepare_nll_call(loss: Any) -> Workload:
    """Return a workload that changes one parameter and evaluates `loss`, as a minimizer does."""
    param = next(iter(loss.get_params()))
    steps = itertools.count()

    def evaluate_loss() -> float:
        param.set_value(0.5 + 1e-6 * next(steps))
        return loss.value(full=False).numpy()

    return evaluate_loss


def prepare_template_nll(use_template: bool) -> Workload:
    space = zfit.Space("x", 0, 1)
    x = np.random.default_rng(0).beta(1, 2, 200_000)
    background = rk.RelativeKDE(x[100_000:], obs=space) if use_template else zfit.pdf.Exponential(-2, obs=space)
    peak = zfit.pdf.Gauss(zfit.Parameter("mean", 0.5), zfit.Parameter("width", 0.1), obs=space)
    model = zfit.pdf.SumPDF([peak, background], zfit.Parameter("fraction", 0.3))
    return prepare_nll_call(zfit.loss.UnbinnedNLL(model, zfit.Data(x[:100_000], obs=space)))


class Resonances(zfit.pdf.ZPDF):
    _N_OBS = 2
    _PARAMS = ("size",)

    @zfit.supports()
    def _unnormalized_pdf(self, x: zfit.Data, params: Any) -> Any:
        s, t = x.unstack_x()
        return 0.1 + 1 / (1 + ((s - 0.796) / 0.045) ** 2) + params["size"] / (1 + ((t - 0.6) / 0.115) ** 2)


class MaskedEfficiency(zfit.pdf.ZPDF):
    """An efficiency formula on the box, zero outside the plot: the cheapest factor that stock zfit could be given."""

    _N_OBS = 2
    _PARAMS = ()

    @zfit.supports()
    def _unnormalized_pdf(self, x: zfit.Data, params: Any) -> Any:
        return zfit.z.numpy.where(get_phase_space(DALITZ_CASE).inside(x.value()), 1 + 0.1 * x["m2ab"] * x["m2bc"], 0.0)


def prepare_efficiency_nll(use_efficiency: bool) -> Workload:
    region = get_phase_space(DALITZ_CASE)
    points = get_events(DALITZ_CASE, 25_000)
    model = Resonances(obs=region.box, size=zfit.Parameter("size", 0.5))
    if use_efficiency:
        return prepare_nll_call(
            zfit.loss.UnbinnedNLL(rk.Efficiency(points, obs=region).apply(model), region.data(points[: 10**4]))
        )
    product = zfit.pdf.ProductPDF([MaskedEfficiency(obs=region.box), model])
    return prepare_nll_call(zfit.loss.UnbinnedNLL(product, zfit.Data(points[: 10**4], obs=region.box)))


@dataclass(frozen=True)
class Benchmark:
    name: str
    prepare: Callable[[], Workload]
    peer: float | Callable[[], Workload]
    """Meerkat's time in units, or a function that prepares the workload of an installed peer."""
    target: float
    peer_name: str = "Meerkat"
    repeats: int = 6


prepare_relative = partial(prepare_build, rk.RelativeKDE)
prepare_adaptive = partial(prepare_build, rk.AdaptiveKDE)
prepare_scipy = partial(prepare_unbinned, gaussian_kde)
BENCHMARKS = [
    Benchmark(
        "build Dalitz, 25,000 events", partial(prepare_relative, DALITZ_CASE, 25_000, bins=200, bandwidth=0.4), 20, 60
    ),
    Benchmark(
        "build Dalitz, 10^6 events", partial(prepare_relative, DALITZ_CASE, 10**6, bins=200, bandwidth=0.2), 84, 200
    ),
    Benchmark(
        "build 2D box, 10^7 events", partial(prepare_box_build, 2, 200), partial(prepare_kdepy, 2, 200), 2, "KDEpy"
    ),
    Benchmark(
        "build 1D, 10^7 events", partial(prepare_box_build, 1, 1024), partial(prepare_kdepy, 1, 1024), 1, "KDEpy"
    ),
    Benchmark("build 3D, 10^5 events", partial(prepare_relative, "angular_3d", 10**5, **OPTIONS_3D), 49, 40),
    Benchmark("build 5D, 10^6 events", partial(prepare_relative, "efficiency_5d", 10**6, **OPTIONS_5D), 1600, 150),
    Benchmark(
        "adaptive Dalitz, 10^6 events", partial(prepare_adaptive, DALITZ_CASE, 10**6, bins=200, bandwidth=0.2), 173, 50
    ),
    Benchmark("adaptive 3D, 10^5 events", partial(prepare_adaptive, "angular_3d", 10**5, **OPTIONS_3D), 99, 20),
    Benchmark("pdf Dalitz, 10^6 points", partial(prepare_evaluation, DALITZ_CASE, bins=200, bandwidth=0.2), 1.9, 5),
    Benchmark("pdf 5D, 10^6 points", partial(prepare_evaluation, "efficiency_5d", **OPTIONS_5D), 46, 15),
    Benchmark("sample Dalitz, 10^6 events", prepare_dalitz_sampling, 5.5, 2),
    Benchmark(
        "exact 2D, 20,000 x 20,000",
        partial(prepare_unbinned, rk.ExactKDE, bandwidth="static"),
        prepare_scipy,
        2,
        "SciPy",
        4,
    ),
    Benchmark("GEM 2D, 20,000 x 20,000", partial(prepare_unbinned, rk.GEM), prepare_scipy, 2, "SciPy", 4),
    Benchmark(
        "NLL, Gaussian + fixed shape",
        partial(prepare_template_nll, True),
        partial(prepare_template_nll, False),
        1 / 1.5,
        "zfit Exponential",
        100,
    ),
    Benchmark(
        "NLL, efficiency x model",
        partial(prepare_efficiency_nll, True),
        partial(prepare_efficiency_nll, False),
        100,
        "zfit ProductPDF",
        8,
    ),
]


def main(filters: list[str]) -> None:
    zfit.settings.set_verbosity(-1)  # its numeric integral reports its error at every call
    print(f"1 unit = {measure_time_unit():.3f} s\n")
    print("| Work | First call, s | Warm, units | Peer | Times faster | Target |\n|---|---|---|---|---|---|")
    for benchmark in BENCHMARKS:
        if filters and not any(text in benchmark.name for text in filters):
            continue
        first_seconds, *warm_seconds = measure_seconds(benchmark.prepare(), benchmark.repeats)
        if callable(benchmark.peer):
            peer_seconds = min(measure_seconds(benchmark.peer(), benchmark.repeats // 2))
        else:
            peer_seconds = benchmark.peer * measure_time_unit()
        ratio = peer_seconds / min(warm_seconds)
        target_cell = f"{benchmark.target:.3g}" + ("" if ratio >= benchmark.target else " (missed)")
        warm_units = min(warm_seconds) / measure_time_unit()
        print(
            f"| {benchmark.name} | {first_seconds:.2f} | {warm_units:.2f} "
            f"| {benchmark.peer_name} | {ratio:.3g} | {target_cell} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
