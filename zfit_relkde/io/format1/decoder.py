"""Decodes format 1, which tags each value with a class name, into the kinds of format 2."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from zfit.interface import ZfitPDF

from ...efficiency.base import BaseEfficiency
from ...efficiency.restore import restore_efficiency
from ...geometry.region import Region
from ...pdfs.base import Density
from ...pdfs.parameters import get_shape_params
from ..model_codec import ModelDecoder
from ..schema import VALUE_KINDS, create_value, find_kind
from . import grid_estimates, parametric_estimates, unbinned_estimates

_KINDS = {
    "Formula": "expression",
    "Axis": "axis",
    "Grid": "grid",
    "Identity": "identity",
    "Logarithm": "logarithm",
    "SplineTransform": "monotone_cubic",
    "Chunk": "chunk",
    "Events": "events",
    "Totals": "totals",
    "BinnedSums": "binned_sums",
    "MomentSums": "moment_sums",
    "Region": "region",
    "AnyOf": "any_of",
    "Veto": "veto",
    "Between": "between",
    "Sliced": "sliced",
    "Swap": "swap",
    "Flip": "flip",
    "Mirror": "mirror",
    "Fold": "fold",
    "Decay": "decay",
    "DalitzBoundary": "dalitz",
    "SquareMap": "square",
    "OnSquare": "on_square",
    "ReflectionOnSquare": "reflection_on_square",
    "FittedApproximation": "fitted_form",
    "Terms": "terms",
    "Waves": "waves",
    "Slant": "slant",
    "Feature": "feature",
    "Fixing": "fixing",
    "SquareChange": "square_change",
    "UnstoredClassifier": "unstored_classifier",
    "RelativeKDE": "relative_kde",
    "Acceptance": "relative_kde",
    "AdaptiveKDE": "adaptive_kde",
    "ExactKDE": "exact_kde",
    "GEM": "gem",
    "NearestNeighbourPDF": "neighbour_pdf",
    "PolynomialPDF": "polynomial_pdf",
    "GaussianMixturePDF": "mixture_pdf",
    "NeuralPDF": "neural_pdf",
    "ClassifierPDF": "classifier_pdf",
    "GridPDF": "grid_pdf",
    "UniformPDF": "uniform_pdf",
    "FormulaPDF": "formula_pdf",
    "FactorisedPDF": "factorised_pdf",
    "Projection": "projection",
    "Morph": "morph",
    "Pullback": "pullback",
    "ConditionalPDF": "conditional",
    "PhaseSpace": "space",
    "OneDimPhaseSpace": "interval_space",
    "CombinedPhaseSpace": "product_space",
    "ParametricPhaseSpace": "parametric_space",
    "DalitzPhaseSpace": "dalitz_space",
    "SquareDalitzPhaseSpace": "square_space",
    "Space": "zfit_space",
    "Parameter": "parameter",
    "SumPDF": "sum_pdf",
    "ProductPDF": "product_pdf",
    "zfit": "zfit_pdf",
    "float": "float",
    "array": "array",
    "object": "object",
}
_ESTIMATE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "RelativeKDE": grid_estimates.estimate_density,
    "AdaptiveKDE": grid_estimates.estimate_density,
    "Acceptance": grid_estimates.estimate_efficiency,
    "ClassifierPDF": grid_estimates.create_classifier_estimate,
    "ExactKDE": unbinned_estimates.estimate_exact_kde,
    "GEM": unbinned_estimates.estimate_gem,
    "NearestNeighbourPDF": unbinned_estimates.estimate_nearest_neighbors,
    "PolynomialPDF": parametric_estimates.estimate_polynomial,
    "GaussianMixturePDF": parametric_estimates.estimate_mixture,
    "NeuralPDF": parametric_estimates.estimate_network,
}
_PDF_OPTIONS = ("obs", "extended", "norm", "name", "label")


class Format1Decoder(ModelDecoder):
    def decode_model(self) -> Density | BaseEfficiency:
        return self.decode(self._archive.manifest["shape"])

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return super().decode(node)
        class_name = node["type"]
        fields = {key: self.decode(field) for key, field in node.get("fields", node).items()}
        match class_name:
            case "dict" | "Prepared":
                return fields
            case "bytes":
                return np.frombuffer(fields["value"])
            case "Efficiency":
                return restore_efficiency(fields["density"])
            case "GridPDF":
                interpolation = fields.pop("interpolation")
                values = grid_estimates.create_node_values(fields["values"], fields["obs"].region, interpolation)
                fields |= {"values": values, "measured": None}
            case "SplineTransform":
                fields["knots"] = fields.pop("knot_bytes")
            case "Feature":
                fields["form"] = fields.pop("kind")
            case _ if class_name in _ESTIMATE_FUNCTIONS:
                fields = _migrate_estimator(class_name, fields)
        if class_name not in _KINDS:
            raise ValueError(f"it holds an object of the unknown or unsafe kind {class_name!r}")
        return self._create_object(_KINDS[class_name], fields)


def _migrate_estimator(class_name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 fields of the estimator whose constructor arguments were `fields`."""
    options = {key: fields[key] for key in _PDF_OPTIONS}
    settings = {key: value for key, value in fields.items() if key not in (*_PDF_OPTIONS, "data")}
    sample = fields["data"]["sample"]
    fit = fields["data"]["fit"]
    region = options["obs"].region
    if isinstance(settings.get("generated"), dict):
        settings["generated"] = settings["generated"]["sample"]

    estimate = _ESTIMATE_FUNCTIONS[class_name](sample, region, settings, fit)
    if class_name == "Acceptance":
        settings["measure"] = _create_generated_exposure(region, settings.pop("generated"), settings.pop("n_generated"))
    elif _KINDS[class_name] in ("relative_kde", "adaptive_kde"):
        settings["measure"] = create_value("volume", region=region)
    if find_kind(type(settings.get("approximation")), VALUE_KINDS) == "fitted_form":
        settings["automatic"] = ("approximation", "bandwidth")
    return {**options, "result": estimate, "summary": sample, "settings": settings, "fit": fit}


def _create_generated_exposure(region: Region, generated: Any, count: float | None) -> Any:
    if not isinstance(generated, ZfitPDF):
        return create_value("generated", region=region, sample=generated, count=count)
    values = {param.name: float(param) for param in get_shape_params(generated)}
    generator = create_value("generator", pdf=generated, values=values)
    return create_value("generated", region=region, density=generator, count=count)
