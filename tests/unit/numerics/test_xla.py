"""XLA compilation is silent."""

import subprocess
import sys

import pytest


@pytest.mark.slow
def test_xla_logs_nothing_if_tensorflow_was_imported_first(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    script = """
import sys, numpy, tensorflow, zfit_relkde as rk
pdf = rk.GridPDF([1, 2], obs=rk.OneDimPhaseSpace("x", 0, 1))
print("start", file=sys.stderr)
pdf.pdf(numpy.linspace(0, 1, 50_000))
print("end", file=sys.stderr)
"""
    result = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)
    assert result.stderr.endswith("start\nend\n")
