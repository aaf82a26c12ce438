"""The text of an estimator's `describe()` and `chosen`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..data.binned_sample import SampleTotals
from ..estimation.approximation.candidate_models import CandidateModel, SparseBasisModel
from ..estimation.approximation.model import ApproximationModel
from ..estimation.exposure import GeneratedExposure, ReferenceSampleExposure
from ..estimation.weight_ratio.shared_events import ReweightedExposure
from ..geometry.region import Region
from ..numerics.kernels import get_kernel
from ..pdfs.systematics import Systematics
from .configs import EstimatorConfig, ExactKDEConfig, KernelConfig, RelativeKDEConfig
from .state import EstimatorState

_LINK_DESCRIPTIONS = {"product": "the exponential of a sum of", "sum": "a sum of"}
_BASIS_DESCRIPTIONS = {
    "peak": "Gaussian peaks",
    "step": "smooth steps",
    "edge": "exponentials",
    "polynomial": "polynomials",
}


def format_settings(config: EstimatorConfig, dimensions: int) -> str:
    """Return the settings that are not None as "name=value" pairs, followed by the kernel's standard deviations."""
    settings = config.to_dict()
    if isinstance(config, RelativeKDEConfig | ExactKDEConfig):
        settings["kernel_std"] = _compute_kernel_stds(config, dimensions)
    return " ".join(f"{name}={_format_value(value)}" for name, value in settings.items() if value is not None)


def format_estimator(state: EstimatorState, region: Region, method_text: str) -> str:
    """Return the paragraph of `describe()`: the samples, then `method_text`, then the auto-selected settings."""
    return f"{_format_samples(state, region)} {method_text} {_format_selection(state.auto_selected)}"


def format_relative_method(config: KernelConfig, region: Region) -> str:
    """Return the sentences on the method, the approximation and the kernel of a relative kernel estimate."""
    if isinstance(config.approximation, ApproximationModel):
        approximation_text = _format_approximation_model(config.approximation)
    else:
        approximation_text = f"The approximation is {getattr(config.approximation, 'label', 'flat')}."
    return (
        "It is a kernel estimate relative to an approximation, which corrects for the boundary (A. Poluektov, JINST 10 "
        f"(2015) P02011). {approximation_text} {_format_kernel(config, region)}"
    )


def format_systematics(systematics: Systematics, norm_region: Region) -> str:
    """Return the sentence that lists the effects of `systematics`, with those on the yield in `norm_region`."""
    texts = []
    for entry, (down, up) in zip(systematics.entries, systematics.compute_yield_ratios(norm_region).T, strict=True):
        effects = [f"yield {down - 1:+.1%} and {up - 1:+.1%}"]
        if entry.down.ratio or entry.up.ratio:
            effects.append("shape by the smoothed ratio of other weights")
        if entry.down.pdf or entry.up.pdf:
            effects.append("shape by vertical interpolation to another PDF")
        texts.append(f"{entry.param.name} ({'; '.join(effects)})")
    return f"Its nuisance parameters, with their effects at -1 and 1, are {_format_list(texts)}."


def _compute_kernel_stds(config: KernelConfig, dimensions: int) -> list[float]:
    std_per_bandwidth = math.sqrt(get_kernel(config.kernel).get_variance(dimensions))
    return [width * std_per_bandwidth for width in config.get_current_bandwidths()]


def _format_value(value: object) -> str:
    if isinstance(value, tuple | list | np.ndarray):
        return f"({', '.join(map(_format_value, value))})"
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(getattr(value, "label", value))


def _format_list(items: Sequence[str]) -> str:
    """Return `items` as "a, b and c"."""
    if len(items) == 1:
        return items[0]
    return f"{', '.join(items[:-1])} and {items[-1]}"


def _format_region(region: Region) -> str:
    ranges = _format_list([f"{axis.name} in [{axis.lower:.6g}, {axis.upper:.6g}]" for axis in region.axes])
    unvetoed_region = region.remove_vetoes()
    restrictions = []
    if unvetoed_region.constraints:
        restrictions.append("within the boundary")
    if region != unvetoed_region:
        restrictions.append("outside the vetoes")
    return f"{ranges}, {_format_list(restrictions)}," if restrictions else ranges


def _format_sample_size(totals: SampleTotals) -> str:
    effective_count = totals.effective_event_count * totals.subsampling_factor
    if totals.subsampling_factor == 1 and math.isclose(effective_count, totals.event_count):
        return f"{totals.event_count:,} events"
    event_kind = "events with weights of both signs" if totals.negative_sumw else "weighted or repeated events"
    return f"a sample of {event_kind}, as precise as {effective_count:,.0f} independent unweighted ones"


