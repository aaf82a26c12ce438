"""Converts PDFs, parameters and phase spaces to JSON and arrays, and back."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import zfit
from zfit.interface import ZfitParameter, ZfitPDF, ZfitSpace

from ..compat.internals import BaseConstraint, get_constraint_arguments, get_functor_arguments, is_box
from ..compat.parameters import HS3_PARAMETER_TYPE
from ..compat.serialization import deserialize_zfit_pdf, serialize_zfit_pdf, share_hs3_parameter
from ..efficiency.base import BaseEfficiency
from ..efficiency.restore import restore_efficiency
from ..pdfs.base import Density
from ..pdfs.building_blocks import restrict
from ..pdfs.composed_parameters import FormulaParameter, StoredParameter, find_yield_pdfs
from ..pdfs.morphing.deformed import DeformedPDF
from ..pdfs.parameters import can_change
from ..phase_spaces.base import PhaseSpace, as_phase_space
from .archive import Archive
from .codec import Decoder, Encoder
from .schema import DENSITY_KINDS, PARAMETER_KINDS, PHASE_SPACE_KINDS, VALUE_KINDS, find_kind

_FUNCTOR_KINDS = {"sum_pdf": zfit.pdf.SumPDF, "product_pdf": zfit.pdf.ProductPDF}
_CONSTRAINT_KINDS = {
    "gaussian_constraint": zfit.constraint.GaussianConstraint,
    "poisson_constraint": zfit.constraint.PoissonConstraint,
    "log_normal_constraint": zfit.constraint.LogNormalConstraint,
}
# zfit serializes the function of a composed parameter as a pickle, so its descriptions may hold these types only.
_SAFE_ZFIT_TYPES = {"Space", "Parameter", "ConstantParameter"}


class ModelEncoder(Encoder):
    """Also encodes models. Each parameter and PDF is listed once in `objects`, after those that it uses.

    With `allow_external`, a composed parameter that is Python code is stored as its name only. `params` lists those
    and the independent parameters.
    """

    def __init__(self, allow_external: bool = False) -> None:
        super().__init__()
        self.objects: list[Any] = []
        self.params: list[ZfitParameter] = []
        self._allow_external = allow_external
        self._originals: dict[object, Density] = {}

    @property
    def densities(self) -> list[Density]:
        """The densities that have been encoded, without their copies."""
        return list(self._originals.values())

    def encode(self, value: Any) -> Any:
        if isinstance(value, ZfitPDF):
            return self._encode_reference(value, "object", self.objects, self._encode_pdf)
        if isinstance(value, ZfitParameter):
            return self._encode_reference(value, "object", self.objects, self._encode_parameter)
        if isinstance(value, BaseConstraint):
            return self._encode_reference(value, "object", self.objects, self._encode_constraint)
        if isinstance(value, BaseEfficiency):
            return self._encode_fields("efficiency", {"density": value.density})
        if isinstance(value, ZfitSpace):
            return self._encode_fields("zfit_space", {"phase_space": as_phase_space(value)})
        if isinstance(value, PhaseSpace):
            return self._encode_phase_space(value)
        return super().encode(value)

    def _encode_phase_space(self, phase_space: PhaseSpace) -> Any:
        """A user's subclass is stored as its nearest base class in the schema."""
        kinds = (find_kind(cls, PHASE_SPACE_KINDS) for cls in type(phase_space).__mro__)
        kind = next(filter(None, kinds))
        return self._encode_fields(kind, PHASE_SPACE_KINDS[kind].to_fields(phase_space.get_state()))

    def _encode_pdf(self, pdf: ZfitPDF) -> Any:
        if kind := find_kind(type(pdf), DENSITY_KINDS):
            return self._encode_density(pdf, kind)
        if pdf.norm == pdf.space:
            for kind, functor_class in _FUNCTOR_KINDS.items():
                if type(pdf) is functor_class:
                    fields = {"pdfs": pdf.pdfs, "obs": pdf.space, "name": pdf.name, "label": pdf.label}
                    return self._encode_fields(kind, fields | get_functor_arguments(pdf))
            if pdf.n_obs == 1 and (described_fields := _describe_zfit_pdf(pdf)):
                return self._encode_fields("zfit_pdf", described_fields)
        raise TypeError(
            f"Cannot store the {type(pdf).__name__} {pdf.name!r}: it depends on Python code. Write it as a FormulaPDF, "
            "tabulate it with GridPDF.from_pdf, or keep the object with zfit.dill."
        )

    def _encode_density(self, pdf: Density, kind: str) -> Any:
        """Copies of a template stay copies, so that they share its sample and its statistical error."""
        # The yield comes first, as it may refer to the template that `pdf` is a copy of.
        options = {key: self.encode(value) for key, value in pdf.evaluator.zfit_options.items()}
        original = self._originals.setdefault(pdf.evaluator.template_id, pdf)
        if original is not pdf:
            return self._encode_fields("copy", {"original": original}) | options
        return self._encode_fields(kind, DENSITY_KINDS[kind].to_fields(pdf.get_state())) | options

    def _encode_constraint(self, constraint: BaseConstraint) -> Any:
        for kind, constraint_class in _CONSTRAINT_KINDS.items():
            if type(constraint) is constraint_class:
                return self._encode_fields(kind, get_constraint_arguments(constraint))
        raise TypeError(
            f"Cannot store a {type(constraint).__name__}: it depends on Python code. Use a Gaussian, a Poisson or a "
            "log-normal constraint, which may act on a FormulaParameter."
        )

    def _encode_parameter(self, param: ZfitParameter) -> Any:
        if isinstance(param, StoredParameter) and (kind := find_kind(type(param), PARAMETER_KINDS)):
            return self._encode_fields(kind, PARAMETER_KINDS[kind].to_fields(param.state))
        if not (can_change(param) or _is_composed(param)):
            return float(param.value())
        self.params.append(param)
        if not isinstance(param, zfit.Parameter):
            if self._allow_external:
                return self._encode_fields("external_parameter", {"name": param.name})
            raise TypeError(
                f"Cannot store the composed parameter {param.name!r}: it is Python code. Write it as a "
                "FormulaParameter, use a plain parameter, or tabulate the shape with GridPDF.from_pdf."
            )
        fields = {"name": param.name, "value": float(param), "floating": param.floating, "label": param.label}
        for key, number in (("lower", param.lower), ("upper", param.upper), ("stepsize", param.stepsize)):
            if number is not None and np.isfinite(number):
                fields[key] = float(number)
        return self._encode_fields("parameter", fields)


