"""Warnings and accuracy errors are suppressed separately."""

import warnings

import pytest

from zfit_relkde.exceptions import ResolutionWarning
from zfit_relkde.utils.diagnostics import raise_accuracy_error, skip_accuracy_checks, suppress_warnings, warn


def test_warning_is_attributed_to_the_caller():
    with pytest.warns(ResolutionWarning, match="coarse") as records:
        warn("too coarse", ResolutionWarning)
    assert records[0].filename == __file__


def test_suppress_warnings_keeps_accuracy_errors():
    with warnings.catch_warnings(action="error"), suppress_warnings():
        warn("too coarse", ResolutionWarning)
        with pytest.raises(ValueError, match="inaccurate"):
            raise_accuracy_error("inaccurate")


def test_accuracy_errors_are_skipped_only_inside_the_context():
    with skip_accuracy_checks():
        raise_accuracy_error("inaccurate")
    with pytest.raises(ValueError, match="inaccurate"):
        raise_accuracy_error("inaccurate")
