"""First and warm time of each public call, by dimension and sample size: python benchmarks/calls.py [filter ...]

A row runs if its "call/case" holds every filter. Each call gets another number of events, so that
recompiling shows. A slow call is timed only once. The whole table takes most of an hour.
"""

from __future__ import annotations

import itertools
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import zfit
from timing import measure_seconds

import zfit_relkde as rk

DALITZ = rk.DalitzPhaseSpace(("x", "y"), mother=3.1, daughters=(0.14, 0.55, 0.14))
ANGLES = zfit.Space("a", -1, 1) * zfit.Space("b", -1, 1) * zfit.Space("c", 0, 3)
REGIONS = {
    "1D": rk.OneDimPhaseSpace("x", 0.5, 8.7),
    "Dalitz": DALITZ,
    "3D": DALITZ * zfit.Space("a", -1, 1),
    "5D": DALITZ * ANGLES,
}
SIZES = (10**2, 10**4, 10**6)
SLOW_SECONDS = 15


class Fixture:
    """The sample, densities and fit that the timed calls share, for one `region` and sample `size`."""

    def __init__(self, region: rk.PhaseSpace, size: int, directory: str) -> None:
        self.region = region
        self.size = size
        self.path = Path(directory) / "map.rkde"
        self._call_counter = itertools.count()
        self._points = rk.FormulaPDF("exp(-x / 3) + gaus(x, 4, 0.7)", obs=region).sample(size + 20).to_numpy()
        self.bandwidths = [axis.length / (4 if len(region.obs) > 2 else 12) for axis in region.region.axes]

    def get_events(self) -> np.ndarray:
        """Return a sample of another size on each call, so that recompilation shows in the timing."""
        return self._points[next(self._call_counter) % 20 :]

    def build(self, estimator: type, **options: object) -> None:
        estimator(self.get_events(), obs=self.region, **options).pdf(self._points[:1])

    @cached_property
    def pdf(self) -> rk.RelativeKDE:
        return rk.RelativeKDE(self._points, obs=self.region, bandwidth=self.bandwidths)

    @cached_property
    def model(self) -> zfit.pdf.SumPDF:
        return zfit.pdf.SumPDF([self.pdf, rk.UniformPDF(obs=self.region)], zfit.Parameter("f", 0.8, 0, 1))

    @cached_property
    def _model_points(self) -> np.ndarray:
        return self.model.sample(len(self._points)).to_numpy()

    def build_loss(self) -> zfit.loss.UnbinnedNLL:
        return zfit.loss.UnbinnedNLL(self.model, self.region.data(self._model_points[: len(self.get_events())]))

    @cached_property
    def toy_loss(self) -> zfit.loss.UnbinnedNLL:
        return zfit.loss.UnbinnedNLL(self.model, self.model.create_sampler(self.size))

    def integrate(self) -> object:
        upper = 3 + len(self.get_events()) % 20 / 10
        if self.pdf.n_obs == 1:
            return self.pdf.integrate((1, upper))
        return self.pdf.integrate(zfit.Space("x", 1, upper) * self.region.box.with_obs(self.region.obs[1:]))

    def fit_toy(self) -> None:
        self.toy_loss.data[0].resample(n=len(self.get_events()))
        zfit.minimize.Minuit().minimize(self.toy_loss)

    @cached_property
    def result(self) -> zfit.result.FitResult:
        return zfit.minimize.Minuit().minimize(self.build_loss())

    @cached_property
    def wider_pdf(self) -> rk.RelativeKDE:
        return self.pdf.with_bandwidth(2)

    @cached_property
    def efficiency(self) -> rk.Efficiency:
        return rk.Efficiency(self._points[::2], self._points, obs=self.region, bandwidth=self.bandwidths)

    @cached_property
    def saved_path(self) -> Path:
        path = self.path.with_name("stored.rkde")
        rk.save(self.pdf, path)
        return path


