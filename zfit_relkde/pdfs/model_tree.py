"""Traversal of a model: the tree that zfit's sums, products and other functors form with `Density` objects."""

from __future__ import annotations

import inspect
from collections.abc import Container, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import zfit
from zfit.interface import ZfitPDF

from ..compat.base_pdf import PatchedPDF
from .composed_parameters import find_yield_pdfs

if TYPE_CHECKING:
    from .base import Density


def is_density(pdf: object) -> TypeGuard[Density]:
    """Return whether `pdf` is a `Density`, for the modules that `Density` itself imports."""
    return isinstance(pdf, PatchedPDF)


def get_children(pdf: ZfitPDF) -> tuple[ZfitPDF, ...]:
    """Return the PDFs that `pdf` is directly built from, or () for a leaf."""
    if is_density(pdf):
        return pdf.evaluator.children
    return tuple(getattr(pdf, "models", ()))


def inherit_yield(pdf: ZfitPDF, extended: Any) -> Any:
    """Return the `extended` of a PDF that is derived from `pdf`. None and True select any yield of `pdf`."""
    if (extended is not None and extended is not True) or not pdf.is_extended:
        return extended
    return pdf.evaluator.zfit_options["extended"] if is_density(pdf) else pdf.get_yield()


def walk_model(*pdfs: ZfitPDF) -> Iterator[ZfitPDF]:
    """Yield `pdfs` and all their descendants in depth-first pre-order."""
    for pdf in pdfs:
        yield pdf
        yield from walk_model(*get_children(pdf))


def has_descendant_among(pdfs: Sequence[ZfitPDF], template_ids: Container[object]) -> bool:
    """Return whether a descendant of `pdfs`, other than themselves, has one of `template_ids`."""
    descendants = (descendant for pdf in pdfs for descendant in walk_model(*get_children(pdf)))
    return any(is_density(pdf) and pdf.evaluator.template_id in template_ids for pdf in descendants)


def find_templates(*pdfs: ZfitPDF) -> list[Any]:
    """Return the densities in `pdfs` that have a `resampler`, one for each `template_id`.

    The search does not descend into a template, so its approximation density is not listed.
    """
    templates = {template.evaluator.template_id: template for template in _iter_templates(pdfs)}
    return list(templates.values())


def find_fit_templates(*models: ZfitPDF) -> list[Any]:
    """Return `find_templates` of `models`, and the templates that enter only through a yield or another parameter."""
    pdfs = list(walk_model(*models))
    params = [param for pdf in pdfs for param in pdf.params.values()]
    params += [pdf.get_yield() for pdf in pdfs if pdf.is_extended]
    templates = find_templates(*(source for param in params for source in find_yield_pdfs(param)))
    nested_ids = {id(pdf) for template in find_templates(*models) for pdf in walk_model(*get_children(template))}
    return find_templates(*models, *(template for template in templates if id(template) not in nested_ids))


def _iter_templates(pdfs: tuple[ZfitPDF, ...]) -> Iterator[Density]:
    for pdf in pdfs:
        if is_density(pdf) and pdf.resampler is not None:
            yield pdf
        else:
            yield from _iter_templates(get_children(pdf))


def get_product_factors(pdf: ZfitPDF) -> list[ZfitPDF]:
    """Return the leaves of nested `zfit.pdf.ProductPDF`s, or `[pdf]` for any other class, subclasses included."""
    if type(pdf) is not zfit.pdf.ProductPDF:
        return [pdf]
    return [factor for child in pdf.pdfs for factor in get_product_factors(child)]


def get_conditional_obs(pdf: ZfitPDF) -> tuple[str, ...]:
    """Return the `given` variables of any zfit PDF: those at each value of which it is normalized."""
    if is_density(pdf):
        return pdf.evaluator.conditional_obs
    if isinstance(pdf, zfit.pdf.ConditionalPDFV1):
        return tuple(name for name in pdf.obs if name not in pdf.pdfs[0].obs)
    return find_undescribed_obs(get_children(pdf), pdf.obs, is_product=isinstance(pdf, zfit.pdf.ProductPDF))


def find_undescribed_obs(children: Sequence[ZfitPDF], obs: Sequence[str], *, is_product: bool) -> tuple[str, ...]:
    """Return those of `obs` on which a child is conditional. In a product, another factor may describe them."""
    conditional_obs: set[str] = set()
    described_obs: set[str] = set()
    for child in children:
        child_conditional_obs = set(get_conditional_obs(child))
        conditional_obs |= child_conditional_obs
        if is_product:
            described_obs |= set(child.obs) - child_conditional_obs
    return tuple(name for name in obs if name in conditional_obs - described_obs)


def get_custom_label(pdf: Any) -> str | None:
    """Return the label or the name that the user gave `pdf`, or the only PDF that it wraps. Otherwise return None."""
    default_names = set()
    for descendant in walk_model(pdf):
        name_argument = inspect.signature(type(descendant)).parameters.get("name")
        default_names |= {cls.__name__ for cls in type(descendant).__mro__}
        default_names.add(getattr(name_argument, "default", ""))
    # zfit and the derived PDFs append suffixes such as "_ext" to a name.
    if pdf.label.partition("_")[0] not in default_names and pdf.label not in default_names:
        return pdf.label
    children = get_children(pdf)
    return get_custom_label(children[0]) if len(children) == 1 else None
