"""A PDF that is shifted, scaled and smeared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from zfit.interface import ZfitParameter

from ...geometry.region import Region
from ...integration.quadrature import build_quadrature_rule
from ...numerics.arrays import Columns
from ...utils.validation import broadcast_per_axis
from ..base import Density
from ..evaluator import BoundFunction
from ..morphing.deformed import DeformedPDF, restrict_phase_space
from ..morphing.moved import AffineMap, Moved, Values
from ..morphing.sources import ActiveTemplate, TemplateSource, Widths
from ..morphing.table_source import TableSource, create_unsmeared_source
from ..morphing.yields import scale_to_norm
from ..parameters import can_change, get_current_value

if TYPE_CHECKING:
    from ...annotations import Obs, PerVariable, Value

_MAX_NODES_FOR_MEAN = 200_000
_IDENTITY_VALUES = {"shift": 0, "scale": 1, "smear": 0}


class MorphedPDF(DeformedPDF):
    """The result of `Density.morph`: the density of `centre + scale * (x - centre) + shift`, plus Gaussian noise."""

    _kind_text = "a morphed template"

    def __init__(
        self,
        parent: Density,
        shift: PerVariable[Value | None],
        scale: PerVariable[Value | None],
        centre: PerVariable[Value | None],
        smear: PerVariable[Value | None] = None,
        obs: Obs | None = None,
        **options: Any,
    ) -> None:
        self._parent = parent
        arguments = {"shift": shift, "scale": scale, "smear": smear}
        self._operations = {key: _to_values_by_variable(value, parent.obs, key) for key, value in arguments.items()}
        _validate_smear(self._operations["smear"], parent.region)
        _validate_scale(self._operations["scale"], parent.region)
        self._moved_obs = [name for name in parent.obs if any(name in values for values in self._operations.values())]
        if given_obs := [name for name in self._moved_obs if name in parent.evaluator.conditional_obs]:
            raise ValueError(
                f"{parent.name} is conditional on {given_obs}, which cannot be morphed. Name the other variables, as "
                "in `shift={name: value}`."
            )
        self._operations["centre"] = _get_centers(parent, centre, self._operations["scale"])
        params = {
            f"{operation}_{name}": value
            for operation, values in self._operations.items()
            for name, value in values.items()
        }
        super().__init__(restrict_phase_space(parent, obs), params=params, children=[parent], **options)

        self._set_sources([self._create_source()], f"the morphed {parent.name}")

    def get_state(self) -> dict[str, Any]:
        return {"parent": self._parent, **self._operations, "obs": self.phase_space}

    def _create_expected_yield(self) -> ZfitParameter | None:
        return scale_to_norm(self, self._parent, self._parent.evaluator.expected_yield)

    def _create_source(self) -> TemplateSource:
        operations = self._operations
        floating_obs = [
            name
            for name in self._moved_obs
            if name not in operations["smear"] and any(can_change(values.get(name)) for values in operations.values())
        ]
        if not operations["smear"]:
            return create_unsmeared_source(self._parent, self._moved_obs, floating_obs)
        width_factors = [operations[key].get(name) for key in ("smear", "scale") for name in operations["smear"]]
        width_params = list(filter(can_change, width_factors))
        return TableSource(self._parent, self._moved_obs, floating_obs, self._read_widths, width_params)

    def _read_widths(self) -> Widths:
        return self._compute_widths(self._read_numbers())

    def _compute_widths(self, values: Values) -> Widths:
        """The smearing follows the scaling, but the convolution is done in the parent's coordinates."""
        widths = {name: values[f"smear_{name}"] for name in self._operations["smear"]}
        scaled_obs = [name for name in widths if name in self._operations["scale"]]
        return widths | {name: widths[name] / values[f"scale_{name}"] for name in scaled_obs}

    def _compute_maps(self, values: Values) -> dict[str, AffineMap]:
        maps = {}
        for name in self._moved_obs:
            center = values.get(f"centre_{name}", np.float64(0))
            shift = values.get(f"shift_{name}", np.float64(0))
            maps[name] = AffineMap(center, center + shift, values.get(f"scale_{name}"))
        return maps

    def _build_function(self, values: Values, templates: Sequence[ActiveTemplate]) -> Moved:
        return Moved(templates[0].get_function(self._compute_widths(values)), self._compute_maps(values))

    def bind_ratio_map(self, columns: Columns) -> BoundFunction | None:
        """Return the matrix from the template's ratios to the values at `columns` and their integral, as `bind_points`.

        It is None unless the template has ratios and one variable, which is moved and has no veto.
        """
        (source,) = self._sources
        has_ratios = source.systematics is not None and source.systematics.grid is not None
        is_interval = self.n_obs == 1 and not self.evaluator.norm_region.constraints
        if not (has_ratios and is_interval and self._moved_obs and isinstance(source, TableSource) and self._can_bind):
            return None
        (axis,) = self._parent.region.axes
        limits = np.array(self.evaluator.norm_region.bounds[axis.name])
        get_template = source.bind_template()

        def compute_matrix(values: Values) -> np.ndarray:
            widths, move = self._compute_widths(values), self._compute_maps(values)[axis.name]
            projection = source.get_ratio_projection(get_template(values), widths)
            x = move.inverse(columns[axis.name])
            matrix = projection.evaluate_linear_map(axis, widths.get(axis.name), x, move.inverse(limits))
            matrix[-1] *= 1 if move.scale is None else move.scale
            return matrix

        return compute_matrix

    def _compute_edges(self, values: Values, sources: Sequence[TableSource]) -> dict[str, np.ndarray]:
        edges = sources[0].get_edges(self._compute_widths(values))
        return edges | {name: move.forward(edges[name]) for name, move in self._compute_maps(values).items()}


