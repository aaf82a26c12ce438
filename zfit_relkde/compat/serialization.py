"""Conversion of zfit's own PDFs to and from zfit's JSON descriptions."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from zfit.core.serialmixin import SerializableMixin
from zfit.interface import ZfitParameter, ZfitPDF
from zfit.serialization import Serializer
from zfit.serialization.pdfrepr import BasePDFRepr


def serialize_zfit_pdf(pdf: ZfitPDF) -> dict[str, Any] | None:
    """Return zfit's description of `pdf` as plain JSON values, or None if zfit cannot serialize its class.

    The description has the range of the PDF's space, without any gaps.
    """
    if not (isinstance(pdf, SerializableMixin) and pdf.get_repr()):
        return None
    with Serializer.initialize():
        representation = super(BasePDFRepr, pdf.get_repr()).from_orm(pdf)
        return json.loads(representation.json(exclude_none=True, by_alias=True))


def share_hs3_parameter(param: ZfitParameter) -> ZfitParameter:
    """Return `param`, or the parameter of its name that the HS3 description being read has already created."""
    existing_params = Serializer._existing_params
    return param if existing_params is None else existing_params.setdefault(param.name, param)


def deserialize_zfit_pdf(description: Mapping[str, Any], params: Sequence[ZfitParameter]) -> ZfitPDF:
    """Return the PDF for `description`, with `params` in place of the described parameters of the same names."""
    with Serializer.initialize(reuse_params=list(params)):
        representation_class = Serializer.type_repr[description["type"]]
        if not issubclass(representation_class._implementation, ZfitPDF):
            raise ValueError(f"it holds a {description['type']} in place of a PDF")
        return representation_class.parse_obj(description).to_orm()
