"""The densities and phase spaces that the contract test runs on. A new density adds one entry to `BUILDERS`."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import zfit
from reference import (
    D0_DECAY,
    DALITZ,
    DALITZ_REFERENCE_REGION,
    DALITZ_X_LIMITS,
    ReferenceRegion,
    compute_dalitz_limits,
    draw_events,
    get_bounding_box,
)

import zfit_relkde as rk


@dataclass
class Scenario:
    """A phase space, an independent description of its region, and a smooth density on it."""

    phase_space: rk.PhaseSpace
    reference_region: ReferenceRegion

    @property
    def lengths(self):
        """The side lengths of the bounding box."""
        lower, upper = get_bounding_box(self.phase_space)
        return upper - lower

    @property
    def bandwidth(self):
        """A bandwidth for each axis, in its transformed coordinate, that suits the default sample."""
        axis_lengths = [axis.length for axis in self.phase_space.region.axes]
        return (0.1 + 0.07 * len(axis_lengths)) * np.array(axis_lengths)

    def true_density(self, points):
        lower, _ = get_bounding_box(self.phase_space)
        unit_coordinates = (points - lower) / self.lengths
        return 1 + unit_coordinates[:, 0] + 0.5 * np.sin(2 * np.pi * unit_coordinates[:, -1])

    def sample(self, event_count=3000, seed=0):
        """Return events from `true_density` and their weights, of which one in five is negative."""
        rng = np.random.default_rng(seed)
        points = draw_events(self.phase_space, self.true_density, event_count, rng)
        return points, rng.choice([1.2, 1.0, 0.9, 1.1, -0.3], event_count)


def is_in_ellipse(points):
    return points[:, 0] ** 2 + (points[:, 1] / 0.5) ** 2 <= 1


def compute_half_chord(x):
    return np.sqrt(1 - x**2)


def compute_disc_limits(x):
    return -compute_half_chord(x), compute_half_chord(x)


def compute_ellipse_limits(x):
    return -compute_half_chord(x) / 2, compute_half_chord(x) / 2


def compute_dipion_limits(x):
    return compute_dalitz_limits(x, daughters=(0.139, 0.497, 0.139))


def get_cosine_limits(_):
    return -1, 1


def get_angle_limits(_):
    return -np.pi, np.pi


ANGLE = rk.OneDimPhaseSpace("phi", -np.pi, np.pi, periodic=True)
DIPION = rk.DalitzPhaseSpace(("x", "y"), **D0_DECAY, pairs=("ab", "ac"), symmetric="mirror")
USER_SPACE = zfit.Space(("x", "y"), limits=is_in_ellipse, rect_limits=((-1.1, -0.6), (1.2, 0.5)))

SCENARIOS = {
    "interval": Scenario(rk.OneDimPhaseSpace("x", -1, 3), ReferenceRegion([(-1, 3)])),
    "gap": Scenario(rk.OneDimPhaseSpace("x", 0, 1).veto("x", 0.45, 0.6), ReferenceRegion([(0, 0.45), (0.6, 1)])),
    "log": Scenario(rk.OneDimPhaseSpace("x", 0.5, 20, transform="log"), ReferenceRegion([(0.5, 20)])),
    "root": Scenario(rk.OneDimPhaseSpace("x", 1, 9, transform=(np.sqrt, np.square)), ReferenceRegion([(1, 9)])),
    "dalitz": Scenario(DALITZ, DALITZ_REFERENCE_REGION),
    "vetoed": Scenario(
        DALITZ.veto_mass("ab", 1.1, 1.2),
        ReferenceRegion([(DALITZ_X_LIMITS[0], 1.21), (1.44, DALITZ_X_LIMITS[1])], (compute_dalitz_limits,), (500, 300)),
    ),
    "mirror": Scenario(DIPION, ReferenceRegion([DALITZ_X_LIMITS], (compute_dipion_limits,), (800, 400))),
    "square": Scenario(
        rk.DalitzPhaseSpace(("s", "t"), **D0_DECAY).square(("x", "y")),
        ReferenceRegion([(0, 1)], (lambda _: (0, 1),), (500, 500)),
    ),
    "disc": Scenario(
        rk.ParametricPhaseSpace(rk.OneDimPhaseSpace("x", -1, 1), "y", "-sqrt(1-x^2)", compute_half_chord),
        ReferenceRegion([(-1, 1)], (compute_disc_limits,), (800, 400)),
    ),
    "user": Scenario(
        rk.CombinedPhaseSpace(USER_SPACE), ReferenceRegion([(-1, 1)], (compute_ellipse_limits,), (800, 400))
    ),
    "3d": Scenario(
        DALITZ * ANGLE, ReferenceRegion([DALITZ_X_LIMITS], (compute_dalitz_limits, get_angle_limits), (200, 100, 60))
    ),
    "5d": Scenario(
        DALITZ * zfit.Space("c", -1, 1) * zfit.Space("d", -1, 1) * ANGLE,
        ReferenceRegion(
            [DALITZ_X_LIMITS],
            (compute_dalitz_limits, get_cosine_limits, get_cosine_limits, get_angle_limits),
            (60, 20, 20, 20, 20),
        ),
    ),
}


def make_parameter(value):
    return zfit.Parameter("shape", value, value / 4, value * 4)


def make_floating_bandwidth(scenario, scale=1.0):
    """Return `scale` times the scenario's bandwidth, with a parameter along the first axis."""
    first, *others = scale * scenario.bandwidth
    return [make_parameter(first), *others]


