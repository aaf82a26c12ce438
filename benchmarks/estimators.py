"""Error and build time of every estimator with its defaults: python benchmarks/estimators.py [case ...]

The error is that of benchmarks/accuracy.py, on one sample.
"""

from __future__ import annotations

import sys
import warnings
from dataclasses import replace
from functools import partial

from accuracy import measure_error_and_time
from cases import CASES

import zfit_relkde as rk

ESTIMATORS = {
    "Relative": rk.RelativeKDE,
    "Adaptive, flat": partial(rk.AdaptiveKDE, approximation="flat"),
    "Exact": rk.ExactKDE,
    "GEM": rk.GEM,
    "Polynomial": rk.PolynomialPDF,
    "Mixture": rk.GaussianMixturePDF,
    "Neural": rk.NeuralPDF,
    "Classifier": rk.ClassifierPDF,
    "Neighbours": rk.NearestNeighbourPDF,
}
ALL_CASES = CASES | {"background_500": replace(CASES["dalitz_background"], event_count=500)}


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore", rk.RelKDEWarning)
    print(f"| Case | {' | '.join(ESTIMATORS)} |\n{'|---' * (len(ESTIMATORS) + 1)}|")
    for name in names or ALL_CASES:
        case = ALL_CASES[name]
        cells = []
        for estimator in ESTIMATORS.values():
            error, seconds = measure_error_and_time(name, case, estimator, sample_count=1)
            cells.append(f"{error:.3f} ({seconds:.1f} s)")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
