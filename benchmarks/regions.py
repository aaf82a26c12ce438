"""The phase space of each case."""

from functools import reduce
from operator import mul

from cases import CASES, Case
from simulated import SimulatedCase

import zfit_relkde as rk


def get_phase_space(name: str) -> rk.PhaseSpace:
    return build_phase_space(name, CASES[name])


def build_phase_space(name: str, case: Case | SimulatedCase) -> rk.PhaseSpace:
    if name == "disc":
        return rk.ParametricPhaseSpace(rk.OneDimPhaseSpace("x", -1, 1), "y", "-sqrt(1-x^2)", "sqrt(1-x^2)")
    factors: list[rk.PhaseSpace] = [
        rk.OneDimPhaseSpace(f"v{i}", *limits, periodic=i in case.periodic) for i, limits in enumerate(case.box)
    ]
    if case.masses:
        factors[:2] = [rk.DalitzPhaseSpace(("m2ab", "m2bc"), mother=case.masses[0], daughters=case.masses[1:])]
    return reduce(mul, factors)
