"""A density or an efficiency along one variable, at fixed values of others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from zfit.interface import ZfitPDF

from ..efficiency.base import BaseEfficiency
from ..histograms.adapters import get_adapter
from ..histograms.conversion import to_hist
from .axes import add_legend, get_or_create_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINT_COUNT = 300


def slices(shape: ZfitPDF | BaseEfficiency, obs: str, at: Mapping[str, ArrayLike], *, ax: Axes | None = None) -> Axes:
    """Draw a PDF or an efficiency along one variable, at fixed values of others. Any that remain are integrated.

    Args:
        shape: Any zfit PDF, or an efficiency.
        obs: The variable.
        at: For each fixed variable one value, or one for each curve.
        ax: Default: the axes of a new figure.

    Returns:
        The axes.

    Examples:
        >>> len(rk.plot.slices(efficiency, "x", at={"y": [0.2, 0.8]}).lines)
        2
    """
    adapter = get_adapter(shape)
    labels = adapter.phase_space.labels
    # A mean does not fall in a bin that the boundary cuts, but would average over the variables to be integrated.
    use_means = adapter.is_efficiency or set(labels) == {obs, *at}
    ax = get_or_create_axes(ax)
    for values in np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, at.values()))):
        fixed_values = dict(zip(at, values.tolist(), strict=True))
        histogram = to_hist(shape, obs, _POINT_COUNT, at=fixed_values, mean=use_means)
        curve = histogram.values() / (1 if use_means else histogram.axes[0].widths)
        label = ", ".join(f"{labels[name]} = {value:g}" for name, value in fixed_values.items())
        ax.plot(histogram.axes[0].centers, np.where(curve > 0, curve, np.nan), label=label)
    ax.set(xlabel=labels[obs], ylabel=adapter.quantity, ylim=(0, None))
    add_legend(ax)
    return ax
