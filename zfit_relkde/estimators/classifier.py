"""The estimator that tabulates the odds of a classifier."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Self, cast

from ..data.event_sample import EventSample
from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..estimation import grids
from ..estimation.classifier import ProbabilisticClassifier, UnstoredClassifier, estimate_with_classifier
from ..estimation.exposure import Exposure
from ..integration.grid_integrals import make_uniform_function
from ..numerics.functions import Function, Product
from ..numerics.grid import Grid
from ..numerics.interpolation import LinearGridInterpolator
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..pdfs.unnormalized.composite import get_uniform_density
from ..pdfs.unnormalized.grid import GridDensity
from .arguments import resolve_phase_space
from .base import Estimator
from .configs import ClassifierConfig
from .state import EstimatorState

if TYPE_CHECKING:
    from ..annotations import Classifier, Obs, PerVariable, Sample, Weights, Yield

type ClassifierState = EstimatorState[EventSample, ClassifierConfig]


class ClassifierPDF(Estimator):
    """The odds p / (1 - p) of a classifier that was trained on the sample against a flat one on the phase space.

    The odds are tabulated on a grid, so the density works in a graph and is saved without the classifier. Events of
    negative weight are fitted separately and subtracted. It needs the extra `classifier`. The method is B. Viaud's,
    EPJ Plus 131 (2016) 191.

    Args:
        classifier: Any scikit-learn classifier with `predict_proba`; it is cloned. Default: the mean of a few sets
            of boosted trees, each with early stopping on held-out events.
        bins: The number of grid nodes: one value, or one for each variable.
        seed: For the flat sample, and any `random_state` of the classifier that is not set.
        data, obs, weights, cut, groups, outside: As for `RelativeKDE`.

    Raises:
        ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> round(float(rk.ClassifierPDF(events, obs=line).pdf([0.25])[0]), 1)  # the true density is 1.5
        1.5
    """

    _config_class = ClassifierConfig

    state: ClassifierState
    _estimate: LinearGridInterpolator

    def __init__(
        self,
        data: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        cut: str | None = None,
        groups: Weights = None,
        classifier: Classifier | None = None,
        bins: PerVariable[int] | None = None,
        seed: int = 0,
        outside: ForbiddenEventPolicy = "error",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "ClassifierPDF",
        label: str | None = None,
    ) -> None:
        space = resolve_phase_space(data, obs)
        if not (isinstance(classifier, UnstoredClassifier | None) or hasattr(classifier, "predict_proba")):
            raise TypeError(f"`classifier` must be a scikit-learn classifier with `predict_proba`, not {classifier!r}.")
        grid = grids.build_default_grid(space.region) if bins is None else grids.build_user_grid(space.region, bins)
        grids.require_grid_memory(grid)
        config = ClassifierConfig(cast(ProbabilisticClassifier | None, classifier), grid.shape, seed)
        reader = SampleReader(space.region, data, weights, cut, outside, groups)
        state = self._summarize_sample(reader, config, Exposure(space.region))
        super().__init__(space, state, extended=extended, norm=norm, name=name, label=label)

    @classmethod
    def _summarize_sample(cls, reader: SampleReader, config: ClassifierConfig, exposure: Exposure) -> ClassifierState:
        return EstimatorState(reader.read_independent_events(config.seed), config, exposure)

    def _compute_estimate(self) -> LinearGridInterpolator:
        config = self.state.config
        grid = Grid(self.region.axes, config.bins)
        if self.state.fit is not None:  # the tabulated odds from a file of format 1
            return LinearGridInterpolator(grid, self.state.fit)
        return estimate_with_classifier(self.state.summary, self.region, grid, config.classifier, config.seed)

    def _build_density(self) -> UnnormalizedDensity:
        return GridDensity(self._estimate, get_uniform_density(self.region, in_transformed=True))

    def _build_numpy_function(self) -> Function:
        return Product((self._estimate, make_uniform_function(self.region, in_transformed=True)))

    def _scale_smoothing(self, factor: float) -> Self:
        # The grid is the only control: a finer one resolves more of the classifier's steps.
        config = self.state.config
        if factor > 1:
            bins = tuple(max(round(node_count / factor**4), 2) for node_count in config.bins)
        else:
            bins = tuple(round(node_count * 2 ** (1 / self.n_obs)) for node_count in config.bins)
        return self._refit(replace(self.state, config=replace(config, bins=bins)))

    def _describe_method(self) -> str:
        grid_shape = " x ".join(map(str, self.state.config.bins))
        return (
            "It is the odds of a classifier that was trained on the sample against a flat one (B. Viaud, EPJ Plus 131 "
            f"(2016) 191), tabulated on {grid_shape} nodes."
        )
