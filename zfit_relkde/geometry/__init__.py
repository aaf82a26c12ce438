"""Regions, their constraints and symmetries, and maps between coordinate systems."""
