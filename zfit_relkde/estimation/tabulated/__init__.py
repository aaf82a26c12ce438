"""Densities and efficiencies that are given as values on a grid or as a histogram."""
