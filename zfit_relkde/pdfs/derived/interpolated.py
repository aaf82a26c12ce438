"""Interpolation between PDFs as a smooth function of a parameter."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from zfit.interface import ZfitParameter, ZfitPDF

from ...numerics.functions import Function
from ..base import Density
from ..building_blocks import as_density, restrict_to_phase_space
from ..model_tree import inherit_yield
from ..morphing.alignment import align_templates
from ..morphing.deformed import DeformedPDF, restrict_phase_space
from ..morphing.horizontal import HorizontalInterpolation
from ..morphing.moved import Values
from ..morphing.sources import ActiveTemplate, DirectSource
from ..morphing.table_source import TableSource, create_unsmeared_source
from ..morphing.vertical import interpolate_vertically, match_smoothing
from ..morphing.weights import TemplateWeights
from ..morphing.yields import derive_on_range, interpolate_yields, scale_to_norm
from ..parameters import can_change
from ..transformations import interpolate_normalization, keep_conditional

if TYPE_CHECKING:
    from ...annotations import Obs, Value, Yield


def interpolate(
    parameter: Value,
    pdfs: Mapping[float, ZfitPDF],
    *,
    method: Literal["horizontal", "vertical"] = "horizontal",
    obs: Obs | None = None,
    extended: Yield = None,
    norm: Obs | None = None,
    name: str = "Interpolated",
    label: str | None = None,
) -> Density:
    """Return a density that equals each of `pdfs` at its value of `parameter`, and changes smoothly in between.

    "horizontal" is for mass points: a peak moves rather than splits. Its location and width follow natural cubic
    splines through those of the PDFs, and straight lines beyond the end points. The two nearest peaks are shifted and
    scaled to these, and mixed. A background that the PDFs have in common does not move.

    "vertical" is for up and down variations: the value at each point follows a natural cubic spline, and is
    extrapolated linearly beyond the end points. A smooth floor keeps it positive. A default estimate that only
    reweights the events of the nominal PDF (at 0, or else in the middle) is replaced by that times the smoothed ratio.

    Args:
        parameter: The interpolation variable, such as a mass, or a nuisance parameter that you constrain.
        pdfs: Two or more PDFs on one phase space, keyed by the parameter's value.
        method: "horizontal" or "vertical", as described above.
        obs: A part of that phase space, such as a fit range. Default: all of it.
        extended: Default: if all PDFs have yields, a spline through those, within `obs`. False drops it.
        norm: Default: that of the PDFs, or `obs` if that is given.

    Returns:
        A density that depends on `parameter`.

    Raises:
        ValueError: If there are fewer than two PDFs, or they differ in phase space, `norm` or `given` variables.

    Examples:
        >>> peaks = {mass: zfit.pdf.Gauss(mass, 0.05, obs=line.space) for mass in (0.3, 0.7)}
        >>> round(float(rk.interpolate(zfit.Parameter("mass", 0.5), peaks).pdf([0.5])[0]), 2)
        7.98
    """
    _validate_arguments(parameter, pdfs, method)
    knots = tuple(map(float, sorted(pdfs)))
    originals = [pdfs[knot] for knot in sorted(pdfs)]
    templates = list(map(interpolate_normalization, _to_common_phase_space(originals)))
    conditional_obs = _get_common_conditional_obs(templates)
    if method == "horizontal":
        alignment = align_templates(templates)
    else:
        alignment = {"peak_geometry": None}
        templates = match_smoothing(knots, templates)

    user_options: dict[str, Any] = {"extended": extended} if norm is None else {"extended": extended, "norm": norm}
    options = {"extended": None, "norm": _get_common_norm(templates), "name": name, "label": label}
    if extended is None or extended is True:
        uses_expected_yields = all(inherit_yield(pdf, None) is True for pdf in originals)
        yields = [pdf.get_yield() for pdf in originals]
        options["extended"] = uses_expected_yields or interpolate_yields(parameter, knots, yields)
    create_pdf = functools.partial(InterpolatedPDF, parameter, knots, templates, **alignment)
    return keep_conditional(derive_on_range(create_pdf, templates[0], obs, options, user_options), conditional_obs)


def _validate_arguments(parameter: object, pdfs: object, method: object) -> None:
    if not isinstance(parameter, ZfitParameter | Real):
        raise TypeError(f"`parameter` must be a zfit.Parameter or a number, not {parameter!r}.")
    if not (isinstance(pdfs, Mapping) and all(isinstance(pdf, ZfitPDF) for pdf in pdfs.values())):
        raise TypeError(f"`pdfs` must be a dict from the parameter's values to unbinned zfit PDFs, not {pdfs!r}.")
    if len(pdfs) < 2 or not all(isinstance(knot, Real) and math.isfinite(knot) for knot in pdfs):
        raise ValueError(f"`pdfs` needs two or more finite values of the parameter as its keys, not {list(pdfs)}.")
    if method not in ("horizontal", "vertical"):
        raise ValueError(f"`method` must be 'horizontal' or 'vertical', not {method!r}.")


def _to_common_phase_space(pdfs: Sequence[ZfitPDF]) -> list[Density]:
    """Return `pdfs` as densities on the phase space of the first one."""
    densities = [as_density(pdf) for pdf in pdfs]
    all_bounds = [density.region.bounds for density in densities]
    if any(bounds != all_bounds[0] for bounds in all_bounds):
        raise ValueError(f"All `pdfs` must lie on one phase space, but their ranges are {all_bounds}.")
    return [restrict_to_phase_space(density, densities[0].phase_space) for density in densities]


def _get_common_norm(templates: Sequence[Density]) -> Obs | None:
    norm_regions = [template.evaluator.norm_region for template in templates]
    if any(region.bounds != norm_regions[0].bounds for region in norm_regions):
        all_bounds = [region.bounds for region in norm_regions]
        raise ValueError(f"All `pdfs` must have one `norm`, but theirs are {all_bounds}.")
    return templates[0].evaluator.zfit_options["norm"]


def _get_common_conditional_obs(templates: Sequence[Density]) -> tuple[str, ...]:
    all_conditional_obs = [template.evaluator.conditional_obs for template in templates]
    if any(set(obs) != set(all_conditional_obs[0]) for obs in all_conditional_obs):
        raise ValueError(f"All `pdfs` must be conditional on the same variables, but theirs are {all_conditional_obs}.")
    return all_conditional_obs[0]


class InterpolatedPDF(DeformedPDF):
    """The result of `interpolate`.

    `parents` are the templates, and `values` the increasing values of `parameter` that they belong to. `peak_geometry`,
    `amplitudes` and `background` are those of `HorizontalInterpolation`. `peak_geometry` is None for a vertical one.
    """

    _kind_text = "an interpolation between templates"

    def __init__(
        self,
        parameter: Value,
        values: Sequence[float],
        parents: Sequence[Density],
        obs: Obs | None = None,
        *,
        peak_geometry: np.ndarray | None,
        amplitudes: np.ndarray | None = None,
        background: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._weights = TemplateWeights(values)
        self._state: dict[str, Any] = {
            "values": list(values),
            "peak_geometry": peak_geometry,
            "amplitudes": amplitudes,
            "background": background,
        }
        phase_space = restrict_phase_space(parents[0], obs)
        super().__init__(phase_space, params={"parameter": parameter}, children=parents, **options)

        self._horizontal = None
        if peak_geometry is None:
            self._set_sources([DirectSource(parent, (), ()) for parent in parents], self.name)
            return
        self._horizontal = HorizontalInterpolation(parents[0].region, peak_geometry, amplitudes, background)
        moved_obs = self._horizontal.moved_obs
        floating_obs = moved_obs if can_change(parameter) else ()
        sources = [
            create_unsmeared_source(parent, moved_obs, floating_obs, max_table_dimension=1) for parent in parents
        ]
        self._set_sources(sources, self.name)

    def get_state(self) -> dict[str, Any]:
        parameter = self.params["parameter"]
        return {"parameter": parameter, "parents": self.evaluator.children, "obs": self.phase_space, **self._state}

    @classmethod
    def from_state(cls, **state: Any) -> Self:
        if state["peak_geometry"] is not None and "amplitudes" not in state:  # format 2 has a less accurate alignment
            state |= align_templates(state["parents"])
        return cls(**state)

    def _create_expected_yield(self) -> ZfitParameter | None:
        parents = self.evaluator.children
        yields = [parent.evaluator.expected_yield for parent in parents]
        return scale_to_norm(
            self, parents[0], interpolate_yields(self.params["parameter"], self._state["values"], yields)
        )

    def _build_function(self, values: Values, templates: Sequence[ActiveTemplate]) -> Function:
        weights = self._weights(values["parameter"])
        if self._horizontal is None:
            return interpolate_vertically(templates, weights.spline)
        return self._horizontal.build_function(templates, weights)

    def _compute_edges(self, values: Values, sources: Sequence[TableSource]) -> dict[str, np.ndarray]:
        assert self._horizontal is not None
        return self._horizontal.compute_edges(sources, self._weights(values["parameter"]))
