"""Memory stays bounded when each of many zfit fits uses a new template."""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import zfit

import zfit_relkde as rk


def measure_memory_over_toys():
    """Return the growth of the peak RSS in bytes over the last 40 of 100 toys, and the number of live templates."""
    rng = np.random.default_rng(1)
    zfit.settings.set_seed(1)
    interval = rk.OneDimPhaseSpace("x", 0, 1)
    fraction = zfit.Parameter("fraction", 0.3, 0, 1)
    signal_pdf = zfit.pdf.Gauss(0.5, 0.05, obs=interval.space)
    rss_by_toy = []
    for _ in range(100):
        template_sample = rng.beta(1, 2, rng.poisson(2000))
        template = rk.RelativeKDE(template_sample, obs=interval, bandwidth=rng.uniform(0.1, 0.2), bins=2**16)
        model = zfit.pdf.SumPDF([signal_pdf, template], fraction)
        background_events = template.sample(rng.poisson(700)).to_numpy()[:, 0]
        data = interval.data(np.r_[background_events, rng.normal(0.5, 0.05, 300)])
        assert zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, data)).valid
        zfit.run.clear_graph_cache()  # as zfit's manual advises: it retains the graphs of its last losses
        rss_by_toy.append(psutil.Process().memory_info().rss)
    rss_growth = max(rss_by_toy[60:]) - max(rss_by_toy[:60])
    template_count = sum(isinstance(item, rk.RelativeKDE) for item in gc.get_objects())
    return rss_growth, template_count


@pytest.mark.slow
def test_memory_does_not_grow_over_toys(tmp_path):
    # The measurement needs a new process: in this one, memory that other tests have freed would hide any growth.
    result_path = tmp_path / "result.json"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__, result_path], check=True, env=environment)
    rss_growth, template_count = json.loads(result_path.read_text())
    assert template_count <= 40
    assert rss_growth < 40e6  # each template holds over 3 MB


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(measure_memory_over_toys()))
