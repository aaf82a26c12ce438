"""A large sample in one variable as a few weighted nodes.

Within a short panel, a smooth function equals its cubic interpolant. So `sum_i w_i g(x_i)` equals `sum_j c_j g(x_j)`
over four nodes, where `c_j` is the weighted sum of that node's Lagrange polynomial over the panel's events.
"""

from __future__ import annotations

import numpy as np

from ..geometry.region import Region
from .channel_data import ChannelData

NODES_PER_PANEL = 4
_UNIT_NODES = np.polynomial.legendre.leggauss(NODES_PER_PANEL)[0]
_LAGRANGE_COEFFICIENTS = np.linalg.inv(np.vander(_UNIT_NODES, increasing=True))
"""Column j holds the monomial coefficients of the Lagrange polynomial of node j."""


def compress_events(data: ChannelData, region: Region, panel_count: int) -> ChannelData:
    """Return nodes with the weights and squared weights of `data`, in at most `panel_count` panels.

    Half of the panel edges are quantiles of the events, and half are evenly spaced. A panel keeps its events if they
    are few, or if one of its nodes would lie outside `region`.
    """
    ((name, unsorted),) = data.columns.items()
    order = np.argsort(unsorted)
    x = unsorted[order]
    weights = np.array([data.weights[order], data.squared_weights[order]])

    fractions = np.linspace(0, 1, panel_count // 2, endpoint=False)
    edges = np.r_[x[(fractions * len(x)).astype(int)], x[0] + fractions * (x[-1] - x[0])]
    starts = np.unique(np.searchsorted(x, edges))
    counts = np.diff(starts, append=len(x))
    half_widths = (x[starts + counts - 1] - x[starts]) / 2
    centers = x[starts] + half_widths
    nodes = centers[:, None] + half_widths[:, None] * _UNIT_NODES

    unit_x = (x - np.repeat(centers, counts)) / np.repeat(np.maximum(half_widths, 1e-300), counts)
    moments = np.empty((2, len(starts), NODES_PER_PANEL))
    terms = weights.copy()
    for power in range(NODES_PER_PANEL):
        moments[..., power] = np.add.reduceat(terms, starts, axis=1)
        terms *= unit_x
    node_weights = moments @ _LAGRANGE_COEFFICIENTS

    is_inside = np.reshape(region.contains({name: nodes.ravel()}), nodes.shape).all(axis=1)
    is_compressed = is_inside & (counts > NODES_PER_PANEL)
    is_retained = np.repeat(~is_compressed, counts)
    all_weights = np.hstack([node_weights[:, is_compressed].reshape(2, -1), weights[:, is_retained]])
    return ChannelData({name: np.r_[nodes[is_compressed].ravel(), x[is_retained]]}, *all_weights)
