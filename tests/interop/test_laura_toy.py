"""A toy sample that Laura++ generated."""

import numpy as np
import uproot
from numpy.testing import assert_allclose

import zfit_relkde as rk


def test_laura_events_are_allowed_and_have_the_same_helicity_angle(external_data_directory):
    dalitz = rk.DalitzPhaseSpace(
        ("m13Sq", "m23Sq"), mother=5.27934, daughters=(0.493677,) * 3, pairs=("ac", "bc"), symmetric="fold"
    )
    location = f"{external_data_directory}/gen-3K.root:genResults"
    assert dalitz.data(location).num_entries == 5000
    theta_prime = dalitz.square(("mPrime", "thPrime")).from_dalitz(location)[:, 1]
    tree = uproot.open(location).arrays(library="np")
    assert_allclose(np.abs(np.cos(np.pi * theta_prime)), np.abs(tree["cosHel12"]), atol=1e-3)
    for pair, branch in (("ab", "cosHel12"), ("cb", "cosHel23"), ("ca", "cosHel13")):
        assert_allclose(dalitz.helicity(pair)(tree), tree[branch], atol=1e-3)
