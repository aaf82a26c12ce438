"""Every change that this package makes to zfit's classes and registries. `install_patches` applies them all."""

from __future__ import annotations

import copy
import copyreg
import functools
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np
import pydantic.v1 as pydantic
import zfit
from zfit.core.space import MultiSpace
from zfit.interface import ZfitPDF, ZfitSpace
from zfit.serialization import Serializer, SpaceRepr
from zfit.serialization.pdfrepr import BasePDFRepr
from zfit.serialization.serializer import BaseRepr, convert_to_orm
from zfit.util.exception import MultipleLimitsNotImplemented, SpecificFunctionNotImplemented

from .base_pdf import HS3_TYPE, PatchedPDF
from .internals import get_functor_arguments, is_box, iter_limits
from .parameters import HS3_PARAMETER_TYPE, PatchedParameter
from .spaces import to_region

IN_CONVOLUTION: ContextVar[bool] = ContextVar("in_convolution", default=False)
"""True while an `FFTConvPDFV1` evaluates its children."""


@functools.cache
def install_patches() -> None:
    """Patch zfit, once per process. The package calls this as soon as both it and zfit are imported."""
    _register_union_space_pickling()
    _patch_convolution_evaluation()
    _patch_convolution_sampling()
    _register_hs3_types()
    _patch_hs3_spaces()


def _register_union_space_pickling() -> None:
    """Let a model with a gap survive `zfit.dill`. By default, a `MultiSpace` cannot be unpickled."""
    copyreg.pickle(MultiSpace, lambda space: (MultiSpace, (space.spaces,)))


def _patch_convolution_evaluation() -> None:
    """Set `IN_CONVOLUTION`. A convolution needs values beyond the range, where a periodic density must then repeat."""
    original = zfit.pdf.FFTConvPDFV1._unnormalized_pdf

    @functools.wraps(original)
    def evaluate(self: zfit.pdf.FFTConvPDFV1, *args: Any, **kwargs: Any) -> Any:
        token = IN_CONVOLUTION.set(True)
        try:
            return original(self, *args, **kwargs)
        finally:
            IN_CONVOLUTION.reset(token)

    zfit.pdf.FFTConvPDFV1._unnormalized_pdf = evaluate


def _patch_convolution_sampling() -> None:
    """Sample the convolution of a periodic density by rejection. zfit adds two samples, and does not wrap the sum."""
    original = zfit.pdf.FFTConvPDFV1._sample

    @functools.wraps(original)
    def sample(self: zfit.pdf.FFTConvPDFV1, *args: Any, **kwargs: Any) -> Any:
        if _is_periodic(self.pdfs[0]):
            raise SpecificFunctionNotImplemented  # zfit then falls back to rejection sampling
        return original(self, *args, **kwargs)

    zfit.pdf.FFTConvPDFV1._sample = sample


def _is_periodic(pdf: ZfitPDF) -> bool:
    if isinstance(pdf, PatchedPDF):
        return any(axis.periodic for axis in pdf.region.axes)
    return any(map(_is_periodic, getattr(pdf, "models", ())))


def _register_hs3_types() -> None:
    """Add the HS3 types of a `Density` and of a `StoredParameter`."""

    class ArchiveRepr(BaseRepr):
        """An object's parameters in zfit's form, so that they are shared, and its archive."""

        _implementation: Any = None
        parameters: list[Serializer.types.ParamTypeDiscriminated]
        archive: str

        @pydantic.root_validator(pre=True)
        def _from_object(cls, values: Any) -> Any:
            from ..io.models import encode_as_text

            if not isinstance(values, pydantic.utils.GetterDict):  # parsed JSON, and not an object
                return values
            archive, params = encode_as_text(values._obj)
            return {"parameters": params, "archive": archive, "name": values._obj.name}

        def _to_orm(self, init: dict[str, Any]) -> Any:
            from ..io.models import decode_from_text

            return decode_from_text(init["archive"], convert_to_orm(init["parameters"]))

    class DensityRepr(ArchiveRepr):  # zfit registers every subclass on definition
        _implementation = PatchedPDF
        hs3_type: Literal["zfit_relkde"] = pydantic.Field(HS3_TYPE, alias="type")

    class ParameterRepr(ArchiveRepr):
        _implementation = PatchedParameter
        hs3_type: Literal["zfit_relkde_parameter"] = pydantic.Field(HS3_PARAMETER_TYPE, alias="type")
        name: str

    # zfit fixes the types that its PDFs and losses accept when it first serializes anything.
    if Serializer.is_initialized:
        for representation_class in Serializer.constructor_repr.values():
            for field in representation_class.__fields__.values():
                _extend_unions(field, "SumPDF", DensityRepr)
                _extend_unions(field, "ComposedParameter", ParameterRepr)


