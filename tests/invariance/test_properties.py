"""Properties that hold for any phase space, any split of a sample into chunks, and any serialization round trip.

ZFIT_RELKDE_INVARIANCE_CASES adds that many examples to each property.
"""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import draw_events, flat_density, get_bounding_box

import zfit_relkde as rk
from zfit_relkde.io.models import decode_from_text, encode_as_text

EXAMPLE_COUNT = 20 + int(os.environ.get("ZFIT_RELKDE_INVARIANCE_CASES", "0"))
QUICK_SETTINGS = settings(max_examples=EXAMPLE_COUNT, deadline=None, derandomize=True, database=None)
UNIT_COORDINATES = st.floats(0.05, 0.95)


@st.composite
def generate_dalitz_plots(draw):
    mass_unit = draw(st.sampled_from([1.0, 1e3]))
    daughter_masses = np.array(draw(st.tuples(*[st.sampled_from([0, 0.14, 0.5, 0.94])] * 3)))
    pairs = draw(st.permutations(["ab", "ac", "bc"]))[:2]
    mother_mass = daughter_masses.sum() + draw(st.floats(0.2, 4))
    return rk.DalitzPhaseSpace(
        ("x", "y"), mother=mass_unit * mother_mass, daughters=mass_unit * daughter_masses, pairs=pairs
    )


@st.composite
def generate_intervals(draw):
    lower = draw(st.floats(0.01, 100))
    length = draw(st.floats(0.01, 100))
    options = draw(st.sampled_from([{}, {"periodic": True}, {"transform": "log"}]))
    return rk.OneDimPhaseSpace("z", lower, lower + length, **options)


@st.composite
def generate_phase_spaces(draw):
    square_plots = generate_dalitz_plots().map(lambda plot: plot.square(("m", "t")))
    space = draw(st.one_of(generate_dalitz_plots(), generate_intervals(), square_plots))
    has_veto = draw(st.booleans())
    if not has_veto:
        return space
    lower, upper = get_bounding_box(space)[:, 0]
    veto_start = draw(UNIT_COORDINATES)
    length = upper - lower
    return space.veto(space.obs[0], lower + veto_start * length, lower + (veto_start + 0.04) * length)


def build_coarse_kde(source, space, **options):
    bandwidth = [axis.length / 2 for axis in space.region.axes]
    return rk.RelativeKDE(source, obs=space, bandwidth=bandwidth, bins=17, **options)


@pytest.mark.slow
@QUICK_SETTINGS
@given(generate_phase_spaces())
def test_volume_matches_monte_carlo_acceptance(space):
    lower, upper = get_bounding_box(space)
    points = np.random.default_rng(0).uniform(lower, upper, (100_000, len(lower)))
    assert space.volume / np.prod(upper - lower) == pytest.approx(space.inside(points).mean(), abs=0.007)


@QUICK_SETTINGS
@given(generate_dalitz_plots(), st.sampled_from(["ab", "ba", "ac", "cb"]), UNIT_COORDINATES, UNIT_COORDINATES)
def test_square_dalitz_map_round_trips(plot, pair, m, t):
    square = plot.square(("m", "t"), pair=pair)
    point = square.to_dalitz([[m, t]])
    assert plot.inside(point).all()
    assert_allclose(square.from_dalitz(point), [[m, t]], atol=1e-6)


@pytest.mark.slow
@QUICK_SETTINGS
@given(generate_phase_spaces(), st.lists(st.integers(0, 200), max_size=6))
def test_binned_sample_is_independent_of_chunking(space, split_indices):
    rng = np.random.default_rng(0)
    points = draw_events(space, flat_density, 200, rng)
    weights = rng.normal(1, 0.3, 200)
    expected = build_coarse_kde(points, space, weights=weights).state.summary
    chunked = build_coarse_kde(np.split(points, sorted(split_indices)), space, weights=weights).state.summary
    assert_allclose(chunked.fold_sumw, expected.fold_sumw, atol=1e-12)
    assert expected.sumw.sum() == pytest.approx(weights.sum())


@pytest.mark.slow
@QUICK_SETTINGS
@given(generate_phase_spaces(), st.text(max_size=8))
def test_serialization_preserves_phase_space_label_and_values(space, label):
    points = draw_events(space, flat_density, 50, np.random.default_rng(0))
    pdf = build_coarse_kde(points, space, label=label)
    loaded = decode_from_text(*encode_as_text(pdf))
    assert loaded.phase_space == space
    assert type(loaded.phase_space) is type(space)
    assert loaded.label == pdf.label
    assert_array_equal(loaded.pdf(points), pdf.pdf(points))