def get_bandwidth(scenario):
    return scenario.bandwidth


def make_builder(estimator, event_count=3000, **options):
    """Return a function from a scenario to an `estimator` of its sample. Callable `options` get the scenario."""

    def build_estimate(scenario):
        points, weights = scenario.sample(event_count)
        arguments = {name: value(scenario) if callable(value) else value for name, value in options.items()}
        return estimator(points, obs=scenario.phase_space, weights=weights, **arguments)

    return build_estimate


build_kde = make_builder(rk.RelativeKDE, bandwidth=get_bandwidth)
build_polynomial = make_builder(rk.PolynomialPDF, degree=3)


def build_peak(scenario, relative_width):
    """Return a central Cauchy peak in x whose width is a parameter."""
    lower, upper = get_bounding_box(scenario.phase_space)[:, 0]
    width = make_parameter(relative_width * scenario.lengths[0])
    return zfit.pdf.Cauchy((lower + upper) / 2, width, obs=zfit.Space("x", lower, upper))


def build_formula(scenario):
    text = f"2 + sin(k*x) * cos({scenario.phase_space.obs[-1]})"
    return rk.FormulaPDF(text, obs=scenario.phase_space, params={"k": make_parameter(0.9)})


def build_factorized(scenario):
    points, weights = scenario.sample()
    last_axis = zfit.Space(scenario.phase_space.obs[-1], *get_bounding_box(scenario.phase_space)[:, -1])
    marginal = rk.RelativeKDE(points[:, -1], obs=last_axis, weights=weights, bandwidth=scenario.lengths[-1] / 3)
    return rk.FactorisedPDF([build_peak(scenario, 1 / 3), marginal], obs=scenario.phase_space)


def build_restricted(scenario):
    return rk.restrict(build_peak(scenario, 1 / 20), scenario.phase_space)


def build_efficiency_product(scenario):
    points, _ = scenario.sample()
    efficiency = rk.Efficiency(points, obs=scenario.phase_space, bandwidth=scenario.bandwidth)
    return efficiency.apply(build_formula(scenario))


def build_horizontal_interpolation(scenario):
    templates = {0: build_kde(scenario), 1: build_kde(scenario).morph(shift=0.2)}
    return rk.interpolate(make_parameter(0.5), templates)


def build_vertical_interpolation(scenario):
    templates = {0: build_kde(scenario), 1: build_polynomial(scenario), 2: build_kde(scenario).morph(shift=0.2)}
    return rk.interpolate(make_parameter(0.5), templates, method="vertical")


def build_with_systematics(scenario):
    """A variation of the weights whose up side is a PDF of another shape, away from the parameter's nominal value."""
    systematics = {make_parameter(0.4): (f"1 + 0.2 * sin({scenario.phase_space.obs[0]})", build_polynomial(scenario))}
    return make_builder(rk.RelativeKDE, bandwidth=get_bandwidth, systematics=lambda _: systematics)(scenario)


def build_on_square_plot(scenario):
    dalitz = scenario.phase_space.dalitz
    events = draw_events(dalitz, lambda points: 1 + points[:, 0], 2000, np.random.default_rng(0))
    return rk.RelativeKDE(events, obs=dalitz, bandwidth=0.4).on(scenario.phase_space)