class ModelDecoder(Decoder):
    """Decodes the output of a `ModelEncoder`. Each of `params` replaces the stored parameter of its name."""

    allowed_kinds = VALUE_KINDS

    def __init__(self, archive: Archive, params: Iterable[zfit.Parameter]) -> None:
        super().__init__(archive)
        self.stored_param_names: list[str] = []
        self._user_params = {param.name: param for param in params}
        self._objects: list[Any] = []
        for node in archive.manifest["objects"]:
            self._objects.append(self.decode(node))

    def decode_model(self) -> Any:
        """Return the object that was saved."""
        manifest = self._archive.manifest
        model = self.decode(manifest["model"])
        integrals = self.decode(manifest["integrals"])
        for density, normalizations in [(model, integrals)] if isinstance(integrals, dict) else integrals:
            if not isinstance(density, DeformedPDF):  # its values are not stored, and may have become more accurate
                density.evaluator.stored_normalizations.update(normalizations)
        return restore_efficiency(model) if manifest["is_efficiency"] else _convert_tuples(model)

    @property
    def densities(self) -> list[Density]:
        """All densities in the file."""
        return [value for value in self._objects if isinstance(value, Density)]

    def _create_object(self, kind: str, fields: dict[str, Any]) -> Any:
        match kind:
            case "object":
                return self._objects[fields["number"]]
            case "zfit_space":
                return fields["phase_space"].space
            case "parameter":
                return self._create_parameter(fields)
            case "external_parameter":
                self.stored_param_names.append(fields["name"])
                return self._user_params[fields["name"]]
            case "formula_parameter":
                return share_hs3_parameter(FormulaParameter(**fields))
            case "copy":
                return fields.pop("original").copy(**fields)
            case "efficiency":
                return restore_efficiency(fields["density"])
            case _ if kind in _CONSTRAINT_KINDS:
                return _CONSTRAINT_KINDS[kind](**_convert_tuples(fields))
            case "zfit_pdf":
                return _create_zfit_pdf(fields)
            case "relative_kde" if "settings" in fields and not fields["settings"]["measure"].is_volume:
                return self._create_object("efficiency_pdf", fields)  # formats 1 and 2 have one kind for both
            case _ if kind in _FUNCTOR_KINDS:
                arguments = _convert_tuples(fields)
                if len(list(iter(fields["obs"]))) > 1:  # zfit takes a space with gaps only from the children
                    del arguments["obs"]
                return _FUNCTOR_KINDS[kind](**arguments)
            case _ if entry := PHASE_SPACE_KINDS.get(kind) or DENSITY_KINDS.get(kind) or PARAMETER_KINDS.get(kind):
                return entry.import_class().from_state(**entry.to_arguments(fields))
        return super()._create_object(kind, fields)

    def _create_parameter(self, fields: dict[str, Any]) -> zfit.Parameter:
        name = fields["name"]
        self.stored_param_names.append(name)
        return self._user_params[name] if name in self._user_params else zfit.Parameter(**fields)