def _get_centers(parent: Density, centre: Any, scales: Mapping[str, Value]) -> dict[str, Value]:
    """Return the fixed point of each of `scales`: the user's `centre`, or else the current mean of `parent`."""
    centers = _to_values_by_variable(centre, parent.obs, "centre")
    used_centers = [centers[name] for name in scales if name in centers]
    for name, center in centers.items():
        if can_change(center) and not any(center is used for used in used_centers):
            raise ValueError(
                f"The parameter `centre` of {name!r} has no effect without a `scale`, so it cannot be fitted."
            )
    return {name: centers[name] if name in centers else _compute_mean(parent, name) for name in scales}


def _to_values_by_variable(argument: Any, obs: tuple[str, ...], argument_name: str) -> dict[str, Value]:
    """Return `argument` as a dict by variable, without None and without constants that have no effect.

    `argument` is one value for all of `obs`, a sequence with one for each, or a dict for some.
    """
    if isinstance(argument, Mapping) and set(argument) <= set(obs):
        argument = dict.fromkeys(obs) | dict(argument)

    values = {}
    for name, value in zip(obs, broadcast_per_axis(argument, obs, argument_name), strict=True):
        if value is None:
            continue
        if not isinstance(value, ZfitParameter | Real) or not np.isfinite(get_current_value(value)):
            raise ValueError(f"`{argument_name}` takes finite numbers or zfit.Parameters, not {value!r}.")
        if isinstance(value, ZfitParameter) or value != _IDENTITY_VALUES.get(argument_name):
            values[name] = value
    return values


def _validate_smear(smears: Mapping[str, Value], region: Region) -> None:
    for name, smear in smears.items():
        width = get_current_value(smear)
        if not 0 <= width < np.ptp(region.bounds[name]) / 4:
            raise ValueError(f"The `smear` of {name!r} must be from 0 to a quarter of its range, not {width}.")


def _validate_scale(scales: Mapping[str, Value], region: Region) -> None:
    for name, scale in scales.items():
        factor = get_current_value(scale)
        if not factor > 0:
            raise ValueError(f"The `scale` of {name!r} must be positive, not {factor}.")
        if region.get_axis(name).periodic:
            raise ValueError(f"The periodic variable {name!r} can be shifted, but not scaled.")


def _compute_mean(pdf: Density, name: str) -> float:
    """Return the mean of the variable `name` under `pdf`."""
    density = pdf.evaluator.get_active_density()
    rule = build_quadrature_rule(pdf.region, density.mesh.coarsen_to(_MAX_NODES_FOR_MEAN))
    return float(np.average(rule.columns[name], weights=rule.weights * density.evaluate_numpy(rule.columns)))