# name -> (a function from a scenario to a PDF, the names of the scenarios to run it on)
BUILDERS = {
    "kde": (build_kde, list(SCENARIOS)),
    "kde-automatic": (make_builder(rk.RelativeKDE), ["gap", "dalitz"]),
    "kde-floating-width": (make_builder(rk.RelativeKDE, bandwidth=make_floating_bandwidth), ["interval", "3d"]),
    "kde-floating-gaussian": (
        make_builder(rk.RelativeKDE, bandwidth=partial(make_floating_bandwidth, scale=0.4), kernel="gaussian"),
        ["dalitz"],
    ),
    "kde-floating-approximation": (
        make_builder(rk.RelativeKDE, bandwidth=get_bandwidth, approximation=build_restricted),
        ["log", "vetoed"],
    ),
    "kde-over-polynomial": (
        make_builder(rk.RelativeKDE, bandwidth=get_bandwidth, approximation=build_polynomial),
        ["mirror", "3d"],
    ),
    "kde-systematics": (build_with_systematics, ["gap"]),
    "uniform": (lambda scenario: rk.UniformPDF(obs=scenario.phase_space), ["gap", "dalitz"]),
    "formula": (build_formula, ["interval", "disc", "5d"]),
    "factorised": (build_factorized, ["dalitz", "3d"]),
    "restricted": (build_restricted, ["gap", "vetoed"]),
    "polynomial": (build_polynomial, ["log", "dalitz", "3d"]),
    "adaptive": (make_builder(rk.AdaptiveKDE, bandwidth=get_bandwidth), ["log", "vetoed", "3d"]),
    "adaptive-floating": (make_builder(rk.AdaptiveKDE, bandwidth=make_floating_bandwidth, bins=200), ["interval"]),
    "exact": (
        make_builder(rk.ExactKDE, 500, bandwidth=get_bandwidth, approximation=build_polynomial),
        ["root", "mirror"],
    ),
    "exact-static": (make_builder(rk.ExactKDE, 200, bandwidth="static"), ["dalitz", "3d"]),
    "exact-floating": (make_builder(rk.ExactKDE, 300, bandwidth=make_floating_bandwidth, kernel="gaussian"), ["gap"]),
    "gem": (make_builder(rk.GEM, 500, neighbours=60), ["log", "vetoed"]),
    "neighbours": (make_builder(rk.NearestNeighbourPDF, 1000), ["gap"]),
    "mixture": (make_builder(rk.GaussianMixturePDF, components=2), ["log", "vetoed"]),
    "neural": (make_builder(rk.NeuralPDF, layers=(6,), regularisation=1.0), ["gap", "3d"]),
    "classifier": (make_builder(rk.ClassifierPDF, bins=40), ["root", "dalitz"]),
    "observed": (build_efficiency_product, ["dalitz"]),
    "grid": (lambda scenario: rk.GridPDF.from_pdf(build_kde(scenario), bins=50), ["root", "dalitz"]),
    "grid-cubic": (
        lambda scenario: rk.GridPDF.from_pdf(build_kde(scenario), bins=20, interpolation="cubic"),
        ["interval", "3d"],
    ),
    "morph-shift": (
        lambda scenario: build_kde(scenario).morph(shift={"x": make_parameter(0.05)}),
        ["interval", "dalitz"],
    ),
    "morph-scale": (lambda scenario: build_kde(scenario).morph(scale=make_parameter(1.1)), ["gap"]),
    "morph-smear": (lambda scenario: build_kde(scenario).morph(smear={"x": make_parameter(0.05)}), ["gap", "dalitz"]),
    "horizontal": (build_horizontal_interpolation, ["interval"]),
    "vertical": (build_vertical_interpolation, ["log"]),
    "slice": (lambda _: build_kde(SCENARIOS["3d"]).at(phi=1.0), ["dalitz"]),
    "on": (build_on_square_plot, ["square"]),
}
WITH_PARAMETERS = {
    "kde-systematics",
    "formula",
    "factorised",
    "restricted",
    "observed",
    "morph-shift",
    "morph-scale",
    "morph-smear",
    "horizontal",
    "vertical",
    *(name for name in BUILDERS if "floating" in name),
}
CASES = [
    (builder_name, scenario_name)
    for builder_name, (_, scenario_names) in BUILDERS.items()
    for scenario_name in scenario_names
]


@cache
def build_pdf(builder_name, scenario_name):
    builder, _ = BUILDERS[builder_name]
    return builder(SCENARIOS[scenario_name])
