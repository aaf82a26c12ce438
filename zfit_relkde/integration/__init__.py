"""Meshes, Gauss and quasi-Monte Carlo rules, adaptive refinement, cumulative integrals and rejection sampling."""
