"""Training of a stack of `AutoregressiveMDN`s by Adam with decoupled weight decay, in single precision.

Training is chaotic: any change to the order of these operations, or to the memory layout of their operands, changes
the trained networks.
"""

from __future__ import annotations

import math

import numpy as np

from ...numerics.arrays import RandomGenerator
from .backpropagation import compute_gradients

_COMPONENT_COUNT = 10
_HIDDEN_UNIT_COUNT = 24
_BATCH_SIZE = 256
_INITIALIZATION_EVENT_COUNT = 4096

_LEARNING_RATE = 0.025  # it rises linearly during the warm-up, and falls linearly to 0 over all steps
_WARMUP_STEPS = 30
_MEAN_UPDATE_RATE = 0.1
_MEAN_SQUARE_UPDATE_RATE = 0.01
_MEAN_SQUARE_DECAY = 0.99
_EPSILON = 1e-6

# Gradients are clipped, so that a single event far out in a tail does not disrupt the networks. The limit is a multiple
# of the running root mean square, or a constant until that is known.
_CLIP_RMS_MULTIPLE = 5
_CLIP_OFFSET = 1e-4
_INITIAL_CLIP_LIMIT = 10.0
_INITIAL_CLIP_STEPS = 10


def draw_batches(weights: np.ndarray, step_count: int, rng: RandomGenerator) -> np.ndarray:
    """Return event indices with shape (step_count, batch size).

    Each epoch is a shuffled systematic resample, in which events occur in proportion to their `weights`.
    """
    epoch_size = np.count_nonzero(weights)
    index_count = step_count * _BATCH_SIZE
    cdf = np.cumsum(weights) / weights.sum()
    epochs = []
    for _ in range(index_count // epoch_size + 1):
        indices = np.searchsorted(cdf, (np.arange(epoch_size) + rng.random()) / epoch_size)
        epochs.append(rng.permutation(indices))
    return np.minimum(np.concatenate(epochs)[:index_count], len(weights) - 1).reshape(step_count, _BATCH_SIZE)


def optimize_layers(
    training_data: np.ndarray, batches: np.ndarray, weight_decay: float, rng: RandomGenerator
) -> list[np.ndarray]:
    """Return the trained matrices of each layer, with shape (members, variables, outputs, inputs + 1).

    Args:
        training_data: The residuals and limits, with shape (members, events, variables, 1 + 2 * intervals).
        batches: Event indices with shape (members, steps, batch size).
        weight_decay: The decay of the weights per step, relative to the learning rate. Biases do not decay.
        rng: The generator for the initial weights.
    """
    member_count, _, dimensions, _ = training_data.shape
    shapes = [
        (member_count, dimensions, _HIDDEN_UNIT_COUNT, dimensions),
        (member_count, dimensions, _HIDDEN_UNIT_COUNT, _HIDDEN_UNIT_COUNT + 1),
        (member_count, dimensions, 3 * _COMPONENT_COUNT, _HIDDEN_UNIT_COUNT + 1),
    ]
    # Adam updates flat arrays, of which the layers are views.
    parameter_count = sum(math.prod(shape) for shape in shapes)
    parameters, gradient, mean, mean_square, decay_rates = np.zeros((5, parameter_count), np.float32)
    layers = _split_into_layers(parameters, shapes)
    layer_gradients = _split_into_layers(gradient, shapes)
    for layer_decay_rates in _split_into_layers(decay_rates, shapes):
        layer_decay_rates[..., :-1] = weight_decay
    _initialize_layers(layers, training_data[:, :_INITIALIZATION_EVENT_COUNT, :, 0], rng)

    member_indices = np.arange(member_count)[:, None]
    step_count = batches.shape[1]
    for step in range(step_count):
        batch = training_data[member_indices, batches[:, step]].transpose(3, 0, 2, 1).copy()
        compute_gradients(layers, batch, out=layer_gradients)
        _clip_gradient(gradient, mean_square, step)
        mean += _MEAN_UPDATE_RATE * (gradient - mean)
        mean_square += _MEAN_SQUARE_UPDATE_RATE * (gradient * gradient - mean_square)
        learning_rate = _LEARNING_RATE * min((step + 1) / _WARMUP_STEPS, 1) * (1 - step / step_count)
        direction = mean / (_compute_rms(mean_square, step + 1) + _EPSILON)
        parameters -= learning_rate * (direction + decay_rates * parameters)
    return layers


def _split_into_layers(flat: np.ndarray, shapes: list[tuple[int, int, int, int]]) -> list[np.ndarray]:
    """Return views of consecutive sections of `flat` with the given `shapes`."""
    offsets = np.cumsum([math.prod(shape) for shape in shapes])[:-1]
    return [section.reshape(shape) for section, shape in zip(np.split(flat, offsets), shapes, strict=True)]


def _initialize_layers(layers: list[np.ndarray], residuals: np.ndarray, rng: RandomGenerator) -> None:
    """Fill the zeroed `layers` with random hidden weights, and with a mixture that ignores its inputs.

    Its components lie at equidistant quantiles of `residuals`, which have shape (members, events, variables).
    """
    input_layer, hidden_layer, output_layer = layers
    input_counts = np.arange(residuals.shape[2]).clip(1)
    input_layer[:] = rng.normal(0, 1, input_layer.shape) / np.sqrt(input_counts)[:, None, None]
    input_layer[..., -1] = rng.normal(0, 1.5, input_layer.shape[:-1])
    hidden_weights = hidden_layer[..., :-1]
    hidden_weights[:] = rng.normal(0, 0.7 / math.sqrt(_HIDDEN_UNIT_COUNT), hidden_weights.shape)

    probabilities = (np.arange(_COMPONENT_COUNT) + 0.5) / _COMPONENT_COUNT
    means = np.quantile(residuals, probabilities, axis=1).transpose(1, 2, 0)
    logits = np.zeros_like(means)
    log_widths = np.log(1.5 * np.gradient(means, axis=2) + 0.02)
    output_layer[..., -1] = np.concatenate([logits, means, log_widths], axis=2)


def _compute_rms(mean_square: np.ndarray, update_count: int) -> np.ndarray:
    """Return the root of the running `mean_square`, corrected for its bias after `update_count` updates."""
    return np.sqrt(mean_square / (1 - _MEAN_SQUARE_DECAY**update_count))


def _clip_gradient(gradient: np.ndarray, mean_square: np.ndarray, step: int) -> None:
    """Clip `gradient` in place."""
    if step > _INITIAL_CLIP_STEPS:
        limit = _CLIP_RMS_MULTIPLE * _compute_rms(mean_square, step) + _CLIP_OFFSET
        np.clip(gradient, -limit, limit, out=gradient)
    else:
        np.clip(gradient, -_INITIAL_CLIP_LIMIT, _INITIAL_CLIP_LIMIT, out=gradient)
