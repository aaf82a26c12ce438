"""Two effects of giving each event the covariance of its neighbors, derived for a locally uniform density.

Lengths are in radii of a neighborhood, a ball whose variance along each axis is 1 / (dimensions + 2). `scale` is the
factor on the widths of the kernels.
"""

from __future__ import annotations

import functools

import numpy as np
from scipy.special import ndtr

# The nodes of a midpoint rule along a diameter of the unit ball.
_DIAMETER_NODES = (np.arange(400) + 0.5) / 200 - 1


def _compute_ball_marginal(dimensions: int) -> np.ndarray:
    """Return the fraction of the unit ball's volume in the slice at each of `_DIAMETER_NODES`."""
    slice_volumes = (1 - _DIAMETER_NODES**2) ** ((dimensions - 1) / 2)
    return slice_volumes / slice_volumes.sum()


def _tabulate_boundary_widths(dimensions: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return distances from a plane boundary, and the width normal to it of the kernel of an event at each."""
    midpoint = len(_DIAMETER_NODES) // 2
    marginal = _compute_ball_marginal(dimensions)
    volume, first_moment, second_moment = (
        np.cumsum(marginal * _DIAMETER_NODES**power)[midpoint:] for power in range(3)
    )
    # A truncated ball grows until it holds the same number of events.
    radius = volume ** (-1 / dimensions)
    widths = scale * radius * np.sqrt(second_moment / volume - (first_moment / volume) ** 2)
    return _DIAMETER_NODES[midpoint:] * radius, widths


@functools.cache
def tabulate_boundary_response(dimensions: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return fractions of the local kernel inside a plane boundary, and the sum of all kernels at each fraction.

    The sum exceeds the fraction, because a truncated neighborhood is narrower normal to the boundary.
    """
    known_distances, known_widths = _tabulate_boundary_widths(dimensions, scale)
    step = known_widths[0] / 20
    distances = np.arange(-3 * known_widths[0], 2 + 9 * known_widths[-1], step)
    widths = np.interp(distances, known_distances, known_widths)
    kernels = np.exp(-0.5 * ((distances[:, None] - distances) / widths) ** 2) / (np.sqrt(2 * np.pi) * widths)
    event_density = np.clip(distances / step + 0.5, 0, 1)
    kernel_sums = kernels @ event_density * step
    inside_fractions = ndtr(distances / widths)
    is_near_boundary = inside_fractions < 0.999
    return np.r_[0, inside_fractions[is_near_boundary], 1], np.r_[0, kernel_sums[is_near_boundary], 1]


@functools.cache
def compute_variance_factor(dimensions: int, scale: float) -> float:
    """Return the factor, to first order, by which fluctuations of the covariances raise the estimate's variance.

    An extra event at z changes the covariance of a neighborhood by z z' - 1 / dimensions, because it displaces an event
    at the surface. The response to that is averaged over the power spectrum of the kernel.
    """
    frequencies = np.linspace(0, 5, 200) * np.sqrt(dimensions + 2) / scale
    covariance_change = _compute_ball_marginal(dimensions) * (_DIAMETER_NODES**2 - 1 / dimensions)
    response = np.cos(np.outer(frequencies, _DIAMETER_NODES)) @ covariance_change
    kernel_power = frequencies ** (dimensions - 1) * np.exp(-((scale * frequencies) ** 2) / (dimensions + 2))
    gain = 1 - (scale * frequencies) ** 2 / 2 * response
    return float(np.average(gain**2, weights=kernel_power))
