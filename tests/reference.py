"""Slow, direct reference implementations and event generators. None of them uses the package's numerics."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2

import zfit_relkde as rk

D0_DECAY = {"mother": 1.8646, "daughters": (0.497, 0.139, 0.139)}
DALITZ = rk.DalitzPhaseSpace(("x", "y"), **D0_DECAY)
UNIT_INTERVAL = rk.OneDimPhaseSpace("x", 0, 1)

_GAUSS_ORDER = 10


def compute_dalitz_limits(s_ab, mother=D0_DECAY["mother"], daughters=D0_DECAY["daughters"]):
    """Return the lower and upper limit of m2(bc) at m2(ab) = `s_ab`, from the energies and momenta in the ab frame."""
    mass_a, mass_b, mass_c = daughters
    energy_b = (s_ab - mass_a**2 + mass_b**2) / (2 * np.sqrt(s_ab))
    energy_c = (mother**2 - s_ab - mass_c**2) / (2 * np.sqrt(s_ab))
    momentum_b = np.sqrt(np.maximum(energy_b**2 - mass_b**2, 0))
    momentum_c = np.sqrt(np.maximum(energy_c**2 - mass_c**2, 0))
    squared_energy = (energy_b + energy_c) ** 2
    return squared_energy - (momentum_b + momentum_c) ** 2, squared_energy - (momentum_b - momentum_c) ** 2


def build_unit_rule(node_count):
    """Return quadrature nodes and weights on [0, 1]. A cosine substitution resolves square roots at both ends."""
    roots, gauss_weights = np.polynomial.legendre.leggauss(_GAUSS_ORDER)
    panel_count = node_count // _GAUSS_ORDER
    u = ((np.arange(panel_count)[:, None] + (roots + 1) / 2) / panel_count).ravel()
    nodes = (1 - np.cos(np.pi * u)) / 2
    weights = np.tile(gauss_weights, panel_count) / panel_count * np.pi / 4 * np.sin(np.pi * u)
    return nodes, weights


@dataclass
class ReferenceRegion:
    """A region given by `intervals` of the first variable, and by the limits of each further one.

    Each function in `ranges` maps the first variable to the limits of a further one. `nodes` holds the default node
    count of each variable.
    """

    intervals: list
    ranges: tuple = ()
    nodes: tuple = (4000,)

    def build_rule(self, box=None, nodes=None):
        """Return quadrature points and weights on the part of the region within `box`, a list of (lower, upper)."""
        nodes = nodes or self.nodes
        box = box or [(-np.inf, np.inf)] * len(nodes)
        unit_nodes, unit_weights = build_unit_rule(nodes[0])
        intervals = [np.clip(interval, *box[0]) for interval in self.intervals]
        x = np.concatenate([lower + (upper - lower) * unit_nodes for lower, upper in intervals])
        weights = np.concatenate([(upper - lower) * unit_weights for lower, upper in intervals])
        return self.extend_rule(x, weights, box, nodes)

    def extend_rule(self, x, weights, box, nodes):
        """Return the product of the rule (`x`, `weights`) in the first variable with a rule in each further one."""
        points = x[:, None]
        for compute_limits, box_limits, node_count in zip(self.ranges, box[1:], nodes[1:], strict=True):
            lower, upper = (
                np.broadcast_to(np.clip(limit, *box_limits), weights.shape) for limit in compute_limits(points[:, 0])
            )
            lengths = np.maximum(upper - lower, 0)
            unit_nodes, unit_weights = build_unit_rule(node_count)
            column = (lower[:, None] + np.outer(lengths, unit_nodes)).ravel()
            points = np.column_stack([np.repeat(points, node_count, 0), column])
            weights = np.outer(weights * lengths, unit_weights).ravel()
        return points, weights

    def contains(self, points):
        x = points[:, 0]
        is_inside = np.any([(x >= lower) & (x <= upper) for lower, upper in self.intervals], axis=0)
        for compute_limits, column in zip(self.ranges, points.T[1:], strict=True):
            with np.errstate(invalid="ignore"):
                lower, upper = compute_limits(x)
            is_inside &= (column >= lower) & (column <= upper)
        return is_inside


DALITZ_X_LIMITS = (0.636**2, 1.7256**2)
DALITZ_REFERENCE_REGION = ReferenceRegion([DALITZ_X_LIMITS], (compute_dalitz_limits,), (800, 400))


def get_bounding_box(phase_space):
    """Return the lower and the upper limits as (2, variables)."""
    return np.array(phase_space.box.v1.limits)


def draw_events(phase_space, density, event_count, rng, max_density=None):
    """Return (event_count, variables) points by rejection sampling. By default, the first batch sets `max_density`."""
    lower, upper = get_bounding_box(phase_space)
    batch_size = max(3 * event_count, 20_000)
    batches = []
    while sum(map(len, batches)) < event_count:
        points = rng.uniform(lower, upper, (batch_size, len(lower)))
        points = points[phase_space.inside(points)]
        values = density(points)
        max_density = max_density or 1.3 * values.max()
        batches.append(points[rng.uniform(0, max_density, len(points)) < values])
    return np.concatenate(batches)[:event_count]


def flat_density(points):
    return np.ones(len(points))


def compute_kernel_sum(points, centers, weights, bandwidth, kernel="epanechnikov", periods=None):
    """Return the weighted sum of unnormalized kernels at each of `points`.

    `bandwidth` is one row for all `centers`, or one row for each. `periods` maps an axis index to its period.
    """
    sums = []
    for point in points:
        offsets = centers - point
        for axis, period in (periods or {}).items():
            offsets[:, axis] = (offsets[:, axis] + period / 2) % period - period / 2
        squared_radii = np.square(offsets / bandwidth).sum(axis=1)
        values = np.maximum(1 - squared_radii, 0) if kernel == "epanechnikov" else np.exp(-squared_radii / 2)
        sums.append(weights @ values)
    return np.array(sums)


def compute_relative_kde(points, sample, weights, rule, bandwidth, approximation=flat_density, **options):
    """Return the unbinned relative KDE at `points`, up to a constant factor."""
    nodes, node_weights = rule
    numerator = compute_kernel_sum(points, sample, weights, bandwidth, **options)
    denominator = compute_kernel_sum(points, nodes, node_weights * approximation(nodes), bandwidth, **options)
    return numerator / denominator * approximation(points)


def compute_rms_difference(actual, expected):
    """Return the RMS difference of two arrays, after scaling each to a mean of 1."""
    actual = np.asarray(actual)
    return np.sqrt(np.mean((actual / actual.mean() - expected / expected.mean()) ** 2))


def compute_p_value(counts, probabilities):
    """Return the p-value of Pearson's chi-squared test, from the bins that expect more than 10 counts."""
    expected = counts.sum() * probabilities / probabilities.sum()
    assert counts[expected == 0].sum() == 0
    is_used = expected > 10
    statistic = np.sum((counts[is_used] - expected[is_used]) ** 2 / expected[is_used])
    return chi2.sf(statistic, is_used.sum() - 1)


def draw_sweighted_events(phase_space, signal, background, event_count, rng):
    """Return `event_count` signal and as many background events, with sWeights from a mass peak on a flat spectrum."""
    signal_points = draw_events(phase_space, signal, event_count, rng)
    background_points = draw_events(phase_space, background, event_count, rng)
    mass = np.r_[rng.normal(0, 1, event_count), rng.uniform(-6, 6, event_count)]

    mass_densities = np.stack([np.exp(-(mass**2) / 2) / np.sqrt(2 * np.pi), np.full(2 * event_count, 1 / 12)])
    scores = mass_densities / (event_count * mass_densities.sum(axis=0))
    sweights = np.linalg.inv(scores @ scores.T) @ scores
    return np.vstack([signal_points, background_points]), sweights[0]
