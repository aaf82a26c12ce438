"""Template effects, profiled likelihoods, toy studies and goodness of fit."""

import zfit  # noqa: F401  It configures TensorFlow, so it must be imported before that is.
