"""Each operation, and each pair that composes, agrees with a brute-force reference under each transformation.

A case applies some `TRANSFORMATIONS` to the scenario and some `DERIVATIONS` to its PDF, and then runs all `QUERIES`.
ZFIT_RELKDE_INVARIANCE_CASES=200 adds that many random cases, with several of each and other peak positions and widths.
"""

import os
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytest
import zfit
from invariance.scenarios import TRANSFORMATIONS, Y_RANGE, Reference, Scenario, build_rule
from numpy.testing import assert_allclose
from reference import compute_p_value
from scipy import stats

import zfit_relkde as rk

TOLERANCE = 3e-4
MAP_TOLERANCE = 0.01
MIN_P_VALUE = 1e-4


@dataclass(frozen=True)
class Case:
    scenario: Scenario
    pdf: rk.Density
    reference: Reference
    rng: np.random.Generator

    @cached_property
    def points(self):
        return self.scenario.draw_peak_points(self.rng, 30)

    @cached_property
    def bin_edges(self):
        """Edges in x over the whole range, of which most lie in the peak."""
        return np.r_[self.reference.x_edges[0], np.sort(self.points[0][:6]), self.reference.x_edges[-1]]

    def evaluate_rows(self, evaluate, *columns):
        """Return `evaluate(*columns)`, computed among `row_repeats` times as many other rows."""
        extra_count = (self.scenario.row_repeats - 1) * len(columns[0])
        padded = [np.r_[column, self.rng.uniform(column.min(), column.max(), extra_count)] for column in columns]
        return np.asarray(evaluate(*padded))[: len(columns[0])]


# Derivations return another PDF and its reference.


def apply_efficiency(case):
    scenario = case.scenario
    formula = f"y * (0.1 + 0.2 / (1 + 10 * {scenario.t_formula}))"
    efficiency = rk.Efficiency.from_density(rk.FormulaPDF(formula, obs=case.pdf.phase_space))
    return efficiency.apply(case.pdf), case.reference.multiply(
        lambda x, y: y * (0.1 + 0.2 / (1 + 10 * scenario.to_t(x)))
    )


def multiply_by_pdf(case):
    scenario = case.scenario
    width = 0.2 * scenario.length * scenario.unit
    factor = zfit.pdf.Gauss(scenario.offset, width, obs=zfit.Space("x", *case.reference.x_edges[[0, -1]]))
    product = rk.FactorisedPDF([case.pdf, factor], obs=case.pdf.phase_space)
    return product, case.reference.multiply(lambda x, y: stats.norm.pdf(x, scenario.offset, width))


def restrict_range(case):
    scenario = case.scenario
    lower, upper = scenario.to_x(np.maximum(scenario.center + scenario.width * np.array([-2.01, 4.01]), 0))
    return rk.restrict(case.pdf, scenario.make_space(lower, upper)), case.reference.restrict(lower, upper)


def make_conditional(case):
    return case.pdf.conditional("y"), replace(case.reference, is_conditional=True)


def rename_variables(case):
    return case.pdf.rename(x="y", y="z").rename(y="x").rename(z="y"), case.reference


def project_extra_variable(case):
    product = rk.FactorisedPDF([case.pdf, rk.FormulaPDF("1 + z", obs=zfit.Space("z", 0, 5))])
    return product.create_projection_pdf(obs=("x", "y")), case.reference


def fix_extra_variable(case):
    return rk.FactorisedPDF([case.pdf, rk.FormulaPDF("1 + z", obs=zfit.Space("z", 0, 5))]).at(z=2), case.reference


def add_to_itself(case):
    return rk.restrict(zfit.pdf.SumPDF([case.pdf, case.pdf.copy()], 0.3), case.pdf.phase_space), case.reference


DERIVATIONS = [
    apply_efficiency,
    multiply_by_pdf,
    restrict_range,
    make_conditional,
    rename_variables,
    project_extra_variable,
    fix_extra_variable,
    add_to_itself,
]


# Queries compare numbers. Those in `JOINT_QUERIES` must be refused for a conditional PDF.


def check_pdf(case):
    actual = case.evaluate_rows(lambda x, y: case.pdf.pdf(np.c_[x, y]), *case.points)
    assert_allclose(actual, case.reference.compute_pdf(*case.points), rtol=TOLERANCE)


def check_integrate(case):
    lower, upper = case.bin_edges[[0, 3]]
    actual = case.pdf.integrate(case.scenario.make_space(lower, upper))
    assert_allclose(actual, case.reference.integrate_pdf([upper]), atol=TOLERANCE)


def check_cdf(case):
    actual = case.evaluate_rows(lambda x, y: case.pdf.cdf({"x": x, "y": y}, obs="x"), *case.points)
    assert_allclose(actual, case.reference.compute_cdf(*case.points), atol=TOLERANCE)


def check_quantile(case):
    _, y = case.points
    probabilities = case.rng.random(len(y))
    quantiles = case.evaluate_rows(lambda p, y: case.pdf.quantile(p, {"y": y}), probabilities, y)
    assert_allclose(case.reference.compute_cdf(quantiles, y), probabilities, atol=TOLERANCE)


