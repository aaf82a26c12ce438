"""Maps that Meerkat wrote, against the values that Meerkat computed from them."""

import pandas as pd
import pytest
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose
from reference import D0_DECAY

import zfit_relkde as rk

DALITZ = rk.DalitzPhaseSpace(("m2ab", "m2bc"), **D0_DECAY)
ANGLES = rk.OneDimPhaseSpace("cos_l", -1, 1) * zfit.Space("cos_k", -1, 1) * ANGLE


@pytest.mark.parametrize(
    ("map_name", "values_name", "phase_space"),
    [("dalitz_41x26.txt", "dalitz_values.csv", DALITZ), ("angular_7x9x11.root", "angular_values.csv", ANGLES)],
)
def test_loaded_map_has_the_values_that_meerkat_computes(external_data_directory, map_name, values_name, phase_space):
    path = external_data_directory / "meerkat" / map_name
    expected = pd.read_csv(external_data_directory / "meerkat" / values_name)
    assert_allclose(rk.load_meerkat(path, obs=phase_space).pdf(expected, norm=False), expected["map"], rtol=1e-5)
    assert_allclose(rk.load_meerkat(path, obs=phase_space, efficiency=True)(expected), expected["map"], rtol=1e-5)