def _format_samples(state: EstimatorState, region: Region) -> str:
    """Return the sentences that say which quantity is estimated, and from which samples."""
    exposure = state.exposure
    source_text = f"{_format_region(region)} is estimated from {_format_sample_size(state.summary.totals)}"
    if isinstance(exposure, ReferenceSampleExposure):
        return (
            f"The ratio of two densities of {source_text}, over {_format_sample_size(exposure.binned_sample.totals)}."
        )
    if isinstance(exposure, GeneratedExposure):
        text = (
            f"The efficiency as a function of {source_text} that passed, relative to "
            f"{_format_generated_events(exposure)} as generated."
        )
        return text if exposure.is_absolute else f"{text} It is scaled to a mean of 1."
    text = f"The density of {source_text}."
    if isinstance(exposure, ReweightedExposure):
        text += " The smoothed ratio of their weights to those of another estimate is a factor of the approximation."
    if not state.covers_region:
        text += " They cover a part of the phase space, from which it is carried over the rest."
    return text


def _format_generated_events(exposure: GeneratedExposure) -> str:
    if exposure.sample is not None:
        sample_text = _format_sample_size(exposure.binned_sample.totals)
        return f"another production of {sample_text}" if exposure.is_independent else sample_text
    if exposure.density is not None:
        return f"the density {exposure.density.label}"  # type: ignore[attr-defined]
    return "a flat density"


def _format_selection(auto_selected: Sequence[str]) -> str:
    if not auto_selected:
        return "Nothing was chosen from the sample, and the uncertainty is statistical only."
    subject = " and ".join(f"the {name}" for name in auto_selected).capitalize()
    verb = "were" if len(auto_selected) > 1 else "was"
    return f"{subject} {verb} chosen automatically, and the uncertainty includes the variation of that choice."


def _format_kernel(config: KernelConfig, region: Region) -> str:
    subject = f"The {get_kernel(config.kernel).name.capitalize()} kernel"
    stds = _compute_kernel_stds(config, len(region.axes))
    if all(std > axis.length for std, axis in zip(stds, region.axes, strict=True)):
        return f"{subject} is wider than the ranges, so it hardly changes the approximation."
    axis_texts = []
    for std, axis in zip(stds, region.axes, strict=True):
        variable = f"transformed {axis.name}" if axis.is_transformed else axis.name
        axis_texts.append(f"{std:.3g} in {variable}")
    return f"{subject} has a standard deviation of {_format_list(axis_texts)}."


def _format_approximation_model(model: ApproximationModel) -> str:
    if model.is_network_only:
        fit_text = (
            "the mean of five autoregressive Gaussian-mixture networks, each trained on four fifths of the sample"
        )
    elif len(model.candidates) == 1:
        fit_text = f"fitted to the sample by maximum likelihood, as {_format_candidate(model.candidates[0])}"
    else:
        candidate_texts = [f"{_format_candidate(candidate)} ({candidate.weight:.0%})" for candidate in model.candidates]
        fit_text = f"a weighted mean of maximum-likelihood fits to the sample: {'; '.join(candidate_texts)}"
    sentences = [f"The approximation is {fit_text}."]
    if model.ridges:
        ridge_text = _format_list([str(ridge) for ridge in model.ridges])
        sentences.append(f"A narrow structure has a fitted factor of its own in {ridge_text}.")
    if any(model.min_widths):
        sentences.append("No structure in it is narrower than the given resolution.")
    if any(model.smoothing_widths):
        sentences.append("It is then blurred, as a variation.")
    return " ".join(sentences)


def _format_candidate(candidate: CandidateModel) -> str:
    if not isinstance(candidate, SparseBasisModel):
        return f"a Gaussian process, the {candidate}"
    basis_names = {_BASIS_DESCRIPTIONS.get(function.kind, "harmonics") for term in candidate.terms for function in term}
    if basis_names:
        term_count = len(candidate.terms) - 1  # without the constant term
        noun = "terms" if term_count > 1 else "term"
        text = f"{_LINK_DESCRIPTIONS[candidate.link]} {term_count} {noun} made of {_format_list(sorted(basis_names))}"
    else:
        text = "a constant"
    return f"autoregressive Gaussian-mixture networks times {text}" if candidate.multiplies_networks else text
