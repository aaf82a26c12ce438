"""The separation of signal and background by the ratio of their densities."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import zfit
from zfit.interface import ZfitPDF

from ..data.blocks import extract_columns
from ..likelihood.components import get_norm_phase_space
from ..likelihood.qmc_rule import build_qmc_rule
from ..numerics.arrays import Columns, as_tensors
from ..pdfs.building_blocks import restrict_to_phase_space

if TYPE_CHECKING:
    from ..annotations import Points, Sample


_IMPORTANCE_SAMPLE_SIZE = 5000
_QMC_POWER = 17


class ROC(NamedTuple):
    """The fractions of background and signal that lie at or above each threshold, from 0 to 1."""

    background_efficiency: np.ndarray
    signal_efficiency: np.ndarray
    thresholds: np.ndarray

    @property
    def area(self) -> float:
        return float(np.trapezoid(self.signal_efficiency, self.background_efficiency))


class Discriminant:
    """s / (s + b), from two zfit PDFs on the same phase space. Call it with points for its values.

    Args:
        signal, background: Unbinned PDFs.
        signal_fraction: The prior fraction of signal. With the true one, a value is the probability of being signal.

    Raises:
        ValueError: If the two are normalised on different phase spaces.

    Examples:
        >>> rk.Discriminant(pdf, rk.UniformPDF(obs=line)).phase_space == line
        True
    """

    def __init__(self, signal: ZfitPDF, background: ZfitPDF, *, signal_fraction: float = 0.5) -> None:
        if not 0 < signal_fraction < 1:
            raise ValueError(f"`signal_fraction` must lie between 0 and 1, not {signal_fraction}.")
        self.phase_space = get_norm_phase_space(signal)
        other = get_norm_phase_space(background)
        if set(other.obs) != set(self.phase_space.obs) or other.space.with_obs(signal.obs) != self.phase_space.space:
            raise ValueError(f"Signal and background must have one phase space, not {self.phase_space} and {other}.")
        self._densities = [restrict_to_phase_space(pdf, self.phase_space) for pdf in (signal, background)]
        self._fraction = signal_fraction

    def _evaluate_densities(self, columns: Columns) -> list[np.ndarray]:
        return [np.asarray(density.evaluator.evaluate_normalized(as_tensors(columns))) for density in self._densities]

    def _compute_ratio(self, signal: np.ndarray, background: np.ndarray) -> np.ndarray:
        return self._fraction * signal / (self._fraction * signal + (1 - self._fraction) * background)

    def __call__(self, points: Points) -> np.ndarray:
        """Return the discriminant at points, which must lie in the phase space.

        Args:
            points: Columns go by name, or by position in a plain array.

        Returns:
            One value in [0, 1] for each point.

        Raises:
            ValueError: If a point lies outside the phase space.

        Examples:
            >>> rk.Discriminant(pdf, rk.UniformPDF(obs=line))([0.5]).round(1).tolist()
            [0.5]
        """
        columns = extract_columns(points, self.phase_space.region)
        if outside := np.count_nonzero(~np.asarray(self.phase_space.region.contains(columns))):
            raise ValueError(f"{outside} points lie outside the phase space. Select events with `phase_space.data`.")
        return self._compute_ratio(*self._evaluate_densities(columns))

    def roc(self, signal: Sample | None = None, background: Sample | None = None) -> ROC:
        """Return the ROC curve on two test samples, which carry any weights as `zfit.Data`.

        Without samples it is that of the two densities themselves, which is optimistic for estimates from few events.

        Args:
            signal, background: Both or neither.

        Returns:
            A named tuple of `background_efficiency`, `signal_efficiency` and `thresholds`.

        Examples:
            >>> rk.Discriminant(pdf, rk.UniformPDF(obs=line)).roc([0.1], [0.9]).signal_efficiency.tolist()
            [0.0, 1.0, 1.0]
        """
        if (signal is None) != (background is None):
            raise ValueError("Give test samples of both signal and background, or neither.")
        values, weights = self._evaluate_on_nodes() if signal is None else self._evaluate_on_samples(signal, background)
        thresholds, index = np.unique(-values, return_inverse=True)
        signal_efficiency, background_efficiency = (
            np.r_[0, np.cumsum(np.bincount(index, class_weights))] / class_weights.sum() for class_weights in weights
        )
        return ROC(background_efficiency, signal_efficiency, np.r_[np.inf, -thresholds])

    def roc_area(self, signal: Sample | None = None, background: Sample | None = None) -> float:
        """Return the area under `roc`: the probability that a signal event has a higher value than a background event.

        Args:
            signal, background: As for `roc`.

        Returns:
            A number from 0 to 1.

        Examples:
            >>> round(rk.Discriminant(pdf, rk.UniformPDF(obs=line)).roc_area(), 1)
            0.7
        """
        return self.roc(signal, background).area

    def _evaluate_on_nodes(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the discriminant at quadrature nodes, and the probability of each under signal and background."""
        region = self.phase_space.region
        rng = np.random.default_rng(0)
        densities = [pdf.evaluator.get_active_density() for pdf in self._densities]
        samples = [density.sample(region, _IMPORTANCE_SAMPLE_SIZE, rng) for density in densities]
        events = {name: np.concatenate([sample[name] for sample in samples]) for name in region.obs}
        rule = build_qmc_rule(region, events, _QMC_POWER)
        values = self._evaluate_densities(rule.columns)
        return self._compute_ratio(*values), [class_values * rule.weights for class_values in values]

    def _evaluate_on_samples(self, *samples: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the discriminant at the events of both samples, and their weights as signal and as background."""
        datasets: list[zfit.Data] = [self.phase_space.data(sample) for sample in samples]
        signal, background = (
            np.asarray(data.weights) if data.has_weights else np.ones(int(data.num_entries)) for data in datasets
        )
        values = np.concatenate([self(data) for data in datasets])
        return values, [np.r_[signal, np.zeros(len(background))], np.r_[np.zeros(len(signal)), background]]
