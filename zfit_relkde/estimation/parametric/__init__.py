"""Estimates that are a function with fitted parameters: a polynomial, a Gaussian mixture or a neural network."""
