"""The exponential of a multilayer perceptron, fitted by penalized maximum likelihood:

    P(x) ~ exp(W_n tanh(... tanh(W_1 x + b_1) ...) + b_n)

The penalty is half the sum of the squared weights (weight decay).
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ...numerics.arrays import Array, RandomGenerator
from ...utils.lazy_imports import tf
from ...utils.progress import iter_with_progress
from .binned_fit import BinnedFit, ParametricModel

_PENALTY_STRENGTHS = (100.0, 10.0, 2.5, 0.6, 0.15, 0.03)
_BIAS_PENALTY = 0.01  # relative to that of a weight
_MAX_TRIAL_STEPS = 300
_MAX_FINAL_STEPS = 600
_TRIAL_FOLD_COUNT = 2
# With this range of the inputs, units with weights near 1 resolve several features along an axis.
_INPUT_SPAN = 8.0


@dataclass(frozen=True)
class NeuralNetworkModel(ParametricModel):
    """A network with `layers[k]` tanh units in hidden layer k.

    The parameters are the flattened matrices of all layers. The last row of each matrix holds the biases.
    """

    layers: tuple[int, ...]
    input_span: float = _INPUT_SPAN

    @property
    def matrix_shapes(self) -> list[tuple[int, int]]:
        """The shape (inputs + 1, outputs) of each layer's matrix."""
        input_count = len(self.periodic) + sum(self.periodic)
        sizes = [input_count, *self.layers, 1]
        return [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(sizes)]

    def compute_log_density(self, parameters: Array, points: Array) -> Array:
        values = self._encode_inputs(points)
        shapes = self.matrix_shapes
        flat_matrices = tf.split(parameters, [math.prod(shape) for shape in shapes])
        for index, shape in enumerate(shapes):
            matrix = tf.reshape(flat_matrices[index], shape)
            if index > 0:
                values = _compute_tanh(values)
            values = tf.matmul(values, matrix[:-1]) + matrix[-1]
        return values[:, 0]

    def compute_penalty(self, parameters: Array) -> Array:
        is_weight = np.concatenate(
            [np.repeat(np.arange(rows) < rows - 1, columns) for rows, columns in self.matrix_shapes]
        )
        return tf.reduce_sum(tf.square(parameters) * np.where(is_weight, 1.0, _BIAS_PENALTY)) / 2

    def initialize_parameters(self, rng: RandomGenerator) -> np.ndarray:
        """Return random parameters for which the density is nearly uniform."""
        matrices = [rng.normal(0, 1 / math.sqrt(rows), (rows, columns)) for rows, columns in self.matrix_shapes]
        matrices[0][-1] *= 3  # spreads the first layer's units over the range of the inputs
        matrices[-1] *= 0.1
        return np.concatenate([matrix.ravel() for matrix in matrices])

    def _encode_inputs(self, points: Array) -> Array:
        """Return the inputs with shape (points, inputs). A periodic axis gives a cosine and a sine."""
        inputs = []
        coordinates = tf.unstack(points, len(self.periodic), axis=1)
        for coordinate, is_periodic in zip(coordinates, self.periodic, strict=True):
            if is_periodic:
                inputs += [2 * tf.cos(2 * np.pi * coordinate), 2 * tf.sin(2 * np.pi * coordinate)]
            else:
                inputs.append((coordinate - 0.5) * self.input_span)
        return tf.stack(inputs, axis=1)


def _compute_tanh(values: Array) -> Array:
    """Return tanh(`values`). In double precision, this is several times faster than `tf.tanh`."""
    return 2 * tf.sigmoid(2 * values) - 1


def fit_network(
    fit: BinnedFit, model: NeuralNetworkModel, strength: float | None, seed: int
) -> tuple[np.ndarray, float]:
    """Return the fitted parameters and the `strength` of their penalty, which is cross-validated if it is None."""
    start = model.initialize_parameters(np.random.default_rng(seed))
    if strength is None:
        strength = _select_strength(fit, start)
    return fit.minimize_loss(start, strength, _MAX_FINAL_STEPS), strength


def _select_strength(fit: BinnedFit, start: np.ndarray) -> float:
    """Return the strength with the best held-out score. It is lowered until it is a tenth of the best one so far."""
    scores: dict[float, float] = {}
    for strength in iter_with_progress(_PENALTY_STRENGTHS, "Regularisation"):
        # A warm start would leak the held-out events, so every fit begins at the random `start`.
        predictions = fit.predict_held_out(start, strength, _MAX_TRIAL_STEPS, _TRIAL_FOLD_COUNT)
        scores[strength] = fit.held_out.compute_score(predictions)
        best_strength = min(scores, key=scores.__getitem__)
        if len(scores) > 2 and strength < best_strength / 10:
            break
    return best_strength
