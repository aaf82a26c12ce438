"""The one-dimensional basis functions from which an approximation is built.

Their coordinate runs from 0 to 1. It is an axis, or a linear coordinate such as a Dalitz plot's third squared mass.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
import scipy

type BasisKind = Literal["polynomial", "cosine", "sine", "peak", "step", "edge"]


class BasisFunction(NamedTuple):
    """A function of one coordinate. For a polynomial or a harmonic, `location` is the degree and `width` is 0."""

    coordinate: int
    kind: BasisKind
    location: float
    width: float = 0.0

    @property
    def is_localized(self) -> bool:
        """Whether it is a peak, a step or an edge."""
        return self.width != 0

    def __call__(self, points: np.ndarray, variance: np.ndarray | float, periodic: bool) -> np.ndarray:
        """Return the values at `points`, smoothed by `variance`, or sharpened if that is negative."""
        locations = np.array([[self.location]])
        widths = np.array([[self.width]])
        return evaluate_smoothed_basis(self.kind, locations, widths, points, variance, periodic)[0]


type Term = tuple[BasisFunction, ...]
"""A product of basis functions of different coordinates. The empty product is the constant."""


def list_global_functions(coordinate: int, periodic: bool, max_degree: int) -> list[BasisFunction]:
    """Return the Legendre polynomials of degree 1 to `max_degree`, or the harmonics if `periodic`."""
    kinds: tuple[BasisKind, ...] = ("cosine", "sine") if periodic else ("polynomial",)
    return [BasisFunction(coordinate, kind, float(degree)) for kind in kinds for degree in range(1, max_degree + 1)]


def evaluate_smoothed_basis(
    kind: BasisKind,
    locations: np.ndarray,
    widths: np.ndarray,
    points: np.ndarray,
    variance: np.ndarray | float,
    periodic: bool,
) -> np.ndarray:
    """Return functions of one `kind` as (functions, points), for `locations` and `widths` of shape (functions, 1).

    They are smoothed by `variance` with a two-point rule, or sharpened by as much if it is negative.
    """

    def evaluate_at(shifted_points: np.ndarray) -> np.ndarray:
        return _evaluate_basis(kind, locations, widths, shifted_points, periodic)

    std = np.sqrt(np.abs(variance))
    smoothed = (evaluate_at(points + std) + evaluate_at(points - std)) / 2
    if np.all(np.asarray(variance) >= 0):
        return smoothed
    return 2 * evaluate_at(points) - smoothed


def _evaluate_basis(
    kind: BasisKind, locations: np.ndarray, widths: np.ndarray, points: np.ndarray, periodic: bool
) -> np.ndarray:
    match kind:
        case "polynomial":
            return scipy.special.eval_legendre(locations.astype(int), 2 * points - 1)
        case "cosine":
            return np.cos(2 * np.pi * locations * points)
        case "sine":
            return np.sin(2 * np.pi * locations * points)
        case "edge":
            return np.exp(np.clip((locations - points) * (1 - 2 * locations) / widths, -40, 3))
        case "peak":
            distances = np.sin(np.pi * (points - locations)) / np.pi if periodic else points - locations
            return np.exp(-0.5 * np.minimum((distances / widths) ** 2, 80))
        case "step" if periodic:
            # A periodic step must return to its initial value, so it is a sawtooth.
            offsets = (points - locations + 0.5) % 1 - 0.5
            return np.tanh(offsets / widths) / 2 - offsets * np.tanh(0.5 / widths)
        case _:
            return np.tanh((points - locations) / widths) / 2
