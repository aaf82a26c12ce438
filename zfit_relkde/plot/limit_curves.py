"""Upper limits, with the bands of the expected ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from ..inference.limit_scan import CURVE_NAMES, convert_to_sigmas
from ..inference.search_results import UpperLimit
from .axes import add_legend, get_or_create_axes, get_text_color

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINT_COUNT = 300
_MIN_CLS = 1e-300
_AXIS_RANGE_BELOW_LEVEL = 0.05


def limit(upper_limit: UpperLimit | Mapping[float, UpperLimit], *, ax: Axes | None = None) -> Axes:
    """Draw the observed and the expected CLs of a limit, or several limits against a quantity such as a mass.

    Args:
        upper_limit: What `compute_upper_limit` returned, or a dict of those by the value of that quantity.
        ax: Default: the axes of a new figure.

    Returns:
        The axes.

    Examples:
        >>> peak = zfit.pdf.Gauss(0.5, 0.02, obs=line.space, extended=zfit.Parameter("n_signal", 0, -100, 500))
        >>> model = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=line, extended=1000)])
        >>> result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, line.data(random.random(1000))))
        >>> rk.plot.limit(rk.compute_upper_limit(result, "n_signal")).get_xlabel()
        'n_signal'
    """
    limits = list(upper_limit.values()) if isinstance(upper_limit, Mapping) else [upper_limit]
    if not limits or not all(isinstance(entry, UpperLimit) for entry in limits):
        raise TypeError(f"Expected the result of `compute_upper_limit`, or a dict of those, not {upper_limit!r}.")
    if len({entry.confidence_level for entry in limits}) > 1:
        raise ValueError("The limits have different confidence levels.")
    ax = get_or_create_axes(ax)
    if isinstance(upper_limit, Mapping):
        _draw_limits(ax, upper_limit)
    else:
        _draw_scan(ax, upper_limit)
    return ax


def _draw_scan(ax: Any, upper_limit: UpperLimit) -> None:
    table = upper_limit.table
    values = np.linspace(0, table["value"].max(), _POINT_COUNT)
    sigmas = convert_to_sigmas(np.log(table[list(CURVE_NAMES)].to_numpy().clip(_MIN_CLS)))
    curves = 2 * scipy.special.ndtr(-scipy.interpolate.PchipInterpolator(table["value"], sigmas)(values))
    handles = _draw_curves(ax, values, curves.T)
    level = 1 - upper_limit.confidence_level
    ax.axhline(level, color="tab:red", linewidth=1)
    label = f"{100 * upper_limit.confidence_level:g}% CL: {upper_limit.label} < {upper_limit.observed:.3g}"
    handles += ax.plot(upper_limit.observed, level, "o", color="tab:red", clip_on=False, label=label)
    ax.set(xlabel=upper_limit.label, xlim=(0, values[-1]), ylabel=r"CL$_\mathrm{s}$", yscale="log")
    ax.set_ylim(_AXIS_RANGE_BELOW_LEVEL * level, 1.2)
    add_legend(ax, handles=handles)


def _draw_limits(ax: Any, limits: Mapping[float, UpperLimit]) -> None:
    positions = sorted(limits)
    curves = np.array([[limits[position].observed, *limits[position].expected.values()] for position in positions])
    handles = _draw_curves(ax, np.array(positions), curves.T, marker="o", markersize=3)
    first = limits[positions[0]]
    ax.set(ylabel=f"{100 * first.confidence_level:g}% CL upper limit on {first.label}", ylim=(0, None))
    ax.margins(x=0)
    add_legend(ax, handles=handles)


def _draw_curves(ax: Any, x: np.ndarray, curves: np.ndarray, **observed_style: Any) -> list[Any]:
    """Draw one row of `curves` for each of `CURVE_NAMES`. Return the handles for the legend."""
    observed, lowest, lower, median, upper, highest = curves
    outer_band = ax.fill_between(x, lowest, highest, color="gold", linewidth=0, label=r"expected $\pm 2\sigma$")
    inner_band = ax.fill_between(x, lower, upper, color="limegreen", linewidth=0, label=r"expected $\pm 1\sigma$")
    return [
        *ax.plot(x, observed, color=get_text_color(), label="observed", **observed_style),
        *ax.plot(x, median, "--", color=get_text_color(), label="expected"),
        inner_band,
        outer_band,
    ]
