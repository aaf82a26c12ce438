"""The data of toys. A sampler is created and called with the zfit parameters at their true values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from zfit.interface import ZfitBinnedPDF

from ..compat.internals import BinnedFromUnbinnedPDF
from ..estimation.normalization import invert_positive, normalize_sum
from ..geometry.region import Region
from ..integration.cumulative import CumulativeIntegral
from ..integration.rejection import SampleColumns
from ..likelihood.array_components import Points
from ..likelihood.binned_models import get_bin_edges
from ..likelihood.channel_data import ChannelData
from ..likelihood.channels import BinnedChannel, Channel, UnbinnedChannel
from ..likelihood.components import compute_probability, decompose_model, get_norm_phase_space
from ..likelihood.expression_builder import NO_PARAMETERS, ExpressionBuilder
from ..likelihood.qmc_rule import build_qmc_rule
from ..numerics.arrays import RandomGenerator, take_rows
from ..pdfs.building_blocks import restrict
from ..pdfs.model_tree import get_conditional_obs
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..phase_spaces.base import PhaseSpace
from .pool_sampler import PoolSampler, build_event_cells, get_pool_power

type DataSampler = Callable[[RandomGenerator], ChannelData]
type EventSampler = Callable[[int, RandomGenerator], SampleColumns]

_MIN_GAUSS_ORDER = 3


def create_data_sampler(channel: Channel, generator: Any, data: ChannelData) -> DataSampler:
    """Return a sampler of data like `data`, from the PDF `generator` cut to the range of `channel`."""
    if isinstance(channel, BinnedChannel):
        return _create_binned_sampler(channel, generator, data)
    if isinstance(generator, ZfitBinnedPDF):
        raise ValueError(f"The generator {generator.name} is binned, but the fit is not. Use `to_unbinned` on it.")
    region = channel.region
    if generator is not channel.model:
        region = region & get_norm_phase_space(generator).region
    total = _compute_expected_total(channel, generator, data, region)
    if data.is_weighted or not data.weights.all():
        return _create_weighted_sampler(channel, generator, data, region, total)
    return _create_unweighted_sampler(channel, generator, data, region, total)


def create_event_sampler(pdf: Any, region: Region) -> EventSampler:
    """Return an exact sampler of `pdf` on `region`."""
    space = PhaseSpace(region)
    fractions, components = zip(*decompose_model(pdf, space), strict=True)
    if min(fractions) < 0:  # only the sum is a density then
        fractions = (1.0,)
        components = (restrict(pdf, space),)
    samplers = [_create_component_sampler(component.evaluator.get_active_density(), region) for component in components]

    def draw_events(count: int, rng: RandomGenerator) -> SampleColumns:
        if not count:  # a total yield of 0 leaves the fractions undefined
            return {name: np.zeros(0) for name in region.obs}
        counts = rng.multinomial(count, normalize_sum(np.array(fractions)))
        samples = [draw(n, rng) for draw, n in zip(samplers, counts, strict=True) if n]
        return {name: np.concatenate([sample[name] for sample in samples]) for name in region.obs}

    return draw_events


def _create_component_sampler(density: UnnormalizedDensity, region: Region) -> EventSampler:
    if len(region.axes) > 1:
        # A constant density keeps its envelope between calls.
        return functools.partial(density.as_constant().sample, region)

    (axis,) = region.axes
    mesh = replace(density.mesh, order=max(density.mesh.order, _MIN_GAUSS_ORDER))
    integral = CumulativeIntegral.from_function(density.evaluate_numpy, region, mesh, axis, {})
    # Sorted probabilities are faster to look up.
    return lambda count, rng: {axis.name: integral.compute_quantiles(np.zeros(count, int), np.sort(rng.random(count)))}


def _compute_expected_total(channel: Channel, generator: Any, data: ChannelData, region: Region | None) -> float:
    """Return the expected sum of weights. A generator's own yield is reduced to its part within any `region`."""
    if not channel.is_extended:
        return float(data.weights.sum())
    model = generator if generator.is_extended else channel.model
    total = float(ExpressionBuilder.create_constant().build_yield(model).evaluate(NO_PARAMETERS)[0])
    if model is not channel.model and region is not None:
        total *= compute_probability(generator, PhaseSpace(region))
    if not total >= 0:
        raise ValueError(f"Toys cannot be drawn from {model.name}, whose yield is {total:g}. Pass other `values`.")
    return total