def check_transport(case):
    uniform = rk.UniformPDF(obs=case.pdf.phase_space)
    actual = case.evaluate_rows(lambda x, y: rk.transport({"x": x, "y": y}, case.pdf, uniform, obs="x"), *case.points)
    lower, upper = case.reference.x_edges[[0, -1]]
    assert_allclose((actual - lower) / (upper - lower), case.reference.compute_cdf(*case.points), atol=TOLERANCE)


def check_slice(case):
    x, y = case.points
    expected = case.reference.function(x, y[0]) / case.reference.integrate_x(y[:1])
    assert_allclose(case.pdf.at(y=y[0]).pdf(x), expected, rtol=TOLERANCE)


def check_histogram(case):
    x, y = case.points
    histogram = rk.to_hist(case.pdf, "x", case.bin_edges, data={"x": x, "y": y})
    if case.reference.is_conditional:
        expected = [case.reference.compute_cdf(edge, y).mean() for edge in case.bin_edges]
    else:
        expected = case.reference.integrate_pdf(case.bin_edges)
    assert_allclose(histogram.values(), np.diff(expected), atol=TOLERANCE)


def check_conditional_sample(case):
    y = case.rng.uniform(*Y_RANGE, 500)
    x = case.pdf.sample_conditional({"y": y}, seed=1).to_numpy()[:, 0]
    assert stats.kstest(case.reference.compute_cdf(x, y), "uniform").pvalue > MIN_P_VALUE


def check_sample(case):
    counts, _ = np.histogram(case.pdf.sample(5000)["x"], case.bin_edges)
    assert compute_p_value(counts, np.diff(case.reference.integrate_pdf(case.bin_edges))) > MIN_P_VALUE


def check_projections(case):
    x, y = case.points
    expected = case.reference.integrate_x(y) / case.reference.get_normalization(y)
    assert_allclose(case.pdf.create_projection_pdf(obs="y").pdf(y), expected, rtol=TOLERANCE)
    nodes, weights = build_rule(np.linspace(*Y_RANGE, 21))
    expected = case.reference.compute_pdf(x[:, None], nodes) @ weights
    assert_allclose(case.pdf.create_projection_pdf(obs="x").pdf(x), expected, rtol=TOLERANCE)


def check_marginal_cdf(case):
    actual = case.pdf.cdf({"x": case.bin_edges}, obs="x")
    assert_allclose(actual, case.reference.integrate_pdf(case.bin_edges), atol=TOLERANCE)


def check_tabulation(case):
    try:
        table = rk.GridPDF.from_pdf(case.pdf)
    except ValueError as error:
        # An even grid over a wide range may exceed the size limit.
        if case.scenario.length > 1 and "Pass `bins`" in str(error):
            return
        raise
    assert_allclose(
        table.cdf({"x": case.bin_edges}, obs="x"), case.reference.integrate_pdf(case.bin_edges), atol=MAP_TOLERANCE
    )


JOINT_QUERIES = [check_projections, check_marginal_cdf, check_tabulation]
QUERIES = [
    check_pdf,
    check_integrate,
    check_cdf,
    check_quantile,
    check_transport,
    check_slice,
    check_histogram,
    check_conditional_sample,
    check_sample,
    *JOINT_QUERIES,
]


def iter_cases():
    """Yield (seed, names of transformations, derivations). The default cases pair each of the latter two once."""
    names = list(TRANSFORMATIONS)
    yield from ((0, [name], [derivation]) for name, derivation in zip(names, DERIVATIONS, strict=True))
    yield from (
        (0, ["conditional"], [derivation]) for derivation in (apply_efficiency, restrict_range, rename_variables)
    )
    for seed in range(1, 1 + int(os.environ.get("ZFIT_RELKDE_INVARIANCE_CASES", "0"))):
        rng = np.random.default_rng(seed)
        derivations = [DERIVATIONS[index] for index in rng.integers(len(DERIVATIONS), size=rng.integers(3))]
        yield seed, rng.choice(names, rng.integers(1, 5), replace=False).tolist(), derivations


def format_case(seed, transformations, derivations):
    return "-".join([str(seed), *transformations, *(derivation.__name__ for derivation in derivations)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "transformations", "derivations"), [pytest.param(*case, id=format_case(*case)) for case in iter_cases()]
)
def test_operations_agree_with_brute_force(seed, transformations, derivations, tmp_path, subtests):
    rng = np.random.default_rng(seed)
    scenario = Scenario(center=rng.uniform(0.3, 0.6), width=rng.uniform(0.015, 0.04))
    for name in transformations:
        scenario = replace(scenario, **TRANSFORMATIONS[name])

    case = Case(scenario, *scenario.build(rng), rng)
    for derive in derivations:
        case = Case(scenario, *derive(case), rng)
    if scenario.is_reloaded:
        rk.save(case.pdf, tmp_path / "pdf.rkde")
        case = replace(case, pdf=rk.load(tmp_path / "pdf.rkde"))

    for check in QUERIES:
        with subtests.test(check.__name__):
            if case.reference.is_conditional and check in JOINT_QUERIES:
                with pytest.raises(ValueError, match="is conditional on"):
                    check(case)
            else:
                check(case)
