"""Grids, binning, interpolation, convolution and kernels, for NumPy arrays and for tensors."""
