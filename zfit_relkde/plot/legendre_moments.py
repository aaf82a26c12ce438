"""The Legendre moments of a helicity angle against a mass, for data and model."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special
from zfit.interface import ZfitPDF

from ..data.sample_reader import SampleReader
from ..geometry.derived import Derived, PairMass, SquareVariable
from ..geometry.three_body import DalitzBoundary
from ..histograms.adapters import HistogramAdapter
from ..histograms.binning import Binning
from ..likelihood.components import decompose_model
from ..numerics.arrays import Columns, as_tensor
from ..pdfs.unnormalized.base import FunctionDensity, UnnormalizedDensity
from .axes import add_legend, get_text_color

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..annotations import BinEdges, Sample, Weights

_PANELS_PER_ROW = 3
_PANEL_SIZE = (4.2, 3.2)
_MAX_ORDER = 30


def moments(
    pdf: ZfitPDF,
    data: Sample | None,
    obs: str | Derived,
    cosine: str | Derived | None = None,
    bins: BinEdges = 50,
    *,
    orders: Iterable[int] = range(6),
    weights: Weights = None,
    axes: Iterable[Axes] | None = None,
) -> list[Axes]:
    """Draw the sum of a Legendre polynomial of `cosine` over the events in each bin of `obs`, for data and model.

    The polynomials are 1 at a cosine of 1, so the order 0 is the projection. A resonance of spin J shows in the orders
    up to 2 J, and its interference with one of spin K in those from |J - K| to J + K.

    Args:
        pdf: Any unbinned zfit PDF. A model without a yield is scaled to the data.
        data, weights: As for `PhaseSpace.data`. With None, only the model is drawn.
        obs: The variable, as a name or as one such as `dalitz.mass("ab")`.
        cosine: Likewise. Default: `dalitz.helicity` of the pair whose mass `obs` is.
        bins: As for `to_hist`.
        orders: The orders of the polynomials.
        axes: One for each order. Default: those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `cosine` is missing where `obs` is no pair's mass, or if its range exceeds [-1, 1].

    Examples:
        >>> model = rk.FormulaPDF("m2ab + m2bc", obs=dalitz)
        >>> len(rk.plot.moments(model, model.sample(1000), dalitz.mass("ab"), bins=10, orders=[0, 1]))
        2
    """
    orders = list(orders)
    if not orders or not all(isinstance(order, Integral) and 0 <= order <= _MAX_ORDER for order in orders):
        raise ValueError(f"`orders` must be whole numbers from 0 to {_MAX_ORDER}, not {orders}.")
    adapter = HistogramAdapter(pdf)
    binning = Binning.from_adapter(adapter, obs, bins)
    if len(binning.edges) != 1:
        raise ValueError(f"`obs` must be one variable, not {list(binning.edges)}.")
    ((name, edges),) = binning.edges.items()
    cosine = _resolve_cosine(binning, obs, cosine)
    panels = _create_panels(len(orders)) if axes is None else list(np.ravel([*axes]))
    if len(panels) != len(orders):
        raise ValueError(f"`axes` must have one entry for each of the {len(orders)} orders, not {len(panels)}.")

    total = float(pdf.get_yield().value()) if pdf.is_extended else 1.0
    if data is not None:
        space = adapter.phase_space
        events = SampleReader(space.region, data, weights).read_events()
        (values,) = binning.compute_binned_variables(events.columns).values()
        total = total if pdf.is_extended else events.totals.sumw
    expected = total * _compute_model_moments(pdf, binning, cosine, orders)
    for order, model_sums, ax in zip(orders, expected, panels, strict=True):
        ax.stairs(model_sums, edges, baseline=None, label="model")
        if data is not None:
            polynomial = scipy.special.eval_legendre(order, _get_values(cosine, events.columns))
            sums, variances = (
                np.histogram(values, edges, weights=events.get_point_weights(power) * polynomial**power)[0]
                for power in (1, 2)
            )
            style: dict[str, Any] = {"fmt": "o", "markersize": 3, "elinewidth": 1, "color": get_text_color()}
            ax.errorbar((edges[1:] + edges[:-1]) / 2, sums, np.sqrt(variances), label="data", **style)
        ax.set(xlabel=binning.labels[name], ylabel=rf"$\sum P_{{{order}}}$", xlim=edges[[0, -1]])
    add_legend(panels[0])
    return panels


def _resolve_cosine(binning: Binning, obs: str | Derived, cosine: str | Derived | None) -> str | Derived:
    if cosine is None:
        plots = binning.region.get_traits(DalitzBoundary)
        pairs = [(plot, plot.pairs[plot.obs.index(obs)]) for plot in plots if isinstance(obs, str) and obs in plot.obs]
        if isinstance(obs, PairMass) and len(obs.pairs) == 1:
            pairs = [(obs.plot, obs.pairs[0])]
        if not pairs:
            raise ValueError("`obs` is not the mass of one pair on a Dalitz plot, so pass the `cosine`.")
        plot, pair = pairs[0]
        return SquareVariable(plot.obs, plot, f"helicity({pair})", "", pair, "cosine")
    axis = cosine.axis if isinstance(cosine, Derived) else binning.region.get_axis(cosine)
    if axis.lower < -1 or axis.upper > 1:
        raise ValueError(f"`cosine` must lie within [-1, 1], but has the range [{axis.lower:g}, {axis.upper:g}].")
    return cosine


def _get_values(variable: str | Derived, columns: Columns) -> np.ndarray:
    return variable(columns) if isinstance(variable, Derived) else columns[variable]


def _create_panels(count: int) -> list[Axes]:
    import matplotlib.pyplot as plt

    column_count = min(count, _PANELS_PER_ROW)
    row_count = math.ceil(count / column_count)
    figure = plt.figure(figsize=np.multiply(_PANEL_SIZE, (column_count, row_count)), layout="constrained")
    return [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]


def _compute_model_moments(pdf: ZfitPDF, binning: Binning, cosine: str | Derived, orders: list[int]) -> np.ndarray:
    """Return the integrals of `pdf` times each Legendre polynomial, of shape (orders, bins)."""
    integrals = np.zeros(())
    for fraction, component in decompose_model(pdf):
        density = component.evaluator.get_active_density().as_constant()
        probabilities = binning.integrate_bins(density)
        # The refinement of the integrals needs a positive integrand, so each polynomial gets an offset.
        shifted = [binning.integrate_bins(_multiply_by_polynomial(density, cosine, order)) for order in orders]
        integrals = integrals + fraction * (shifted - probabilities) / float(
            density.integrate(binning.phase_space.region)
        )
    return integrals


def _multiply_by_polynomial(density: UnnormalizedDensity, cosine: str | Derived, order: int) -> UnnormalizedDensity:
    """Return `density * (1 + P(cosine))`."""

    def evaluate(columns: Columns) -> Any:
        arrays = {name: np.asarray(column) for name, column in columns.items()}
        polynomial = scipy.special.eval_legendre(order, _get_values(cosine, arrays))
        return as_tensor(density.evaluate_numpy(arrays) * (1 + polynomial))

    return FunctionDensity(evaluate, density.mesh, is_constant=True)
