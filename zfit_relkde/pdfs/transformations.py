"""The implementations of the methods of `Density` that return a derived PDF."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..geometry.coordinate_maps import RenameMap, SliceMap
from ..geometry.derived import Derived
from ..geometry.square_map import SquareMap
from ..geometry.three_body import DalitzBoundary
from ..integration.mesh import find_interior_point
from ..phase_spaces.base import PhaseSpace
from .base import Density
from .building_blocks import UniformPDF, normalize_per_event
from .derived.conditional import ConditionalPDF
from .derived.morphed import MorphedPDF
from .derived.projected import ProjectedPDF
from .derived.transformed import TransformedPDF, transform_to_dalitz_plot
from .model_tree import inherit_yield
from .morphing.yields import derive_on_range

if TYPE_CHECKING:
    from ..annotations import Names, Obs, PDFOptions, PerVariable, Value, Yield


def create_projection(
    pdf: Density,
    obs: Names | Obs | None,
    limits: Names | Obs | None,
    *,
    extended: Yield,
    norm: Obs | None,
    name: str | None,
    label: str | None,
) -> Density:
    """Return the marginal of `pdf` in the variables `obs`, integrated over `limits`."""
    if isinstance(obs, Derived):
        raise TypeError(
            f"`obs` must name variables of the phase space, but {obs.name} is derived from them. "
            "Use `to_hist` or `plot.projection`."
        )
    extended = inherit_yield(pdf, extended)
    projection = ProjectedPDF(pdf, obs, limits, extended=extended, norm=norm, name=name or "Projection", label=label)
    return keep_conditional(projection, pdf.evaluator.conditional_obs)


def keep_conditional(derived: Density, conditional_obs: Sequence[str]) -> Density:
    """Return `derived` normalized at each value of `conditional_obs`, the `given` variables of its parent."""
    if not conditional_obs or derived.evaluator.conditional_obs:
        return derived
    return create_conditional(derived, conditional_obs, {"name": derived.name})


def create_conditional(pdf: Density, given: Names, user_options: PDFOptions) -> Density:
    """Return `pdf` normalized at each value of the variables `given`."""
    evaluator = pdf.evaluator
    user_conditional_obs = (given,) if isinstance(given, str) else given
    conditional_obs = tuple(dict.fromkeys([*evaluator.conditional_obs, *user_conditional_obs]))
    norm_space = PhaseSpace(evaluator.norm_region, pdf.phase_space.labels)
    options: dict[str, Any] = {**evaluator.zfit_options, "norm": None, "name": f"{pdf.name}_conditional"}
    options.update(user_options)
    if options["extended"] is True:
        options["extended"] = pdf.get_yield() if pdf.is_extended else evaluator.require_expected_yield(ValueError)
    return normalize_per_event(pdf, conditional_obs, norm_space, **options)


def interpolate_normalization(pdf: Density) -> Density:
    """Return `pdf`. If it is conditional, return a form that does not integrate again for each of many points."""
    if not isinstance(pdf, ConditionalPDF):
        return pdf
    state = pdf.get_state()
    if not isinstance(state["model"], UniformPDF):
        return pdf
    swapped_factors = {"efficiency": state["model"], "model": state["efficiency"]}
    return ConditionalPDF(**(state | swapped_factors), name=pdf.name, label=pdf.label)


def create_slice(pdf: Density, values: Mapping[str, float]) -> Density:
    """Return the density of the remaining variables of `pdf`, with the others fixed at `values`."""
    region = pdf.region.slice_at(values)
    if find_interior_point(region) is None:
        raise ValueError(f"No part of the phase space lies at {values}.")
    slice_map = SliceMap(tuple((name, float(value)) for name, value in values.items()))
    phase_space = PhaseSpace(region, pdf.phase_space.labels)
    sliced = TransformedPDF(pdf, slice_map, jacobian=False, obs=phase_space, name=pdf.name, label=pdf.label)
    return keep_conditional(sliced, [name for name in pdf.evaluator.conditional_obs if name not in values])


def create_on_dalitz_plot(pdf: Density, space: PhaseSpace) -> Density:
    """Return the density of the events of `pdf` on `space`, another Dalitz plot or square plot of its decay."""
    conditional_obs = pdf.evaluator.conditional_obs
    plots = [*pdf.region.get_traits(DalitzBoundary), *pdf.region.get_traits(SquareMap)]
    if space != pdf.phase_space and any(name in plot.obs for plot in plots for name in conditional_obs):
        pdf.evaluator.require_joint("`on`", "Call `on` before `conditional`.")
    return keep_conditional(transform_to_dalitz_plot(pdf, space, jacobian=True), conditional_obs)


def create_morph(
    pdf: Density,
    shift: PerVariable[Value | None],
    scale: PerVariable[Value | None],
    center: PerVariable[Value | None],
    smear: PerVariable[Value | None],
    obs: Obs | None,
    user_options: PDFOptions,
) -> Density:
    """Return `pdf` shifted, scaled about `center` and smeared, on the phase space `obs`."""
    options: dict[str, Any] = {**pdf.evaluator.zfit_options, "name": f"{pdf.name}_morphed"}
    create_pdf = functools.partial(MorphedPDF, interpolate_normalization(pdf), shift, scale, center, smear)
    morphed = derive_on_range(create_pdf, pdf, obs, options, user_options)
    return keep_conditional(morphed, pdf.evaluator.conditional_obs)


def rename_variables(pdf: Density, new_names: Mapping[str, str]) -> Density:
    """Return `pdf` with its variables renamed by `new_names`, which maps old names to new ones."""
    rename_map = RenameMap(tuple((new, old) for old, new in new_names.items()))
    phase_space = pdf.phase_space.rename(**new_names)
    options = pdf.evaluator.zfit_options
    if options["norm"] is not None:
        options["norm"] = PhaseSpace(pdf.evaluator.norm_region).rename(**new_names)
    return TransformedPDF(pdf, rename_map, jacobian=True, obs=phase_space, **options)
