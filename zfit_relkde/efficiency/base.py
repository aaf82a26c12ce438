"""The methods that efficiencies and ratios share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import zfit
from zfit.interface import ZfitPDF

from ..data.selection import prepare_efficiency_points
from ..estimators.base import Estimator
from ..estimators.joint_resampler import get_joint_resamplers
from ..numerics.arrays import RandomGenerator
from ..pdfs.base import Density
from ..pdfs.derived.combined import CombinedPDF, Operation
from ..pdfs.derived.transformed import transform_to_dalitz_plot
from ..pdfs.model_tree import find_templates
from ..pdfs.resampling import ReplicaSequence
from ..phase_spaces.base import PhaseSpace, as_phase_space
from .algebra import (
    combine_densities,
    get_untransformed_density,
    iter_operands,
    replace_operands,
    scale_density,
)
from .estimate import EfficiencyPDF
from .observed_pdf import build_observed_pdf
from .observed_yield import create_observed_yield
from .quadrature import build_quadrature
from .uncertainty import compute_variance

if TYPE_CHECKING:
    from ..annotations import Names, PerVariable, Points, Sample, Value, Weights, Yield


class BaseEfficiency:
    """The base class of `Efficiency` and `Ratio`: a function on a phase space. Call it with points for its values.

    Instances can be multiplied, divided, added and scaled, also in different variables: `0.3 * a + 0.7 * b * c`. The
    result is a `Ratio` if all operands are, and else an `Efficiency`.

    Examples:
        >>> (0.5 * efficiency)([[0.5, 0.5]]).round(2).tolist()
        [0.2...]
    """

    _defers_result_class: ClassVar[bool] = False
    """Whether a combination with another operand has the class of that operand."""

    _density: Density

    @property
    def density(self) -> Density:
        """The efficiency, normalised to a zfit PDF."""
        return self._density

    @property
    def phase_space(self) -> PhaseSpace:
        """The phase space on which it is defined."""
        return self._density.phase_space

    @property
    def obs(self) -> tuple[str, ...]:
        """The names of the variables."""
        return self.phase_space.obs

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that reproduce this estimator, including those that were selected from the sample."""
        return self._get_estimator().settings

    @property
    def is_absolute(self) -> bool:
        """Whether its values are probabilities, rather than scaled to a mean of 1."""
        return all(_require_estimate(operand).exposure.is_absolute for operand in iter_operands(self._density))

    @property
    def effective_events(self) -> float:
        """The effective number of events in the passed sample."""
        return self._get_estimator().effective_events

    def __call__(self, points: Points) -> np.ndarray:
        """Return the efficiency at points in the phase space. It is never 0, except in a map with `empty="zero"`.

        Args:
            points: Columns are matched by name, or by position in a plain array. They are wrapped and folded as events
                are.

        Returns:
            One value for each point.

        Raises:
            ValueError: If a point lies outside the phase space.

        Examples:
            >>> efficiency({"x": [0.5], "y": [0.3]}).round(1).tolist()
            [0.5]
        """
        unnormalized = self._density.evaluator.get_active_density()
        columns = prepare_efficiency_points(points, self._density.region)
        return np.array(unnormalized.evaluate_numpy(columns))

    def uncertainty(self, points: Points) -> np.ndarray:
        """Return the standard deviation of the values over samples like these, as for `Estimator.uncertainty`.

        In a product, ratio or sum, operands that share events are correlated if they have the same variables and
        ranges.

        Args:
            points: As for a call.

        Returns:
            One value for each point.

        Raises:
            ValueError: For a plain map, which keeps no events.

        Examples:
            >>> efficiency.uncertainty([[0.5, 0.5]]).round(2).tolist()
            [0.01]
        """
        columns = prepare_efficiency_points(points, self._density.region)
        return np.sqrt(compute_variance(self._density, self._find_templates(), columns))

    def bootstrap(self, n: int, seed: int | None = None) -> Sequence[Self]:
        """Return efficiencies from Poisson resamplings of the passed and failed events, or from a histogram's errors.

        Args:
            n, seed: As for `Estimator.bootstrap`.

        Returns:
            A sequence of efficiencies.

        Raises:
            ValueError: For a plain map, which keeps no events.

        Examples:
            >>> len([replica(passed[:10]) for replica in efficiency.bootstrap(5, seed=1)])
            5
        """
        templates = self._find_templates()
        resamplers = get_joint_resamplers(templates)

        def build_replica(rng: RandomGenerator) -> Any:
            entropy = int(rng.integers(2**62))
            replicas = {}
            for template, resampler in zip(templates, resamplers, strict=True):
                # Seeding by the sample makes templates of the same sample fluctuate together.
                template_rng = np.random.default_rng([entropy, resampler.seed])
                replicas[template.evaluator.template_id] = resampler.resample(template_rng)
            return self._replace_templates(replicas)

        return ReplicaSequence(build_replica, n, seed)

    def variations(self) -> dict[str, Self]:
        """Return other efficiencies that fit the samples about as well, as for `Estimator.variations`.

        Returns:
            Efficiencies by name.

        Raises:
            ValueError: For a plain map, which keeps no events.

        Examples:
            >>> list(efficiency.variations())
            ['smoother', 'rougher']
        """
        estimators = [template for template in self._find_templates() if isinstance(template, Estimator)]
        estimators = estimators or [self._get_estimator()]
        variations: dict[str, Self] = {}
        for number, estimator in enumerate(estimators, start=1):
            suffix = f" of part {number}" if len(estimators) > 1 else ""
            for name, variation in estimator.variations().items():
                variations[name + suffix] = self._replace_templates({estimator.evaluator.template_id: variation})
        return variations

    def describe(self) -> str:
        """Return a paragraph for an analysis note: the samples, the method, and the selected settings.

        Returns:
            Plain text.

        Examples:
            >>> efficiency.describe()
            'The efficiency as a function of x in [0, 1] and y in [0, 1] is estimated from ...'
        """
        return get_untransformed_density(self._density).describe()

    def with_bandwidth(self, scale: PerVariable[float]) -> Self:
        """Return the efficiency from the same samples with the bandwidth times a factor.

        Args:
            scale: One factor, or one for each variable.

        Returns:
            A new efficiency.

        Raises:
            ValueError: For a plain map, which keeps no events.

        Examples:
            >>> efficiency.with_bandwidth(2).settings["bandwidth"]
            (0.6, 0.6)
        """
        return self._replace_estimator(self._get_estimator().with_bandwidth(scale))

    def at(self, **values: float) -> Self:
        """Return the efficiency in the other variables, at fixed values of some.

        Args:
            values: The fixed values, by variable name.

        Returns:
            An efficiency in fewer variables.

        Raises:
            ValueError: If the slice does not intersect the phase space.

        Examples:
            >>> efficiency.at(y=0.3)([0.5]).round(1).tolist()
            [0.5]
        """
        return self._wrap_density(self._density.at(**values))

    def on(self, phase_space: PhaseSpace) -> Self:
        """Return the same values on another Dalitz plot of this decay, or on a square one.

        Args:
            phase_space: The target Dalitz plot or square Dalitz plot.

        Returns:
            An efficiency in the other variables.

        Raises:
            ValueError: If the phase space has parts that this one lacks.

        Examples:
            >>> rk.Efficiency(passed, obs=square, bandwidth=0.3).on(dalitz).obs
            ('m2ab', 'm2bc')
        """
        return self._wrap_density(transform_to_dalitz_plot(self._density, as_phase_space(phase_space), jacobian=False))

    def rename(self, **names: str) -> Self:
        """Return the same efficiency with renamed variables, as for each of several tracks.

        Args:
            names: The new names, by old name.

        Returns:
            An efficiency that shares this one's samples.

        Examples:
            >>> (efficiency.rename(x="u", y="v") * efficiency).obs
            ('u', 'v', 'x', 'y')
        """
        return self._wrap_density(self._density.rename(**names))

    def quadrature(self, model: ZfitPDF) -> tuple[zfit.Data, np.ndarray]:
        """Return points and weights, such that `sum(weights * g(points))` is the integral of the efficiency times g.

        That holds for any g that is as smooth as the model, or as the change of the model with any of its parameters,
        such as a product of two amplitudes whose couplings are 0. The efficiency is positive at all points. For a
        replica of it, multiply the weights by `replica(points) / efficiency(points)`; for the integral of g alone
        outside the vetoes, divide them by `efficiency(points)`.

        Args:
            model: As for `apply`.

        Returns:
            The points in the model's variables, and their weights.

        Examples:
            >>> points, weights = efficiency.quadrature(rk.UniformPDF(obs=plane))
            >>> round(float(weights.sum()), 1)
            0.5
        """
        return build_quadrature(self._density, self.apply(model))

    def apply(
        self,
        pdf: ZfitPDF,
        *,
        given: Names = (),
        points: Sample | None = None,
        weights: Weights = None,
        extended: Yield = None,
        produced_yield: Value | None = None,
        name: str | None = None,
        label: str | None = None,
    ) -> Density:
        """Return the efficiency times a model, normalised on the phase space at every value of the model's parameters.

        A model on the Dalitz plot can take an efficiency on its square directly. Further variables of the model are
        added to the phase space, and where the model's range or `norm` is narrower, it is kept.

        Args:
            pdf: The model.
            name, label: Default: derived from the model's.
            given: Variables that are not fitted. The result is then the density of the others at each event's values.
            points, weights: Simulated events that passed, to normalise the model with instead of a quadrature. They
                must have been generated flat in its variables, or have weights that make them so.
            extended: The yield, which counts observed events. Default: the model's, if it has one.
            produced_yield: Instead of `extended`, the number of events before the efficiency, in the model's `norm`
                range. The yield is then that times the mean efficiency under the model, with the error of the
                efficiency's scale. Events in a veto that only the efficiency has count as lost.

        Returns:
            The density of the observed events.

        Raises:
            ValueError: If the model shares no variable or no range with the efficiency.

        Examples:
            >>> efficiency.apply(rk.UniformPDF(obs=plane)).pdf([[0.5, 0.5]]).numpy().round(1).tolist()
            [1.0]
        """
        if produced_yield is None:
            return build_observed_pdf(self._density, pdf, given, points, weights, extended, name, label)
        if extended is not None and extended is not True:
            raise ValueError("`extended` counts observed events, and `produced_yield` all. Pass only one of them.")
        observed_pdf = build_observed_pdf(self._density, pdf, given, points, weights, False, name, label)
        return observed_pdf.copy(extended=create_observed_yield(produced_yield, observed_pdf, pdf))

    def __mul__(self, other: BaseEfficiency | float) -> BaseEfficiency:
        return self._combine("product", other)

    def __truediv__(self, other: BaseEfficiency | float) -> BaseEfficiency:
        return self._combine("ratio", other)

    def __add__(self, other: BaseEfficiency) -> BaseEfficiency:
        return self._combine("sum", other)

    __rmul__ = __mul__
    __radd__ = __add__
    __array_ufunc__ = None  # makes a NumPy scalar defer to `__rmul__`

    def __repr__(self) -> str:
        settings_text = f" {self._density.chosen}" if isinstance(self._density, Estimator) else ""
        return f"<{type(self).__name__} obs={self.obs}{settings_text}>"

    @classmethod
    def _wrap_density(cls, density: Density) -> Self:
        """Return the efficiency whose values are those of the unnormalized `density`, without validation."""
        efficiency = cls.__new__(cls)
        efficiency._density = density
        return efficiency

    def _get_estimator(self) -> EfficiencyPDF:
        """Return the single estimate behind this efficiency, or raise a ValueError if there is none."""
        source = get_untransformed_density(self._density)
        if isinstance(source, CombinedPDF):
            raise ValueError(
                f"This {type(self).__name__} is made of several. Call the method on each operand, and combine the "
                "results again."
            )
        return _require_estimate(source)

    def _find_templates(self) -> list[Density]:
        """Return the densities within this efficiency that can be resampled, or raise a ValueError if none can."""
        return find_templates(self._density) or [self._get_estimator()]

    def _replace_templates(self, replacements: Mapping[object, Density]) -> Self:
        """Return this efficiency with other densities for the template IDs in `replacements`."""
        return self._wrap_density(replace_operands(self._density, replacements))

    def _replace_estimator(self, estimator: EfficiencyPDF) -> Self:
        """Return `estimator` as an efficiency, with the changes of variables that this one has."""
        return self._replace_templates({self._get_estimator().evaluator.template_id: estimator})

    def _combine(self, operation: Operation, other: BaseEfficiency | float) -> BaseEfficiency:
        if isinstance(other, BaseEfficiency):
            result_class = type(other) if self._defers_result_class else type(self)
            return result_class._wrap_density(combine_densities(operation, self._density, other.density))
        if operation == "sum":
            return self if other == 0 else NotImplemented  # the builtin `sum` starts from 0
        if not isinstance(other, Real):
            return NotImplemented
        return self._wrap_density(scale_density(operation, self._density, float(other)))


def _require_estimate(density: Density) -> EfficiencyPDF:
    """Return `density`, or raise a ValueError if it was not estimated from two samples."""
    if not isinstance(density, EfficiencyPDF):
        raise ValueError("This Efficiency is a plain map: it was built without the passed and generated samples.")
    return density