CALLS: dict[str, Callable[[Fixture], object]] = {
    "build, given width": lambda fixture: fixture.build(rk.RelativeKDE, bandwidth=fixture.bandwidths),
    "build, automatic": lambda fixture: fixture.build(rk.RelativeKDE),
    "build AdaptiveKDE": lambda fixture: fixture.build(rk.AdaptiveKDE, bandwidth=fixture.bandwidths),
    "build ExactKDE": lambda fixture: fixture.build(rk.ExactKDE, bandwidth=fixture.bandwidths),
    **{
        f"build {estimator.__name__}": lambda fixture, estimator=estimator: fixture.build(estimator)
        for estimator in (
            rk.GEM,
            rk.PolynomialPDF,
            rk.GaussianMixturePDF,
            rk.NeuralPDF,
            rk.ClassifierPDF,
            rk.NearestNeighbourPDF,
        )
    },
    "build Efficiency": lambda fixture: rk.Efficiency(
        fixture.get_events()[::2], fixture.get_events(), obs=fixture.region, bandwidth=fixture.bandwidths
    ),
    "build Ratio": lambda fixture: rk.Ratio(
        fixture.get_events()[::2], fixture.get_events()[1::2], obs=fixture.region, bandwidth=fixture.bandwidths
    ),
    "apply": lambda fixture: fixture.efficiency.apply(rk.FormulaPDF("1 + x", obs=fixture.region)).pdf(
        fixture.get_events()
    ),
    "morph": lambda fixture: fixture.pdf.morph(shift={"x": 0.1}, smear={"x": 0.1}).pdf(fixture.get_events()),
    "interpolate": lambda fixture: rk.interpolate(0.3, {0: fixture.pdf, 1: fixture.wider_pdf}, method="vertical").pdf(
        fixture.get_events()
    ),
    "cdf": lambda fixture: fixture.pdf.cdf(fixture.get_events(), obs="x"),
    "transport": lambda fixture: rk.transport(fixture.get_events(), fixture.pdf, fixture.wider_pdf, obs="x"),
    "pdf": lambda fixture: fixture.pdf.pdf(fixture.get_events()),
    "integrate": Fixture.integrate,
    "sample": lambda fixture: fixture.pdf.sample(len(fixture.get_events())),
    "projection": lambda fixture: rk.to_hist(fixture.pdf, "x"),
    "NLL and gradient": lambda fixture: fixture.result.loss.value_gradient(numgrad=False),
    "fit": lambda fixture: zfit.minimize.Minuit().minimize(fixture.build_loss()),
    "toy": Fixture.fit_toy,
    "template_effects": lambda fixture: rk.template_effects(fixture.result),
    "profiled": lambda fixture: rk.profiled(fixture.result),
    "toys, three": lambda fixture: rk.toys(fixture.result, 3, corrected=False),
    "goodness_of_fit": lambda fixture: rk.goodness_of_fit(fixture.model, fixture.result.loss.data[0], toys=20),
    "uncertainty": lambda fixture: fixture.pdf.uncertainty(fixture.get_events()),
    "plot": lambda fixture: plt.close(rk.plot.projection(fixture.pdf, fixture.get_events()).figure),
    "save": lambda fixture: rk.save(fixture.pdf, fixture.path),
    "load": lambda fixture: rk.load(fixture.saved_path),
    "load_map": lambda fixture: rk.load_map(fixture.saved_path)(fixture.get_events()),
}


def main(filters: list[str]) -> None:
    warnings.simplefilter("ignore", rk.RelKDEWarning)
    print(f"Seconds, first / warm.\n\n| Call | Region | {' | '.join(f'{size:,}' for size in SIZES)} |\n{'|---' * 5}|")
    with tempfile.TemporaryDirectory() as directory:
        for name, region in REGIONS.items():
            fixtures = [Fixture(region, size, tempfile.mkdtemp(dir=directory)) for size in SIZES]
            for call_name, call in CALLS.items():
                if not all(text in f"{call_name}/{name}" for text in filters):
                    continue
                cells = []
                for fixture in fixtures:
                    workload = partial(call, fixture)
                    durations = measure_seconds(workload, 1)
                    if durations[0] < SLOW_SECONDS / 3:
                        durations += measure_seconds(workload, 1)
                    cells.append(" / ".join(f"{seconds:.3g}" for seconds in durations))
                print(f"| {call_name} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
