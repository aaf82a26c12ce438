"""Toys in other processes, started from a user's script."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from fit_models import fit_template_model

import zfit_relkde as rk

# The model needs eager mode and the globals of the script. The first worker to evaluate it exits if a file exists.
SCRIPT = """
import os, sys, warnings
import numpy as np, pandas, zfit, zfit.z.numpy as znp, zfit_relkde as rk

MAIN_PID = os.getpid()
executor_name, trigger_path = sys.argv[1:]

def compute_slope(value):
    if os.getpid() != MAIN_PID and os.path.exists(trigger_path):
        os.remove(trigger_path)
        os._exit(1)
    return znp.tanh(value)

class EagerLine(zfit.pdf.ZPDF):
    _PARAMS, _N_OBS = ("k",), 1

    @zfit.supports(norm=True)
    def _pdf(self, x, norm, params):
        assert zfit.run.get_graph_mode() is False
        return 1 + float(params["k"].numpy()) * (x["x"] - 0.5)

if __name__ == "__main__":
    zfit.run.set_graph_mode(False)
    rng = np.random.default_rng(0)
    line = rk.OneDimPhaseSpace("x", 0, 1)
    slope = zfit.ComposedParameter("slope", lambda value: compute_slope(value), params=[zfit.Parameter("a", 0.1)])
    template = rk.RelativeKDE(rng.normal(0.5, 0.1, 500), obs=line, bandwidth=0.1)
    model = zfit.pdf.SumPDF([template, EagerLine(obs=line.space, k=slope)], zfit.Parameter("f", 0.3, 0, 1))
    data = line.data(np.r_[rng.normal(0.5, 0.1, 300), rng.random(1000)])
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, data))
    profiled_loss = rk.profiled(result)
    expected = rk.toys(result, 5, seed=1, corrected=False).table
    assert expected["valid"].all()

    if executor_name == "loky":
        import loky
        executor = loky.ProcessPoolExecutor(1)
    else:
        import dask
        from dask.distributed import Client
        # The cluster must wait for a new worker to import this script.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "600s"})
        client = Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        executor = client.get_executor()
    if executor_name == "loky":
        table = rk.toys(result, 5, seed=1, corrected=False, executor=executor).table
        pandas.testing.assert_frame_equal(table, expected)
    open(trigger_path, "w").close()
    with warnings.catch_warnings(record=True) as caught:
        table = rk.toys(result, 5, seed=1, corrected=False, executor=executor).table
    pandas.testing.assert_frame_equal(table, expected)
    assert not os.path.exists(trigger_path)
    # dask replaces its worker, whereas loky's executor stays broken.
    assert any("executor has failed" in str(warning.message) for warning in caught) == (executor_name == "loky")
"""


@pytest.mark.slow
@pytest.mark.parametrize("executor_name", ["loky", "dask"])
def test_workers_reproduce_the_serial_study_although_one_exits(tmp_path, executor_name):
    script = tmp_path / "study.py"
    script.write_text(SCRIPT)
    arguments = [sys.executable, script, executor_name, tmp_path / "trigger"]
    process = subprocess.run(arguments, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stderr[-3000:]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forking_executor_is_rejected(rng):
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with executor, pytest.raises(ValueError, match="forks its workers"):
        rk.toys(fit_template_model(rng), 3, executor=executor)
