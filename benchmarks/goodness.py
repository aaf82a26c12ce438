"""How often `goodness_of_fit` rejects a kernel estimate on its own sample: python benchmarks/goodness.py"""

from __future__ import annotations

import numpy as np
import zfit

import zfit_relkde as rk

SAMPLE_COUNT = 100
EVENT_COUNT = 10_000
BANDWIDTH_SCALES = (1, 2, 4)


def main() -> None:
    zfit.settings.set_seed(0)
    truth = rk.FormulaPDF("1 + 4 * exp(-x^2 / 0.02)", obs=zfit.Space("x", -1, 1))
    bandwidth = np.median([rk.RelativeKDE(truth.sample(EVENT_COUNT), approximation="flat").bandwidth for _ in range(9)])
    print(
        f"A peak on a flat background, {EVENT_COUNT:,} events, {SAMPLE_COUNT} samples; "
        f"the chosen width is {bandwidth:.3f}.\n"
    )
    print("| Density | Mean p-value | Share with p <= 0.05 |\n|---|---|---|")
    for scale in (None, *BANDWIDTH_SCALES):
        p_values = []
        for seed in range(SAMPLE_COUNT):
            sample = truth.sample(EVENT_COUNT)
            pdf = rk.RelativeKDE(sample, bandwidth=scale * bandwidth, bins=513) if scale else truth
            p_values.append(rk.goodness_of_fit(pdf, sample, toys=39, seed=seed))
        label = f"{scale} x the width" if scale else "the truth"
        print(f"| {label} | {np.mean(p_values):.2f} | {np.mean(np.less_equal(p_values, 0.05)):.2f} |")


if __name__ == "__main__":
    main()
