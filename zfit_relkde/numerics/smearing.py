"""Convolution of a cubic spline with a Gaussian, on knots of any spacing.

To convolve with a Gaussian of variance v is to solve the heat equation for the time v / 2. With the Gram matrices M of
the B-splines and K of their derivatives, Galerkin's method gives the coefficients

    c(v) = U exp(-v L / 2) U^T b,    K U = M U L,    U^T M U = 1,

where b holds the function's integrals against the B-splines. This conserves the integral, and is smooth in v down to
v = 0. On evenly spaced, periodic knots, U is the Fourier transform.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from ..utils.lazy_imports import is_tensor, tf
from .arrays import Array, get_backend
from .piecewise_basis import PiecewiseBasis


class DiffusionModes(NamedTuple):
    """The diagonal of L, and U. For Fourier modes, `eigenvectors` is a single row: the eigenvalues of 1 / M."""

    eigenvalues: Array
    eigenvectors: Array


def compute_diffusion_modes(basis: PiecewiseBasis) -> DiffusionModes:
    """Return the modes of the cubic B-splines `basis`."""
    mass, stiffness = (basis.build_gram_matrix(order).toarray() for order in (0, 1))
    # The eigenvalues span (range / narrowest panel)^2. Those of this shifted problem are accurate at both ends.
    shift_scale = np.diff(basis.edges).min() * np.ptp(basis.edges)
    shifted_eigenvalues, eigenvectors = scipy.linalg.eigh(mass, mass + shift_scale * stiffness)
    eigenvalues = np.maximum(1 / shifted_eigenvalues - 1, 0) / shift_scale
    return DiffusionModes(eigenvalues, eigenvectors / np.sqrt(shifted_eigenvalues))


def compute_fourier_modes(basis: PiecewiseBasis) -> DiffusionModes:
    """Return the modes of the periodic cubic B-splines `basis`, whose knots are evenly spaced."""
    spacing = np.ptp(basis.edges) / basis.size
    phases = 2 * np.pi * np.fft.rfftfreq(basis.size)
    # The Gram matrices hold the values of the B-splines of degree 7 and 5 at their knots.
    mass = spacing * np.polynomial.chebyshev.chebval(np.cos(phases), [2416, 2382, 240, 2]) / 5040
    quintic = np.polynomial.chebyshev.chebval(np.cos(phases), [66, 52, 2]) / 120
    stiffness = 4 * np.sin(phases / 2) ** 2 * quintic / spacing
    return DiffusionModes(stiffness / mass, 1 / mass[None])


def transform_to_modes(integrals: Array, modes: DiffusionModes) -> Array:
    """Return U^T b for each row b of `integrals`. Fourier modes are complex, so for those it is b itself."""
    return _select_by_kind(
        modes, lambda: integrals, lambda: get_backend(integrals).matmul(integrals, modes.eigenvectors)
    )


def smear_modes(amplitudes: Array, modes: DiffusionModes, width: Array) -> Array:
    """Return c for each row of `amplitudes`, from `transform_to_modes`, and the standard deviation `width`."""
    damping = get_backend(amplitudes).exp(modes.eigenvalues * (width * width * np.float64(-0.5)))

    def smear_by_fft() -> Array:
        factors = modes.eigenvectors * damping
        if is_tensor(amplitudes):
            length = [amplitudes.shape[1] or tf.shape(amplitudes)[1]]
            return tf.signal.irfft(tf.signal.rfft(amplitudes, length) * tf.cast(factors, tf.complex128), length)
        return scipy.fft.irfft(scipy.fft.rfft(amplitudes) * factors, amplitudes.shape[1])

    def smear_by_matrix() -> Array:
        if is_tensor(amplitudes):
            return tf.matmul(amplitudes * damping, modes.eigenvectors, transpose_b=True)
        return (amplitudes * damping) @ modes.eigenvectors.T

    return _select_by_kind(modes, smear_by_fft, smear_by_matrix)


def _select_by_kind(modes: DiffusionModes, if_fourier: Callable[[], Array], otherwise: Callable[[], Array]) -> Array:
    row_count = modes.eigenvectors.shape[0]
    if row_count is None:
        return tf.cond(tf.equal(tf.shape(modes.eigenvectors)[0], 1), if_fourier, otherwise)
    return if_fourier() if row_count == 1 else otherwise()
