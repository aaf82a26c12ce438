"""An isobar model of D+ -> K+ pi- pi+, and Monte Carlo integrals of it that use none of the package's quadrature."""

import functools

import numpy as np
import tensorflow as tf
import zfit
from scipy.stats import qmc

import zfit_relkde as rk

PLOT = rk.DalitzPhaseSpace(("s", "t"), mother=1.87, daughters=(0.494, 0.14, 0.14))
VETOED_PLOT = PLOT.veto_mass("bc", 0.70, 0.76)
MASS_SUM = 1.87**2 + 0.494**2 + 2 * 0.14**2
COUPLINGS = {"K*": 1.0, "rho": 0.4 + 0.5j, "omega": -0.5 + 0.3j, "flat": 0.1 - 0.1j}


def compute_breit_wigner(squared_mass, mass, width):
    return mass * width / (mass**2 - 1j * mass * width - squared_mass)


def compute_amplitudes(s, t):
    u = MASS_SUM - s - t
    return {
        "K*": (t - u) * compute_breit_wigner(s, 0.896, 0.047),
        "rho": (s - u) * compute_breit_wigner(t, 0.775, 0.149),
        "omega": (s - u) * compute_breit_wigner(t, 0.783, 0.0085),
        "flat": 1 + 0 * s,
    }


def evaluate_amplitude(name, data):
    return compute_amplitudes(*data.to_numpy().T)[name]


AMPLITUDES = {name: functools.partial(evaluate_amplitude, name) for name in COUPLINGS}


def create_floating_rho(mass, width):
    def evaluate(data):
        s, t, complex_mass, complex_width = (tf.cast(x, tf.complex128) for x in (data["s"], data["t"], mass, width))
        return (2 * s + t - MASS_SUM) * compute_breit_wigner(t, complex_mass, complex_width)

    return evaluate


def create_couplings(prefix="", scale=1.0):
    """Return `COUPLINGS` with all but the first as cartesian parameters."""
    floating = {
        name: zfit.ComplexParameter.from_cartesian(prefix + name, scale * value.real, scale * value.imag)
        for name, value in list(COUPLINGS.items())[1:]
    }
    return {"K*": 1.0} | floating


def compute_efficiency(points):
    return 0.5 - 0.08 * (points[:, 0] - 1.5) ** 2 - 0.1 * points[:, 1]


def draw_flat(space, count, rng):
    lower, upper = np.transpose(list(space.region.bounds.values()))
    points = rng.uniform(lower, upper, (3 * count, 2))
    return points[space.inside(points)][:count]


@functools.cache
def get_sobol_points(space):
    """Return points in `space`, and the area of each."""
    lower, upper = np.transpose(list(space.region.bounds.values()))
    points = qmc.scale(qmc.Sobol(2, seed=3).random_base2(20), lower, upper)
    return points[space.inside(points)], np.prod(upper - lower) / 2**20


def compute_terms(points, couplings=COUPLINGS):
    """Return each amplitude times its coupling, of shape (amplitudes, points)."""
    amplitudes = compute_amplitudes(*points.T)
    return np.array([value * amplitudes[name] for name, value in couplings.items()])


def compute_intensity(points, couplings=COUPLINGS):
    return np.abs(compute_terms(points, couplings).sum(axis=0)) ** 2
