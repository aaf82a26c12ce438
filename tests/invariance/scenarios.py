"""A peak in x that moves with y, its brute-force reference, and transformations that must not affect any accuracy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import zfit_relkde as rk

Y_RANGE = (1.0, 3.0)
GAUSS_NODES, GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(4)


def build_rule(edges):
    """Return the nodes and weights of a composite Gauss rule. `edges` may have one row for each line."""
    half_widths = np.diff(edges)[..., None] / 2
    nodes = edges[..., :-1, None] + half_widths * (1 + GAUSS_NODES)
    return nodes.reshape(*edges.shape[:-1], -1), (half_widths * GAUSS_WEIGHTS).reshape(*edges.shape[:-1], -1)


@dataclass(frozen=True)
class Reference:
    """The unnormalized `function(x, y)`, integrated by brute force on `x_edges`, whose ends are the range of x."""

    function: Callable
    x_edges: np.ndarray
    is_conditional: bool = False

    def integrate_x(self, y, upper=np.inf):
        """Return the integral of `function` at each of `y`, from the lower limit of x up to `upper`."""
        y, upper = np.broadcast_arrays(y, upper)
        x, weights = build_rule(np.minimum(self.x_edges, np.maximum(upper, self.x_edges[0])[:, None]))
        return np.sum(self.function(x, y[:, None]) * weights, axis=1)

    def get_normalization(self, y):
        if self.is_conditional:
            return self.integrate_x(y)
        nodes, weights = build_rule(np.linspace(*Y_RANGE, 21))
        return self.integrate_x(nodes) @ weights

    def compute_pdf(self, x, y):
        return self.function(x, y) / self.get_normalization(y)

    def compute_cdf(self, x, y):
        return self.integrate_x(y, x) / self.integrate_x(y)

    def integrate_pdf(self, upper):
        """Return the integral of the PDF over y, and over x up to each of `upper`."""
        y, weights = build_rule(np.linspace(*Y_RANGE, 21))
        weights = weights / self.get_normalization(y)
        return np.array([self.integrate_x(y, limit) @ weights for limit in upper])

    def multiply(self, factor):
        return replace(self, function=lambda x, y: self.function(x, y) * factor(x, y))

    def restrict(self, lower, upper):
        return replace(self, x_edges=np.unique(np.clip(self.x_edges, lower, upper)))


@dataclass(frozen=True)
class Scenario:
    """The settings of a PDF. Lengths are in the variable t = (x - `offset`) / `unit`, which starts at 0."""

    center: float = 0.4
    width: float = 0.03
    length: float = 1.0
    unit: float = 1.0
    offset: float = 0.0
    background_fraction: float = 0.0
    has_signed_weights: bool = False
    row_repeats: int = 1
    is_conditional: bool = False
    is_reloaded: bool = False

    def to_x(self, t):
        return self.offset + self.unit * np.asarray(t)

    def to_t(self, x):
        return (x - self.offset) / self.unit

    @property
    def t_formula(self):
        return f"((x - {self.offset}) / {self.unit})"

    @property
    def _node_count(self):
        """The number of nodes along x of the estimate."""
        return int(5 * self.length / self.width)

    def make_space(self, lower, upper):
        """Return the phase space with x from `lower` to `upper`."""
        return rk.OneDimPhaseSpace("x", lower, upper) * rk.OneDimPhaseSpace("y", *Y_RANGE)

    def draw_peak_points(self, rng, count):
        """Return x and y within a few widths of the peak, and within the range of each operation."""
        y = rng.uniform(*Y_RANGE, count)
        return self.to_x(np.abs(self.center + self.width * (y - 1 + rng.uniform(-2, 2, count)))), y

    def build(self, rng):
        """Return the PDF and its `Reference`."""
        space = self.make_space(*self.to_x([0, self.length]))
        pdf, function = self._build_estimate(space, rng) if self.has_signed_weights else self._build_formula(space)
        is_rough = self.has_signed_weights and self.background_fraction  # an estimate with kinks all over its range
        edge_count = self._node_count if is_rough else 41
        x_edges = self.to_x(np.union1d(np.linspace(0, 1, 201), np.linspace(0, self.length, edge_count)))
        return (pdf.conditional("y") if self.is_conditional else pdf), Reference(function, x_edges, self.is_conditional)

    def _build_formula(self, space):
        level = self.background_fraction / (1 - self.background_fraction) * 2.5 * self.width / self.length
        pull = f"({self.t_formula} - {self.center}) / {self.width} - (y - 1)"
        pdf = rk.FormulaPDF(f"y * exp(-({pull})^2 / 2) + {level}", obs=space)
        return pdf, lambda x, y: y * np.exp(-(((self.to_t(x) - self.center) / self.width - y + 1) ** 2) / 2) + level

    def _build_estimate(self, space, rng):
        """Return a kernel estimate whose weights are split into signed pairs, and the values of the unsplit one."""
        y = rng.uniform(*Y_RANGE, 4000)
        t = np.abs(rng.normal(self.center + self.width * (y - 1), self.width))
        t = np.where(rng.random(len(y)) < self.background_fraction, rng.uniform(0, self.length, len(y)), t)
        points = np.c_[self.to_x(t), y]
        options = {"obs": space, "bandwidth": (self.width * self.unit, 0.8), "bins": (self._node_count, 11)}
        split = rk.RelativeKDE(np.r_[points, points], weights=np.repeat([3.0, -2.0], len(y)), **options)
        unsplit = rk.RelativeKDE(points, **options).evaluator.get_active_density()

        def evaluate(x, y):
            x, y = np.broadcast_arrays(x, y)
            return unsplit.evaluate_numpy({"x": x.ravel(), "y": y.ravel()}).reshape(x.shape)

        return split, evaluate


TRANSFORMATIONS = {
    "wide range": {"length": 100.0},
    "peak at a limit": {"center": 0.0},
    "other units": {"unit": 1e-3, "offset": 5279.0},
    "flat background": {"background_fraction": 0.75},
    "signed pairs": {"has_signed_weights": True},
    "many rows": {"row_repeats": 1000},
    "conditional": {"is_conditional": True},
    "saved and loaded": {"is_reloaded": True},
}