def _convert_tuples(value: Any) -> Any:
    """Return `value` with lists in place of tuples, at any depth of dicts and tuples."""
    if isinstance(value, dict):
        return {key: _convert_tuples(item) for key, item in value.items()}
    return list(map(_convert_tuples, value)) if isinstance(value, tuple) else value


def _is_composed(param: object) -> bool:
    """Return whether `param` is a composed parameter, other than Python code that only returns a constant."""
    if not isinstance(param, zfit.ComposedParameter):
        return False
    return isinstance(param, StoredParameter) or can_change(param) or bool(find_yield_pdfs(param))


def _describe_zfit_pdf(pdf: ZfitPDF) -> dict[str, Any] | None:
    """Return the stored fields of one of zfit's own PDFs, or None if it has no safe description."""
    description = serialize_zfit_pdf(pdf)
    if description is None:
        return None
    # A composed parameter is stored on its own. zfit finds it by the name of a placeholder.
    composed = {param.name: param for param in (*pdf.params.values(), pdf.get_yield()) if _is_composed(param)}
    for node in list(_iter_nested_mappings(description)):
        if node.get("type") in ("ComposedParameter", HS3_PARAMETER_TYPE) and (name := node["name"]) in composed:
            node.clear()
            node.update(type="Parameter", name=name, value=float(composed[name].value()))
    if not _is_safe_description(description):
        return None
    fields = {"description": json.dumps(description), "params": [*pdf.get_params(floating=None), *composed.values()]}
    return fields if is_box(pdf.space) else fields | {"obs": pdf.space}


def _create_zfit_pdf(fields: Mapping[str, Any]) -> ZfitPDF:
    description = json.loads(fields["description"], object_hook=_rename_constant)
    if not _is_safe_description(description):
        raise ValueError("it holds an unsafe description of a zfit PDF")
    pdf = deserialize_zfit_pdf(description, fields["params"])
    return restrict(pdf, fields["obs"], name=pdf.name) if "obs" in fields else pdf


def _is_safe_description(description: Mapping[str, Any]) -> bool:
    """Return whether zfit can deserialize `description` without running stored code."""
    nested = list(_iter_nested_mappings(description))
    has_safe_types = all(node.get("type") in _SAFE_ZFIT_TYPES for node in nested)
    return has_safe_types and all({"func", "hs3_type"}.isdisjoint(node) for node in (description, *nested))


def _iter_nested_mappings(node: Any) -> Iterator[Any]:
    if not isinstance(node, Mapping | list):
        return
    for child in node.values() if isinstance(node, Mapping) else node:
        if isinstance(child, Mapping):
            yield child
        yield from _iter_nested_mappings(child)


def _rename_constant(node: dict[str, Any]) -> dict[str, Any]:
    """zfit numbers its constants from zero in each process, and refuses a model in which two have one name."""
    if node.get("type") != "ConstantParameter":
        return node
    return node | {"name": f"FIXED_{uuid.uuid4().hex}"}
