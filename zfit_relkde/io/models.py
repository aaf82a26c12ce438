"""Saves and loads densities, efficiencies and whole models."""

from __future__ import annotations

import base64
import io
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import zfit
from zfit.interface import ZfitParameter, ZfitPDF

from ..compat.internals import BaseConstraint
from ..efficiency.base import BaseEfficiency
from ..exceptions import DamagedFileError
from ..geometry.region import Region
from ..integration.mesh import find_interior_point
from ..pdfs.base import Density
from .archive import Archive, open_archive, write_archive
from .atomic_write import write_atomically
from .format1.decoder import Format1Decoder
from .maps import Map
from .model_codec import ModelDecoder, ModelEncoder

if TYPE_CHECKING:
    from ..annotations import FilePath, Stored


def save(shape: Stored, path: FilePath) -> None:
    """Store a density, an efficiency or a whole model, with phase spaces, parameters and summaries of the samples.

    Args:
        shape: A density or an efficiency of this package; a sum or a product of PDFs, zfit's own included; a parameter;
            a Gaussian, Poisson or log-normal constraint; or lists and dicts of all these. What they share is stored
            once, and is shared again after loading.
        path: An existing file is replaced only once the new one is complete.

    Raises:
        TypeError: If a component depends on Python code. The message names a replacement.
        FileExistsError: If the path is a ROOT file.

    Examples:
        >>> rk.save(pdf, "background.rkde")
        >>> rk.save({"barrel": pdf.copy(extended=True), "endcap": pdf.copy(extended=50)}, "model.rkde")
    """
    _validate_model(shape)
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        _write_model(shape, file, ModelEncoder())


def _validate_model(model: object) -> None:
    if isinstance(model, Mapping | list | tuple) and model:
        for item in model.values() if isinstance(model, Mapping) else model:
            _validate_model(item)
    elif not isinstance(model, ZfitPDF | BaseEfficiency | ZfitParameter | BaseConstraint):
        raise TypeError(
            "`save` takes an unbinned PDF, an Efficiency, a parameter, a constraint, or lists and dicts of those, and "
            f"then the path; not {reprlib.repr(model)}."
        )


def _write_model(model: Any, file: IO[bytes], encoder: ModelEncoder) -> None:
    is_efficiency = isinstance(model, BaseEfficiency)
    content = {"model": encoder.encode(model.density if is_efficiency else model), "is_efficiency": is_efficiency}
    if isinstance(model, Density | BaseEfficiency):
        content["integrals"] = encoder.encode(_compute_normalizations(_get_density(model)))
        content["result"] = encoder.encode(build_map(model))
    else:
        templates = [density for density in encoder.densities if density.resampler is not None]
        content["integrals"] = encoder.encode([(template, _compute_normalizations(template)) for template in templates])
    write_archive(file, content | {"objects": encoder.objects}, encoder.arrays)


def _compute_normalizations(density: Density) -> dict[Region, float]:
    return density.evaluator.compute_normalizations() if density.evaluator.is_constant else {}


def _get_density(shape: Density | BaseEfficiency) -> Density:
    return shape.density if isinstance(shape, BaseEfficiency) else shape


def build_map(shape: Density | BaseEfficiency) -> Map | None:
    """Return `shape` as a NumPy function, or None if it needs TensorFlow."""
    density = _get_density(shape)
    evaluator = density.evaluator
    function = evaluator.get_numpy_function()
    if function is None:
        return None
    if isinstance(shape, BaseEfficiency):
        return Map(density.region, function, None)
    return Map(density.region, function, evaluator.compute_normalizations()[evaluator.norm_region])


def load(path: FilePath, *, params: Iterable[zfit.Parameter] = ()) -> Stored:
    """Load the density, efficiency or model that `save` stored. No code in the file is ever run.

    Args:
        path: The file.
        params: Parameters to use in place of the stored ones of the same names.

    Returns:
        An object of the class that was saved. A tuple becomes a list.

    Raises:
        ValueError: If the file is damaged, foreign or of a newer format, or lacks one of the `params`.

    Examples:
        >>> rk.save(pdf, "background.rkde")
        >>> rk.load("background.rkde").effective_events
        2000.0
    """
    params = [params] if isinstance(params, zfit.Parameter) else list(params)
    if not all(isinstance(param, ZfitParameter) for param in params):
        raise TypeError(f"`params` must be a list of zfit.Parameters, named like the stored ones, not {params!r}.")
    with open_archive(path) as archive:
        return restore_model(archive, params)


def restore_model(archive: Archive, params: Sequence[zfit.Parameter]) -> Any:
    """Return the model in `archive`, with `params` in place of the stored parameters of their names."""
    decoder_class = Format1Decoder if archive.version == 1 else ModelDecoder
    try:
        with archive.report_damage():
            decoder = decoder_class(archive, params)
            shape = decoder.decode_model()
            for density in [_get_density(shape)] if isinstance(shape, Density | BaseEfficiency) else decoder.densities:
                _validate_evaluation(density)
    except DamagedFileError as error:
        if not params:
            raise
        restore_model(archive, ())  # raises if the file itself is damaged
        raise ValueError(
            f"The file {archive.name} is valid, but does not work with the given `params`: {error.__cause__}"
        ) from error.__cause__

    stored_names = decoder.stored_param_names
    if unknown_names := [param.name for param in params if param.name not in stored_names]:
        raise ValueError(
            f"`params` has {unknown_names}, but the file {archive.name} only the parameters {stored_names}."
        )
    return shape


def _validate_evaluation(density: Density) -> None:
    """Some damage shows only on evaluation."""
    point = find_interior_point(density.region) or {}
    columns = {name: np.array([value]) for name, value in point.items()}
    if not np.isfinite(density.evaluator.get_active_density().evaluate_numpy(columns)).all():
        raise ValueError("its values are not finite")


def encode_as_text(model: Density | ZfitParameter) -> tuple[str, list[ZfitParameter]]:
    """Return the file of `model` in base64, and the parameters that HS3 must describe in zfit's own form."""
    file = io.BytesIO()
    encoder = ModelEncoder(allow_external=True)
    _write_model(model, file, encoder)
    return base64.b64encode(file.getvalue()).decode(), encoder.params


def decode_from_text(text: str, params: Sequence[zfit.Parameter]) -> Any:
    archive = Archive(io.BytesIO(base64.b64decode(text)), "within the HS3 description")
    return restore_model(archive, params)