def _create_binned_sampler(channel: BinnedChannel, generator: Any, data: ChannelData) -> DataSampler:
    edges = get_bin_edges(channel.model)
    region = None
    binned_generator = generator
    if not isinstance(generator, ZfitBinnedPDF):
        bounds = {name: (values[0], values[-1]) for name, values in edges.items()}
        region = get_norm_phase_space(generator).region.clip_to_bounds(bounds)
        binned_generator = BinnedFromUnbinnedPDF(generator, channel.model.space)
    elif generator.obs != channel.model.obs or not all(
        map(np.array_equal, get_bin_edges(generator).values(), edges.values(), strict=True)
    ):
        raise ValueError(f"The generator {generator.name} has other bins than the fit. Pass it unbinned, or rebin it.")
    contents = ExpressionBuilder.create_constant().build_bin_contents(binned_generator, False, channel.use_quadrature)
    total = _compute_expected_total(channel, generator, data, region)

    # A bin's events all get one weight, which reproduces its ratio of variance to content.
    mean_weight = data.squared_weights.sum() / data.weights.sum() if data.is_weighted else 1.0
    bin_weights = data.squared_weights * invert_positive(np.maximum(data.weights, np.sqrt(data.squared_weights)))
    bin_weights = np.where((bin_weights > 0) & data.is_weighted, bin_weights, mean_weight)
    rates = total * normalize_sum(contents.evaluate(NO_PARAMETERS)) / bin_weights if total else 0 * bin_weights
    if not rates.min() >= 0:
        raise ValueError(
            f"Toys cannot be drawn from {generator.name}, which is negative in a bin. Pass other `values`."
        )

    def draw_data(rng: RandomGenerator) -> ChannelData:
        counts = (
            rng.poisson(rates) if channel.is_extended else rng.multinomial(round(rates.sum()), normalize_sum(rates))
        )
        return ChannelData({}, bin_weights * counts, bin_weights**2 * counts)

    return draw_data


def _create_unweighted_sampler(
    channel: UnbinnedChannel, generator: Any, data: ChannelData, region: Region, total: float
) -> DataSampler:
    if given := get_conditional_obs(generator):
        draw_events: EventSampler = functools.partial(
            _draw_conditional, restrict(generator, PhaseSpace(region)), given, data
        )
    else:
        draw_events = create_event_sampler(generator, region)

    def draw_data(rng: RandomGenerator) -> ChannelData:
        count = rng.poisson(total) if channel.is_extended else round(total)
        return ChannelData(draw_events(count, rng), np.ones(count), np.ones(count))

    return draw_data


def _draw_conditional(
    pdf: Any, given: tuple[str, ...], data: ChannelData, count: int, rng: RandomGenerator
) -> SampleColumns:
    rows = rng.integers(len(data.weights), size=count)
    given_columns = {name: data.columns[name][rows] for name in given}
    drawn = pdf.sample_conditional(given_columns, seed=int(rng.integers(2**62)))
    return given_columns | dict(zip(drawn.obs, drawn.to_numpy().T, strict=True))


def _create_weighted_sampler(
    channel: UnbinnedChannel, generator: Any, data: ChannelData, region: Region, total: float
) -> DataSampler:
    given = get_conditional_obs(generator)
    rule = build_qmc_rule(region, data.columns, get_pool_power(len(data.weights), len(region.axes)), given)
    norm = channel.fit_range if generator is channel.model else None
    probabilities = rule.weights * ExpressionBuilder.create_constant().build_density(
        generator, Points(rule.columns), norm
    ).evaluate(NO_PARAMETERS)
    if given:  # the nodes follow the unweighted events in these variables
        tree = build_event_cells(data.columns, given)
        cells = tree.locate_cells(data.columns)
        counts = np.bincount(cells, minlength=tree.cell_count)
        mean_weights = np.bincount(cells, data.weights, tree.cell_count) / np.maximum(counts, 1)
        probabilities = probabilities * mean_weights[tree.locate_cells(rule.columns)]
    sampler = PoolSampler(rule.columns, probabilities, data.columns, data.weights, total)

    def draw_data(rng: RandomGenerator) -> ChannelData:
        rows, weights = sampler.draw(rng, channel.is_extended)
        return ChannelData(take_rows(rule.columns, rows), weights, weights**2)

    return draw_data
