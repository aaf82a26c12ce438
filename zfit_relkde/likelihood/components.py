"""What any zfit model consists of, and where it is normalized."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import zfit

from ..compat.internals import get_functor_arguments, read_parameter_value
from ..compat.minimizer import get_attached_cache
from ..compat.spaces import to_region
from ..data.chunk_stream import validate_cut
from ..formula import Formula
from ..geometry.constraints import FormulaCut
from ..geometry.region import Region
from ..integration.mesh import Mesh
from ..integration.quadrature import build_quadrature_rule
from ..pdfs.base import Density
from ..pdfs.building_blocks import FactorisedPDF, restrict_to_phase_space
from ..pdfs.model_tree import walk_model
from ..pdfs.parameters import get_shape_params
from ..phase_spaces.base import PhaseSpace, as_phase_space
from .qmc_rule import to_zfit_data

_NODES_FOR_RATIO = 1000


def get_norm_phase_space(pdf: Any) -> PhaseSpace:
    """Return the phase space on which any unbinned zfit PDF integrates to 1."""
    if isinstance(pdf, Density):
        if pdf.evaluator.norm_region == pdf.region:
            return pdf.phase_space
        return PhaseSpace(pdf.evaluator.norm_region, pdf.phase_space.labels)
    if not isinstance(pdf, zfit.interface.ZfitPDF) or isinstance(pdf, zfit.interface.ZfitBinnedPDF):
        raise TypeError(f"Expected an unbinned zfit PDF, not {pdf!r}.")
    space = as_phase_space(pdf.norm.with_obs(pdf.obs))
    # A zfit space has no periods or transforms, but a density on the same points has them.
    for child in walk_model(pdf):
        if isinstance(child, Density) and child.obs == pdf.obs and to_region(child.space) == to_region(space.space):
            return child.phase_space
    return space


def get_fit_region(pdf: Any, fit_range: zfit.Space | None) -> Region:
    """Return the region on which a loss with this `fit_range` normalizes `pdf`."""
    if fit_range is None:
        return get_norm_phase_space(pdf).region
    space = pdf.phase_space if isinstance(pdf, Density) else as_phase_space(pdf.space)
    return space.region & to_region(fit_range)


def is_sum_of_yields(pdf: Any) -> bool:
    """Return whether `pdf` is a plain zfit sum whose yield and fractions follow from its children's yields."""
    return type(pdf) is zfit.pdf.SumPDF and not get_functor_arguments(pdf)


def get_summands(pdf: Any) -> Sequence[Any]:
    """Return the children of `pdf` if it is their sum, each times its fraction. Otherwise return ()."""
    if type(pdf) is zfit.pdf.SumPDF and all(_has_norm(child, to_region(pdf.norm)) for child in pdf.pdfs):
        return pdf.pdfs
    return ()


def get_independent_factors(pdf: Any) -> Sequence[Any]:
    """Return the children of `pdf` if it is the product of their normalized densities. Otherwise return ()."""
    if type(pdf) not in (zfit.pdf.ProductPDF, FactorisedPDF):
        return ()
    if sorted(name for child in pdf.pdfs for name in child.obs) != sorted(pdf.obs):
        return ()
    region = to_region(pdf.norm)
    blocks = [region.select_axes(child.obs) for child in pdf.pdfs]
    is_separable = functools.reduce(operator.mul, blocks).select_axes(region.obs) == region
    return pdf.pdfs if is_separable and all(map(_has_norm, pdf.pdfs, blocks, strict=True)) else ()


def _has_norm(pdf: Any, region: Region) -> bool:
    return pdf.norm.has_limits and to_region(pdf.norm).select_axes(region.obs) == region


def decompose_model(pdf: Any, space: PhaseSpace | None = None) -> list[tuple[float, Density]]:
    """Return `pdf` as a sum of densities on `space`, each with its current fraction. Default: the norm of `pdf`."""
    space = space or get_norm_phase_space(pdf)
    if isinstance(pdf, zfit.pdf.ProductPDF):
        return [(1.0, FactorisedPDF(list(pdf.pdfs), obs=space, name=pdf.name, label=pdf.label))]
    if not isinstance(pdf, zfit.pdf.SumPDF):
        return [(1.0, restrict_to_phase_space(pdf, space))]

    fractions = np.array([float(fraction.value()) for fraction in pdf.params.values()])
    if any(child.norm != space.space for child in pdf.pdfs):  # zfit's fractions then count events outside too
        fractions *= [compute_probability(child, space) for child in pdf.pdfs]
        fractions /= fractions.sum()
    return [
        (float(fraction * inner_fraction), density)
        for fraction, child in zip(fractions, pdf.pdfs, strict=True)
        for inner_fraction, density in decompose_model(child, space)
    ]


def compute_probability(pdf: Any, space: PhaseSpace) -> float:
    """Return the integral of `pdf`, as it is normalized, over `space`."""
    if get_norm_phase_space(pdf).space == space.space:
        return 1.0
    if isinstance(pdf, Density):
        return float(pdf.integrate(space)[0])
    # The restriction is the same function, so the two differ at any point by this factor.
    restricted = restrict_to_phase_space(pdf, space)
    mesh = restricted.evaluator.get_active_density().mesh.coarsen_to(_NODES_FOR_RATIO)
    points = to_zfit_data(build_quadrature_rule(space.region, mesh).columns, space.obs)
    return float(np.sum(pdf.pdf(points)) / np.sum(restricted.pdf(points)))


def build_model_mesh(pdf: Any, space: PhaseSpace) -> Mesh:
    """Return a mesh on `space` that resolves all components of `pdf`, whatever their current fractions."""
    if isinstance(pdf, zfit.pdf.SumPDF):
        return Mesh.from_union([build_model_mesh(child, space) for child in pdf.pdfs]).select_axes(space.obs)

    def build_density() -> Density:
        ((_, density),) = decompose_model(pdf, space)
        return density

    # The mesh of that density follows the floating parameters, and costs as much as a fit to build.
    fixed_values = [read_parameter_value(param) for param in get_shape_params(pdf) if not param.floating]
    density = get_attached_cache(pdf).get_or_compute((id(pdf), space.region, *fixed_values), build_density)
    return density.evaluator.get_active_density().mesh


def split_cut(cut: str | None, region: Region) -> tuple[str | None, Region]:
    """Return the cut that only the data must pass, if any, and `region` with a cut in its own variables applied."""
    cut = validate_cut(cut)
    if cut is None:
        return None, region
    names = Formula(cut).get_variables(region.obs)
    model_obs = tuple(name for name in region.obs if name in names)
    if not model_obs:
        return cut, region
    if len(model_obs) < len(names):
        raise ValueError(
            f"The cut {cut} mixes the model's variables {model_obs} with other columns, so the model cannot follow it. "
            "Select by the others first, with `phase_space.data(data, cut=...)`."
        )
    return None, region.add_constraints(FormulaCut(model_obs, Formula(cut)))
