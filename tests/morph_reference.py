"""Random shapes with closed forms, and brute-force references for their morphs.

ZFIT_RELKDE_MORPH_SEEDS sets the number of random cases of each property. CI runs the default.
"""

import os
from dataclasses import dataclass

import numpy as np
import zfit
from scipy import special, stats

import zfit_relkde as rk

SEEDS = range(int(os.environ.get("ZFIT_RELKDE_MORPH_SEEDS", "1")))
TOLERANCE = 1e-3
PEAK_FORMULAS = {"gauss": "gaus({x}, {mean}, {width}, 1)", "cauchy": "{width} / pi / (({x} - {mean})^2 + {width}^2)"}


def draw_log_uniform(rng, lower, upper):
    return float(np.exp(rng.uniform(np.log(lower), np.log(upper))))


@dataclass(frozen=True)
class Spectrum:
    """A peak of area 1, plus `level * exp(-slope * (x - lower))`, on the range from `lower` to `upper`."""

    lower: float
    upper: float
    kind: str
    mean: float
    width: float
    level: float
    slope: float

    @classmethod
    def draw(cls, rng, max_range_ratio=3e4):
        """Return a spectrum in random units, on a range of up to `max_range_ratio` widths."""
        width = draw_log_uniform(rng, 1e-3, 1e3)
        length = width * draw_log_uniform(rng, 100, max_range_ratio)
        lower = length * float(rng.choice([0.01, 1, 100]))
        level = float(rng.choice([0, 1, 10])) / length
        slope = float(rng.choice([0, 2])) / length
        mean = lower + length * rng.uniform(0.3, 0.7)
        return cls(lower, lower + length, str(rng.choice(list(PEAK_FORMULAS))), mean, width, level, slope)

    @property
    def length(self):
        return self.upper - self.lower

    def get_formula(self, mean=None, width=None):
        """Return the formula, in which `mean` and `width` may be the names of parameters."""
        peak = PEAK_FORMULAS[self.kind].format(x="x", mean=mean or self.mean, width=width or self.width)
        return f"{peak} + {self.level} * exp(-{self.slope} * (x - {self.lower}))"

    def get_space(self, **options):
        return rk.OneDimPhaseSpace("x", self.lower, self.upper, **options)

    def build_pdf(self, **options):
        return rk.FormulaPDF(self.get_formula(), obs=self.get_space(), **options)

    def evaluate(self, x, shift=0.0, scale=1.0, smear=0.0):
        """Return the unnormalized morph, with the peak as its center. The spectrum continues beyond its range."""
        offsets = (x - shift - self.mean) / scale
        smear = smear / scale
        if self.kind == "gauss":
            peak = stats.norm.pdf(offsets, 0, np.hypot(self.width, smear))
        else:
            peak = special.voigt_profile(offsets, smear, self.width)
        exponent = (self.slope * smear) ** 2 / 2 - self.slope * (offsets + self.mean - self.lower)
        return peak + self.level * np.exp(exponent)

    def get_points(self, center, width):
        """Return points across the range, and densely around a peak at `center` of the given `width`."""
        near_points = center + width * np.sinh(np.linspace(-12, 12, 4001)) / 4
        return np.unique(np.r_[near_points, np.linspace(self.lower, self.upper, 2001)].clip(self.lower, self.upper))

    def compute_expected(self, shift=0.0, scale=1.0, smear=0.0):
        """Return points, and the normalized morph there."""
        x = self.get_points(self.mean + shift, np.hypot(scale * self.width, smear))
        return x, normalize(self.evaluate(x, shift, scale, smear), x)


def normalize(values, x):
    return values / np.trapezoid(values, x)


def assert_matches(actual, expected, tolerance=TOLERANCE, floor=0.01):
    """Assert a relative error within `tolerance`. Below `floor` times the maximum, it is relative to that value."""
    errors = np.abs(np.asarray(actual) - expected) / np.maximum(expected, floor * expected.max())
    assert errors.max() < tolerance, f"The relative error is {errors.max():.2g} at index {errors.argmax()}."


def convolve_directly(pdf, x, shift, smear):
    """Return `pdf` of one variable shifted and smeared by a direct sum, for points `x` far from its limits."""
    offsets = np.linspace(-6, 6, 1201)
    source_points = x[:, None] - shift - smear * offsets
    values = pdf.pdf(source_points.ravel()).numpy().reshape(source_points.shape)
    return np.average(values, axis=1, weights=stats.norm.pdf(offsets))


def make_parameter(name, value):
    """Return a parameter without limits, whose initial value is not the one at which it is tested."""
    return zfit.Parameter(name, value, stepsize=abs(value) / 100 or 0.01)


def save_and_load(pdf, directory):
    rk.save(pdf, directory / "pdf.rkde")
    return rk.load(directory / "pdf.rkde", params=list(pdf.get_params()))
