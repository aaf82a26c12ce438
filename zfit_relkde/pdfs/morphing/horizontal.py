"""Horizontal interpolation: the peaks of the two nearest templates are moved onto each other, and mixed.

Template k is f_k = P_k + b_k B, with a background B that does not move. With the mixture weights a_k, the amplitudes
A_k of the peaks P_k, and the maps T_k from the interpolated peak to theirs,

    f(x) = (sum a_k A_k) (sum v_k |T_k'| P_k(T_k x) / A_k) / (sum v_k) + (sum a_k b_k) B(x).

The weight v_k is a_k where T_k x lies within the range, and falls off beyond it, where P_k is only extrapolated.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...geometry.region import Region
from ...numerics.arrays import Array, Columns, get_backend, sum_along_axis, unstack_rows
from ...numerics.functions import Function
from ...numerics.tails import Extrapolated
from .background import build_background_spline
from .moved import AffineMap
from .sources import ActiveTemplate
from .table_source import TableSource
from .weights import Weights, apply_soft_minimum, make_positive

_MIN_RELATIVE_WIDTH = 0.1  # of an extrapolated peak, relative to the narrowest template
_EXTRAPOLATION_LENGTH = 0.5  # beyond the range, at which a template's weight is halved, in units of its width
_RELATIVE_FLOOR_SCALE = np.float64(0.01)  # relative to the background


class HorizontalInterpolation:
    """The formula above, for templates on `region`.

    Args:
        peak_geometry: The peaks' locations and widths, as (2, templates, variables).
        amplitudes: A and b, as (2, templates). Default: 1 and 0.
        background: The arguments of `build_background_spline` for B, or None.
    """

    def __init__(
        self,
        region: Region,
        peak_geometry: np.ndarray,
        amplitudes: np.ndarray | None,
        background: Mapping[str, Any] | None,
    ) -> None:
        self._region = region
        is_moved = np.ptp(peak_geometry, axis=1).any(axis=0)
        self._geometry = {name: peak_geometry[..., index] for index, name in enumerate(region.obs) if is_moved[index]}
        self.moved_obs = tuple(self._geometry)
        self._amplitudes = np.ones(peak_geometry.shape[:2]) if amplitudes is None else amplitudes
        self._background = None if background is None else build_background_spline(region, **background)

    def _compute_maps(self, weights: Weights) -> list[dict[str, AffineMap]]:
        """Return the maps that move each template's peak to the interpolated one."""
        all_maps: list[dict[str, AffineMap]] = [{} for _ in self._amplitudes[0]]
        for name, (locations, widths) in self._geometry.items():
            location = sum_along_axis(weights.spline * locations)
            width = apply_soft_minimum(sum_along_axis(weights.spline * widths), _MIN_RELATIVE_WIDTH * widths.min())
            for index, maps in enumerate(all_maps):
                maps[name] = AffineMap(locations[index], location, width / widths[index])
        return all_maps

    def compute_edges(self, sources: Sequence[TableSource], weights: Weights) -> dict[str, np.ndarray]:
        """Return the edges of the moved panels of the two nearest `sources`, which have one variable."""
        (name,) = self._region.obs
        edges = [] if self._background is None else [self._background.bases[0].edges]
        for source, maps, weight in zip(sources, self._compute_maps(weights), weights.mixture, strict=True):
            if weight:
                edges.append(maps[name].forward(source.get_edges({})[name]))
        return {name: np.concatenate(edges)}

    def build_function(self, templates: Sequence[ActiveTemplate], weights: Weights) -> Function:
        """Return f."""
        all_maps = self._compute_maps(weights)
        mixture_weights = unstack_rows(weights.mixture)
        is_numpy = get_backend(weights.mixture) is np
        peaks = {
            index: self._build_peak(templates[index], index)
            for index, weight in enumerate(mixture_weights)
            if not is_numpy or weight
        }
        amplitude, background_level = (sum_along_axis(weights.mixture * row) for row in self._amplitudes)

        def evaluate(columns: Columns) -> Array:
            weighted_sum: Array = np.float64(0)
            weight_sum: Array = np.float64(0)
            for index, peak in peaks.items():
                source_columns = dict(columns)
                weight = mixture_weights[index]
                factor = 1 / self._amplitudes[0, index]
                for name, move in all_maps[index].items():
                    source_columns[name] = move.inverse(columns[name])
                    weight = weight / self._compute_weight_divisor(name, index, source_columns[name])
                    factor = factor / move.scale
                weighted_sum = peak(source_columns) * factor * weight + weighted_sum
                weight_sum = weight + weight_sum
            values = weighted_sum / weight_sum * amplitude
            if self._background is None:
                return values
            background = self._background(columns) * background_level
            return make_positive(values + background, background * _RELATIVE_FLOOR_SCALE)

        return evaluate

    def _build_peak(self, template: ActiveTemplate, index: int) -> Function:
        """Return P of the template at `index`."""
        function = template.get_function()
        integral = template.integrate(self._region)
        if self._background is None:
            return lambda columns: function(columns) / integral
        background = Extrapolated(self._background, template.source.tails)
        return lambda columns: function(columns) / integral - background(columns) * self._amplitudes[1, index]

    def _compute_weight_divisor(self, name: str, index: int, x: Array) -> Array:
        """Return a / v of the template at `index`, along the variable `name`."""
        axis = self._region.get_axis(name)
        if axis.periodic:
            return np.float64(1)
        backend = get_backend(x)
        distances = backend.maximum(
            backend.maximum(np.float64(axis.lower) - x, x - np.float64(axis.upper)), np.float64(0)
        )
        return backend.square(backend.square(distances / (_EXTRAPOLATION_LENGTH * self._geometry[name][1, index]))) + 1
