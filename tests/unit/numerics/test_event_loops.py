"""Compilation of the numba loops."""

import subprocess
import sys

import pytest

READ_ONLY_CACHE_SCRIPT = """
import numba.core.caching as caching
import numpy

def raise_permission_error(self):
    raise PermissionError

caching._CacheLocator.ensure_cache_path = raise_permission_error

import zfit_relkde as rk

pdf = rk.ExactKDE(numpy.linspace(0, 1, 99), obs=rk.OneDimPhaseSpace("x", 0, 1), bandwidth=0.3)
assert abs(pdf.pdf([0.5])[0] - 1) < 0.02
"""


@pytest.mark.slow
def test_loops_compile_without_a_writable_cache_directory():
    subprocess.run([sys.executable, "-c", READ_ONLY_CACHE_SCRIPT], check=True)
