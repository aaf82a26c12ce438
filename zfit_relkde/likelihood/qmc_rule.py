"""A quasi-Monte Carlo rule that follows some events, for integrating any model that describes them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import zfit

from ..geometry.region import Region
from ..integration.quadrature import QuadratureRule
from ..integration.quasi_monte_carlo import compute_importance_edges, generate_sobol_points, map_to_panels
from ..numerics.arrays import Columns, get_first_column, get_namespace, take_rows


def build_qmc_rule(region: Region, events: Columns, power: int, given: Sequence[str] = ()) -> QuadratureRule:
    """Return a rule from 2^power Sobol points in the box of `region`. Along each axis, half follow the events.

    In the `given` variables the nodes take the events' own values, and the weights average over those.
    """
    unit_points = generate_sobol_points(len(region.axes), power)
    edges = compute_importance_edges(region, events)
    columns = {}
    weights = np.full(2**power, 0.5**power)
    if given:
        order = np.argsort(events[given[0]])
        rows = order[(unit_points[region.obs.index(given[0])] * len(order)).astype(int)]
    for axis, unit_values in zip(region.axes, unit_points, strict=True):
        if axis.name in given:
            columns[axis.name] = events[axis.name][rows]
        else:
            columns[axis.name], lengths = map_to_panels(axis, edges[axis.name], unit_values)
            weights *= lengths
    is_inside = region.contains(columns)
    return QuadratureRule(take_rows(columns, is_inside), weights[is_inside], np.zeros(np.count_nonzero(is_inside), int))


def to_zfit_data(columns: Columns, obs: Sequence[str]) -> zfit.Data:
    """Return the arrays or tensors `columns` as data without limits."""
    points = get_namespace(get_first_column(columns)).stack([columns[name] for name in obs], axis=1)
    return zfit.Data(points, obs=tuple(obs), guarantee_limits=True)
