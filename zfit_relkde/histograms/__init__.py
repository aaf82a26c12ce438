"""Projections and slices of models as histograms."""

import zfit  # noqa: F401  It configures TensorFlow, so it must be imported before that is.
