"""The base class of all phase spaces, the interval, and products of phase spaces."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from ..data.blocks import extract_columns
from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..geometry.constraints import Veto
from ..geometry.region import Region
from ..geometry.renaming import rename_keys, rename_variables
from ..geometry.traits import MirrorSymmetry
from ..integration.mesh import compute_volume, find_interior_point
from ..numerics.arrays import Array
from ..numerics.grid import Axis
from ..numerics.transforms import Identity, Logarithm, SplineTransform, Transform
from ..utils.lazy_imports import is_instance
from .validation import require_overlap, validate_variable_names

if TYPE_CHECKING:
    import zfit

    from ..annotations import Obs, Points, Sample, Weights


class PhaseSpace:
    """A region of some variables. Phase spaces are immutable, and compare and hash by content.

    Examples:
        >>> plane.obs, round(plane.volume, 9)
        (('x', 'y'), 1.0)
    """

    # The state of a subclass beyond its region and labels. Each key is held in the attribute `_<key>`.
    _EXTRA_STATE_KEYS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, region: Region, labels: Mapping[str, str] | None = None) -> None:
        if len(set(region.obs)) < len(region.obs):
            raise ValueError(f"Each variable may appear only once, but they are {region.obs}.")
        self._region = region
        labels = labels or {}
        self._labels = {name: labels.get(name, name) for name in region.obs}

    def get_state(self) -> dict[str, Any]:
        """Return the keyword arguments from which `from_state` restores this phase space (internal)."""
        extra_state = {key: getattr(self, f"_{key}") for key in self._EXTRA_STATE_KEYS}
        return {"region": self._region, "labels": self.labels, **extra_state}

    @classmethod
    def from_state(cls, *, region: Region, labels: Mapping[str, str], **extra_state: Any) -> Self:
        """Return the phase space that `get_state` describes, without calling the subclass's constructor (internal)."""
        phase_space = object.__new__(cls)
        PhaseSpace.__init__(phase_space, region, labels)
        for key in cls._EXTRA_STATE_KEYS:
            setattr(phase_space, f"_{key}", extra_state[key])
        return phase_space

    @property
    def region(self) -> Region:
        """The geometry, in the internal representation that densities use."""
        return self._region

    @property
    def obs(self) -> tuple[str, ...]:
        """The names of the variables."""
        return self._region.obs

    @property
    def labels(self) -> dict[str, str]:
        """The label of each variable, from `labelled` or from the `zfit.Space` that it came from."""
        return dict(self._labels)

    @property
    def space(self) -> zfit.Space:
        """The `zfit.Space` whose limits are the boundary of the region."""
        return self._to_zfit_space(self._region)

    @property
    def box(self) -> zfit.Space:
        """The rectangular `zfit.Space` that bounds the region."""
        plain_axes = tuple(Axis(name, *bounds) for name, bounds in self._region.bounds.items())
        return self._to_zfit_space(Region(plain_axes))

    def _to_zfit_space(self, region: Region) -> zfit.Space:
        from ..compat.spaces import to_zfit_space

        return to_zfit_space(region, tuple(self._labels.values()))

    @property
    def volume(self) -> float:
        """The volume of the region, in the units of its variables."""
        return compute_volume(self._region)

    def inside(self, points: Points) -> Array:
        """Return which points lie in the region.

        Args:
            points: Columns are matched by name, or by position in a plain array or tensor.

        Returns:
            One boolean for each point.

        Examples:
            >>> dalitz.inside([[1.0, 1.0], [2.9, 1.8]]).tolist()
            [True, False]
        """
        return self._region.contains(extract_columns(points, self._region))

    def data(
        self,
        source: Sample,
        weights: Weights = None,
        *,
        cut: str | None = None,
        outside: ForbiddenEventPolicy = "error",
    ) -> zfit.Data:
        """Return the events of `source` that lie in the region, as data for a fit.

        Args:
            source: An array, a dict of columns, any table with named columns, a `zfit.Data`, a histogram, an uproot
                tree, "files*.root:tree", "files*.parquet", a list or iterable of such chunks, or a dask collection.
            weights: One weight for each event of the source, or the name of a column, or a formula in the columns.
            cut: A formula in the source's columns that events must pass.
            outside: With "drop", many kinematically forbidden events give a warning instead of an error.

        Returns:
            A `zfit.Data` on `space`, with the weights if there are any.

        Raises:
            ValueError: If no event is left, a value is NaN, or forbidden events indicate wrong units.

        Examples:
            >>> line.data({"x": [0.1, 0.5, 2.0], "pt": [3, 1, 3]}, cut="pt > 2").to_numpy().tolist()
            [[0.1]]
        """
        import zfit

        events = SampleReader(self._region, source, weights, cut, outside).read_events().chunk
        return zfit.Data(events.points.T, obs=self.space, weights=events.weights, guarantee_limits=True)

    def veto(self, obs: str, lower: float, upper: float) -> Self:
        """Return the phase space without `lower < obs < upper`. On a mirrored plot, the veto's image is removed too.

        Args:
            obs: The variable's name.
            lower, upper: The limits of the vetoed interval.

        Returns:
            A phase space of the same class.

        Raises:
            ValueError: If the veto removes nothing, or the entire phase space.

        Examples:
            >>> round(line.veto("x", 0.4, 0.5).volume, 9)
            0.9
        """
        axis = self._region.get_axis(obs)
        require_overlap(f"The veto on {obs!r}", lower, upper, (axis.lower, axis.upper))
        return self._apply_vetoes(Veto((obs,), float(lower), float(upper)))

    def rename(self, **names: str) -> Self:
        """Return the same phase space with renamed variables.

        Args:
            names: The new names, keyed by the old names.

        Returns:
            A phase space of the same class.

        Examples:
            >>> dalitz.rename(m2ab="s").obs
            ('s', 'm2bc')
        """
        self._require_variables(names)
        validate_variable_names(list(names.values()), len(names))
        return self._rename_variables(names) if names else self

    def _rename_variables(self, new_names: Mapping[str, str]) -> Self:
        clone = copy.copy(self)
        for attribute, value in vars(self).items():
            if isinstance(value, PhaseSpace):
                setattr(clone, attribute, value._rename_variables(new_names))
            else:
                setattr(clone, attribute, rename_variables(value, new_names))
        # A default label equals the variable's name, and must follow the new name.
        custom_labels = {name: label for name, label in self._labels.items() if label != name}
        PhaseSpace.__init__(clone, clone._region, rename_keys(custom_labels, new_names))
        return clone

    def labelled(self, **labels: str) -> Self:
        """Return the same phase space with other labels for the axes of figures.

        Args:
            labels: The labels, keyed by variable name.

        Returns:
            A phase space of the same class.

        Examples:
            >>> line.labelled(x="$x$ [mm]").labels
            {'x': '$x$ [mm]'}
        """
        self._require_variables(labels)
        clone = copy.copy(self)
        clone._labels = self._labels | labels
        return clone

    def _require_variables(self, names: Iterable[str]) -> None:
        """Raise ValueError if any of `names` is not a variable of the phase space."""
        for name in names:
            self._region.get_axis(name)

    def _apply_vetoes(self, *vetoes: Veto) -> Self:
        """Return a copy with `vetoes` and their mirror images. Raise ValueError if that is empty."""
        for mirror in self._region.get_traits(MirrorSymmetry):
            vetoes += tuple(mirror.reflection.reflect_veto(veto) for veto in vetoes if set(veto.obs) <= set(mirror.obs))
        clone = copy.copy(self)
        clone._region = self._region.add_constraints(*vetoes)
        if find_interior_point(clone._region) is None:
            raise ValueError(f"The veto leaves nothing of the phase space {self._region.bounds}.")
        return clone

    def __mul__(self, other: Obs) -> CombinedPhaseSpace:
        return CombinedPhaseSpace(self, other)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PhaseSpace) and self._region == other._region

    def __hash__(self) -> int:
        return hash(self._region)

    def __repr__(self) -> str:
        ranges = ", ".join(f"{axis.lower:g} <= {axis.name} <= {axis.upper:g}" for axis in self._region.axes)
        constraints = "".join(f", {constraint}" for constraint in self._region.constraints)
        return f"<{type(self).__name__} {ranges}{constraints}>"


