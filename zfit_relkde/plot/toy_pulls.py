"""The pulls of a toy study."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from ..inference.toy_study import ToyStudy
from .axes import add_legend, get_or_create_axes, get_text_color

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EDGES = np.linspace(-5, 5, 26)


def toys(study: ToyStudy, *, ax: Axes | None = None) -> Axes:
    """Draw each parameter's pulls in a toy study, over the unit Gaussian.

    Args:
        study: What `toys` returned.
        ax: Default: the axes of a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = rk.FormulaPDF("1 + k * x", obs=line, params=[zfit.Parameter("k", 1, -0.9, 9)])
        >>> result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(2000)))
        >>> rk.plot.toys(rk.toys(result, 10)).get_xlabel()
        'pull'
    """
    ax = get_or_create_axes(ax)
    summary = study.summary
    for name, pulls in study.pulls.items():
        label = f"{name}: mean {summary.at[name, 'pull mean']:+.2f}, width {summary.at[name, 'pull width']:.2f}"
        ax.hist(pulls.clip(_EDGES[0], _EDGES[-1]), _EDGES.tolist(), density=True, histtype="step", label=label)
    x = np.linspace(_EDGES[0], _EDGES[-1], 201)
    ax.plot(x, scipy.stats.norm.pdf(x), "--", color=get_text_color())
    ax.set(xlabel="pull", ylabel="density")
    add_legend(ax)
    return ax
