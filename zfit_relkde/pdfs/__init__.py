"""The base class of the zfit PDFs, their unnormalized densities, and the PDFs that need no sample."""

import zfit  # noqa: F401  zfit configures TensorFlow, so it must be imported first.
