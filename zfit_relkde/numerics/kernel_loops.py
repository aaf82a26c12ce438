"""The compiled loop over pairs of points and kernels. numba is slow to import, so import this module on first use."""

from __future__ import annotations

import functools
import math

import numpy as np

from .event_loops import compile_with_numba

BLOCK_SIZE = 64
"""The number of kernels, or of points, that have one bounding box."""

_EXP_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(k) for k in range(8, -1, -1))
_EXP_SQUARING_COUNT = 6

_compile_fastmath = functools.partial(compile_with_numba, fastmath={"contract", "reassoc", "nnan", "nsz"})


@_compile_fastmath
def _approximate_exp(x: float) -> float:
    """Return exp(x) within 1e-13 for -36 <= x <= 0. Unlike a call to the C library, this can be vectorized."""
    value = 0.0
    for coefficient in _EXP_TAYLOR_COEFFICIENTS:
        value = value * (x / 2**_EXP_SQUARING_COUNT) + coefficient
    for _ in range(_EXP_SQUARING_COUNT):
        value *= value
    return value


@_compile_fastmath
def accumulate_kernels(
    sums: np.ndarray,
    axes: tuple[int, ...],
    points: np.ndarray,
    margins: np.ndarray,
    centers: np.ndarray,
    boxes: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    point_precisions: np.ndarray,
    gaussian_radius: float,
    power: int,
    derivative_count: int,
) -> None:
    """Add the weighted kernels at each point to `sums`, with their gradients and Hessians.

    Points and kernels are both ordered in spatially compact blocks. In the body, `i` indexes points, `j` the kernels
    of a block, `a` and `b` axes, and `u` and `v` the variables of differentiation. The steps are in one function, as a
    call with array arguments would add reference counting to the inner loops.

    Args:
        sums: (points, 1 + n + n^2) for n = `derivative_count`: the value, the gradient and the flattened Hessian.
        axes: Any tuple with one entry per axis. Its length is a compile-time constant, so loops over axes unroll.
        points: (points, axes).
        margins: (points, axes). A block is skipped unless its box is within this distance of the point.
        centers: (blocks, axes, kernels).
        boxes: (blocks, 2, axes): the lower and the upper corner of each block's bounding box.
        weights: (blocks, kernels).
        precisions: (blocks, axes, axes, kernels): the inverse bandwidth matrices. A single block applies to all.
        point_precisions: (points, axes, axes), which replace that single block for each point; or empty.
        gaussian_radius: The support radius of the Gaussian kernel, or 0 for the Epanechnikov kernel.
        power: The exponent of each kernel, 1 or 2. Derivatives are those for 1.
        derivative_count: The number of variables: the point's coordinates, followed by the log bandwidths.
    """
    ndim = len(axes)
    kernel_count = weights.shape[1]
    squared_radius = gaussian_radius**2 if gaussian_radius else 1.0
    exponent_scale = -0.5 * power
    value_at_radius = _approximate_exp(exponent_scale * squared_radius)

    candidate_blocks = np.empty(len(boxes), np.int64)
    squared_distances = np.empty(kernel_count)
    partial_sums = np.empty(kernel_count)
    offsets = np.empty(ndim)
    scaled_offsets = np.empty(ndim)  # precision @ offsets
    distance_gradient = np.empty(2 * ndim)  # of the squared distance
    lower = np.empty(ndim)
    upper = np.empty(ndim)
    if len(point_precisions):
        precisions = precisions.copy()

    for start in range(0, len(points), BLOCK_SIZE):
        stop = min(start + BLOCK_SIZE, len(points))

        # Select the blocks of kernels that overlap the bounding box of this block of points.
        lower[:] = np.inf
        upper[:] = -np.inf
        for i in range(start, stop):
            for a in range(ndim):
                lower[a] = min(lower[a], points[i, a] - margins[i, a])
                upper[a] = max(upper[a], points[i, a] + margins[i, a])
        candidate_count = 0
        for block in range(len(boxes)):
            overlaps = True
            for a in range(ndim):
                overlaps &= (boxes[block, 0, a] <= upper[a]) & (boxes[block, 1, a] >= lower[a])
            candidate_blocks[candidate_count] = block
            candidate_count += overlaps

        for i in range(start, stop):
            for a in range(ndim if len(point_precisions) else 0):
                for b in range(ndim):
                    precisions[0, a, b, :] = point_precisions[i, a, b]
            partial_sums[:] = 0.0
            for block in candidate_blocks[:candidate_count]:
                overlaps = True
                for a in range(ndim):
                    overlaps &= boxes[block, 0, a] - margins[i, a] <= points[i, a] <= boxes[block, 1, a] + margins[i, a]
                if not overlaps:
                    continue
                precision_block = min(block, len(precisions) - 1)

                # Squared Mahalanobis distances, from the lower triangle of the precision matrix.
                for j in range(kernel_count):
                    squared_distance = 0.0
                    for a in range(ndim):
                        cross_term = 0.0
                        for b in range(a):
                            cross_term += precisions[precision_block, a, b, j] * (points[i, b] - centers[block, b, j])
                        offset = points[i, a] - centers[block, a, j]
                        squared_distance += offset * (2 * cross_term + precisions[precision_block, a, a, j] * offset)
                    squared_distances[j] = squared_distance

                # Kernel values. One accumulator per kernel lets these loops vectorize.
                if gaussian_radius:
                    for j in range(kernel_count):
                        exponent = exponent_scale * min(squared_distances[j], squared_radius)
                        value = _approximate_exp(exponent) - value_at_radius
                        partial_sums[j] += weights[block, j] * value if squared_distances[j] < squared_radius else 0.0
                else:
                    for j in range(kernel_count):
                        profile = max(1 - squared_distances[j], 0.0)
                        partial_sums[j] += weights[block, j] * profile * (profile if power == 2 else 1.0)

                # Derivatives, by the chain rule through the squared distance.
                for j in range(kernel_count if derivative_count else 0):
                    if squared_distances[j] < squared_radius:
                        weight = weights[block, j]
                        if gaussian_radius:
                            first_derivative = -0.5 * weight * _approximate_exp(-0.5 * squared_distances[j])
                        else:
                            first_derivative = -weight
                        second_derivative = -0.5 * first_derivative if gaussian_radius else 0.0
                        for a in range(ndim):
                            offsets[a] = points[i, a] - centers[block, a, j]
                        for a in range(ndim):
                            scaled_offsets[a] = 0.0
                            for b in range(ndim):
                                scaled_offsets[a] += precisions[precision_block, a, b, j] * offsets[b]
                            coordinate_derivative = 2 * scaled_offsets[a]
                            bandwidth_derivative = -2 * offsets[a] * scaled_offsets[a]
                            distance_gradient[a] = coordinate_derivative
                            distance_gradient[ndim + a] = bandwidth_derivative
                        for u in range(derivative_count):
                            sums[i, 1 + u] += first_derivative * distance_gradient[u]
                            for v in range(derivative_count):
                                # u != a means that u is the log bandwidth of axis a, and not its coordinate.
                                a = u % ndim
                                b = v % ndim
                                half_hessian = precisions[precision_block, a, b, j]
                                half_hessian *= (-offsets[a] if u != a else 1) * (-offsets[b] if v != b else 1)
                                if a == b and (u != a or v != b):
                                    half_hessian += scaled_offsets[a] * (offsets[a] if u == v else -1)
                                sums[i, 1 + derivative_count * (1 + u) + v] += (
                                    second_derivative * distance_gradient[u] * distance_gradient[v]
                                    + 2 * first_derivative * half_hessian
                                )
            sums[i, 0] += partial_sums.sum()
