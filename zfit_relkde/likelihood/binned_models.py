"""One quadrature rule for all bins of a binned model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from zfit.interface import ZfitBinnedPDF

from ..compat.internals import BinnedFromUnbinnedPDF
from ..integration.mesh import Mesh
from ..integration.quadrature import QuadratureRule, build_quadrature_rule
from ..numerics.arrays import compute_bin_index
from .components import build_model_mesh, get_norm_phase_space

_MAX_NODES = {1: 3000, 2: 50_000}
_MAX_NODES_HIGH_DIM = 200_000
_GAUSS_ORDER = 3


def get_bin_edges(model: ZfitBinnedPDF) -> dict[str, np.ndarray]:
    return {name: np.ravel(axis.edges) for name, axis in zip(model.obs, model.space.binning, strict=True)}


def build_bin_rule(model: BinnedFromUnbinnedPDF) -> QuadratureRule:
    """Return a rule that resolves the unbinned PDF of `model`, with the flat bin index of each node as its row."""
    (pdf,) = model.pdfs
    edges = get_bin_edges(model)
    space = get_norm_phase_space(pdf)
    region = space.region.clip_to_bounds({name: (values[0], values[-1]) for name, values in edges.items()})
    mesh = build_model_mesh(pdf, space).clip_to_region(region)
    mesh = mesh.coarsen_to(_MAX_NODES.get(pdf.n_obs, _MAX_NODES_HIGH_DIM))
    panel_edges = {name: np.union1d(values, edges[name]) for name, values in mesh.edges.items()}
    rule = build_quadrature_rule(region, Mesh(panel_edges, max(mesh.order, _GAUSS_ORDER)))
    return replace(rule, rows=compute_bin_index(edges, rule.columns))
