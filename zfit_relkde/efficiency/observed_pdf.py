"""The density of observed events: an efficiency times a model, on the phase space that both share."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from zfit.interface import ZfitPDF

from ..compat.minimizer import get_attached_cache
from ..compat.spaces import to_region
from ..data.sample_reader import SampleReader, require_positive_sumw
from ..geometry.region import Region
from ..geometry.traits import MirrorSymmetry
from ..integration.mesh import compute_volume, find_interior_point
from ..pdfs.base import Density
from ..pdfs.building_blocks import FactorisedPDF
from ..pdfs.derived.conditional import ConditionalPDF
from ..pdfs.derived.monte_carlo_normalized import MonteCarloNormalizedPDF
from ..pdfs.model_tree import get_conditional_obs
from ..phase_spaces.base import PhaseSpace, as_phase_space
from .algebra import match_variables

if TYPE_CHECKING:
    from ..annotations import Names, Sample, Weights, Yield

_VOLUME_TOLERANCE = 1e-9


def build_observed_pdf(
    efficiency: Density,
    model: ZfitPDF,
    given: Names,
    points: Sample | None,
    weights: Weights,
    extended: Yield,
    name: str | None,
    label: str | None,
) -> Density:
    """Return the normalized product of `efficiency` and `model`. The other arguments are as for `Efficiency.apply`."""
    if not isinstance(model, ZfitPDF):
        raise TypeError(f"`pdf` must be a zfit PDF, not {model!r}.")
    # Models that are given the same `points` find their common template through this density.
    match_model = functools.partial(match_variables, efficiency, model.obs)
    efficiency = get_attached_cache(efficiency).get_or_compute((id(efficiency), model.obs), match_model)
    options: dict[str, Any] = {
        "extended": model.get_yield() if extended is None or extended is True else extended,
        "name": name or f"{model.name}_observed",
        "label": label or model.label,
    }
    if set(efficiency.obs).isdisjoint(model.obs):
        raise ValueError(f"The model's variables {model.obs} are none of the efficiency's {efficiency.obs}.")
    space = _build_joint_space(efficiency.phase_space, model)
    norm_space = _restrict_phase_space(space, to_region(model.norm))
    user_conditional_obs = (given,) if isinstance(given, str) else given
    conditional_obs = tuple(dict.fromkeys([*user_conditional_obs, *get_conditional_obs(model)]))
    if points is not None:
        if conditional_obs:
            raise ValueError(
                "`points` normalise a model as a whole, and not at each value of the `given` variables "
                f"{conditional_obs}. Omit `points`."
            )
        events = require_positive_sumw(SampleReader(norm_space.region, points, weights).read_events())
        return MonteCarloNormalizedPDF(efficiency, model, events, obs=norm_space, **options)
    if conditional_obs:
        return ConditionalPDF(efficiency, model, conditional_obs, obs=norm_space, **options)
    norm = None if norm_space is space else norm_space
    product = FactorisedPDF([efficiency, model], obs=space, norm=norm, **options)
    product.efficiency = efficiency
    return product


def _build_joint_space(efficiency_space: PhaseSpace, model: ZfitPDF) -> PhaseSpace:
    """Return `efficiency_space` within the model's range, extended by the variables that only `model` has."""
    model_space = model.phase_space if isinstance(model, Density) else as_phase_space(model.space)
    space = _restrict_phase_space(efficiency_space, model_space.region)
    extra_obs = [name for name in model.obs if name not in efficiency_space.obs]
    if not extra_obs:
        return space
    extra_space = PhaseSpace(model_space.region.select_axes(extra_obs), model_space.labels)
    return _restrict_phase_space(space * extra_space, model_space.region)


def _restrict_phase_space(space: PhaseSpace, model_region: Region) -> PhaseSpace:
    """Return the part of `space` within `model_region`. If that is all of it, `space` itself is returned."""
    shared_region = model_region.select_axes([name for name in model_region.obs if name in space.obs])
    region = space.region & shared_region
    if find_interior_point(region) is None:
        raise ValueError(
            f"The model's range {shared_region.bounds} lies outside the efficiency's {space.region.bounds}."
        )
    if region == space.region or compute_volume(region) > (1 - _VOLUME_TOLERANCE) * space.volume:
        return space
    return PhaseSpace(_remove_broken_symmetries(region, space.region, model_region), space.labels)


def _remove_broken_symmetries(region: Region, unrestricted_region: Region, model_region: Region) -> Region:
    """Return `region` without the mirror symmetries in restricted variables, unless `model_region` has them too."""
    restricted_obs = {axis.name for axis in region.axes if axis not in unrestricted_region.axes}
    for constraint in region.constraints:
        if constraint not in unrestricted_region.constraints:
            restricted_obs.update(constraint.obs)
    broken_symmetries = [
        symmetry
        for symmetry in region.get_traits(MirrorSymmetry)
        if restricted_obs.intersection(symmetry.obs) and symmetry not in model_region.traits
    ]
    return replace(region, traits=tuple(trait for trait in region.traits if trait not in broken_symmetries))
