"""The sources of a parameter's error."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas
import zfit

from ..inference.template_effects import TemplateEffects
from ..utils.validation import validate_integer
from .axes import get_or_create_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def impacts(
    effects: TemplateEffects | pandas.DataFrame,
    parameter: zfit.Parameter | str | None = None,
    *,
    max_sources: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Draw a parameter's total error, its error from the data, and that from each sample and constraint, by size.

    Args:
        effects: What `template_effects` returned, or its `impacts`.
        parameter: The parameter or its name. Default: the first one without a constraint.
        max_sources: The most samples and constraints to show. The smaller ones are added in quadrature.
        ax: Default: the axes of a new figure.

    Returns:
        The axes.

    Examples:
        >>> fraction = zfit.Parameter("fraction", 0.3, 0, 1)
        >>> model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.05, obs=line.space), pdf], fraction)
        >>> result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(5000)))
        >>> rk.plot.impacts(rk.template_effects(result), fraction).get_xlabel()
        'error on fraction'
    """
    max_sources = validate_integer(max_sources, "max_sources", 1)
    table = effects.impacts if isinstance(effects, TemplateEffects) else effects
    if not isinstance(table, pandas.DataFrame) or not {"data", "total"} <= set(table.columns):
        raise TypeError(f"Expected the result of `template_effects`, or its `impacts`, not {effects!r}.")
    default_name = next((name for name in table.index if name not in table.columns), table.index[0])
    name = default_name if parameter is None else getattr(parameter, "name", parameter)
    if name not in table.index:
        raise ValueError(f"`parameter` is {name!r}, but the table has the parameters {list(table.index)}.")

    errors = table.loc[name]
    sources = errors.drop(["total", "data"]).sort_values(ascending=False)
    bars = [*errors[["total", "data"]].items(), *sources.iloc[:max_sources].items()]
    if len(sources) > max_sources:
        bars.append((f"{len(sources) - max_sources} others", np.linalg.norm(sources.iloc[max_sources:])))
    labels, widths = zip(*bars, strict=True)

    axes = get_or_create_axes(ax)
    colors = ["0.35", "0.65", *["C0"] * (len(bars) - 2)]
    axes.bar_label(axes.barh(range(len(bars)), widths, tick_label=labels, color=colors), fmt="%#.2g", padding=3)
    axes.set(xlabel=f"error on {getattr(parameter, 'label', name)}", ylim=(len(bars) - 0.4, -0.6))
    axes.margins(x=0.2)
    return axes
