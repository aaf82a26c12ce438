"""Behavior that all phase spaces have: membership, volume, equality, state and argument validation."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import zfit
from densities import ANGLE, SCENARIOS
from numpy.testing import assert_allclose, assert_array_equal
from reference import D0_DECAY, DALITZ, UNIT_INTERVAL, get_bounding_box

import zfit_relkde as rk

B_TO_KKK = {"mother": 5.27934, "daughters": (0.493677,) * 3}


@pytest.mark.parametrize("name", SCENARIOS)
def test_membership_and_volume_match_the_reference(name, rng):
    scenario = SCENARIOS[name]
    phase_space = scenario.phase_space
    lower, upper = get_bounding_box(phase_space)
    margin = (upper - lower) / 5
    points = rng.uniform(lower - margin, upper + margin, (5000, len(lower)))
    expected_mask = scenario.reference_region.contains(points)
    reordered_frame = pd.DataFrame(points, columns=phase_space.obs).iloc[:, ::-1]

    assert phase_space.space.obs == phase_space.box.obs == phase_space.obs
    assert_array_equal(phase_space.inside(points), expected_mask)
    assert_array_equal(phase_space.inside(tf.constant(points)), expected_mask)
    assert_array_equal(phase_space.inside(reordered_frame), expected_mask)
    assert_array_equal(phase_space.space.inside(points), expected_mask)
    assert_array_equal(zfit.Data(points, obs=phase_space.space).to_numpy(), points[expected_mask])

    _, reference_weights = scenario.reference_region.build_rule()
    assert phase_space.volume == pytest.approx(reference_weights.sum(), rel=1e-6)
    assert rk.CombinedPhaseSpace(phase_space.space).volume == pytest.approx(phase_space.volume, rel=1e-6)


def test_phase_spaces_compare_and_hash_by_value():
    equal_plot = rk.DalitzPhaseSpace(["x", "y"], **D0_DECAY, pairs=("ba", "bc"))
    assert len({equal_plot, DALITZ, rk.CombinedPhaseSpace(DALITZ.space)}) == 1
    assert equal_plot.veto("x", 1, 2).veto("y", 1, 1.1) == DALITZ.veto("y", 1, 1.1).veto("x", 1, 2) != DALITZ

    product = equal_plot * zfit.Space("mass", 1.8, 1.9, label="m(D)")
    assert product == rk.CombinedPhaseSpace(DALITZ, rk.OneDimPhaseSpace("mass", 1.8, 1.9))
    assert rk.OneDimPhaseSpace("x", 0, 1, periodic=True) != UNIT_INTERVAL

    transformed_intervals = {rk.OneDimPhaseSpace("x", 1, 2, transform=(lambda x: x**2, np.sqrt)) for _ in range(2)}
    assert len(transformed_intervals) == 1


def test_properties_are_read_only():
    with pytest.raises(AttributeError):
        DALITZ.mother = 2


@pytest.mark.parametrize(
    ("phase_space", "extra_keys"),
    [
        (UNIT_INTERVAL.labelled(x="$x$"), set()),
        (DALITZ.veto_mass("ac", 1, 1.1), {"boundary", "symmetric"}),
        (DALITZ.square(("m", "t")), {"dalitz", "map"}),
        (rk.FourBodyPhaseSpace(list("abcde"), mother=4, daughters=[0.1] * 4), {"masses"}),
    ],
)
def test_from_state_restores_every_attribute(phase_space, extra_keys):
    state = phase_space.get_state()
    assert set(state) == {"region", "labels", *extra_keys}
    restored = type(phase_space).from_state(**state)
    assert type(restored) is type(phase_space)
    assert vars(restored) == vars(phase_space)


def test_periodic_events_are_wrapped():
    wrapped_angles = ANGLE.data(np.array([0.5, 4.0, -4.0])).to_numpy()[:, 0]
    assert_allclose(wrapped_angles, [0.5, 4 - 2 * np.pi, 2 * np.pi - 4])
    with pytest.raises(ValueError, match="degrees"):
        ANGLE.data(np.array([10.0, 170.0]))


@pytest.mark.parametrize(
    ("create_phase_space", "message"),
    [
        (lambda: rk.DalitzPhaseSpace(("x", "y"), mother=1.8, daughters=(497, 139, 139)), "Impossible masses"),
        (lambda: rk.DalitzPhaseSpace(("x", "y"), mother=1.8, daughters=(0.5, -0.1, 0.1)), "not negative"),
        (lambda: rk.DalitzPhaseSpace(("x", "y"), mother=np.nan, daughters=(0.5, 0.1, 0.1)), "finite"),
        (lambda: rk.DalitzPhaseSpace(("x", "y"), mother=1.8, daughters=(0.5, 0.1)), "three daughters"),
        (lambda: rk.DalitzPhaseSpace("xy", **D0_DECAY), "2 variable name"),
        (lambda: rk.DalitzPhaseSpace(("x", "y"), **D0_DECAY, pairs=("ab", "ba")), "two different pairs"),
        (lambda: rk.DalitzPhaseSpace(("x", "y"), **D0_DECAY, symmetric="fold"), "identical"),
        (lambda: rk.DalitzPhaseSpace(("x", "y"), **D0_DECAY, symmetric=True), "'fold', 'mirror'"),
        (lambda: rk.DalitzPhaseSpace(("x", "y"), **B_TO_KKK, symmetric="mirror").square(("m", "t")), "pair='ac'"),
        (lambda: DALITZ.veto_mass("ab", 880, 900), "units"),
        (lambda: DALITZ.veto_mass("ad", 0.8, 0.9), "letters"),
        (lambda: DALITZ.veto("z", 1, 2), "not one of the variables"),
        (lambda: UNIT_INTERVAL.veto("x", 0.5, 0.4), "lower < upper"),
        (lambda: UNIT_INTERVAL.veto("x", -1, 2), "leaves nothing"),
        (lambda: UNIT_INTERVAL * DALITZ, "only once"),
        (lambda: UNIT_INTERVAL * zfit.Space("y"), "finite limits"),
        (lambda: rk.OneDimPhaseSpace("x", 1, 1), "lower < upper"),
        (lambda: rk.OneDimPhaseSpace("x", 0, 1, transform="log"), "positive lower limit"),
        (lambda: rk.OneDimPhaseSpace("x", 1, 2, transform=(np.log, np.square)), "its inverse"),
        (lambda: rk.OneDimPhaseSpace("x", -1, 2, transform=(np.square, np.sqrt)), "monotone"),
        (lambda: rk.ParametricPhaseSpace(UNIT_INTERVAL, "y", "x + 1", "x"), "nowhere below"),
        (lambda: rk.ParametricPhaseSpace(UNIT_INTERVAL, "y", 0, "sqrt(x - 0.5)"), "not finite"),
        (lambda: rk.ParametricPhaseSpace(UNIT_INTERVAL, "y", 0, "z"), r"uses \['z'\]"),
    ],
)
def test_invalid_arguments_raise_value_error(create_phase_space, message):
    with pytest.raises(ValueError, match=message):
        create_phase_space()
