"""Convolution on a grid, against a direct sum and between its two implementations."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy.stats import norm

from zfit_relkde.numerics.convolution import FFTConvolver
from zfit_relkde.numerics.grid import Axis, Grid
from zfit_relkde.numerics.hartley import HartleyConvolver
from zfit_relkde.numerics.kernels import Gaussian


def convolve_with_squared_kernel(convolver, values, bandwidth):
    return convolver.from_spectrum(convolver.to_spectrum(values), convolver.compute_squared_kernel_spectrum(bandwidth))


@pytest.mark.parametrize("periodic", [False, True])
def test_fft_convolution_equals_direct_sum(periodic, rng):
    grid = Grid((Axis("x", 0, 1, periodic=periodic),), (401,))
    values = rng.random(401)
    x = grid.nodes["x"]
    shifts = (-1, 0, 1) if periodic else (0,)
    kernel_matrix = sum(norm.pdf(x[:, None] - x + shift, scale=0.1) for shift in shifts) / 400
    convolver = FFTConvolver(grid, Gaussian(), (0.1,))
    assert_allclose(convolver(values, [0.1]), kernel_matrix @ values, rtol=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, tf.constant], ids=["arrays", "tensors"])
def test_hartley_convolution_equals_fft_convolution(rng, convert):
    grid = Grid((Axis("a", 0, 1), Axis("b", 0, 2, periodic=True), Axis("c", -1, 1)), (9, 12, 7))
    values = rng.random((2, *grid.shape))
    bandwidth = (0.2, 1.1, 0.5)
    fft = FFTConvolver(grid, Gaussian(), bandwidth)
    hartley = HartleyConvolver(grid, Gaussian(), bandwidth)

    converted_bandwidth = [convert(width) for width in np.array(bandwidth)]
    assert_allclose(hartley(convert(values), converted_bandwidth), fft(values, bandwidth), rtol=1e-12)
    # The Hartley version truncates the smoothing by the grid at the kernel's support radius.
    assert_allclose(
        convolve_with_squared_kernel(fft, values, bandwidth),
        convolve_with_squared_kernel(hartley, values, bandwidth),
        rtol=1e-4,
    )
