"""The file format: every stored kind and key, and the class and attribute that each stands for.

Kinds and keys never change within a format version. To rename or move a class or an attribute, change only the Python
side of its entry. No class that is not listed here is created from a file. The keys within an estimator's "settings"
are public argument names, and are listed in `estimators/stored_settings.py`.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Kind:
    """The class at `class_path` within this package, and the `python_names` of its fields by their stored keys."""

    class_path: str
    python_names: Mapping[str, str]

    def import_class(self) -> Any:
        """Return the class. It is imported only now, so that maps load without TensorFlow."""
        module_name, _, class_name = self.class_path.rpartition(".")
        return getattr(importlib.import_module(f"zfit_relkde.{module_name}"), class_name)

    def to_arguments(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return the stored `fields` under their Python names."""
        return {self.python_names[key]: value for key, value in fields.items()}

    def to_fields(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of `state` under their stored keys."""
        keys = {name: key for key, name in self.python_names.items()}
        return {keys[name]: value for name, value in state.items()}


def define_kind(class_path: str, /, *keys: str, **renamed_keys: str) -> Kind:
    """Return a kind whose `keys` equal their Python names, and whose `renamed_keys` map to those names."""
    return Kind(class_path, {key: key for key in keys} | renamed_keys)


MAP_KINDS = {
    "map": define_kind("io.maps.Map", "region", "function", "integral"),
    "region": define_kind("geometry.region.Region", "axes", "constraints", "traits"),
    "any_of": define_kind("geometry.region.RegionUnion", "obs", "regions"),
    "axis": define_kind("numerics.grid.Axis", "name", "lower", "upper", "periodic", "transform"),
    "grid": define_kind("numerics.grid.Grid", "axes", "shape"),
    "identity": define_kind("numerics.transforms.Identity"),
    "logarithm": define_kind("numerics.transforms.Logarithm"),
    "monotone_cubic": define_kind("numerics.transforms.SplineTransform", "start", "stop", "knots"),
    "monotone_linear": define_kind("numerics.transforms.PiecewiseLinear", "start", "stop", "knots"),
    "warp": define_kind("numerics.transforms.Warp", "inner", "spacing"),
    "combination": define_kind("geometry.ridge_coordinates.LinearCombination", "obs", "coefficients"),
    "mass_on_square": define_kind("geometry.ridge_coordinates.MassOnSquare", "obs", "pair", square="square_map"),
    "along": define_kind("numerics.functions.RidgeFunction", "function", "axis", value="coordinate"),
    "chain": define_kind(
        "estimation.networks.mdn.AutoregressiveMDN",
        "region",
        "whitening",
        "layers",
        centre="center",
        blur="smoothing_widths",
    ),
    "chains": define_kind("estimation.networks.ensemble.MDNEnsemble", "optimism", chains="members", shares="weights"),
    "expression": define_kind("formula.Formula", "text"),
    "veto": define_kind("geometry.constraints.Veto", "obs", "lower", "upper", "coefficients"),
    "kinematic_limit": define_kind("geometry.constraints.KinematicLimit", "obs", "lower", "upper", "coefficients"),
    "between": define_kind("geometry.constraints.BoundsConstraint", "obs", "lower", "upper"),
    "sliced": define_kind("geometry.constraints.SlicedConstraint", "obs", "constraint", "values"),
    "decay": define_kind("geometry.three_body.ThreeBodyDecay", "mother", "daughters"),
    "dalitz": define_kind("geometry.three_body.DalitzBoundary", "obs", "decay", "pairs"),
    "square": define_kind("geometry.square_map.SquareMap", "obs", "plot", "pair"),
    "on_square": define_kind("geometry.square_map.ConstraintOnSquare", "obs", "constraint", square="square_map"),
    "reflection_on_square": define_kind(
        "geometry.square_map.ReflectionOnSquare", "obs", "reflection", square="square_map"
    ),
    "swap": define_kind("geometry.traits.Swap", "obs"),
    "flip": define_kind("geometry.traits.Flip", "obs"),
    "mirror": define_kind("geometry.traits.MirrorSymmetry", "obs", "reflection"),
    "fold": define_kind("geometry.traits.FoldSymmetry", "obs", "reflection", half="retained_half"),
    "fixing": define_kind("geometry.coordinate_maps.SliceMap", "values"),
    "renaming": define_kind("geometry.coordinate_maps.RenameMap", "names"),
    "pair_change": define_kind("geometry.coordinate_maps.PairMap", start="source", end="target"),
    "square_change": define_kind(
        "geometry.coordinate_maps.SquareCoordinateMap", square="square_map", on_plot="from_dalitz"
    ),
    "square_jacobian": define_kind("geometry.coordinate_maps.SquareJacobian", change="coordinate_map"),
    "table": define_kind("numerics.interpolation.LinearGridInterpolator", "grid", "values"),
    "spline": define_kind("numerics.splines.Spline", "grid", "coefficients", cubic="cubic_obs"),
    "basis": define_kind("numerics.polynomials.PolynomialBasis", "axes", "degree"),
    "series": define_kind("numerics.polynomials.PolynomialSeries", "basis", "coefficients"),
    "product": define_kind("numerics.functions.Product", "factors", "scale"),
    "sum": define_kind("numerics.functions.Sum", "terms"),
    "reciprocal": define_kind("numerics.functions.Reciprocal", "function"),
    "clipped": define_kind("numerics.functions.Clipped", "function", "lower", "upper"),
    "floored": define_kind("numerics.functions.Floored", "function", "level"),
    "composed": define_kind("numerics.functions.Composed", "function", change="coordinate_map"),
    "jacobian": define_kind("numerics.functions.Jacobian", "axes"),
    "formula": define_kind("formula.BoundFormula", "formula", "params"),
    "steps": define_kind("numerics.functions.PiecewiseConstant", "edges", "values"),
    "pieces": define_kind("numerics.functions.PiecewiseChebyshev", "edges", "coefficients"),
    "mesh": define_kind("integration.mesh.Mesh", "edges", "order", "singular", diagonals="ridge_edges"),
    "sobol_mesh": define_kind(
        "integration.quasi_monte_carlo.SobolMesh",
        "edges",
        "order",
        "singular",
        diagonals="ridge_edges",
        guide="importance_edges",
        count="point_count",
    ),
    "marginal": define_kind("integration.marginal.Marginal", "function", "region", "mesh", "obs"),
}
"""All that a map is made of. None of them needs TensorFlow."""

STATE_KINDS = {
    "chunk": define_kind(
        "data.chunks.Chunk",
        "points",
        "weights",
        "images",
        "groups",
        "varied_weights",
        squares="variances",
        given_folds="fixed_folds",
    ),
    "events": define_kind("data.event_sample.EventSample", "axes", "chunk"),
    "totals": define_kind(
        "data.binned_sample.SampleTotals",
        events="event_count",
        weight="sumw",
        squares="sumw2",
        negative="negative_sumw",
        largest="max_weight",
        thinning="subsampling_factor",
    ),
    "subsample": define_kind(
        "data.bottom_k.BottomKSample",
        "event_hashes",
        "priorities",
        "points",
        "weight_moments",
        "is_grouped",
        "capacity",
        "threshold",
    ),
    "binned_sums": define_kind(
        "data.binned_sample.BinnedSample", "grid", "totals", "subsample", weights="fold_sumw", squares="fold_sumw2"
    ),
    "moment_sums": define_kind(
        "estimation.parametric.polynomial.BinnedMomentSample",
        "grid",
        "totals",
        "subsample",
        weights="fold_sumw",
        squares="fold_sumw2",
        unbinned="moment_corrections",
    ),
    "relative_estimate": define_kind(
        "estimation.relative_kde.RelativeEstimate",
        table="interpolator",
        lift="uniform_offset",
        fit="approximation_values",
        masses="base_integrals",
        enough="min_node_counts",
    ),
    "function_estimate": define_kind(
        "estimation.parametric.estimate.ParametricEstimate", "function", "mesh", fit="parameters"
    ),
    "unbinned_estimate": define_kind(
        "estimation.unbinned.estimate.UnbinnedEstimate",
        "mesh",
        "grid",
        "floor",
        sum="event_sum",
        before="pre_factor",
        after="post_factor",
        lift="uniform_offset",
    ),
    "kernel_sum": define_kind("estimation.unbinned.estimate.KernelSum", "events", "kernel", "matrices"),
    "local_kernel_sum": define_kind(
        "estimation.unbinned.gem.GEMSum", "events", "kernel", "matrices", "scale", "anchor", neighbours="neighbor_count"
    ),
    "ball_sum": define_kind(
        "estimation.unbinned.nearest_neighbors.NearestNeighborSum", "events", neighbours="neighbor_count"
    ),
    "fitted_model": define_kind("estimation.parametric.binned_fit.FittedModel", "model", "parameters", "axes"),
    "mixture": define_kind(
        "estimation.parametric.gaussian_mixture.GaussianMixtureModel", "periodic", narrowest="min_width"
    ),
    "network": define_kind(
        "estimation.parametric.neural_network.NeuralNetworkModel", "periodic", "layers", "input_span"
    ),
    "unstored_classifier": define_kind("estimation.classifier.UnstoredClassifier", "description"),
    "node_values": define_kind(
        "estimation.tabulated.node_values.NodeValues", "values", "interpolation", "layout", "mean", "floor"
    ),
    "bins": define_kind("data.readers.histograms.HistogramData", "edges", "values", "variances", "are_means"),
    "measured_bins": define_kind(
        "estimation.tabulated.node_values.MeasuredHistogram", "bins", "interpolation", "empty", "is_efficiency"
    ),
    "bin_layout": define_kind("estimation.tabulated.histogram_interpolation.BinLayout", "edges", "factors"),
    "volume": define_kind("estimation.exposure.Exposure", "region"),
    "reweighted": define_kind("estimation.weight_ratio.shared_events.ReweightedExposure", "region", "ratio"),
    "generated": define_kind(
        "estimation.exposure.GeneratedExposure",
        "region",
        "sample",
        "density",
        "count",
        "is_independent",
        "prior_factor",
    ),
    "observed": define_kind("estimation.exposure.SidebandExposure", "region", part="observed_region"),
    "reference": define_kind(
        "estimation.exposure.ReferenceSampleExposure",
        "region",
        "sample",
        "density",
        "count",
        "is_independent",
        "prior_factor",
    ),
    "generator": define_kind("efficiency.frozen_pdf.FrozenPDF", "pdf", "seed", values="parameter_values"),
    "fitted_form": define_kind(
        "estimation.approximation.model.ApproximationModel",
        "axes",
        slants="linear_coordinates",
        descriptions="candidates",
        noise="variance_model",
        nodes="grid_shape",
        cells="cells_per_axis",
        least_widths="min_widths",
        bands="ridges",
        is_carried="is_network_only",
        blur="smoothing_widths",
    ),
    "terms": define_kind(
        "estimation.approximation.candidate_models.SparseBasisModel",
        "prior_means",
        "link",
        "coefficients",
        "terms",
        share="weight",
        variances="prior_variances",
        over_networks="multiplies_networks",
    ),
    "polynomial_process": define_kind(
        "estimation.approximation.candidate_models.PolynomialProcess",
        "prior_means",
        "weight",
        "link",
        "prior_variances",
        "coefficients",
        "orders",
        "input_warps",
    ),
    "waves": define_kind(
        "estimation.approximation.candidate_models.SpectralGaussianProcess",
        "prior_means",
        "link",
        "coefficients",
        "orders",
        "windows",
        share="weight",
        variances="prior_variances",
        stretch="input_warp",
    ),
    "band": define_kind(
        "estimation.approximation.model.Ridge", "direction", "grid", form="model", is_open="touches_boundary"
    ),
    "band_sums": define_kind(
        "estimation.approximation.ridges.BinnedRidge", band="ridge", sums="sample", masses="node_integrals"
    ),
    "learnt_sums": define_kind(
        "estimation.approximation.augmented_sample.AugmentedBinnedSample",
        "grid",
        "totals",
        "subsample",
        "region",
        "networks",
        weights="fold_sumw",
        squares="fold_sumw2",
        bands="ridges",
        is_carried="is_network_only",
    ),
    "variation": define_kind("pdfs.systematics.Variation", "scale", "ratio", "pdf"),
    "slant": define_kind(
        "estimation.approximation.coordinates.LinearCoordinate", "name", "axes", "slopes", "offset", "limits"
    ),
    "feature": define_kind(
        "estimation.approximation.basis_functions.BasisFunction", "coordinate", "width", form="kind", place="location"
    ),
}
"""The other plain values: estimates, summaries and settings."""

VALUE_KINDS = MAP_KINDS | STATE_KINDS
"""Each is stored as its attributes, and restored by its constructor."""

_SPACE_KEYS = ("region", "labels")
PHASE_SPACE_KINDS = {
    "space": define_kind("phase_spaces.base.PhaseSpace", *_SPACE_KEYS),
    "interval_space": define_kind("phase_spaces.base.OneDimPhaseSpace", *_SPACE_KEYS),
    "product_space": define_kind("phase_spaces.base.CombinedPhaseSpace", *_SPACE_KEYS),
    "parametric_space": define_kind("phase_spaces.parametric.ParametricPhaseSpace", *_SPACE_KEYS),
    "dalitz_space": define_kind("phase_spaces.dalitz.DalitzPhaseSpace", *_SPACE_KEYS, "boundary", "symmetric"),
    "four_body_space": define_kind("phase_spaces.four_body.FourBodyPhaseSpace", *_SPACE_KEYS, "masses"),
    "square_space": define_kind("phase_spaces.square_dalitz.SquareDalitzPhaseSpace", *_SPACE_KEYS, "dalitz", "map"),
}
"""Each is stored as its `get_state()`, and restored by its `from_state`."""

_PDF_KEYS = ("extended", "norm", "name", "label")
_ESTIMATOR_KEYS = ("obs", "result", "summary", "settings", "fit", *_PDF_KEYS)
_VARIED_KEYS = ("nominal", "systematics")  # with systematics, in place of the estimator's own
DENSITY_KINDS = {
    "relative_kde": define_kind("estimators.relative_kde.RelativeKDE", *_ESTIMATOR_KEYS, *_VARIED_KEYS),
    "efficiency_pdf": define_kind("efficiency.estimate.EfficiencyPDF", *_ESTIMATOR_KEYS),
    "adaptive_kde": define_kind("estimators.relative_kde.AdaptiveKDE", *_ESTIMATOR_KEYS, *_VARIED_KEYS),
    "exact_kde": define_kind("estimators.exact_kde.ExactKDE", *_ESTIMATOR_KEYS),
    "gem": define_kind("estimators.gem.GEM", *_ESTIMATOR_KEYS),
    "neighbour_pdf": define_kind("estimators.nearest_neighbors.NearestNeighbourPDF", *_ESTIMATOR_KEYS),
    "polynomial_pdf": define_kind("estimators.polynomial.PolynomialPDF", *_ESTIMATOR_KEYS),
    "mixture_pdf": define_kind("estimators.gaussian_mixture.GaussianMixturePDF", *_ESTIMATOR_KEYS),
    "neural_pdf": define_kind("estimators.neural.NeuralPDF", *_ESTIMATOR_KEYS),
    "classifier_pdf": define_kind("estimators.classifier.ClassifierPDF", *_ESTIMATOR_KEYS),
    "grid_pdf": define_kind("pdfs.grid_pdf.GridPDF", "values", "obs", "measured", *_PDF_KEYS),
    "uniform_pdf": define_kind("pdfs.building_blocks.UniformPDF", "obs", *_PDF_KEYS),
    "formula_pdf": define_kind("pdfs.building_blocks.FormulaPDF", "formula", "obs", "params", *_PDF_KEYS),
    "factorised_pdf": define_kind("pdfs.building_blocks.FactorisedPDF", "pdfs", "obs", *_PDF_KEYS),
    "projection": define_kind("pdfs.derived.projected.ProjectedPDF", "parent", "obs", "limits", *_PDF_KEYS),
    "morph": define_kind(
        "pdfs.derived.morphed.MorphedPDF", "parent", "shift", "scale", "smear", "centre", "obs", *_PDF_KEYS
    ),
    "interpolated": define_kind(
        "pdfs.derived.interpolated.InterpolatedPDF",
        "parameter",
        "values",
        "amplitudes",
        "background",
        "parents",
        "obs",
        *_PDF_KEYS,
        places="peak_geometry",
    ),
    "combined": define_kind("pdfs.derived.combined.CombinedPDF", "operation", "parts", "scale", *_PDF_KEYS),
    "on_points": define_kind(
        "pdfs.derived.monte_carlo_normalized.MonteCarloNormalizedPDF",
        "efficiency",
        "model",
        "events",
        "obs",
        *_PDF_KEYS,
    ),
    "pullback": define_kind(
        "pdfs.derived.transformed.TransformedPDF", "parent", "change", "jacobian", "obs", *_PDF_KEYS
    ),
    "conditional": define_kind(
        "pdfs.derived.conditional.ConditionalPDF", "efficiency", "model", "given", "obs", *_PDF_KEYS
    ),
}
"""Each is stored as its `get_state()` and its zfit options, and restored by its `from_state`."""


PARAMETER_KINDS = {
    "formula_parameter": define_kind("pdfs.composed_parameters.FormulaParameter", "name", "formula", "params", "label"),
    "sample_yield": define_kind("pdfs.composed_parameters.SampleYield", "template"),
    "varied_yield": define_kind("pdfs.systematics.VariedYield", "template"),
    "range_yield": define_kind("pdfs.composed_parameters.RangeYield", "pdf", "limits"),
    "observed_yield": define_kind("efficiency.observed_yield.ObservedYield", "count", "observed", "produced"),
    "interpolated_yield": define_kind("pdfs.morphing.yields.InterpolatedYield", "parameter", "values", "yields"),
}
"""Each is stored as its `state`, and restored by its `from_state`."""

ALL_KINDS = VALUE_KINDS | PHASE_SPACE_KINDS | DENSITY_KINDS | PARAMETER_KINDS


def find_kind(cls: type, kinds: Mapping[str, Kind]) -> str | None:
    """Return the name of the kind that stores `cls`, or None if it is not among `kinds`."""
    if not cls.__module__.startswith("zfit_relkde."):
        return None
    return next((name for name, kind in kinds.items() if kind.class_path.endswith(f".{cls.__name__}")), None)


def create_value(kind: str, /, **fields: Any) -> Any:
    """Return the value of one of the `VALUE_KINDS` from its stored `fields`."""
    entry = VALUE_KINDS[kind]
    cls = entry.import_class()
    # These hold their knots as bytes, to be hashable.
    constructor = cls.from_knots if kind in ("monotone_cubic", "monotone_linear") else cls
    return constructor(**entry.to_arguments(fields))