def _extend_unions(field: pydantic.fields.ModelField, member: str, representation_class: type[BaseRepr]) -> None:
    """Add `representation_class` to every union in `field` and its subfields that has the type `member`."""
    union_members = field.sub_fields_mapping
    if union_members and member in union_members:
        hs3_type = representation_class.__fields__["hs3_type"].default
        union_members[hs3_type] = field._create_sub_type(representation_class, f"{field.name}_{hs3_type}")
    for subfield in field.sub_fields or ():
        _extend_unions(subfield, member, representation_class)


def _patch_hs3_spaces() -> None:
    """Describe a space with a gap or a curved boundary by its ranges, where zfit fails. The archive has the rest.

    zfit's own PDFs have no archive, so they still cannot be written on such a space.
    """
    BasePDFRepr.from_orm = classmethod(_create_pdf_repr)
    SpaceRepr.from_orm = classmethod(_create_space_repr)
    MultiSpace.get_repr = staticmethod(lambda: SpaceRepr)


def _create_pdf_repr(cls: type[BasePDFRepr], pdf: ZfitPDF) -> BasePDFRepr:
    if not _is_space_preserved(pdf):
        raise MultipleLimitsNotImplemented(
            f"HS3 cannot describe the gaps or the boundary in the space of {pdf.name!r}. Define the PDF on a box and "
            "wrap it in `zfit_relkde.restrict`, which stores them."
        )
    if isinstance(pdf, zfit.pdf.SumPDF) and not get_functor_arguments(pdf):
        # zfit would write the fractions that follow from the yields, and then read a sum without a yield.
        pdf = copy.copy(pdf)
        pdf._fracs = None
    return super(BasePDFRepr, cls).from_orm(pdf)


def _is_space_preserved(pdf: ZfitPDF) -> bool:
    """Return whether `pdf` keeps its values if its `obs` argument is replaced by the enclosing box."""
    if not isinstance(pdf, zfit.pdf.SumPDF | zfit.pdf.ProductPDF):
        return is_box(pdf.space)
    obs = pdf.hs3.original_init["obs"]
    if not isinstance(obs, ZfitSpace) or is_box(obs):
        return True
    return all(to_region(child.space) == to_region(obs) for child in pdf.pdfs)


def _create_space_repr(cls: type[SpaceRepr], space: zfit.Space) -> SpaceRepr:
    if space.n_obs == 1:
        if not space.has_limits:
            return cls.construct(name=space.obs[0])
        space = _get_enclosing_interval(space)
    return super(SpaceRepr, cls).from_orm(space)


def _get_enclosing_interval(space: zfit.Space) -> zfit.Space:
    """Return the one-dimensional `space` without its gaps, and without a boundary that involves other variables."""
    limits = [limit for piece in space for limit in iter_limits(piece)]
    if len(limits) > 1:
        lower = np.min([limit.lower for limit in limits])
        upper = np.max([limit.upper for limit in limits])
        return zfit.Space(space.obs, lower, upper)
    region = getattr(limits[0].function, "region", None)  # of a `RegionLimit`
    if region is not None and len(region.obs) > 1:
        return zfit.Space(space.obs, *region.bounds[space.obs[0]])
    return space
