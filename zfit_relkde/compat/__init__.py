"""Every private, experimental or deprecated name of zfit and TensorFlow that the package uses, and every patch of zfit.

The tests in tests/unit/compat check each assumption, and so show what a new release of either library has changed.
"""

import zfit  # noqa: F401  zfit configures TensorFlow, so it must be imported first.
