"""Alignment of pandas weights with the rows of a sample."""

import pytest
from numpy.testing import assert_allclose


@pytest.fixture(scope="module")
def shuffled_frame(frame):
    return frame.sample(frac=1, random_state=0)


def test_weights_are_aligned_by_index(frame, shuffled_frame, evaluate_kde):
    expected = evaluate_kde(frame)
    for source in [
        shuffled_frame,
        [shuffled_frame[:9], shuffled_frame[9:]],
        dict(shuffled_frame),
        [frame[:9], shuffled_frame.drop(range(9))],
    ]:
        assert_allclose(evaluate_kde(source, frame.w), expected, rtol=1e-9)


def test_indexed_weights_may_cover_more_rows_than_the_sample(frame, evaluate_kde):
    assert_allclose(evaluate_kde(frame[frame.n > 2], frame.w), evaluate_kde(frame, cut="n > 2"), rtol=1e-9)


def test_repeated_or_missing_labels_raise(frame, evaluate_kde):
    renumbered = frame[1500:].reset_index()
    for source, weights in [([frame[:1500], renumbered], frame.w), (frame[1500:], renumbered.w)]:
        with pytest.raises(ValueError, match=r"index of `weights` differs.*to_numpy"):
            evaluate_kde(source, weights)


def test_columns_with_different_indices_raise(frame, shuffled_frame, evaluate_kde):
    with pytest.raises(ValueError, match="different indices"):
        evaluate_kde({"x": frame.x, "y": shuffled_frame.y}, None)
