"""Unnormalized densities at the current parameter values, with their integrals, marginals and samples."""
