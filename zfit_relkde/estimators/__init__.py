"""The public estimator classes, each of which wraps an estimation method as a zfit PDF."""

import zfit  # noqa: F401  zfit configures TensorFlow, so it must be imported first.
