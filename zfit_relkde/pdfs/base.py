"""The base class of all PDFs in this package."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import tensorflow as tf
import zfit
from numpy.typing import ArrayLike
from zfit.interface import ZfitParameter, ZfitPDF, ZfitSpace

from ..compat.base_pdf import PatchedPDF
from ..compat.internals import AlreadyExtendedPDFError
from ..compat.tracing import divide_rescaled
from ..data.out_of_range import OutOfRangePolicy
from ..geometry.region import Region
from ..integration.rejection import SampleColumns
from ..numerics.arrays import Array, Columns, RandomGenerator
from ..numerics.functions import Function
from ..phase_spaces.base import PhaseSpace, as_phase_space
from ..utils.garbage_collection import collect_garbage_if_needed
from .evaluator import BoundFunction, DensityEvaluator, Norm, extract_tensor_columns
from .resampling import Resampler
from .unnormalized.base import UnnormalizedDensity

if TYPE_CHECKING:
    from typing import Unpack

    from ..annotations import Names, Obs, PDFOptions, PerVariable, Points, Value, Yield
    from .systematics import Systematics


class Density(PatchedPDF):
    """A zfit PDF on a phase space, zero outside it. It has all of zfit's methods, and those below.

    Examples:
        >>> pdf.pdf([1.5]).numpy().tolist(), pdf.sample(10).to_numpy().shape
        ([0.0], (10, 1))
    """

    # `evaluator`, `resampler`, `get_state` and `from_state` serve the other packages, and are not public API.

    _systematics: Systematics | None = None
    _kind_text: ClassVar[str] = ""
    """What `describe` calls an instance of a class that is not public. Its `repr` says "Density"."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # A later collection would promote the new density to an old generation, which only a slow, full one frees.
        collect_garbage_if_needed()
        return super().__new__(cls)

    def __init__(
        self,
        phase_space: PhaseSpace,
        *,
        params: Mapping[str, Any] | None = None,
        children: Sequence[ZfitPDF] = (),
        extended: Yield = None,
        norm: Obs | None = None,
        name: str,
        label: str | None = None,
    ) -> None:
        self._phase_space = phase_space
        self._children = tuple(children)
        self._initialize(params or {}, extended=extended, norm=norm, name=name, label=label)

    def _initialize(self, params: Mapping[str, Any], *, extended: Yield, norm: Obs | None, **options: Any) -> None:
        """Initialize zfit's state and the evaluator, both of which `copy` must renew."""
        super().__init__(obs=self._zfit_space, params=dict(params), norm=self._convert_limits(norm), **options)
        self.add_cache_deps(self._children)
        self.evaluator = DensityEvaluator(self, self._children, has_user_norm=norm is not None)
        self._initialize_yield(self.evaluator.resolve_yield(extended))

    @property
    def phase_space(self) -> PhaseSpace:
        """The phase space, outside which the density is zero."""
        return self._phase_space

    @property
    def region(self) -> Region:
        return self._phase_space.region

    @property
    def expected_yield(self) -> ZfitParameter:
        """The sample's sum of weights in the `norm` range. It follows any `systematics`; `extended=True` uses it."""
        return self.evaluator.require_expected_yield(AttributeError)

    # Hooks for subclasses. `_build_density` and `get_state` are required.

    @abstractmethod
    def _build_density(self) -> UnnormalizedDensity:
        """Return the unnormalized density at the current parameter values. The evaluator symmetrizes and caches it."""

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """Return the keyword arguments of `from_state`, except those in `evaluator.zfit_options`."""

    @classmethod
    def from_state(cls, **state: Any) -> Self:
        """Return the density that `get_state() | evaluator.zfit_options` describes."""
        return cls(**state)

    @property
    def resampler(self) -> Resampler | None:
        """The source of replicas, or None if the density has no statistical uncertainty of its own."""
        return None

    @property
    def _zfit_space(self) -> zfit.Space:
        """The space that zfit receives as `obs`."""
        return self._phase_space.space

    def _build_numpy_function(self) -> Function | None:
        """Return `_build_density()` as a function that needs no TensorFlow, or None if it has no such form."""
        return None

    def _create_expected_yield(self) -> ZfitParameter | None:
        """Return `expected_yield`, or None if no sample determines it. The constructor may not have finished yet."""
        return None

    def _bind_points(self, columns: Columns) -> BoundFunction | None:
        """Return the result of `evaluator.bind_points`."""
        return None

    def _normalize_values(self, values: tf.Tensor, unnormalized: UnnormalizedDensity, norm: Norm) -> tf.Tensor:
        """Return `values` divided by the integral of `unnormalized` over `norm`, if `norm` has limits."""
        if not (isinstance(norm, ZfitSpace) and norm.has_limits):
            return values
        if self._conditional_obs:
            self.evaluator.validate_norm_region(self.evaluator.get_region_within(norm))
            return values
        integral = self.evaluator.integrate(unnormalized, norm)
        return values / integral if unnormalized.is_constant else divide_rescaled(values, integral)

    def _draw_sample(self, region: Region, count: int, rng: RandomGenerator) -> SampleColumns:
        """Return `count` events in `region`."""
        return self.evaluator.get_active_density().sample(region, count, rng)

    def _format_description(self) -> str:
        """Return the text of `describe`."""
        summary = f"{self.label} is {self._kind_text or f'a {type(self).__name__}'} in {', '.join(self.obs)}"
        child_descriptions = [child.describe() for child in self._children if isinstance(child, Density)]
        if not child_descriptions:
            return f"{summary}."
        return " ".join([f"{summary}, made from the following.", *child_descriptions])

    # The hooks of zfit and of `PatchedPDF`.

    def _convert_limits(self, limits: Any) -> Any:
        return limits.space if isinstance(limits, PhaseSpace) else limits

    @zfit.supports(norm=True)
    def _pdf(self, x: zfit.Data, norm: Norm, params: Any = None) -> tf.Tensor:
        return self.evaluator.evaluate_pdf(extract_tensor_columns(x, self.obs), norm)

    def _unnormalized_pdf(self, x: zfit.Data, params: Any = None) -> tf.Tensor:
        return self._pdf(x, False)

    @zfit.supports(norm=True, multiple_limits=True)
    def _integrate(self, limits: zfit.Space, norm: Norm, options: Any = None, params: Any = None) -> tf.Tensor:
        unnormalized = self.evaluator.get_active_density()
        integral = self.evaluator.integrate(unnormalized, limits)
        return tf.reshape(self._normalize_values(integral, unnormalized, norm), [1])

    @zfit.supports(norm=True, multiple_limits=True)
    def _partial_integrate(
        self, x: zfit.Data, limits: zfit.Space, norm: Norm, options: Any = None, params: Any = None
    ) -> tf.Tensor:
        unnormalized = self.evaluator.get_active_density()
        columns = extract_tensor_columns(x, [name for name in self.obs if name not in limits.obs])
        integrals = unnormalized.evaluate_marginal(self.evaluator.get_region_within(limits), columns)
        return self._normalize_values(integrals, unnormalized, norm)

    _numeric_integrate = _integrate
    _partial_numeric_integrate = _partial_integrate

    @zfit.supports(multiple_limits=True)
    def _sample(self, n: Array, limits: zfit.Space, params: Any = None) -> tf.Tensor:
        if tf.executing_eagerly() and n < 0:
            raise ValueError(f"The number of events to sample must be 0 or more, not {n}.")
        return self.evaluator.sample_tensor(n, limits)

    # Public methods. Their implementations subclass or import `Density`, and so are imported on first use.

    def to_binned(
        self,
        space: zfit.Space,
        extended: Yield = None,
        norm: Obs | None = None,
        name: str | None = None,
        label: str | None = None,
    ) -> zfit.pdf.BinnedFromUnbinnedPDF:
        """zfit's binned PDF. Its `to_hist` and `to_binneddata` carry the variances from any samples behind the density.

        Args:
            space: A binned space, or a binning.

        Returns:
            A binned PDF with this density's parameters.

        Examples:
            >>> np.sqrt(pdf.to_binned(2).to_hist().variances()).round(2).tolist()
            [0.01, 0.01]
        """
        from ..histograms.conversion import BinnedPDFWithVariances

        self.evaluator.require_joint("`to_binned`", "Use `rk.to_hist` with `data` or `at`.")
        return BinnedPDFWithVariances(self, space, extended=extended, norm=norm, name=name, label=label)

    def create_projection_pdf(
        self,
        *,
        limits: Names | Obs | None = None,
        obs: Names | Obs | None = None,
        options: None = None,
        name: str | None = None,
        label: str | None = None,
        extended: Yield = None,
        norm: Obs | None = None,
    ) -> Density:
        """The marginal density of some variables, with the others integrated out.

        Args:
            limits, obs: The variables to integrate and to keep, as names or with limits. One of the two is enough.
            options: zfit's integration options, which have no effect here.
            name, label, extended, norm: As in zfit. Default: this density's label and yield.

        Returns:
            A density of the variables in `obs`.

        Examples:
            >>> rk.FormulaPDF("x * y", obs=plane).create_projection_pdf(obs="x").pdf([0.25]).numpy().round(6).tolist()
            [0.5]
        """
        from .transformations import create_projection

        return create_projection(self, obs, limits, extended=extended, norm=norm, name=name, label=label)

    def sample_conditional(
        self, given: Points, *, obs: Names | None = None, seed: int | None = None, outside: OutOfRangePolicy = "error"
    ) -> zfit.Data:
        """Draw the other variables at the given values of some: one row for each row of `given`, in order.

        Args:
            given: Named columns, such as a DataFrame, a dict or a `zfit.Data`.
            obs: The variables to draw. Default: those that `given` lacks.
            seed: The random seed. Default: drawn from zfit's generator.
            outside: As for `transport`.

        Returns:
            The drawn variables only.

        Raises:
            ValueError: If a row of `given` lies outside the phase space.

        Examples:
            >>> rk.FormulaPDF("x + y", obs=plane).sample_conditional({"x": [0.1, 0.9]}).obs
            ('y',)
        """
        from .conditioning import sample_conditional

        return sample_conditional(self, given, obs, seed, outside)

    def cdf(self, points: Points, obs: str | None = None, *, outside: OutOfRangePolicy = "error") -> np.ndarray:
        """The cumulative distribution of one variable at each point, conditional on the point's other variables.

        Args:
            points: Columns are matched by name, or by position in a plain array. Missing variables are integrated out.
            obs: The variable. It is optional in one dimension.
            outside: As for `transport`. It applies to the other variables.

        Returns:
            One value from 0 to 1 for each point.

        Raises:
            ValueError: If a point's other variables lie outside the phase space, and `outside` is "error".

        Examples:
            >>> rk.FormulaPDF("x + y", obs=plane).cdf({"x": [0.5], "y": [0.0]}, obs="x").round(9).tolist()
            [0.25]
        """
        from .conditioning import compute_cdf

        return compute_cdf(self, points, obs, outside)

    def quantile(
        self, p: ArrayLike, given: Points | None = None, obs: str | None = None, *, outside: OutOfRangePolicy = "error"
    ) -> np.ndarray:
        """The inverse of `cdf`: the values of one variable at the cumulative probabilities `p`.

        Args:
            p: From 0 to 1: one value, or one for each row of `given`.
            given: Named columns of other variables. Missing variables are integrated out.
            obs: The variable. Default: the one that `given` lacks.
            outside: As for `transport`.

        Returns:
            One value for each row.

        Raises:
            ValueError: If a row lies outside the phase space, and `outside` is "error".

        Examples:
            >>> rk.FormulaPDF("x + y", obs=plane).quantile(0.25, {"y": [0.0]}).round(9).tolist()
            [0.5]
        """
        from .conditioning import compute_quantiles

        return compute_quantiles(self, p, given, obs, outside)

    def conditional(self, given: Names, **options: Unpack[PDFOptions]) -> Density:
        """The density of the other variables, normalised at each event's values of the `given` ones.

        Args:
            given: The names of the conditioning variables, such as a per-event error.
            options: `extended`, `name` or `label`. Default: derived from this density's.

        Returns:
            A PDF in all the variables.

        Examples:
            >>> rk.FormulaPDF("x * y", obs=plane).conditional("y").pdf([[0.25, 0.1]]).numpy().round(6).tolist()
            [0.5]
        """
        from .transformations import create_conditional

        return create_conditional(self, given, options)

    def at(self, **values: float) -> Density:
        """The density of the other variables, at fixed values of some.

        Args:
            values: The fixed values, by variable name.

        Returns:
            A normalised density in fewer variables, without a yield.

        Raises:
            ValueError: If the slice does not intersect the phase space.

        Examples:
            >>> rk.FormulaPDF("x + y", obs=plane).at(y=0).pdf([0.25]).numpy().round(6).tolist()
            [0.5]
        """
        from .transformations import create_slice

        return create_slice(self, values)

    def morph(
        self,
        shift: PerVariable[Value | None] = None,
        scale: PerVariable[Value | None] = None,
        *,
        smear: PerVariable[Value | None] = None,
        centre: PerVariable[Value | None] = None,
        obs: Obs | None = None,
        **options: Unpack[PDFOptions],
    ) -> Density:
        """The density of `centre + scale * (x - centre) + shift`, plus Gaussian noise of standard deviation `smear`.

        Where a parameter moves a table, that is interpolated by a cubic spline, so that the fitted errors are correct.
        Beyond its range, the template is extrapolated along its tail; so build it on a wider range than `obs` if you
        can.

        Args:
            shift, scale, smear: One value, one for each variable, or a dict for some. They may be parameters.
            centre: The fixed point of the scaling, which may be a parameter. Default: the density's current mean.
            obs: A part of the phase space, such as a fit range. Default: all of it.
            options: `extended`, `norm`, `name` or `label`. Default: derived from this density's. Of its yield, the
                morph has the part in `obs`.

        Returns:
            A density that depends on any parameters in `shift`, `scale` and `smear`.

        Raises:
            ValueError: If the smeared density is too detailed to tabulate, or a parameter would move a step.

        Examples:
            >>> [param.name for param in pdf.morph(shift=zfit.Parameter("shift", 0, -0.1, 0.1)).get_params()]
            ['shift']
        """
        from .transformations import create_morph

        return create_morph(self, shift, scale, centre, smear, obs, options)

    def on(self, phase_space: PhaseSpace) -> Density:
        """The density of the same events on another Dalitz plot of this decay, or on a square one.

        Args:
            phase_space: The target plot. With the same names and the pairs swapped, it is the conjugate plot.

        Returns:
            A density that includes the Jacobian.

        Raises:
            ValueError: If `phase_space` has parts that this density's lacks.

        Examples:
            >>> rk.UniformPDF(obs=dalitz).on(square).obs
            ('m', 'theta')
        """
        from .transformations import create_on_dalitz_plot

        return create_on_dalitz_plot(self, as_phase_space(phase_space))

    def rename(self, **names: str) -> Density:
        """The same density with renamed variables.

        Args:
            names: The new names, by old name.

        Returns:
            A density that shares this one's parameters and sample.

        Examples:
            >>> pdf.rename(x="mass").obs
            ('mass',)
        """
        from .transformations import rename_variables

        return rename_variables(self, names)

    def uncertainty(self, points: Points) -> np.ndarray:
        """The standard deviation of `pdf(points)` due to the samples and histograms that the density is made from.

        Args:
            points: As for `Estimator.uncertainty`.

        Returns:
            One value for each point, and 0 outside the phase space.

        Raises:
            ValueError: If it is made from no sample, and from no histogram with errors.

        Examples:
            >>> rk.GridPDF.from_hist(np.histogram(events, 4, (0, 1)), line).uncertainty([0.4]).round(2).tolist()
            [0.05]
        """
        from ..estimators.derived_errors import compute_uncertainty

        return compute_uncertainty(self, points)

    def variations(self) -> dict[str, Self]:
        """The same density from each of the `variations` of the estimates in it. It keeps its yield.

        The variations of a histogram with errors are its other interpolations.

        Returns:
            Densities by name.

        Raises:
            ValueError: As for `uncertainty`.

        Examples:
            >>> list(efficiency.density.at(y=0.5).variations())
            ['smoother', 'rougher']
        """
        from ..estimators.derived_errors import create_variations

        return create_variations(self)

    def describe(self) -> str:
        """A paragraph for an analysis note: the sample, the method, and the automatically selected settings.

        Returns:
            Plain text.

        Examples:
            >>> pdf.describe()
            'The density of x in [0, 1] is estimated from 2,000 events. It is a kernel estimate ...'
        """
        return self._format_description()

    def copy(self, **overrides: Unpack[PDFOptions]) -> Self:
        """The same density with other options.

        Args:
            overrides: `extended`, `norm`, `name` or `label`.

        Returns:
            A density that shares this one's parameters and sample.

        Examples:
            >>> pdf.copy(label="background").label
            'background'
        """
        options = self.evaluator.zfit_options
        if unknown := sorted(set(overrides) - set(options)):
            raise TypeError(f"`copy` can change {list(options)}, but not {unknown}. Build a new density for that.")
        options.update(overrides)
        clone = copy.copy(self)
        clone._initialize(self.params, **options)
        clone.evaluator.copy_template_state(self.evaluator)
        return clone

    def create_extended(self, yield_: Value, name: str | None = None) -> Self:
        """The same density with a yield.

        Args:
            yield_: A number or a parameter.
            name: Default: this density's name with the suffix "_ext".

        Returns:
            An extended copy.

        Raises:
            AlreadyExtendedPDFError: If it has a yield.

        Examples:
            >>> float(pdf.create_extended(500).get_yield().value())
            500.0
        """
        if self.is_extended:
            raise AlreadyExtendedPDFError(f"{self.name} is already extended; `copy(extended=...)` changes its yield.")
        return self.copy(extended=yield_, name=name or f"{self.name}_ext")

    def __repr__(self) -> str:
        class_name = "Density" if self._kind_text else type(self).__name__
        return f"<{class_name} {self.label!r} obs={self.obs}>"

    def __str__(self) -> str:
        return repr(self)
