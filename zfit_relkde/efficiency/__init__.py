"""Efficiencies and ratios of densities."""

import zfit  # noqa: F401  zfit configures TensorFlow, so it must be imported first.
