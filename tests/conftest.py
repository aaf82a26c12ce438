import os

os.environ.setdefault("ZFIT_DISABLE_TF_WARNINGS", "1")
os.environ.setdefault("MPLBACKEND", "agg")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers' spinning threads would compete for the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")

from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _seed_zfit():
    import zfit  # not at the top, where the controller of the workers would import it too

    zfit.settings.set_seed(1)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="session")
def external_data_directory():
    """A directory of files written by other programs, which are not part of this project."""
    directory = os.environ.get("ZFIT_RELKDE_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("ZFIT_RELKDE_DATA names no directory")
    return Path(directory)
