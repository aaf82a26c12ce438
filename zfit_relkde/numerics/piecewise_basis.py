"""Bases of piecewise polynomials in one variable, on panels of any widths."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from ..utils.lazy_imports import is_tensor, tf
from .arrays import Array, concatenate_arrays, gather_along_axis, get_backend, sum_by_index, unstack_rows


class PiecewiseBasis(NamedTuple):
    """A basis in which k functions are nonzero in each panel. Beyond `edges`, each function is constant.

    The fields are all arrays or all tensors, whose lengths need not be known at trace time.

    Attributes:
        edges: The limits of the panels.
        polynomials: As (k powers, k functions, panels), in ascending powers of the offset from the panel's lower edge.
        panel_integrals: The integrals of `polynomials` over their panels, as (k functions, panels).
        indices: The index of each of these functions in the basis, as (k functions, panels).
        size: The number of functions in the basis.
    """

    edges: Array
    polynomials: Array
    panel_integrals: Array
    indices: Array
    size: Array

    @classmethod
    def from_polynomials(cls, edges: np.ndarray, polynomials: np.ndarray, indices: np.ndarray) -> PiecewiseBasis:
        panel_integrals = _integrate_polynomials(polynomials, np.diff(edges))
        return cls(edges, polynomials, panel_integrals, indices.astype(np.int32), np.int32(indices.max() + 1))

    def locate(self, x: Array) -> tuple[Array, Array]:
        """Return the panel of each of `x`, and the offset from its lower edge. Points are clipped to `edges`."""
        edges = self.edges
        if is_tensor(x):
            x = tf.clip_by_value(x, edges[0], edges[-1])
            panels = tf.searchsorted(edges[1:-1], x)
        else:
            x = np.minimum(np.maximum(x, edges[0]), edges[-1])
            panels = edges[1:-1].searchsorted(x)
        return panels, x - gather_along_axis(edges, panels, 0)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """Return the indices and the values of the functions that are nonzero at `x`, each as (k, points)."""
        panels, offsets = self.locate(x)
        values = evaluate_polynomials(gather_along_axis(self.polynomials, panels, 2), offsets)
        return gather_along_axis(self.indices, panels, 1), values

    def integrate(self, limits: Array, period_count: Array = None) -> Array:
        """Return the integral of each function between two `limits`, plus `period_count` times that over `edges`."""
        backend = get_backend(limits)
        panels, offsets = self.locate(limits)
        polynomials = gather_along_axis(self.polynomials, panels, 2)
        overshoots = limits - gather_along_axis(self.edges, panels, 0) - offsets
        partial = _integrate_polynomials(polynomials, offsets) + evaluate_polynomials(polynomials, offsets) * overshoots

        if backend is np:
            is_below = np.arange(len(self.edges) - 1) < panels[:, None]
            lower_mask, upper_mask = is_below.astype(np.float64)
        else:
            lower_mask, upper_mask = tf.unstack(tf.sequence_mask(panels, tf.size(self.edges) - 1, tf.float64), 2)
        counts = upper_mask - lower_mask if period_count is None else upper_mask - lower_mask + period_count
        terms = concatenate_arrays([self.panel_integrals * counts, partial * np.array([-1.0, 1.0])], 1)
        indices = concatenate_arrays([self.indices, gather_along_axis(self.indices, panels, 1)], 1)
        return sum_by_index(terms, indices, self.size)

    def build_gram_matrix(self, derivative_order: int = 0) -> scipy.sparse.csc_array:
        """Return the integrals of the products of two functions, or of their derivatives."""
        unit_nodes, unit_weights = np.polynomial.legendre.leggauss(len(self.polynomials))
        widths = np.diff(self.edges)
        polynomials = np.polynomial.polynomial.polyder(self.polynomials, derivative_order)
        values = evaluate_polynomials(polynomials, (unit_nodes[:, None, None] + 1) / 2 * widths)
        products = np.einsum("q,qfp,qgp->fgp", unit_weights / 2, values, values) * widths
        rows, columns = np.broadcast_arrays(self.indices[:, None], self.indices[None])
        return scipy.sparse.csc_array((products.ravel(), (rows.ravel(), columns.ravel())), (self.size, self.size))


def evaluate_polynomials(coefficients: Array, x: Array) -> Array:
    """Return the polynomials with `coefficients`, in ascending powers along the first axis, at `x`."""
    *lower_terms, result = unstack_rows(coefficients)
    for term in reversed(lower_terms):
        result = result * x + term
    return result


def _integrate_polynomials(coefficients: Array, x: Array) -> Array:
    """Return the integrals from 0 to `x`, for `coefficients` of shape (powers, functions, points)."""
    divisors = np.arange(1.0, coefficients.shape[0] + 1)[:, None, None]
    return evaluate_polynomials(coefficients / divisors, x) * x


def build_cubic_spline_basis(edges: np.ndarray, periodic: bool) -> PiecewiseBasis:
    """Return the cubic B-splines with the knots `edges`, by the recursion of Cox and de Boor."""
    panel_count = len(edges) - 1
    period = edges[-1] - edges[0]
    knots = np.r_[edges[-4:-1] - period, edges, edges[1:4] + period] if periodic else np.pad(edges, 3, "edge")
    knot_offsets = [knots[start : start + panel_count] - edges[:-1] for start in range(7)]

    polynomials = np.zeros((4, 1, panel_count))
    polynomials[0] = 1
    for degree in (1, 2, 3):
        starts = np.array(knot_offsets[4 - degree : 4])
        stops = np.array(knot_offsets[4 : 4 + degree])
        scaled = polynomials / (stops - starts)
        times_offset = np.roll(scaled, 1, axis=0)
        polynomials = np.zeros((4, degree + 1, panel_count))
        polynomials[:, :-1] += stops * scaled - times_offset
        polynomials[:, 1:] += times_offset - starts * scaled

    indices = np.arange(panel_count) + np.arange(4)[:, None]
    return PiecewiseBasis.from_polynomials(edges, polynomials, indices % panel_count if periodic else indices)


def build_lagrange_basis(edges: np.ndarray, unit_nodes: np.ndarray) -> PiecewiseBasis:
    """Return the continuous basis whose coefficients are the values at `unit_nodes`, from 0 to 1, in each panel."""
    node_count = len(unit_nodes)
    unit_polynomials = np.linalg.inv(np.vander(unit_nodes, increasing=True))
    polynomials = unit_polynomials[..., None] / np.diff(edges) ** np.arange(node_count)[:, None, None]
    indices = np.arange(len(edges) - 1) * (node_count - 1) + np.arange(node_count)[:, None]
    return PiecewiseBasis.from_polynomials(edges, polynomials, indices)
