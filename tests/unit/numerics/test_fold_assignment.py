"""Cross-validation folds from a hash of the coordinates."""

import numpy as np
from reference import UNIT_INTERVAL, compute_p_value

from zfit_relkde.numerics.binning import assign_folds


def test_folds_are_uniform_and_independent_of_the_coordinate(rng):
    x = rng.uniform(0, 1, 100_000)
    folds = assign_folds(x[None], UNIT_INTERVAL.region.axes, 5)
    counts, _, _ = np.histogram2d(x, folds, (50, 5))
    assert compute_p_value(counts, np.ones((50, 5))) > 0.01