class OneDimPhaseSpace(PhaseSpace):
    """An interval.

    Args:
        obs: The variable's name.
        lower, upper: Its limits.
        periodic: Whether the two ends are the same point. Events outside the limits are then wrapped, not dropped.
        transform: "log", or a monotone function and its inverse. Grids, kernels and bandwidths are defined in the
            transformed variable; densities and samples are in the original variable.

    Examples:
        >>> angle = rk.OneDimPhaseSpace("phi", -np.pi, np.pi, periodic=True)
        >>> round(angle.volume, 3)
        6.283
    """

    def __init__(
        self,
        obs: str,
        lower: float,
        upper: float,
        *,
        periodic: bool = False,
        transform: Literal["log"] | tuple[Callable[[Array], Array], Callable[[Array], Array]] | None = None,
    ) -> None:
        (name,) = validate_variable_names(obs, 1)
        lower, upper = float(lower), float(upper)
        if not -math.inf < lower < upper < math.inf:
            raise ValueError(f"The limits of {name!r} must be finite with lower < upper, not ({lower}, {upper}).")
        if periodic and transform is not None:
            raise ValueError(f"The variable {name!r} cannot be both periodic and transformed.")
        axis = Axis(name, lower, upper, bool(periodic), _create_transform(transform, lower, upper))
        super().__init__(Region((axis,)))


