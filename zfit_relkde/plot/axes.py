"""What all figures share: their axes, the color of the data, and a legend that covers nothing."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..utils.lazy_imports import import_optional_module

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEGEND_ROWS = 6
# As fractions of the axes.
_LEGEND_MARGIN = 0.03
_MAX_LEGEND_HEIGHT = 0.5
_LEGEND_GROWTH = 1.25
_POINTS_PER_SEGMENT = 20


def get_or_create_axes(ax: Axes | None) -> Any:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    return import_optional_module("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def get_text_color() -> str:
    """Return the color of text in the active Matplotlib style, which is also that of data and boundaries."""
    return import_optional_module("matplotlib", "plot").rcParams["text.color"]


def add_legend(ax: Any, **options: Any) -> None:
    """Add a legend in an upper corner, and raise the upper limit of the y axis until it covers nothing.

    A legend that is too large for that is placed beside the axes. `options` are passed to Matplotlib's `legend`.
    """
    figure = ax.get_figure(root=True)
    if layout_engine := figure.get_layout_engine():
        layout_engine.execute(figure)
    entry_count = len(options.get("handles") or ax.get_legend_handles_labels()[0])
    options = {"frameon": False, "fontsize": "small", **options}
    column_count = math.ceil(entry_count / _MAX_LEGEND_ROWS)
    legend = ax.legend(loc="upper right", ncols=column_count, **options)
    box = legend.get_window_extent().transformed(ax.transAxes.inverted()).padded(_LEGEND_MARGIN)
    if box.x0 < 0 or box.y0 < 1 - _MAX_LEGEND_HEIGHT:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), **options)
        return

    if len(figure.axes) > 1:  # what is drawn later can shrink these axes, but not the legend
        box = box.expanded(_LEGEND_GROWTH, _LEGEND_GROWTH).anchored("NE", box)
    x, y = _collect_drawn_points(ax).T
    heights = {
        "upper right": y[(x >= box.x0) & (x <= 1)].max(initial=0),
        "upper left": y[(x >= 0) & (x <= 1 - box.x0)].max(initial=0),
    }
    corner = min(heights, key=lambda name: max(heights[name], box.y0))
    legend.set_loc(corner)
    if heights[corner] > box.y0:
        _, top = (ax.transAxes + ax.transData.inverted()).transform((0, heights[corner] / box.y0))
        ax.set_ylim(top=top)


def _collect_drawn_points(ax: Any) -> np.ndarray:
    """Return points along everything that is drawn at y values of the data, in axes coordinates, of shape (n, 2)."""
    points = [np.zeros((0, 2))]
    for artist in [*ax.lines, *ax.collections, *ax.patches]:
        transform = artist.get_transform()
        if transform.contains_branch_separately(ax.transData)[1]:
            for path in artist.get_paths() if artist in ax.collections else [artist.get_path()]:
                if len(path.vertices):
                    points.append(transform.transform(path.interpolated(_POINTS_PER_SEGMENT).vertices))
    axes_points = ax.transAxes.inverted().transform(np.concatenate(points))
    return axes_points[np.isfinite(axes_points).all(axis=1)]
