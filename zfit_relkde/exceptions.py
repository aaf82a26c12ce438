"""The warning categories and the exception types of the package."""


class RelKDEWarning(UserWarning):
    """Base class of all warnings of this package."""


class ForbiddenEventsWarning(RelKDEWarning):
    """Kinematically forbidden events were dropped."""


class NegativeDensityWarning(RelKDEWarning):
    """A significant part of an estimate was negative, and was raised to the floor."""


class ResolutionWarning(RelKDEWarning):
    """The user's settings leave an estimator's grid too coarse for its kernel."""


class TooLargeError(ValueError):
    """The input is valid, but needs more memory than this machine or job has available."""


class DamagedFileError(ValueError):
    """A stored file is truncated, corrupt or inconsistent."""