def _create_transform(transform: object, lower: float, upper: float) -> Transform:
    """Return the `Transform` on [`lower`, `upper`] that the argument `transform` of `OneDimPhaseSpace` describes."""
    match transform:
        case None:
            return Identity()
        case "log" if lower <= 0:
            raise ValueError(f"transform='log' needs a positive lower limit, not {lower}.")
        case "log":
            return Logarithm()
        case (forward, inverse) if callable(forward) and callable(inverse):
            return SplineTransform.from_functions(forward, inverse, lower, upper)
    raise ValueError(f"`transform` must be 'log' or a pair (function, inverse), not {transform!r}.")


class CombinedPhaseSpace(PhaseSpace):
    """The direct product of phase spaces or `zfit.Space`s. `a * b` is short for it.

    Args:
        parts: The factors. No variable may occur in more than one.

    Examples:
        >>> rk.CombinedPhaseSpace(dalitz, zfit.Space("time", 0, 5)).obs
        ('m2ab', 'm2bc', 'time')
    """

    def __init__(self, *parts: Obs) -> None:
        if not parts:
            raise ValueError("A CombinedPhaseSpace needs at least one part.")
        factors = [as_phase_space(part) for part in parts]
        region = functools.reduce(operator.mul, (factor.region for factor in factors))
        labels = {name: label for factor in factors for name, label in factor.labels.items()}
        super().__init__(region, labels)


def as_phase_space(obs: Obs) -> PhaseSpace:
    """Return `obs` if it is a phase space, or else the phase space of the `zfit.Space` `obs`."""
    if isinstance(obs, PhaseSpace):
        return obs
    if not is_instance(obs, "zfit.interface", "ZfitSpace"):
        raise TypeError(f"Expected a phase space or a zfit.Space with limits, not {obs!r}.")
    from ..compat.spaces import restore_region_metadata, to_region

    region, labels = restore_region_metadata(to_region(obs), obs)
    unbounded_obs = [name for name, limits in region.bounds.items() if not np.isfinite(limits).all()]
    if unbounded_obs:
        raise ValueError(f"A phase space needs finite limits, but {unbounded_obs} has none.")
    return PhaseSpace(region, labels)
