"""`GEM` and `NearestNeighbourPDF` against their formulas, at the boundary, and with degenerate samples."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import DALITZ, UNIT_INTERVAL, ReferenceRegion, compute_dalitz_limits, draw_events, flat_density

import zfit_relkde as rk
from zfit_relkde.data.sample_reader import SampleReader
from zfit_relkde.estimation.unbinned.nearest_neighbors import NearestNeighborSum

PLANE = zfit.Space("x", -12, 12) * zfit.Space("y", -20, 20)
UNIT_SQUARE = UNIT_INTERVAL * zfit.Space("y", 0, 1)


def compute_gem(points, sample, neighbor_count, anchor, axis_lengths):
    """Return the formula of Towers' paper at `points`, without a boundary correction."""

    def compute_local_covariance(point):
        squared_distances = np.square((sample - point) / axis_lengths).sum(axis=1)
        return np.cov(sample[np.argsort(squared_distances)[:neighbor_count]].T)

    event_covariances = np.array([compute_local_covariance(event) for event in sample])
    values = []
    for point in points:
        covariances = event_covariances if anchor == "sample" else compute_local_covariance(point)[None]
        offsets = point - sample
        squared_pulls = np.einsum("...a,...ab,...b", offsets, np.linalg.inv(covariances), offsets)
        values.append(np.mean(np.exp(-squared_pulls / 2) / (2 * np.pi * np.sqrt(np.linalg.det(covariances)))))
    return values


@pytest.mark.slow
@pytest.mark.parametrize(("anchor", "integral_tolerance"), [("sample", 1e-4), ("query", 3e-4)])
def test_gem_matches_published_formula(rng, anchor, integral_tolerance):
    sample = rng.multivariate_normal([0, 0], [[1, 1], [1, 3]], 600)
    points = rng.normal(0, 0.8, (50, 2))

    pdf = rk.GEM(sample, obs=PLANE, neighbours=40, anchor=anchor)

    assert_allclose(pdf.pdf(points, norm=False), compute_gem(points, sample, 40, anchor, [24, 40]), rtol=1e-5)
    nodes, node_weights = ReferenceRegion([(-6, 6)], (lambda _: (-10, 10),), (400, 400)).build_rule()
    (integral,) = pdf.integrate(zfit.Space("x", -6, 6) * zfit.Space("y", -10, 10)).numpy()
    assert pdf.pdf(nodes).numpy() @ node_weights == pytest.approx(integral, abs=integral_tolerance)


@pytest.mark.slow
def test_nearest_neighbor_pdf_matches_direct_count(rng):
    sample = rng.beta(2, 2, (2000, 2))
    weights = rng.normal(1, 0.5, 2000)
    points = rng.uniform(0.3, 0.7, (30, 2))

    pdf = rk.NearestNeighbourPDF(sample, obs=UNIT_SQUARE, weights=weights, neighbours=50)

    distances = np.linalg.norm(points[:, None] - sample, axis=2)
    inner_indices = np.argsort(distances, axis=1)[:, :49]
    radii = np.sort(distances)[:, 49]
    expected = weights[inner_indices].sum(axis=1) / (np.pi * radii**2 * weights.sum())
    assert_allclose(pdf.pdf(points, norm=False), expected, rtol=1e-5)
    nodes, node_weights = ReferenceRegion([(0, 1)], (lambda _: (0, 1),), (400, 400)).build_rule()
    assert pdf.pdf(nodes).numpy() @ node_weights == pytest.approx(1, abs=1e-4)


def test_nearest_neighbor_derivatives_match_finite_differences(rng):
    events = SampleReader(UNIT_SQUARE.region, rng.random((200, 2))).read_events()
    event_sum = NearestNeighborSum(events, 20)
    points = rng.uniform(0.2, 0.8, (10, 2))

    def compute_value_and_derivatives(points):
        return event_sum(points, np.empty(0), 2)

    result = compute_value_and_derivatives(points)
    gradient = result[:, 1:3]
    hessian = result[:, 3:].reshape(-1, 2, 2)

    step = 1e-7
    for axis, offset in enumerate(step * np.eye(2)):
        difference = compute_value_and_derivatives(points + offset) - compute_value_and_derivatives(points - offset)
        assert_allclose(gradient[:, axis], difference[:, 0] / (2 * step), rtol=1e-5)
        assert_allclose(hessian[:, axis], difference[:, 1:3] / (2 * step), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "options"), [(rk.GEM, {}), (rk.GEM, {"anchor": "query"}), (rk.NearestNeighbourPDF, {})]
)
def test_uniform_density_is_unbiased_at_boundary(rng, estimator, options):
    pdf = estimator(draw_events(DALITZ, flat_density, 8000, rng), obs=DALITZ, **options)
    x = np.linspace(0.45, 2.95, 300)
    lower, upper = compute_dalitz_limits(x)
    for y in (lower + 1e-9, upper - 1e-9):
        assert np.mean(pdf.pdf(np.column_stack([x, y]))) * DALITZ.volume == pytest.approx(1, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [rk.GEM, rk.NearestNeighbourPDF])
def test_duplicate_and_rounded_events_do_not_create_peaks(rng, estimator):
    sample = rng.beta(2, 3, (500, 2))
    points = rng.uniform(0, 1, (200, 2))

    repeated_pdf = estimator(np.tile(sample, (10, 1)), obs=UNIT_SQUARE)
    assert_allclose(repeated_pdf.pdf(points), estimator(sample, obs=UNIT_SQUARE).pdf(points), rtol=1e-9)

    sample_with_duplicates = np.vstack([sample, [[0.4, 0.4]] * 30])
    assert np.isfinite(estimator(sample_with_duplicates, obs=UNIT_SQUARE, neighbours=30).pdf(points)).all()

    integer_pdf = estimator(rng.poisson(30, 20_000), obs=rk.OneDimPhaseSpace("n", 10, 60))
    integers = np.arange(22.0, 38)
    assert np.mean(integer_pdf.pdf(integers)) == pytest.approx(np.mean(integer_pdf.pdf(integers + 0.5)), rel=0.07)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (rk.GEM, {"neighbours": 2}, "from 4 to the 50"),
        (rk.GEM, {"anchor": "event"}, "'sample' or 'query'"),
        (rk.NearestNeighbourPDF, {"neighbours": 51}, "from 4 to the 50"),
    ],
)
def test_invalid_options_are_rejected(rng, estimator, options, message):
    with pytest.raises(ValueError, match=message):
        estimator(rng.uniform(0, 1, (50, 2)), obs=UNIT_SQUARE, **options)


@pytest.mark.parametrize(("estimator", "options"), [(rk.GEM, {}), (rk.ExactKDE, {"bandwidth": "static"})])
@pytest.mark.parametrize("compute_y", [lambda x: x, lambda x: np.full_like(x, 0.3)], ids=["collinear", "constant"])
def test_singular_covariance_is_diagnosed(rng, estimator, options, compute_y):
    x = rng.uniform(0, 1, 200)
    with pytest.raises(ValueError, match="a column is constant, the points are collinear"):
        estimator(np.column_stack([x, compute_y(x)]), obs=UNIT_SQUARE, **options)


def test_neighborhoods_that_the_boundary_correction_cannot_resolve_are_rejected(rng):
    with pytest.raises(ValueError, match="cannot resolve"):
        rk.NearestNeighbourPDF(rng.exponential(1e-5, 2000), obs=UNIT_INTERVAL, neighbours=10)
