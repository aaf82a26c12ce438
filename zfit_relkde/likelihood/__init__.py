"""A zfit loss as channels and components, with their derivatives."""

import zfit  # noqa: F401  It configures TensorFlow, so it must be imported before that is.
