"""Three comparisons of the static kernel and GEM, after S. Towers, "Kernel probability density estimation methods".

The densities resemble those of the paper. docs/tutorials.md discusses the results.
"""

from __future__ import annotations

from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import zfit
from common import create_parser, save_figure
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

import zfit_relkde as rk

Sampler = Callable[[int], np.ndarray]
ESTIMATORS = {
    "static kernel": lambda sample, obs: rk.ExactKDE(sample, obs=obs, bandwidth="static"),
    "GEM": lambda sample, obs: rk.GEM(sample, obs=obs),
}
PLANE = zfit.Space("x", -5, 5) * zfit.Space("y", -5, 5)
rng = np.random.default_rng(1)


def compare_at_kink_and_valley(axes: np.ndarray, training_count: int) -> None:
    space = rk.OneDimPhaseSpace("x", 0, 10)
    truth = rk.FormulaPDF("exp(-1.2 * abs(x - 2.5)) + 0.6 * gaus(x, 7, 0.9) + 0.01", obs=space)
    x = np.linspace(0, 10, 201)
    true_values = truth.pdf(x).numpy()
    samples = [truth.sample(1000) for _ in range(10 * training_count)]
    kink_index = 50
    valley_index = 80 + true_values[80:120].argmin()
    print("1,000 events       bias at the kink   bias in the valley   RMS spread")
    for ax, (name, estimator) in zip(axes[:2], ESTIMATORS.items(), strict=True):
        values = np.array([estimator(sample, space).pdf(x) for sample in samples])
        mean = values.mean(axis=0)
        std = values.std(axis=0)
        bias = mean / true_values - 1
        rms = np.sqrt(np.mean(std**2))
        print(f"{name:18}{bias[kink_index]:+17.0%}{bias[valley_index]:+21.0%}{rms:13.4f}")
        band = estimator(samples[0], space).uncertainty(x)
        ax.fill_between(x, values[0] - band, values[0] + band, alpha=0.3, label="one sample, with its band")
        ax.plot(x, true_values, "k", label="truth")
        ax.plot(x, mean, "--", label="mean over samples")
        ax.set(title=name, xlabel="x", ylim=(0, 0.42))
        axes[2].plot(x, std, label=f"{name}: spread")
        axes[2].plot(x, band, ":", color=axes[2].lines[-1].get_color(), label=f"{name}: one sample's band")
    axes[0].legend(frameon=False)
    axes[2].legend(frameon=False)


def create_ring_sampler(width: float) -> Sampler:
    def draw(count: int) -> np.ndarray:
        radius = rng.normal(1, width, count)
        angle = rng.uniform(0, 2 * np.pi, count)
        return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

    return draw


def compute_ring_density(width: float, points: np.ndarray) -> np.ndarray:
    """Return the density at `points` times their radius. A negative radius maps to the opposite side."""
    return sum(np.exp(-0.5 * ((np.hypot(*points.T) - sign) / width) ** 2) for sign in (1, -1)) / width


def draw_blob(count: int) -> np.ndarray:
    return rng.normal([0, 0.6], [0.6, 0.6], (count, 2))


def draw_kidney(count: int) -> np.ndarray:
    x = rng.normal(0, 1, count)
    return np.column_stack([x, rng.normal(0.5 * x**2 - 0.5, 0.4)])


def compute_blob_log_ratio(points: np.ndarray) -> np.ndarray:
    """Return twice the log-likelihood ratio of blob to kidney, up to a constant."""
    x, y = points.T
    return x**2 + ((y - 0.5 * x**2 + 0.5) / 0.4) ** 2 - (x / 0.6) ** 2 - ((y - 0.6) / 0.6) ** 2


def compare_roc_areas(
    ax: plt.Axes, title: str, signal: Sampler, background: Sampler, ideal_score: Callable, training_count: int
) -> None:
    """Print the ROC areas on independent events, after training on 500 signal and 500 background events."""
    test_samples = [sample[np.abs(sample).max(axis=1) < 5] for sample in (signal(5000), background(5000))]
    points = np.vstack(test_samples)
    labels = np.repeat([1, 0], [*map(len, test_samples)])
    areas: dict[str, list[float]] = {"ideal": [roc_auc_score(labels, ideal_score(points))]}
    for training_index in range(training_count):
        samples = signal(500), background(500)
        for name, estimator in ESTIMATORS.items():
            curve = rk.Discriminant(*(estimator(sample, PLANE) for sample in samples)).roc(*test_samples)
            areas.setdefault(name, []).append(curve.area)
            if training_index == 0:
                ax.plot(curve.background_efficiency, curve.signal_efficiency, label=name)
        network = MLPClassifier((8,), "tanh", solver="lbfgs", alpha=0.05, max_iter=2000, random_state=training_index)
        network.fit(np.vstack(samples), np.repeat([1, 0], 500))
        areas.setdefault("network", []).append(roc_auc_score(labels, network.predict_proba(points)[:, 1]))
    print(f"{title:28}" + "".join(f"{name} {np.mean(method_areas):.3f}   " for name, method_areas in areas.items()))
    ax.set(title=title, xlabel="background efficiency", ylabel="signal efficiency")
    ax.legend(frameon=False)


def main() -> None:
    parser = create_parser(__file__, __doc__)
    parser.add_argument("--trainings", type=int, default=10)
    options = parser.parse_args()
    figure, axes = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")
    compare_at_kink_and_valley(axes[0], options.trainings)
    print("\nMean ROC area")
    for ax, (narrow, broad) in zip(axes[1, :2], [(0.2, 0.8), (0.1, 0.3)], strict=True):

        def compute_ring_ratio(points: np.ndarray, narrow: float = narrow, broad: float = broad) -> np.ndarray:
            return compute_ring_density(narrow, points) / compute_ring_density(broad, points)

        compare_roc_areas(
            ax,
            f"rings of widths {narrow} and {broad}",
            create_ring_sampler(narrow),
            create_ring_sampler(broad),
            compute_ring_ratio,
            options.trainings,
        )
    compare_roc_areas(
        axes[1, 2], "blob against kidney", draw_blob, draw_kidney, compute_blob_log_ratio, options.trainings
    )
    save_figure(figure, options)


if __name__ == "__main__":
    main()
