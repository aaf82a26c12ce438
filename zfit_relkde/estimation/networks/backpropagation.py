"""The gradient of the training loss of a stack of `AutoregressiveMDN`s.

For each event and variable, with the residual r, the mixture p and its probability s on the allowed intervals,

    loss = -log(p(r) / s) + penalty(s)

The penalty is s - s0 - s0 log(s / s0) below s0 = `MIN_UNPENALIZED_PROBABILITY`, and 0 above. It keeps a mixture from
leaving the allowed range, where its tail alone could fit the events too.

Arrays have the axes (members, variables, units, events). Training is chaotic in single precision: any change to the
order of these operations, or to the memory layout of their operands, changes the trained networks.
"""

from __future__ import annotations

import numpy as np

from .mdn import MAX_LOG_WIDTH, MIN_COMPONENT_WIDTH, apply_activation, compress_inputs

MIN_UNPENALIZED_PROBABILITY = 0.3
_PROBABILITY_OFFSET = 1e-4
# These limits prevent underflow and overflow.
_MIN_EXPONENT = -25
_MIN_LOG_WIDTH = -15
_MAX_LIMIT_PULL = 5
# The logistic function of a z + b z^3 equals the normal CDF to 2e-4, and is much faster.
_CDF_LINEAR = 1.5976
_CDF_CUBIC = 0.070566
_CDF_CUBIC_DERIVATIVE = 0.211698


def compute_gradients(layers: list[np.ndarray], batch: np.ndarray, out: list[np.ndarray]) -> None:
    """Write the gradient of the loss, averaged over the events of `batch`, into `out`.

    The first variable has no network, only the biases of the last layer. Its other entries in `out` are not written.

    Args:
        layers: The matrices, with shape (members, variables, outputs, inputs + 1) and the biases as the last column.
        batch: The residual and then the lower and upper limit of each allowed interval, in the same units, with shape
            (1 + 2 * intervals, members, variables, events).
        out: Arrays with the shapes of `layers`.
    """
    outputs, layer_inputs, activation_derivatives = _run_forward_pass(layers, batch[0])
    delta = compute_output_gradients(outputs, batch[:, :, :, None])

    bias_inputs = np.ones(batch.shape[-1], np.float32)
    out[-1][:, 0, :, -1] = delta[:, 0] @ bias_inputs
    delta = delta[:, 1:]
    for index in reversed(range(len(layers))):
        out[index][:, 1:, :, :-1] = delta @ layer_inputs[index].swapaxes(-1, -2)
        out[index][:, 1:, :, -1] = delta @ bias_inputs
        if index > 0:
            delta = (layers[index][:, 1:, :, :-1].swapaxes(-1, -2) @ delta) * activation_derivatives.pop()


def _run_forward_pass(
    layers: list[np.ndarray], residuals: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Return the outputs for `residuals`, the inputs of each layer, and the derivatives of each hidden activation."""
    _, dimensions, event_count = residuals.shape
    autoregressive_mask = np.tri(dimensions - 1, dtype=np.float32)[..., None]
    layer_inputs = [autoregressive_mask * compress_inputs(residuals[:, None, :-1])]
    activation_derivatives = []
    for layer in layers[:-1]:
        activations, root = apply_activation(layer[:, 1:, :, :-1] @ layer_inputs[-1] + layer[:, 1:, :, -1:])
        layer_inputs.append(activations)
        activation_derivatives.append(np.divide(activations, root, out=root))
    outputs = np.repeat(layers[-1][..., -1:], event_count, axis=-1)
    outputs[:, 1:] += layers[-1][:, 1:, :, :-1] @ layer_inputs[-1]
    return outputs, layer_inputs, activation_derivatives


def compute_output_gradients(outputs: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Return the gradient of the mean loss with respect to `outputs`.

    The derivative of a width with respect to its logarithm is taken to be the width, including `MIN_COMPONENT_WIDTH`.

    Args:
        outputs: The logits, means and log widths, with shape (members, variables, 3 * components, events).
        batch: The residuals and limits, with shape (1 + 2 * intervals, members, variables, 1, events).
    """
    logits, means, log_widths = np.split(outputs, 3, axis=2)
    weights = np.exp(np.maximum(logits - logits.max(axis=2, keepdims=True), _MIN_EXPONENT))
    inverse_widths = 1 / (np.exp(np.clip(log_widths, _MIN_LOG_WIDTH, MAX_LOG_WIDTH)) + MIN_COMPONENT_WIDTH)

    # The term -log p(r).
    pulls = (batch[0] - means) * inverse_widths
    exponents = pulls * pulls * -0.5
    responsibilities = (
        np.exp(np.maximum(exponents - exponents.max(axis=2, keepdims=True), _MIN_EXPONENT)) * weights * inverse_widths
    )
    responsibilities /= responsibilities.sum(axis=2, keepdims=True)

    # The terms log s + penalty(s), whose derivative is (1 - deficit) / s.
    limit_pulls = np.clip((batch[1:] - means) * inverse_widths, -_MAX_LIMIT_PULL, _MAX_LIMIT_PULL)
    component_probabilities, pdf_differences, moment_differences = _integrate_components(limit_pulls)
    weight_sum = weights.sum(axis=2, keepdims=True)
    inside_probability = (weights * component_probabilities).sum(axis=2, keepdims=True) / weight_sum
    deficit = np.maximum(MIN_UNPENALIZED_PROBABILITY - inside_probability, 0)
    truncation_weights = weights * ((1 - deficit) / ((inside_probability + _PROBABILITY_OFFSET) * weight_sum))

    logit_gradient = truncation_weights * component_probabilities + weights * (deficit / weight_sum) - responsibilities
    mean_gradient = (responsibilities * pulls + truncation_weights * pdf_differences) * -inverse_widths
    log_width_gradient = responsibilities * (1 + 2 * exponents) - truncation_weights * moment_differences
    return np.concatenate((logit_gradient, mean_gradient, log_width_gradient), axis=2) / batch.shape[-1]


def _integrate_components(limit_pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the differences of cdf(z), pdf(z) and z pdf(z) of a standard normal, summed over the allowed intervals.

    Along its first axis, `limit_pulls` holds the lower and the upper limit z of each interval in turn.
    """
    squares = limit_pulls * limit_pulls
    cdf = 1 / (1 + np.exp(limit_pulls * (-_CDF_LINEAR - _CDF_CUBIC * squares)))
    pdf = cdf * (1 - cdf) * (_CDF_LINEAR + _CDF_CUBIC_DERIVATIVE * squares)
    return _sum_differences(cdf), _sum_differences(pdf), _sum_differences(pdf * limit_pulls)


def _sum_differences(values: np.ndarray) -> np.ndarray:
    return (values[1::2] - values[::2]).sum(axis=0)
